//! Asks the database what memory it wants.

use std::time::{Duration, Instant};

use super::policy::Demand;
use crate::cli::connect::{Client, Endpoint};
use crate::error::{Error, Result, SqlState};
use crate::sizing::AutosizeState;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Each attempt costs the database a login, and perhaps a line in its log.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Database {
    endpoint: Endpoint,
    /// Dropped at any failure.
    client: Option<Client>,
    retry_at: Instant,
}

impl Database {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint: endpoint.with_timeout(TIMEOUT), client: None, retry_at: Instant::now() }
    }

    /// `None` until autosize has taken its first look, and for a while after a failure.
    pub fn demand(&mut self) -> Result<Option<Demand>> {
        if Instant::now() < self.retry_at {
            return Ok(None);
        }
        self.ask().inspect_err(|_| self.retry_at = Instant::now() + RETRY_INTERVAL)
    }

    fn ask(&mut self) -> Result<Option<Demand>> {
        let mut client = self.client.take().map_or_else(|| self.endpoint.connect_to_pool(), Ok)?;
        let demand = read(&mut client)?;
        self.client = Some(client);
        Ok(demand)
    }
}

fn read(client: &mut Client) -> Result<Option<Demand>> {
    let sql = "SELECT state, size, memory_limit, wanted_limit FROM pg_stat_autosize";
    let row = client.row(sql, &[]).map_err(|error| match error.code {
        SqlState::UNDEFINED_COLUMN | SqlState::UNDEFINED_TABLE => error.with_hint(
            "This needs release 0.3.0 or later. In PostgreSQL, also run ALTER EXTENSION \
             pg_elasticbuf UPDATE.",
        ),
        SqlState::INSUFFICIENT_PRIVILEGE => {
            error.with_hint("Grant this role SELECT on pg_stat_autosize.")
        }
        _ => error,
    })?;
    let state = AutosizeState::from_name(&row.get::<String>("state")?);
    if state == Some(AutosizeState::Off) {
        let message = "autosize is off, so the database does not say what memory it wants";
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(
            "Set autosize = on, or in PostgreSQL elasticbuf.autosize = on, and reload.",
        ));
    }
    let wanted @ 1.. = row.get("wanted_limit")? else { return Ok(None) };
    Ok(Some(Demand {
        wanted,
        pool: row.get("size")?,
        limit: row.get("memory_limit")?,
        can_give: !matches!(state, Some(AutosizeState::ShortOfMemory | AutosizeState::Paused)),
    }))
}

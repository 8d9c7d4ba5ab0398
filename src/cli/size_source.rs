//! Where the pool's size comes from, and whether the settings ask for another.

use std::fmt;

use serde::Serialize;

use super::connect::{Client, Row};
use super::gauges::{BLOCK_BYTES, is_on, pending_size, pool_size};
use super::{output, records};
use crate::error::{Error, Result};
use crate::sizing::{
    AutosizeState, BareNumber, ResizeCause, ResizeOutcome, ResizeRecord, format_size, parse_size,
};

const AUTOSIZE: &str = "autosize";
const COMMAND_LINE: &str = "command line";
const FILE: &str = "configuration file";
/// No setting asks for the size in use.
const OVERRIDE: &str = "override";

#[derive(Serialize)]
pub struct SizeSource {
    /// `autosize`, or as `pg_settings` names sources.
    source: String,
    /// The setting that holds the configured size.
    setting: &'static str,
    /// Where that is set, if this role may know.
    file: Option<String>,
    line: Option<i32>,
    /// The configured size, if it is known and the pool is not at it.
    configured_size_bytes: Option<u64>,
}

impl SizeSource {
    pub fn read(client: &mut Client, autosize_state: Option<&str>) -> Result<Self> {
        let (mut found, value) = match Self::of(client, "elasticbuf.shared_buffers")? {
            Some((found, value)) if !value.is_empty() => (found, value),
            _ => Self::of(client, "shared_buffers")?
                .ok_or_else(|| Error::unsupported("a server without shared_buffers"))?,
        };
        let state = autosize_state.and_then(AutosizeState::from_name);
        if !matches!(state, None | Some(AutosizeState::Off | AutosizeState::Paused)) {
            return Ok(Self { source: AUTOSIZE.to_owned(), ..found });
        }
        let last = records::last_record(client, None)?;
        let is_unconfirmed =
            found.file.is_none() && ![COMMAND_LINE, OVERRIDE].contains(&&*found.source);
        if is_unconfirmed && last.as_ref().is_some_and(was_saved) {
            return Ok(Self { source: FILE.to_owned(), ..found });
        }
        let configured = match parse_size(&value, BareNumber::Blocks) {
            Ok(bytes) if found.source != OVERRIDE => Some(bytes),
            _ => pending_size(client)?.or(last.filter(is_unmet).map(|r| r.job.target_size_bytes)),
        };
        let size = pool_size(client)?;
        found.configured_size_bytes =
            configured.filter(|bytes| bytes.abs_diff(size) >= BLOCK_BYTES);
        if found.configured_size_bytes.is_some() {
            found.source = OVERRIDE.to_owned();
        }
        Ok(found)
    }

    /// Where a setting gets its value, and that value. `None` if the server has no such setting.
    fn of(client: &mut Client, setting: &'static str) -> Result<Option<(Self, String)>> {
        let read = |source: String, row: &Row| {
            let (file, line) = (row.get("sourcefile")?, row.get("sourceline")?);
            let found = Self { source, setting, file, line, configured_size_bytes: None };
            Ok(Some((found, row.get::<Option<String>>("value")?.unwrap_or_default())))
        };
        let sql = "SELECT source, sourcefile, sourceline, reset_val AS value FROM pg_settings \
                   WHERE name = $1::text";
        let Some(loaded) = client.query(sql, &[&setting])?.pop() else { return Ok(None) };
        let source: String = loaded.get("source")?;

        // PostgreSQL's sessions learn of a saved resize only at the next reload.
        if source != COMMAND_LINE
            && is_on(client, "is_superuser")?
            && client.value("SELECT to_regclass('pg_file_settings') IS NOT NULL", &[])?
        {
            let sql = "SELECT sourcefile, sourceline, setting AS value FROM pg_file_settings \
                       WHERE lower(name) = $1::text ORDER BY seqno";
            if let Some(last) = client.query(sql, &[&setting])?.last() {
                return read(FILE.to_owned(), last);
            }
        }
        read(source, &loaded)
    }
}

/// A role that may not read PostgreSQL's files can tell only from this that they have changed.
fn was_saved(record: &ResizeRecord) -> bool {
    record.job.requested_by.is_some()
        && record.outcome == ResizeOutcome::Done
        && record.message.is_none()
}

/// Whether it fell short, and the settings had asked for it.
fn is_unmet(record: &ResizeRecord) -> bool {
    record.job.requested_by.is_none()
        && record.job.cause != ResizeCause::Autosize
        && record.outcome != ResizeOutcome::Done
}

impl fmt::Display for SizeSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.file.as_deref().zip(self.line).map(|(file, line)| {
            format!("{} in {}, line {line}", self.setting, output::printable(file))
        });
        match (self.source.as_str(), self.configured_size_bytes.map(format_size), place) {
            (_, Some(size), Some(place)) => write!(f, "no setting: {place}, asks for {size}"),
            (_, Some(size), None) => write!(f, "no setting: {} asks for {size}", self.setting),
            (OVERRIDE, ..) => write!(f, "no setting: {} asks for another size", self.setting),
            (AUTOSIZE, ..) => f.write_str(AUTOSIZE),
            (FILE, _, Some(place)) => f.write_str(&place),
            (FILE, ..) => write!(f, "{} in a configuration file", self.setting),
            (COMMAND_LINE, ..) => write!(f, "{} on the command line", self.setting),
            (source, ..) => write!(f, "the {} of {}", output::printable(source), self.setting),
        }
    }
}

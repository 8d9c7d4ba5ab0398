//! What `top` reads from the server.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Instant;

use super::map::{KINDS, Map};
use crate::cli::autosize::AutosizeRow;
use crate::cli::connect::{Client, Endpoint};
use crate::cli::gauges::{Gauges, is_on, max_pool_size};
use crate::cli::records;
use crate::error::Result;
use crate::sizing::{ResizeCause, ResizeProgress, ResizeRecord};

/// To measure a process, the kernel walks its page tables. The time between two measurements is at
/// least this multiple of the time that one takes.
const MEMORY_REST: u32 = 20;

pub struct TopSample {
    pub taken: Instant,
    /// Counts the sampler's connections. The server's counters may start afresh between two.
    pub connection: u32,
    /// The server that answered.
    pub server: Endpoint,
    pub gauges: Gauges,
    pub max_bytes: u64,
    /// Without the sampler's own.
    pub transactions: u64,
    pub sessions: i32,
    pub superuser: bool,
    /// `None` if the server is too old to say more than whether it is on.
    pub autosize: Option<AutosizeRow>,
    pub is_autosize_on: bool,
    pub autosize_reason: Option<String>,
    pub resize: Option<ResizeProgress>,
    pub last_resize: Option<ResizeRecord>,
    pub map: Map,
    /// The costliest first.
    pub processes: Vec<ProcessRow>,
}

#[derive(Clone)]
pub struct ProcessRow {
    pub pid: i32,
    pub kind: String,
    pub private_bytes: u64,
    pub page_table_bytes: u64,
    /// Its role, state and statement, as far as they may be seen.
    pub activity: [String; 3],
}

impl ProcessRow {
    pub fn overhead_bytes(&self) -> u64 {
        self.private_bytes + self.page_table_bytes
    }
}

pub struct TopSampler {
    endpoint: Endpoint,
    connections: u32,
    session: Option<SamplerSession>,
}

impl TopSampler {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, connections: 0, session: None }
    }

    /// After an error, the next call connects again.
    pub fn take(&mut self) -> Result<TopSample> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                self.connections += 1;
                let client = self.endpoint.connect_to_pool()?;
                SamplerSession {
                    client,
                    transactions: 0,
                    processes: vec![],
                    memory_due: Instant::now(),
                }
            }
        };
        let sample = session.sample(self.connections)?;
        self.session = Some(session);
        Ok(sample)
    }
}

struct SamplerSession {
    client: Client,
    transactions: u64,
    processes: Vec<ProcessRow>,
    memory_due: Instant,
}

impl SamplerSession {
    /// One transaction, so that it is easily left out of the throughput.
    fn sample(&mut self, connection: u32) -> Result<TopSample> {
        self.client.execute("BEGIN")?;
        let processes = self.processes()?;
        let client = &mut self.client;
        let totals = "SELECT sum(numbackends)::int4 AS numbackends, \
                      sum(xact_commit + xact_rollback)::int8 AS ended FROM pg_stat_database";
        let totals = client.row(totals, &[])?;
        let last_autosize = records::last_record(client, Some(ResizeCause::Autosize))?;
        let sample = TopSample {
            taken: Instant::now(),
            connection,
            server: client.endpoint.clone(),
            gauges: Gauges::read(client)?,
            max_bytes: max_pool_size(client)?,
            transactions: totals.get::<u64>("ended")?.saturating_sub(self.transactions),
            sessions: totals.get("numbackends")?,
            superuser: is_on(client, "is_superuser")?,
            autosize: AutosizeRow::read(client)?,
            is_autosize_on: is_on(client, "autosize")?,
            autosize_reason: last_autosize.and_then(|record| Some(record.reason?.to_string())),
            resize: records::progress(client)?,
            last_resize: records::last_record(client, None)?,
            map: read_map(client)?,
            processes,
        };
        client.execute("COMMIT")?;
        self.transactions += 1;
        Ok(sample)
    }

    fn processes(&mut self) -> Result<Vec<ProcessRow>> {
        let start = Instant::now();
        if start >= self.memory_due {
            self.processes = read_memory(&mut self.client)?;
            self.memory_due = start + start.elapsed() * MEMORY_REST;
        }
        let mut activities = HashMap::<i32, _>::new();
        let sql = "SELECT pid, usename, state, query FROM pg_stat_activity";
        for row in self.client.query(sql, &[])? {
            let text = |column| row.get::<Option<_>>(column).map(Option::unwrap_or_default);
            activities.insert(row.get("pid")?, [text("usename")?, text("state")?, text("query")?]);
        }
        let current = |process: &ProcessRow| ProcessRow {
            activity: activities.remove(&process.pid).unwrap_or_default(),
            ..process.clone()
        };
        Ok(self.processes.iter().map(current).collect())
    }
}

fn read_memory(client: &mut Client) -> Result<Vec<ProcessRow>> {
    let mut processes = Vec::new();
    for row in client.query("SELECT * FROM pg_stat_memory WHERE pid IS NOT NULL", &[])? {
        processes.push(ProcessRow {
            pid: row.get("pid")?,
            kind: row.get("backend_type")?,
            private_bytes: row.get("pss_anon")?,
            page_table_bytes: row.get("page_tables")?,
            activity: Default::default(),
        });
    }
    processes.sort_by_key(|process| (Reverse(process.overhead_bytes()), process.pid));
    Ok(processes)
}

fn read_map(client: &mut Client) -> Result<Map> {
    let mut map = Map::default();
    for row in client.query("SELECT * FROM pg_buffer_map ORDER BY first_bufferid", &[])? {
        let [hot, cold, dirty, free] = KINDS.map(|(name, ..)| row.get(name));
        map.0.push([hot?, cold?, dirty?, free?]);
    }
    Ok(map)
}

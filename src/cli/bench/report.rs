//! The figures of a run. The field names are those of its JSON file.

use std::fmt;

use serde::Serialize;

use super::tables::Balances;
use crate::cli::interrupt;
use crate::cli::output::{count, milliseconds, percent, printable};
use crate::cli::records::Printed;
use crate::cli::resize::Size;
use crate::error::{Error, Result, SqlState};
use crate::sizing::{ResizeRecord, approximate_size};

#[derive(Serialize)]
pub struct RunReport {
    /// A built-in workload's name, `script` or `watch`.
    pub workload: String,
    pub scripts: Vec<String>,
    pub scale: Option<u32>,
    /// Zero if the load was from elsewhere.
    pub clients: u32,
    pub rate: Option<u32>,
    pub direct_io: bool,
    pub seconds: f64,
    pub interrupted: bool,
    /// Those that committed.
    pub transactions: u64,
    pub failed: u64,
    pub dropped_sessions: u64,
    pub unsent: u64,
    pub first_error: Option<String>,
    pub tps: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    /// Only for a built-in workload.
    pub balances: Option<BalanceCheck>,
    /// That the kernel's cache hid the effect of the pool's size.
    pub note: Option<String>,
    pub initial_shared_buffers_bytes: u64,
    pub initial_resident_bytes: u64,
    pub resizes: Vec<Resize>,
    pub samples: Vec<LoadSample>,
}

#[derive(Clone, Copy, Serialize)]
pub struct BalanceCheck {
    pub agree: bool,
    /// From the balances at the start and the commits that the server acknowledged.
    pub expected: Balances,
    pub found: Option<Balances>,
}

/// The load since the sample before, and the memory at the moment `second`.
#[derive(Serialize)]
pub struct LoadSample {
    pub second: f64,
    pub tps: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    pub failed: u64,
    pub hit_ratio: Option<f64>,
    pub shared_buffers_bytes: u64,
    pub resident_bytes: u64,
}

#[derive(Serialize)]
pub struct Resize {
    /// When it began.
    pub second: f64,
    pub requested: Size,
    #[serde(flatten)]
    pub record: Option<Printed<ResizeRecord>>,
    pub error: Option<String>,
    pub resident_before_bytes: Option<u64>,
    pub resident_after_bytes: Option<u64>,
}

impl RunReport {
    pub fn is_watch(&self) -> bool {
        self.clients == 0
    }

    /// The load, in a phrase.
    pub fn load(&self) -> String {
        let direct_io = if self.direct_io { ", direct I/O" } else { "" };
        let Some(scale) = self.scale else { return format!("from other sessions{direct_io}") };
        let pace = match self.rate {
            Some(rate) => format!("{} tps asked for", count(rate.into())),
            None => "closed loop".to_owned(),
        };
        let clients = if self.clients == 1 { "client" } else { "clients" };
        let name = match self.scripts.as_slice() {
            [] => self.workload.clone(),
            scripts => printable(&scripts.join(" and ")),
        };
        format!("{name}, scale {scale}, {} {clients}, {pace}{direct_io}", self.clients)
    }

    /// What became of the transactions, in a phrase.
    pub fn outcome(&self) -> String {
        let (committed, failed) = (count(self.transactions), count(self.failed));
        if self.is_watch() {
            return format!("{committed} committed, by the server's count");
        }
        let mut text = format!("{committed} committed, {failed} failed");
        if self.unsent > 0 {
            text += &format!(", {} still queued at the end", count(self.unsent));
        }
        text + &format!(", {} sessions dropped", self.dropped_sessions)
    }

    /// Fails unless everything asked for was done, and done right.
    pub fn verdict(&self) -> Result<()> {
        let failure = |message: String| Err(Error::new(SqlState::SYSTEM_ERROR, message));
        if let Some(error) = &self.first_error {
            return failure(format!("the run had errors; the first was: {error}"));
        }
        if let Some(BalanceCheck { agree: false, expected, found }) = self.balances {
            return Err(Error::new(SqlState::DATA_CORRUPTED, "the balances do not agree")
                .with_detail(format!(
                    "Expected {expected:?}, found {:?}.",
                    found.unwrap_or_default()
                ))
                .with_hint("Check that nothing else writes to pgbench's tables during a run."));
        }
        // Ctrl-C is the usual way to stop watching.
        if self.interrupted && !self.is_watch() {
            return Err(interrupt::error());
        }
        match self.resizes.iter().find(|resize| resize.error.is_some()) {
            Some(resize) => failure(resize.to_string()),
            None => Ok(()),
        }
    }
}

impl fmt::Display for RunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p50, p99, max] = [self.p50_ms, self.p99_ms, self.max_ms].map(latency);
        writeln!(f, "load          {}", self.load())?;
        writeln!(f, "transactions  {}", self.outcome())?;
        let tps = count(self.tps.round() as u64);
        write!(f, "throughput    {tps} tps over {:.0} s", self.seconds)?;
        if !self.is_watch() {
            write!(f, "\nlatency       median {p50}, p99 {p99}, longest {max}")?;
        }
        for resize in &self.resizes {
            write!(f, "\n{:<14}{resize}", format!("at {:.0} s", resize.second))?;
        }
        let balances = self.balances.map(|check| match check {
            BalanceCheck { agree: true, .. } => {
                "accounts, tellers, branches and history agree with every commit"
            }
            BalanceCheck { found: Some(_), .. } => "DO NOT AGREE",
            BalanceCheck { found: None, .. } => "could not be read",
        });
        balances.iter().try_for_each(|balances| write!(f, "\nbalances      {balances}"))?;
        self.note.iter().try_for_each(|note| write!(f, "\nnote          {note}"))
    }
}

impl fmt::Display for LoadSample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:5.0} s {:>8} tps  p99 {:>7}  hit {:>6}  pool {:>6}  resident {:>6}",
            self.second,
            count(self.tps.round() as u64),
            latency(self.p99_ms),
            percent(self.hit_ratio),
            approximate_size(self.shared_buffers_bytes),
            approximate_size(self.resident_bytes),
        )?;
        if self.failed > 0 { write!(f, "  {} failed", self.failed) } else { Ok(()) }
    }
}

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.error, &self.record) {
            (Some(error), _) => write!(f, "resize to {} failed: {error}", self.requested),
            (None, Some(record)) => record.fmt(f),
            (None, None) => write!(f, "resized to {}", self.requested),
        }
    }
}

fn latency(ms: Option<f64>) -> String {
    ms.map_or("-".to_owned(), milliseconds)
}

//! Loads driven by pgbench, with 8 clients on 2 threads unless a caller says otherwise, and what
//! their logs show.

use std::fs;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use elasticbuf_harness::{Instance, Pgbench, Sql, Transaction};

pub const WINDOW: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub enum Script<'a> {
    SelectOnly,
    TpcB,
    /// Select-only on the last million accounts, which are the last to be loaded.
    Hot,
    /// Reads the same row each time.
    OneRow,
    /// Reads the account that a pgbench expression gives.
    Lookups(&'a str),
}

impl Script<'_> {
    /// Writes the script, unless pgbench has it, and returns the option that chooses it.
    fn option(self, instance: &Instance) -> &'static str {
        let text = match self {
            Self::SelectOnly => return "--builtin=select-only",
            Self::TpcB => return "--builtin=tpcb-like",
            Self::Hot => {
                let last =
                    100_000 * instance.connect().number("SELECT count(*) FROM pgbench_branches");
                let account = format!("random({}, {last})", last - 999_999);
                return Script::Lookups(&account).option(instance);
            }
            Self::OneRow => "SELECT bbalance FROM pgbench_branches WHERE bid = 1;".to_owned(),
            Self::Lookups(account) => {
                format!(
                    "\\set aid {account}\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid;"
                )
            }
        };
        fs::write(instance.root().join("script.sql"), text).unwrap();
        "--file=script.sql"
    }

    /// Transactions per second.
    pub fn run(self, instance: &Instance, seconds: u32, options: &[&str]) -> f64 {
        let own = [self.option(instance), "-c", "8", "-j", "2", "-T", &seconds.to_string()];
        Pgbench::run(instance, &[&own, options].concat())
    }

    /// Logs every transaction.
    pub fn start(self, instance: &Instance, options: &[&str]) -> Pgbench {
        let own = [self.option(instance), "-c", "8", "-j", "2", "--log"];
        Pgbench::start(instance, &[&own, options].concat())
    }
}

/// An account in which low numbers are far more likely.
pub fn skewed(accounts: u32) -> String {
    format!("1 + int(pow(random(0, 999999) / 1000000.0, 5) * {accounts})")
}

/// How many pages [`Script::Hot`] reads.
pub fn hot_pages(client: &mut impl Sql) -> f64 {
    let bytes = "pg_relation_size('pgbench_accounts') + pg_relation_size('pgbench_accounts_pkey')";
    let scale = client.number("SELECT count(*) FROM pgbench_branches");
    (client.number(&format!("SELECT {bytes}")) / 8192 * 10 / scale) as f64
}

/// By the clock of pgbench's logs, in microseconds.
pub type Window = Range<u64>;

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

/// The window that begins with `work`, and lasts three seconds or until that is done.
pub fn window<T>(work: impl FnOnce() -> T) -> (Window, T) {
    let start = now();
    let result = work();
    sleep(WINDOW.saturating_sub(Duration::from_micros(now() - start)));
    (start..now(), result)
}

pub fn quiet_window() -> Window {
    window(|| ()).0
}

pub struct Summary {
    pub per_second: f64,
    /// The longest time in which no transaction ended.
    pub gap_ms: f64,
    pub p99_ms: f64,
}

impl Summary {
    pub fn of<'a>(log: &[Transaction], windows: impl IntoIterator<Item = &'a Window>) -> Self {
        let (mut latencies, mut gap, mut micros) = (Vec::new(), 0, 0);
        for window in windows {
            let [first, last] = [window.start, window.end]
                .map(|edge| log.partition_point(|transaction| transaction.ended_micros < edge));
            let mut previous = window.start;
            for &Transaction { ended_micros, latency_micros } in &log[first..last] {
                gap = gap.max(ended_micros - std::mem::replace(&mut previous, ended_micros));
                latencies.push(latency_micros);
            }
            gap = gap.max(window.end - previous);
            micros += window.end - window.start;
        }
        latencies.sort_unstable();
        let p99 = latencies.get(latencies.len() * 99 / 100);
        Self {
            per_second: latencies.len() as f64 * 1e6 / micros as f64,
            gap_ms: gap as f64 / 1e3,
            p99_ms: p99.map_or(f64::INFINITY, |&latency| latency as f64 / 1e3),
        }
    }

    /// The throughput, as a percentage of another's.
    pub fn percent_of(&self, quiet: &Self) -> f64 {
        100.0 * self.per_second / quiet.per_second
    }
}

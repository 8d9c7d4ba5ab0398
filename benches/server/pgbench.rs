//! Loads driven by pgbench: 8 clients on 2 threads over loopback TCP, unless a caller says otherwise.

use std::fs;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::time::{Instant, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::Result;
use crate::instance::{Instance, output_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    SelectOnly,
    TpcB,
    /// The same, but one transaction in a hundred ends in a rollback.
    TpcBWithRollbacks,
    /// Select-only on the last million accounts, which are the last to be loaded.
    Hot,
    /// Reads the same row each time.
    OneRow,
    /// `custom.sql` in the server's root directory.
    Custom,
}

impl Instance<'_> {
    pub fn pgbench(&self) -> Command {
        let mut command = Command::new(self.options.program("pgbench"));
        command.args(["-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()]);
        command.env("PGDATABASE", "postgres");
        command.env("PGSSLMODE", "disable").env("PGGSSENCMODE", "disable");
        command
    }

    /// Returns the seconds that `pgbench -i` took.
    pub fn initialise(&self, scale: u32) -> Result<f64> {
        let started = Instant::now();
        output_of(self.pgbench().args(["-i", "-q", "-s", &scale.to_string()]))?;
        let seconds = started.elapsed().as_secs_f64();
        self.connect()?.run("CHECKPOINT")?;
        Ok(seconds)
    }

    fn load_command(&self, script: Script, arguments: &[&str]) -> Result<Command> {
        let mut command = self.pgbench();
        command.args(["-n", "-c", "8", "-j", "2"]).args(arguments);
        match script {
            Script::SelectOnly => command.arg("-S"),
            Script::TpcB => command.args(["-b", "tpcb-like"]),
            Script::TpcBWithRollbacks => {
                let shown = self.pgbench().arg("--show-script=tpcb-like").output()?.stderr;
                let path = self.root().join("rollback.sql");
                fs::write(&path, String::from_utf8(shown)?.replace("END;", "ROLLBACK;"))?;
                // pgbench finds the scale by itself only if one of the scripts is its own.
                command.args(["-b", "tpcb-like@99", "-f"]).arg(path)
            }
            Script::Custom => command.arg("-f").arg(self.root().join("custom.sql")),
            Script::OneRow => {
                let path = self.root().join("one_row.sql");
                fs::write(&path, "SELECT bbalance FROM pgbench_branches WHERE bid = 1;\n")?;
                command.arg("-f").arg(path)
            }
            Script::Hot => {
                let last =
                    self.connect()?.number("SELECT count(*) * 100000 FROM pgbench_branches")?;
                let (path, first) = (self.root().join("hot.sql"), last - 999_999.0);
                fs::write(
                    &path,
                    format!(
                        "\\set aid random({first}, {last})\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n"
                    ),
                )?;
                command.arg("-f").arg(path)
            }
        };
        Ok(command)
    }

    /// Transactions per second over one round.
    pub fn throughput(&self, script: Script, arguments: &[&str]) -> Result<f64> {
        self.throughput_over(self.options.seconds, script, arguments)
    }

    pub fn throughput_over(&self, seconds: u32, script: Script, arguments: &[&str]) -> Result<f64> {
        let output =
            output_of(self.load_command(script, arguments)?.args(["-T", &seconds.to_string()]))?;
        let tps = output.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        Ok(tps.ok_or("pgbench printed no tps")?.parse()?)
    }

    /// Starts a load that logs every transaction, and runs until it is finished or dropped.
    pub fn background(&self, script: Script, arguments: &[&str]) -> Result<Load> {
        let logs = self.options.scratch()?;
        let mut command = self.load_command(script, arguments)?;
        command.args(["-T", "86400", "--log"]).current_dir(logs.path()).stdout(Stdio::null());
        Ok(Load { pgbench: command.stderr(Stdio::null()).spawn()?, logs })
    }
}

pub struct Load {
    pgbench: Child,
    logs: TempDir,
}

impl Load {
    /// Fails if any client did.
    pub fn finish(mut self) -> Result<Transactions> {
        // pgbench takes this as the end of its time, and closes its logs.
        kill(Pid::from_raw(self.pgbench.id() as i32), Signal::SIGALRM)?;
        if !self.pgbench.wait()?.success() {
            return Err("a pgbench client failed".into());
        }
        let mut transactions = Vec::new();
        for entry in fs::read_dir(self.logs.path())? {
            for line in fs::read_to_string(entry?.path())?.lines() {
                let fields = line
                    .split(' ')
                    .map(str::parse)
                    .collect::<std::result::Result<Vec<u64>, _>>()?;
                let [_, _, latency, _, seconds, micros] = fields[..] else {
                    return Err(format!("odd log line: {line}").into());
                };
                transactions.push((seconds * 1_000_000 + micros, latency));
            }
        }
        transactions.sort_unstable();
        Ok(Transactions(transactions))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.pgbench.kill().and_then(|()| self.pgbench.wait());
    }
}

/// The clock of pgbench's logs, in microseconds.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as u64)
}

/// When each transaction ended and how long it took, in microseconds, in order of time.
pub struct Transactions(Vec<(u64, u64)>);

pub struct Summary {
    pub per_second: f64,
    /// The longest time in which no transaction ended.
    pub gap_ms: f64,
    pub p99_ms: f64,
    pub p9999_ms: f64,
}

impl Transactions {
    pub fn within(&self, windows: &[Range<u64>]) -> Summary {
        let (mut latencies, mut gap, mut micros) = (Vec::new(), 0, 0);
        for window in windows {
            let [first, last] = [window.start, window.end]
                .map(|edge| self.0.partition_point(|&(ended, _)| ended < edge));
            let mut previous = window.start;
            for &(ended, latency) in &self.0[first..last] {
                gap = gap.max(ended - std::mem::replace(&mut previous, ended));
                latencies.push(latency);
            }
            gap = gap.max(window.end - previous);
            micros += window.end - window.start;
        }
        latencies.sort_unstable();
        let percentile_ms = |hundredths: usize| {
            let latency = latencies.get(latencies.len() * hundredths / 10_000);
            latency.map_or(f64::NAN, |&latency| latency as f64 / 1e3)
        };
        Summary {
            per_second: latencies.len() as f64 * 1e6 / micros as f64,
            gap_ms: gap as f64 / 1e3,
            p99_ms: percentile_ms(9900),
            p9999_ms: percentile_ms(9999),
        }
    }
}

//! pgbench, against the server or PostgreSQL.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Instance, Sql, pg_programs, signal, stdout_of, wait_until};

/// A run in the background, which goes on until it is stopped or dropped.
pub struct Pgbench {
    process: Child,
    logs: TempDir,
}

/// A line of pgbench's log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transaction {
    /// Since the Unix epoch.
    pub ended_micros: u64,
    pub latency_micros: u64,
}

impl Pgbench {
    /// A cluster's own pgbench, or for the server the first that is found. It runs in the
    /// instance's root, so scripts can be put there.
    pub fn command(instance: &Instance) -> Command {
        let own = instance.bin.as_ref().map(|bin| bin.join("pgbench"));
        let mut command = instance.client(own.unwrap_or_else(|| pg_programs("pgbench").remove(0)));
        command.current_dir(instance.root()).env("PGDATABASE", "postgres");
        command.env("PGSSLMODE", "disable").env("PGGSSENCMODE", "disable");
        command
    }

    /// Makes its tables, about 15MB for each unit of scale.
    #[track_caller]
    pub fn initialize(instance: &Instance, scale: u32) {
        let options = ["--initialize", "--quiet", "--scale", &scale.to_string()];
        stdout_of(Self::command(instance).args(options).output().unwrap());
    }

    /// Runs it to its end, and returns the transactions per second.
    #[track_caller]
    pub fn run(instance: &Instance, options: &[&str]) -> f64 {
        let output = Self::command(instance).arg("--no-vacuum").args(options).output();
        let report = stdout_of(output.unwrap());
        let tps = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
        tps.unwrap_or_else(|| panic!("pgbench gave no tps: {report}")).parse().unwrap()
    }

    pub fn start(instance: &Instance, options: &[&str]) -> Self {
        let (mut command, logs) = (Self::command(instance), tempfile::tempdir().unwrap());
        command.args(["--no-vacuum", "--time=86400"]).args(options);
        if options.contains(&"--log") {
            command.arg("--log-prefix").arg(logs.path().join("transactions"));
        }
        command.stdout(Stdio::null()).stderr(File::create(logs.path().join("errors")).unwrap());
        Self { process: command.spawn().unwrap(), logs }
    }

    /// Lets each client end its transaction, and checks that none has failed. If it was started
    /// with `--log`, returns the transactions in the order in which they ended.
    #[track_caller]
    pub fn stop(mut self) -> Vec<Transaction> {
        self.assert_is_running();
        // pgbench takes this as the end of its time, and closes its logs.
        signal(self.process.id(), Signal::SIGALRM);
        assert!(self.process.wait().unwrap().success(), "pgbench failed: {}", self.errors());
        let mut transactions = Vec::new();
        let files = fs::read_dir(&self.logs).unwrap().map(|entry| entry.unwrap().path());
        for log in files.filter(|file| !file.ends_with("errors")) {
            for line in fs::read_to_string(log).unwrap().lines() {
                let fields: Vec<u64> = line.split(' ').map(|n| n.parse().unwrap()).collect();
                let [_, _, latency_micros, _, seconds, micros, ..] = fields[..] else {
                    panic!("pgbench logged {line}");
                };
                let ended_micros = seconds * 1_000_000 + micros;
                transactions.push(Transaction { ended_micros, latency_micros });
            }
        }
        transactions.sort_unstable();
        transactions
    }

    /// Ends it and its sessions, and checks that the server has reported no error to anyone.
    #[track_caller]
    pub fn finish(mut self, instance: &Instance) {
        self.assert_is_running();
        let is_failure = |line: &&str| line.contains("ERROR") && !line.contains("autovacuum task");
        assert_eq!(instance.log().lines().find(is_failure), None);
        drop(self);
        let mut client = instance.connect();
        wait_until("pgbench's sessions to end", || Self::backends(&mut client).is_empty());
    }

    /// The pids of the backends that serve any pgbench.
    pub fn backends(client: &mut impl Sql) -> Vec<u32> {
        let pids = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'";
        client.rows(pids).iter().map(|row| row[0].parse().unwrap()).collect()
    }

    #[track_caller]
    fn assert_is_running(&mut self) {
        let exited = self.process.try_wait().unwrap();
        assert!(exited.is_none(), "pgbench has given up: {}", self.errors());
    }

    fn errors(&self) -> String {
        fs::read_to_string(self.logs.path().join("errors")).unwrap()
    }
}

impl Drop for Pgbench {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

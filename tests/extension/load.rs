//! Work that goes on beside a test: pgbench, repeated statements, and resizes without end.

use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};

use postgres::{Client, NoTls};

use crate::cluster::{Cluster, MB, Pool};
use crate::common::{Random, Sql, wait_until};

/// pgbench's tables, about 15MB for each unit of scale.
pub fn create_bank(cluster: &Cluster, scale: u32) {
    cluster.run("pgbench", &["--initialize", "--quiet", "--scale", &scale.to_string()]);
}

/// pgbench, running until it is dropped or for an hour.
pub struct Pgbench(Child);

impl Pgbench {
    pub fn start(cluster: &Cluster, options: &[&str]) -> Self {
        let mut pgbench = cluster.program("pgbench");
        pgbench.args(["--no-vacuum", "--time=3600"]).args(options);
        Self(pgbench.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Ends it, and checks that the server has reported no error to anyone.
    #[track_caller]
    pub fn finish(mut self, cluster: &Cluster) {
        assert!(self.0.try_wait().unwrap().is_none(), "pgbench has given up");
        let is_failure = |line: &&str| line.contains("ERROR") && !line.contains("autovacuum task");
        assert_eq!(cluster.log().lines().find(is_failure), None);
        drop(self);
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
        let mut client = cluster.connect();
        wait_until("pgbench's sessions to end", || client.number(sessions) == 0);
    }
}

impl Drop for Pgbench {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A session that repeats a step until it is stopped, or the step fails.
pub struct Repeater {
    stop: Arc<AtomicBool>,
    steps: Arc<AtomicU64>,
    thread: JoinHandle<Result<(), postgres::Error>>,
}

impl Repeater {
    pub fn start(
        cluster: &Cluster,
        mut step: impl FnMut(&mut Client) -> Result<(), postgres::Error> + Send + 'static,
    ) -> Self {
        let (stop, steps) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let mut client = cluster.config().connect(NoTls).unwrap();
        let (stopped, stepped) = (stop.clone(), steps.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                step(&mut client)?;
                stepped.fetch_add(1, Relaxed);
            }
            Ok(())
        });
        Self { stop, steps, thread }
    }

    /// Runs each statement in a transaction of its own.
    pub fn statements(cluster: &Cluster, statements: &'static [&'static str]) -> Self {
        Self::start(cluster, |client| {
            statements.iter().try_for_each(|sql| client.batch_execute(sql))
        })
    }

    /// Goes back and forth between the minimum and a random size, with a pause for the pool to fill.
    pub fn resizes(cluster: &Cluster) -> Self {
        let mut client = cluster.connect();
        let least = client.minimum() / MB;
        let ceiling = client.number("SELECT pg_size_bytes(current_setting('shared_buffers'))") / MB;
        let (mut random, mut is_small) = (Random::seeded(), false);
        Self::start(cluster, move |client| {
            is_small = !is_small;
            let more = if is_small { 0 } else { 1 + random.below((ceiling - least) as u64) as i64 };
            let (size, pause) = (least + more, random.below(30) as f64 / 1000.0);
            client.batch_execute(&format!(
                "SELECT pg_resize_shared_buffers('{size}MB'); SELECT pg_sleep({pause})"
            ))
        })
    }

    /// Waits for so many more steps, or for one to fail.
    pub fn advance(&self, steps: u64) {
        for _ in 0..steps {
            let before = self.steps.load(Relaxed);
            wait_until("a step", || self.steps.load(Relaxed) > before || self.thread.is_finished());
        }
    }

    /// The number of steps that succeeded, and the error if one did not.
    pub fn stop(self) -> (u64, Result<(), postgres::Error>) {
        self.stop.store(true, Relaxed);
        let result = self.thread.join().unwrap();
        (self.steps.load(Relaxed), result)
    }

    #[track_caller]
    pub fn finish(self) -> u64 {
        let (steps, result) = self.stop();
        result.unwrap();
        steps
    }
}

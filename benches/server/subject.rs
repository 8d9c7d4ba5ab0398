//! A server under measurement, elasticbuf or PostgreSQL, with a session that steers it.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::time::{Duration, Instant};

use elasticbuf_harness::{
    Cluster, Instance, Pgbench, Server, Sql, elasticbuf_path, free_port, wait_until,
};
use postgres::Client;

use crate::{Options, postgresql};

pub const ELASTICBUF: &str = "elasticbuf";
pub const POSTGRESQL: &str = "PostgreSQL";

/// Durable, and reached over loopback TCP.
pub struct Subject {
    /// Its column in a table.
    pub name: &'static str,
    pub admin: Client,
    instance: Instance,
    /// How many of the instance's settings hold for every start.
    common_settings: usize,
}

impl Subject {
    pub fn server(options: &Options, settings: &[&str]) -> Self {
        Self::build(ELASTICBUF, &elasticbuf_path(), options, settings)
    }

    fn build(name: &'static str, program: &Path, options: &Options, settings: &[&str]) -> Self {
        let chosen: Vec<_> = options.settings.iter().map(String::as_str).collect();
        Self::start(name, Server::stopped_from(program, &chosen).into(), settings)
    }

    pub fn postgresql(settings: &[&str]) -> Self {
        let mut cluster = Cluster::stopped_plain(&postgresql(), "fsync = on");
        cluster.listen_on(([127, 0, 0, 1], free_port()).into());
        let mut subject = Self::start(POSTGRESQL, cluster.into(), settings);
        subject.admin.run("CREATE EXTENSION pg_prewarm");
        subject
    }

    /// elasticbuf and its peer, with equal settings.
    pub fn pair(options: &Options, settings: &[&str]) -> [Self; 2] {
        let peer = match &options.baseline {
            Some(program) => {
                Self::build("Baseline", &program.canonicalize().unwrap(), options, settings)
            }
            None => Self::postgresql(settings),
        };
        [Self::server(options, settings), peer]
    }

    fn start(name: &'static str, mut instance: Instance, settings: &[&str]) -> Self {
        let common_settings = instance.settings.len();
        instance.settings.extend(settings.iter().map(ToString::to_string));
        instance.launch();
        let mut subject = Self { name, admin: instance.connect(), instance, common_settings };
        subject.wait_for_pool();
        subject
    }

    /// With these settings in place of the last, and no saved size. Returns the time from the
    /// shutdown's end to the first answer.
    pub fn restart(&mut self, settings: &[&str]) -> Duration {
        self.shut_down();
        fs::write(self.data_dir().join("postgresql.auto.conf"), "").unwrap();
        self.instance.settings.truncate(self.common_settings);
        self.instance.settings.extend(settings.iter().map(ToString::to_string));
        let started = Instant::now();
        self.instance.launch();
        self.admin = self.connect();
        self.admin.run("SELECT 1");
        let first_answer = started.elapsed();
        self.wait_for_pool();
        first_answer
    }

    /// Does nothing if it is down already.
    pub fn shut_down(&mut self) {
        if self.data_dir().join("postmaster.pid").exists() {
            self.instance.shut_down();
        }
    }

    /// elasticbuf answers before it has allocated all of its pool.
    fn wait_for_pool(&mut self) {
        if self.name != POSTGRESQL {
            let done = "SELECT resizer_pid = 0 AND target_nbuffers = current_nbuffers
                        FROM pg_get_buffer_resize_status()";
            wait_until("the pool to be allocated", || self.admin.value(done) == "t");
        }
    }

    /// Makes pgbench's tables, and writes them out.
    pub fn with_accounts(mut self, scale: u32) -> Self {
        Pgbench::initialize(&self, scale);
        self.admin.run("CHECKPOINT");
        self
    }

    /// Reads all accounts into the pool, in order, so that the hot ones come last.
    pub fn prewarm(&mut self) {
        self.admin
            .run("SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')");
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> f64 {
        self.admin.value(sql).parse().unwrap()
    }

    /// A counter of `pg_stat_database`.
    pub fn count(&mut self, column: &str) -> f64 {
        self.number(&format!("SELECT {column} FROM pg_stat_database WHERE datname = 'postgres'"))
    }

    /// Returns how long it took as the client sees it, in milliseconds.
    pub fn resize(&mut self, size: &str) -> f64 {
        self.time(&format!("SELECT pg_resize_shared_buffers('{size}')"))
    }

    /// In milliseconds.
    pub fn time(&mut self, sql: &str) -> f64 {
        let started = Instant::now();
        self.admin.run(sql);
        milliseconds(started.elapsed())
    }

    pub fn size_mb(&mut self) -> f64 {
        self.number("SELECT current_nbuffers / 128.0 FROM pg_get_buffer_resize_status()")
    }

    /// What the kernel holds for all segments.
    pub fn resident_mb(&mut self) -> f64 {
        self.number("SELECT sum(resident_size) / 1048576.0 FROM pg_shmem_segments")
    }
}

impl Deref for Subject {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

pub fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The indexes of a pair in each of the rounds. Neither always goes first.
pub fn alternating(rounds: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..rounds).map(|round| [round % 2, 1 - round % 2])
}

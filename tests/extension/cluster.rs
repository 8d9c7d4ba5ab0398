//! A scratch PostgreSQL with data checksums and the extension, on a socket in its own directory.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, thread};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, chown};
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::common::{
    Sql, audit_bank, children_of, is_running, pg_programs, signal, stdout_of, wait_for, wait_until,
};

pub const MB: i64 = 1 << 20;

const SETTINGS: &str = "
    shared_preload_libraries = 'pg_elasticbuf'
    shared_buffers = 256MB
    huge_pages = off
    max_connections = 20
    listen_addresses = ''
    fsync = off
";

/// Runs `test` with the `bin` directory of each PostgreSQL.
pub fn on_each_version(test: impl Fn(&Path)) {
    for postgres in pg_programs("postgres") {
        println!("with {}", postgres.display());
        test(postgres.parent().unwrap());
    }
}

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Cluster {
    bin: PathBuf,
    root: TempDir,
    postmaster: Option<Child>,
}

impl Cluster {
    /// `settings` are lines for `postgresql.conf`.
    pub fn start(bin: &Path, settings: &str) -> Self {
        let mut cluster = Self::stopped(bin, settings);
        cluster.launch();
        cluster.connect().run("CREATE EXTENSION pg_elasticbuf");
        cluster
    }

    pub fn stopped(bin: &Path, settings: &str) -> Self {
        let cluster = Self::empty(bin);
        cluster.run("initdb", &["--no-sync", "--locale=C", "--data-checksums", "-U", "postgres"]);
        cluster.configure(SETTINGS);
        if let Ok(directory) = env::var("ELASTICBUF_LIBRARY_DIR") {
            cluster.configure(&format!("dynamic_library_path = '{directory}:$libdir'"));
        }
        cluster.configure(settings);
        cluster
    }

    /// A base backup of this cluster that is ready to follow it. `pg_basebackup` verifies the checksums.
    pub fn backup(&self) -> Self {
        let copy = Self::empty(&self.bin);
        let host = self.directory().to_str().unwrap();
        copy.run("pg_basebackup", &["-D", "data", "-h", host, "-R", "-N", "--checkpoint=fast"]);
        copy
    }

    fn empty(bin: &Path) -> Self {
        let root = tempfile::tempdir().unwrap();
        chown(root.path(), Some(owner()), None).unwrap();
        Self { bin: bin.to_owned(), root, postmaster: None }
    }

    pub fn directory(&self) -> &Path {
        self.root.path()
    }

    /// Appends lines to `postgresql.conf`.
    pub fn configure(&self, settings: &str) {
        let path = self.directory().join("data/postgresql.conf");
        writeln!(File::options().append(true).open(path).unwrap(), "{settings}").unwrap();
    }

    /// One of PostgreSQL's programs, aimed at this cluster.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command.uid(owner().as_raw()).env_clear().current_dir(self.directory());
        command.env("PGDATA", "data").env("PGHOST", self.directory()).env("PGUSER", "postgres");
        command
    }

    #[track_caller]
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        stdout_of(self.program(name).args(arguments).output().unwrap())
    }

    pub fn launch(&mut self) {
        assert!(self.try_launch(&[]), "the server did not start");
    }

    /// False if the server exits before it takes connections.
    pub fn try_launch(&mut self, options: &[&str]) -> bool {
        let log = File::options().create(true).append(true).open(self.directory().join("log"));
        let mut postgres = self.program("postgres");
        postgres.arg("-k").arg(self.directory()).args(options).stderr(log.unwrap());
        let config = self.config();
        let postmaster = self.postmaster.insert(postgres.spawn().unwrap());
        let started = wait_for("the server to start", || match postmaster.try_wait().unwrap() {
            Some(_) => Some(false),
            None => config.connect(NoTls).is_ok().then_some(true),
        });
        self.postmaster.take_if(|_| !started);
        started
    }

    pub fn pid(&self) -> u32 {
        self.postmaster.as_ref().unwrap().id()
    }

    /// A fast shutdown.
    pub fn stop(&mut self) {
        signal(self.pid(), Signal::SIGINT);
        assert!(self.postmaster.take().unwrap().wait().unwrap().success());
    }

    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    /// `kill -9` of the postmaster, and then of the children that it leaves.
    pub fn kill(&mut self) {
        // Stopped first, so that it neither forks nor reaps between the listing and the kills.
        signal(self.pid(), Signal::SIGSTOP);
        let children = children_of(self.pid());
        signal(self.pid(), Signal::SIGKILL);
        children.iter().for_each(|&child| signal(child, Signal::SIGKILL));
        self.postmaster.take().unwrap().wait().unwrap();
        wait_until("the children to end", || !children.iter().copied().any(is_running));
    }

    /// `kill -9` of one child, and a wait for the recovery that follows.
    pub fn crash(&self, child: u32) {
        let resets = || self.log().matches("reinitializing").count();
        let earlier = resets();
        signal(child, Signal::SIGKILL);
        wait_until("shared memory to be reset", || resets() > earlier);
        wait_until("recovery", || self.config().connect(NoTls).is_ok());
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host_path(self.directory()).user("postgres").dbname("postgres");
        config
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).unwrap()
    }

    pub fn resizer(&self) -> u32 {
        let find = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'elasticbuf resizer'";
        let mut client = self.connect();
        wait_for("the resizer", || client.rows(find).first()?[0].parse().ok())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.directory().join("log")).unwrap_or_default()).into()
    }

    /// Checks pgbench's balances and the buffers, and then every table and index.
    #[track_caller]
    pub fn verify(&self) {
        audit_bank(&mut self.connect());
        self.run("pg_amcheck", &["--install-missing", "--heapallindexed", "postgres"]);
        self.assert_log_is_clean();
    }

    #[track_caller]
    pub fn assert_log_is_clean(&self) {
        let log = self.log();
        for sign in
            ["no unpinned buffers", "invalid page", "checksum", "PANIC", "leak", "not closed"]
        {
            let line = log.lines().find(|line| line.contains(sign) && !line.contains("STATEMENT"));
            assert_eq!(line, None);
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.postmaster.is_some() {
            // An immediate shutdown, which also removes the server's System V segment.
            signal(self.pid(), Signal::SIGQUIT);
            let _ = self.postmaster.take().unwrap().wait();
        }
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            println!("{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// PostgreSQL refuses to run as root.
fn owner() -> Uid {
    match Uid::effective() {
        uid if uid.is_root() => User::from_name("nobody").unwrap().unwrap().uid,
        uid => uid,
    }
}

/// Short forms of the extension's functions. Sizes are in bytes.
pub trait Pool: Sql {
    #[track_caller]
    fn resize(&mut self, size: &str) -> String {
        self.value(&format!("SELECT pg_resize_shared_buffers('{size}')"))
    }

    /// Also checks that the buffers agree with what is shown.
    #[track_caller]
    fn size(&mut self) -> String {
        self.run("SELECT pg_check_buffers()");
        self.value("SHOW elasticbuf.shared_buffers")
    }

    fn minimum(&mut self) -> i64 {
        self.number("SELECT pg_min_shared_buffers()")
    }

    /// The kernel's count of the pool's memory.
    fn resident(&mut self) -> i64 {
        self.number("SELECT resident_size FROM pg_shmem_segments WHERE name = 'pages'")
    }

    /// How many of a table's pages are in the pool. Needs `pg_buffercache`.
    fn cached(&mut self, table: &str) -> i64 {
        self.number(&format!(
            "SELECT count(*) FROM pg_buffercache
             WHERE relfilenode = pg_relation_filenode('{table}') AND relforknumber = 0"
        ))
    }

    /// Runs a query with a parallel plan.
    #[track_caller]
    fn parallel_number(&mut self, sql: &str) -> i64 {
        self.run("SET cpu_tuple_cost = 100; SET jit = off; SET min_parallel_table_scan_size = 0");
        let plan = self.rows(&format!("EXPLAIN {sql}")).concat().concat();
        assert!(plan.contains("Parallel Seq Scan"), "{plan}");
        let number = self.number(sql);
        self.run("RESET cpu_tuple_cost; RESET min_parallel_table_scan_size");
        number
    }

    /// Makes a table with one row on each page, numbered from 1.
    fn create_pages(&mut self, table: &str, pages: i64) {
        self.run(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, n int, filler char(500))
                 WITH (fillfactor = 10, autovacuum_enabled = off);
             INSERT INTO {table} SELECT id, 0, '' FROM generate_series(1, {pages}) AS id"
        ));
    }
}

impl Pool for Client {}

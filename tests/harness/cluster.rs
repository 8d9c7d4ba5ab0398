//! A real PostgreSQL of any version, plain or with the extension.

use std::collections::btree_map::{BTreeMap, Entry};
use std::env;
use std::fs::File;
use std::io::Seek;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::chown;
use parking_lot::Mutex;
use postgres::NoTls;

use crate::{
    Instance, Sql, audit_bank, postgresql_18, signal, stdout_of, unprivileged_user, wait_until,
};

const PLAIN: &str = "
    listen_addresses = ''
    fsync = off
";

const WITH_EXTENSION: &str = "
    shared_preload_libraries = 'pg_elasticbuf'
    shared_buffers = 256MB
    huge_pages = off
    max_connections = 20
";

/// Has data checksums, and a socket in its own directory with the port number 5432.
///
/// Each constructor takes PostgreSQL's `bin` directory, and lines for `postgresql.conf`.
pub struct Cluster(Instance);

impl Cluster {
    /// Running, with the extension loaded and created.
    pub fn start(bin: &Path, lines: &str) -> Self {
        let mut cluster = Self::stopped(bin, lines);
        cluster.launch();
        cluster.connect().run("CREATE EXTENSION pg_elasticbuf");
        cluster
    }

    /// Set to load the extension.
    pub fn stopped(bin: &Path, lines: &str) -> Self {
        let cluster = Self::stopped_plain(bin, WITH_EXTENSION);
        cluster.configure(lines);
        cluster
    }

    /// Running, without the extension.
    pub fn start_plain(bin: &Path, lines: &str) -> Self {
        let mut cluster = Self::stopped_plain(bin, lines);
        cluster.launch();
        cluster
    }

    pub fn stopped_plain(bin: &Path, lines: &str) -> Self {
        let cluster = Self::without_data(bin);
        cluster.initialize();
        cluster.configure(PLAIN);
        if let Ok(directory) = env::var("ELASTICBUF_LIBRARY_DIR") {
            cluster.configure(&format!("dynamic_library_path = '{directory}:$libdir'"));
        }
        cluster.configure(lines);
        cluster
    }

    /// `initdb` takes a second, so it runs once for each version, and later clusters unpack its result.
    fn initialize(&self) {
        // Unlike a directory, an archive with no name does not outlive the tests.
        static ARCHIVES: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
        let mut tar = Command::new("tar");
        tar.current_dir(self.root()).uid(unprivileged_user().as_raw());
        match ARCHIVES.lock().entry(self.bin().to_owned()) {
            Entry::Occupied(archive) => {
                archive.get().rewind().unwrap();
                tar.arg("--extract").stdin(archive.get().try_clone().unwrap());
                stdout_of(tar.output().unwrap());
            }
            Entry::Vacant(place) => {
                let options = ["--no-sync", "--locale=C", "--encoding=UTF8", "--data-checksums"];
                self.run("initdb", &[&options[..], &["--username=postgres"]].concat());
                let archive = place.insert(tempfile::tempfile().unwrap());
                tar.args(["--create", "data"]).stdout(archive.try_clone().unwrap());
                stdout_of(tar.output().unwrap());
            }
        }
    }

    /// A plain PostgreSQL 18, to compare the server with.
    pub fn oracle() -> Self {
        Self::start_plain(&postgresql_18(), "")
    }

    /// A base backup of this cluster that is ready to follow it. `pg_basebackup` verifies the checksums.
    pub fn backup(&self) -> Self {
        let (copy, port) = (Self::without_data(self.bin()), self.port().to_string());
        let options = ["-D", "data", "-R", "-N", "--checkpoint=fast"];
        copy.run("pg_basebackup", &[&options[..], &["-h", self.host(), "-p", &port]].concat());
        copy
    }

    /// Its data directory does not exist yet.
    pub fn without_data(bin: &Path) -> Self {
        let user = unprivileged_user();
        // Unlike `Command::uid`, this lets a wrapper enter a cgroup as root first.
        let as_user = ["/usr/bin/setpriv".into(), format!("--reuid={user}").into()];
        let program = as_user.into_iter().chain([bin.join("postgres").into()]).collect();
        let cluster = Instance::new(program, Some(bin.to_owned()));
        chown(cluster.root(), Some(user), None).unwrap();
        Self(cluster)
    }

    /// From its next start it listens here too, and its clients use TCP.
    pub fn listen_on(&mut self, address: SocketAddr) {
        (self.host, self.port) = (address.ip().to_string(), address.port());
        self.settings.push(format!("listen_addresses={}", address.ip()));
    }

    pub fn bin(&self) -> &Path {
        self.bin.as_ref().unwrap()
    }

    /// One of PostgreSQL's programs, aimed at this cluster and run by its owner in its directory.
    pub fn program(&self, name: &str) -> Command {
        let mut command = self.client(self.bin().join(name));
        command.uid(unprivileged_user().as_raw()).current_dir(self.root());
        command.env("PGDATA", "data").env("HOME", self.root()).env("LC_ALL", "C");
        command
    }

    #[track_caller]
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        stdout_of(self.program(name).args(arguments).output().unwrap())
    }

    /// `kill -9` of one child, and a wait for the recovery that follows.
    pub fn crash(&self, child: u32) {
        self.crash_by(Signal::SIGKILL, child);
    }

    pub fn crash_by(&self, how: Signal, child: u32) {
        let resets = || self.log().matches("reinitializing").count();
        let earlier = resets();
        signal(child, how);
        wait_until("shared memory to be reset", || resets() > earlier);
        wait_until("recovery", || self.config().connect(NoTls).is_ok());
    }

    pub fn resizer(&self) -> u32 {
        self.background_process("elasticbuf resizer")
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

impl Deref for Cluster {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.0
    }
}

impl From<Cluster> for Instance {
    fn from(cluster: Cluster) -> Self {
        cluster.0
    }
}

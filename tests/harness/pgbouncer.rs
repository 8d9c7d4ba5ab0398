//! A real PgBouncer in front of a server.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use postgres::{Client, NoTls};
use tempfile::TempDir;

use crate::{Server, free_address, unprivileged_user, wait_for};

/// Killed when dropped.
pub struct PgBouncer {
    process: Child,
    address: SocketAddr,
    _directory: TempDir,
}

impl PgBouncer {
    /// `settings` are lines of its file. It asks for no password, and the rest are its defaults.
    pub fn start(server: &Server, settings: &[&str]) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
        chown(directory.path(), Some(unprivileged_user().as_raw()), None).unwrap();
        let file = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n{}\n",
            server.port(),
            address.ip(),
            address.port(),
            settings.join("\n")
        );
        fs::write(directory.path().join("pgbouncer.ini"), file).unwrap();
        let mut command = Command::new("/usr/sbin/pgbouncer");
        command.arg("pgbouncer.ini").current_dir(&directory).uid(unprivileged_user().as_raw());
        let process = command.stderr(Stdio::null()).spawn().unwrap();
        Self { process, address, _directory: directory }
    }

    pub fn uri(&self) -> String {
        format!("postgresql://postgres@{}/postgres", self.address)
    }

    /// Waits until it listens.
    pub fn connect(&self) -> Client {
        wait_for("PgBouncer", || Client::connect(&self.uri(), NoTls).ok())
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

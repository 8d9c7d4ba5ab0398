//! A real PostgreSQL 18, to compare with.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, chown};
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use super::{pg_programs, signal, stdout_of, wait_for};

/// Who runs PostgreSQL and PgBouncer, which refuse to run as root.
pub fn unprivileged_user() -> Uid {
    match Uid::effective() {
        uid if uid.is_root() => User::from_name("nobody").unwrap().unwrap().uid,
        uid => uid,
    }
}

/// A scratch cluster with a socket in its own directory.
pub struct PostgreSql {
    root: TempDir,
    port: u16,
    postmaster: Child,
}

impl PostgreSql {
    /// Listens only on its socket.
    pub fn start() -> Self {
        Self::start_with(5432, &[])
    }

    /// With more `name=value` settings.
    pub fn start_with(port: u16, settings: &[String]) -> Self {
        let version = |program: &PathBuf| Command::new(program).arg("-V").output().unwrap();
        let is_18 = |program: &PathBuf| stdout_of(version(program)).contains("(PostgreSQL) 18");
        let postgres = pg_programs("postgres").into_iter().find(is_18).expect("no PostgreSQL 18");
        Self::start_program(&postgres, port, settings)
    }

    /// With this `postgres`, of any version.
    pub fn start_program(postgres: &Path, port: u16, settings: &[String]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let user = unprivileged_user();
        chown(root.path(), Some(user), None).unwrap();
        let command = |name| {
            let mut command = Command::new(postgres.with_file_name(name));
            command.uid(user.as_raw()).env_clear().current_dir(root.path()).args(["-D", "data"]);
            command
        };
        let options = ["--no-sync", "--locale=C", "--encoding=UTF8", "--username=postgres"];
        stdout_of(command("initdb").args(options).output().unwrap());
        let mut serve = command("postgres");
        serve.args(["-F", "-h", "", "-k"]).arg(root.path()).stderr(Stdio::null());
        serve
            .args(["-p", &port.to_string()])
            .args(settings.iter().flat_map(|setting| ["-c", setting]));
        Self { postmaster: serve.spawn().unwrap(), root, port }
    }

    /// Waits until the server is ready.
    pub fn connect(&self) -> Client {
        wait_for("PostgreSQL to start", || self.config().connect(NoTls).ok())
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host_path(self.root.path()).port(self.port).user("postgres");
        config
    }

    /// A client program whose environment points at this server.
    pub fn client(&self, program: &Path) -> Command {
        let mut command = super::without_pg_environment(Command::new(program));
        command.env("PGHOST", self.root.path()).env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").stdin(Stdio::null());
        command
    }

    pub fn socket_directory(&self) -> &Path {
        self.root.path()
    }
}

impl Drop for PostgreSql {
    fn drop(&mut self) {
        signal(self.postmaster.id(), Signal::SIGINT);
        let _ = self.postmaster.wait();
    }
}

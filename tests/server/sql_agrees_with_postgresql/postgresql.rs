//! Real PostgreSQL, as the oracle for SQL.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, chown};
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

use crate::common::{pg_programs, signal, stdout_of, wait_for};

/// The rows and then the count of a statement, or else its SQLSTATE.
pub fn outcome(client: &mut Client, sql: &str) -> Vec<String> {
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            let fields: Vec<_> = (0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect();
            Some(fields.join("|"))
        }
        SimpleQueryMessage::CommandComplete(count) => Some(format!("({count} rows)")),
        _ => None,
    };
    match client.simple_query(sql) {
        Ok(messages) => messages.iter().filter_map(line).collect(),
        Err(error) => {
            let code =
                error.code().unwrap_or_else(|| panic!("{sql} lost the connection: {error:?}"));
            vec![format!("ERROR {}", code.code())]
        }
    }
}

/// A scratch cluster that listens only on a socket in its own directory.
pub struct PostgreSql {
    root: TempDir,
    postmaster: Child,
}

impl PostgreSql {
    pub fn start() -> Self {
        let version = |program: &PathBuf| Command::new(program).arg("-V").output().unwrap();
        let is_18 = |program: &PathBuf| stdout_of(version(program)).contains("(PostgreSQL) 18");
        let postgres = pg_programs("postgres").into_iter().find(is_18).expect("no PostgreSQL 18");

        let root = tempfile::tempdir().unwrap();
        // PostgreSQL refuses to run as root.
        let user = match Uid::effective() {
            uid if uid.is_root() => User::from_name("nobody").unwrap().unwrap().uid,
            uid => uid,
        };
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
        Self { postmaster: serve.spawn().unwrap(), root }
    }

    /// Waits until the server is ready.
    pub fn connect(&self) -> Client {
        wait_for("PostgreSQL to start", || self.config().connect(NoTls).ok())
    }

    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host_path(self.root.path()).user("postgres");
        config
    }
}

impl Drop for PostgreSql {
    fn drop(&mut self) {
        signal(self.postmaster.id(), Signal::SIGINT);
        let _ = self.postmaster.wait();
    }
}

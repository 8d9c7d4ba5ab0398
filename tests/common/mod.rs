//! Starts the real binary on a free port, and waits for conditions.

mod load;
mod pgbouncer;
mod postgresql;
mod processes;
mod random;
mod raw;
mod server;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, thread};

use postgres::error::DbError;
use postgres::{Client, SimpleQueryMessage};

pub use self::load::{Load, audit_bank, create_bank};
pub use self::pgbouncer::PgBouncer;
pub use self::postgresql::{PostgreSql, unprivileged_user};
pub use self::processes::{children_of, is_running, is_stopped, signal};
pub use self::random::{Random, rounds};
pub use self::raw::RawClient;
pub use self::server::{Server, free_address};

/// Only a failing test waits this long, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The `elasticbuf` binary, shielded from the caller's connection settings.
pub fn elasticbuf() -> Command {
    without_pg_environment(Command::new(env!("CARGO_BIN_EXE_elasticbuf")))
}

/// `serve`, under a limit of the shell's `ulimit`.
pub fn limited(limit: &str, serve: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit {limit}; exec \"$@\""), "sh"]);
    shell.arg(serve.get_program()).args(serve.get_args());
    shell
}

pub fn without_pg_environment(mut command: Command) -> Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env_remove("ELASTICBUF_PASSWORD").env_remove("NOTIFY_SOCKET");
    command
}

/// One of PostgreSQL's programs from each directory in `ELASTICBUF_PG_BIN`, or else from `PATH`.
pub fn pg_programs(name: &str) -> Vec<PathBuf> {
    let chosen = env::var_os("ELASTICBUF_PG_BIN");
    let directories = chosen.clone().or_else(|| env::var_os("PATH")).unwrap_or_default();
    let mut programs: Vec<_> = env::split_paths(&directories).map(|dir| dir.join(name)).collect();
    if chosen.is_none() {
        programs = programs.into_iter().find(|program| program.exists()).into_iter().collect();
    }
    let found = !programs.is_empty() && programs.iter().all(|program| program.exists());
    assert!(found, "{name} is missing: list PostgreSQL's bin directories in ELASTICBUF_PG_BIN");
    programs
}

/// Repeats `probe` until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn stdout_of(output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// Short forms of the simple query protocol. Each panics if the outcome is not the one it expects.
pub trait Sql {
    /// Every row as text, with `NULL` for a null.
    fn rows(&mut self, sql: &str) -> Vec<Vec<String>>;
    fn error(&mut self, sql: &str) -> DbError;

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The only row, with `|` between its columns.
    #[track_caller]
    fn value(&mut self, sql: &str) -> String {
        let rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql} returned {rows:?}");
        rows[0].join("|")
    }

    #[track_caller]
    fn number(&mut self, sql: &str) -> i64 {
        let value = self.value(sql);
        value.parse().unwrap_or_else(|_| panic!("{sql} returned {value}"))
    }
}

impl Sql for Client {
    #[track_caller]
    fn rows(&mut self, sql: &str) -> Vec<Vec<String>> {
        let messages = match self.simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => panic!("{sql} failed: {error:?}"),
        };
        let text = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        };
        messages.iter().filter_map(text).collect()
    }

    #[track_caller]
    fn error(&mut self, sql: &str) -> DbError {
        match self.simple_query(sql).err().as_ref().map(|error| (error, error.as_db_error())) {
            Some((_, Some(error))) => error.clone(),
            Some((error, None)) => panic!("{sql} failed without a server error: {error:?}"),
            None => panic!("{sql} succeeded"),
        }
    }
}

//! Runs the sqllogictest files in `tests/sql` against elasticbuf and against PostgreSQL 18.
//!
//! Each file starts in an empty database. A row is written with ` | ` between its columns.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User, chown};
use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};
use tempfile::TempDir;

use crate::common::{Server, Sql, pg_programs, signal, stdout_of, wait_for};

#[test]
fn elasticbuf_gives_the_expected_results() {
    let differences = files().flat_map(|file| run(&file, "elasticbuf", &Server::start().config()));
    assert_none(differences.collect());
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn postgresql_gives_the_same_results() {
    let postgresql = PostgreSql::start();
    let mut admin = wait_for("PostgreSQL to start", || postgresql.config().connect(NoTls).ok());
    let differences = files().flat_map(|file| {
        admin.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        run(&file, "postgresql", &postgresql.config())
    });
    assert_none(differences.collect());
}

fn files() -> impl Iterator<Item = PathBuf> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql");
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path())
}

fn assert_none(differences: Vec<String>) {
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Describes every record whose outcome is not the one in the file.
fn run(file: &Path, engine: &str, config: &Config) -> Vec<String> {
    let mut runner = Runner::new(|| async { Ok(Connection(config.connect(NoTls).unwrap())) });
    runner.add_label(engine);
    // The default would overlook differences in white space.
    runner.with_validator(|_, actual, expected| actual.concat() == expected);
    let records = sqllogictest::parse_file(file).unwrap();
    records.into_iter().filter_map(|record| Some(runner.run(record).err()?.to_string())).collect()
}

struct Connection(Client);

impl DB for Connection {
    type Error = DbError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DbError> {
        let messages = self.0.simple_query(sql).map_err(|error| match error.as_db_error() {
            Some(error) => error.clone(),
            None => panic!("{sql} lost the connection: {error:?}"),
        })?;
        if let [SimpleQueryMessage::CommandComplete(count)] = messages[..] {
            return Ok(DBOutput::StatementComplete(count));
        }
        let rows = messages.iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let fields = (0..row.len()).map(|i| match row.get(i) {
                None => "NULL",
                Some("") => "(empty)",
                Some(text) => text,
            });
            Some(vec![fields.collect::<Vec<_>>().join(" | ")])
        });
        Ok(DBOutput::Rows { types: Vec::new(), rows: rows.collect() })
    }

    fn error_sql_state(error: &DbError) -> Option<String> {
        Some(error.code().code().to_owned())
    }
}

/// A scratch cluster that listens only on a socket in its own directory.
struct PostgreSql {
    root: TempDir,
    postmaster: Child,
}

impl PostgreSql {
    fn start() -> Self {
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

    fn config(&self) -> Config {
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

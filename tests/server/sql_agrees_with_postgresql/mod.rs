//! Runs the sqllogictest files in `tests/sql` against elasticbuf and against PostgreSQL 18.
//!
//! Each file starts in an empty database. A row is written with ` | ` between its columns.

mod generator;
mod mixed_types;
mod numeric_functions;
mod postgresql;
mod random_statements;
mod regular_expressions;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};

use elasticbuf_harness::{Cluster, Server, Sql};
use postgres::error::DbError;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

#[test]
fn elasticbuf_gives_the_expected_results() {
    let differences = files().flat_map(|file| run(&file, "elasticbuf", &Server::start().config()));
    assert_none(differences.collect());
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn postgresql_gives_the_same_results() {
    let postgresql = Cluster::oracle();
    let mut admin = postgresql.connect();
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

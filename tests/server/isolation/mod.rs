//! Interleaved transactions, with the same scripts for this server and for PostgreSQL.
//!
//! A line of a script is `session: SQL`, and then `=> outcome` unless the statement succeeds without
//! rows. An outcome is rows with spaces between them, a SQLSTATE after `!`, or `waits` for a
//! statement that blocks on a lock. A later `session: ...` collects that statement's outcome.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use elasticbuf_harness::{Cluster, Server, Sql, signal, wait_for};
use nix::sys::signal::Signal;
use postgres::{Client, SimpleQueryMessage};

const SCRIPTS: [(&str, &str); 3] = [
    ("savepoints", include_str!("savepoints.txt")),
    ("repeatable_read", include_str!("repeatable_read.txt")),
    ("lock_timeout", include_str!("lock_timeout.txt")),
];

/// A connection on a thread of its own.
struct ScriptedSession {
    pid: i64,
    statements: Sender<String>,
    outcomes: Receiver<String>,
}

impl ScriptedSession {
    fn new(mut client: Client) -> Self {
        let pid = client.number("SELECT pg_backend_pid()");
        let ((statements, inbox), (outbox, outcomes)) = (channel::<String>(), channel());
        thread::spawn(move || {
            inbox.iter().try_for_each(|sql| outbox.send(outcome(&mut client, &sql)))
        });
        Self { pid, statements, outcomes }
    }

    fn outcome_or_wait(&self, observer: &mut Client) -> String {
        let event =
            format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {}", self.pid);
        wait_for("an outcome or a wait", || {
            let waits = || (observer.value(&event) == "Lock").then(|| "waits".to_owned());
            self.outcomes.try_recv().ok().or_else(waits)
        })
    }

    fn outcome(&self) -> String {
        self.outcomes.recv_timeout(std::time::Duration::from_secs(30)).unwrap_or("waits".to_owned())
    }
}

fn outcome(client: &mut Client, sql: &str) -> String {
    let text = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    match client.simple_query(sql) {
        Ok(messages) => messages.iter().filter_map(text).collect::<Vec<_>>().join(" "),
        Err(error) => format!("!{}", error.code().map_or("", |code| code.code())),
    }
}

/// `between` runs before each line.
fn run_scripts(connect: impl Fn() -> Client, mut between: impl FnMut(usize, &mut Client)) {
    let mut observer = connect();
    for (name, script) in SCRIPTS {
        let mut sessions = HashMap::new();
        for (number, line) in (1..).zip(script.lines()) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            between(number, &mut observer);
            let (who, step) = line.split_once(": ").unwrap();
            let (sql, expected) = step.split_once(" => ").unwrap_or((step, ""));
            let session = sessions.entry(who).or_insert_with(|| ScriptedSession::new(connect()));
            if sql != "..." {
                session.statements.send(sql.to_owned()).unwrap();
            }
            let found = match expected {
                "waits" => session.outcome_or_wait(&mut observer),
                _ => session.outcome(),
            };
            assert_eq!(found, expected, "{name}.txt:{number}: {line}");
        }
    }
}

#[test]
fn transactions_interleave_as_scripted_while_the_pool_grows_and_shrinks() {
    let server = Server::start();
    let resize = |line: usize, admin: &mut Client| {
        if line.is_multiple_of(15) {
            let size = ["1MB", "24MB"][line / 15 % 2];
            admin.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        }
    };
    run_scripts(|| server.connect(), resize);
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn postgresql_follows_the_same_scripts() {
    let server = Cluster::oracle();
    run_scripts(|| server.connect(), |_, _| {});
}

/// Leaves one transaction committed and one open, both with work that was rolled back to savepoints.
fn check_savepoints_across_a_crash(connect: impl Fn() -> Client, crash: impl FnOnce()) {
    let work = |first: u32| {
        let mut client = connect();
        client.run(&format!(
            "BEGIN; INSERT INTO t VALUES ({first}); SAVEPOINT a; INSERT INTO t VALUES ({first} + 1);
             CREATE TABLE undone{first} (n int); CHECKPOINT; DELETE FROM t WHERE n = {first};
             ROLLBACK TO a; INSERT INTO t VALUES ({first} + 2); SAVEPOINT b;
             INSERT INTO t VALUES ({first} + 3); RELEASE a; SAVEPOINT c; UPDATE t SET n = -n; ROLLBACK TO c"
        ));
        client
    };
    connect().run("CREATE TABLE t (n int PRIMARY KEY)");
    work(10).run("COMMIT");
    let _open = work(20);
    connect().run("INSERT INTO t VALUES (30)");
    crash();
    let mut client = connect();
    client.run("INSERT INTO t VALUES (11), (22)");
    assert_eq!(
        client.rows("SELECT n FROM t ORDER BY n").concat(),
        ["10", "11", "12", "13", "22", "30"]
    );
    assert_eq!(client.number("SELECT count(*) FROM pg_class WHERE relname LIKE 'undone%'"), 0);
}

/// Kills a backend, and waits until the postmaster has ended the other sessions.
fn crash_backend(connect: impl Fn() -> Client) {
    let (mut victim, mut witness) = (connect(), connect());
    signal(victim.number("SELECT pg_backend_pid()") as u32, Signal::SIGKILL);
    wait_for("the crash", || witness.simple_query("SELECT 1").err());
}

#[test]
fn a_crash_keeps_what_savepoints_kept() {
    let server = Server::start();
    let connect = || wait_for("a start", || server.config().connect(postgres::NoTls).ok());
    check_savepoints_across_a_crash(connect, || crash_backend(connect));
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn postgresql_keeps_the_same_across_a_crash() {
    let server = Cluster::oracle();
    let connect = || wait_for("a start", || server.config().connect(postgres::NoTls).ok());
    check_savepoints_across_a_crash(connect, || crash_backend(connect));
}

#[test]
fn a_portal_outlasts_a_rollback_only_if_it_began_before_the_savepoint() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2), (3)");
    let mut transaction = client.transaction().unwrap();
    let outer = transaction.bind("SELECT n FROM t", &[]).unwrap();
    transaction.query_portal(&outer, 1).unwrap();
    transaction
        .batch_execute(
            "SAVEPOINT a; DELETE FROM t; CREATE TABLE u (n int); INSERT INTO u VALUES (1), (2)",
        )
        .unwrap();
    let inner = transaction.bind("SELECT n FROM u", &[]).unwrap();
    transaction.query_portal(&inner, 1).unwrap();
    transaction.batch_execute("ROLLBACK TO a").unwrap();
    let error = transaction.query_portal(&inner, 1).unwrap_err();
    assert_eq!(error.code().unwrap().code(), "34000");
    transaction.batch_execute("ROLLBACK TO a").unwrap();
    assert_eq!(transaction.query_portal(&outer, 0).unwrap().len(), 2);
}

#[test]
fn a_prepared_statement_locks_its_table_again_after_a_rollback() {
    let server = Server::start();
    let (mut client, mut other) = (server.connect(), server.connect());
    client.run("CREATE TABLE t (n int)");
    client.run("BEGIN; SAVEPOINT a");
    let statement = client.prepare("SELECT n FROM t").unwrap();
    client.run("ROLLBACK TO a");
    client.query(&statement, &[]).unwrap();
    assert_eq!(other.error("SET lock_timeout = 1; DROP TABLE t").code().code(), "55P03");
}

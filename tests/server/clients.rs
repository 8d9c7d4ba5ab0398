//! Unmodified clients with their default settings, each through a grow and a shrink.
//!
//! `.ci/install-clients` installs them. The programs in `clients/` resize from a second connection
//! while the first is in the middle of a transaction or of fetching a result.

mod tpcc;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use elasticbuf_harness::{
    Cluster, PgBouncer, Server, Sql, pg_programs, signal, stdout_of, wait_until,
};
use nix::sys::signal::Signal;
use postgres::Client;
use postgres::error::SqlState;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/clients");

fn start() -> Server {
    Server::start_with(&["max_shared_buffers=64MB", "shared_buffers=8MB"])
}

fn grow_and_shrink(admin: &mut Client) {
    for size in ["32MB", "256kB"] {
        assert_eq!(admin.value(&format!("SELECT pg_resize_shared_buffers('{size}')")), size);
    }
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    stdout_of(output)
}

/// Resizes for as long as a load runs. On a busy machine a short load can miss every resize, so it
/// is repeated until one of its sessions has lived through both directions.
fn run_while_resizing(server: &Server, load: &mut Command) -> String {
    let mut admin = server.connect();
    let others = "SELECT pid FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    wait_until("earlier sessions to end", || admin.rows(others).is_empty());
    let mut report = String::new();
    wait_until("a session to see a grow and a shrink", || {
        thread::scope(|scope| {
            let running = scope.spawn(|| run(load));
            let mut overlapped = false;
            while !running.is_finished() {
                let before = admin.rows(others);
                grow_and_shrink(&mut admin);
                overlapped |= admin.rows(others).iter().any(|pid| before.contains(pid));
            }
            report = running.join().unwrap();
            overlapped
        })
    });
    assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
    report
}

#[test]
#[ignore = "needs sysbench"]
fn sysbench_prepares_runs_and_cleans_up() {
    let server = start();
    for test in ["oltp_point_select", "oltp_read_write", "oltp_update_non_index", "oltp_insert"] {
        let sysbench = |step| {
            let mut command = server.client("sysbench");
            command.args([test, step, "--db-driver=pgsql", "--pgsql-host=127.0.0.1"]);
            command.args(["--pgsql-user=postgres", "--pgsql-db=postgres", "--table-size=5000"]);
            command.args([&format!("--pgsql-port={}", server.port()), "--threads=2", "--time=1"]);
            command
        };
        run(&mut sysbench("prepare"));
        run_while_resizing(&server, &mut sysbench("run"));
        let by_index = "SELECT count(*) FROM sbtest1 WHERE k >= 0";
        let rows = server.connect().number("SELECT count(*) FROM sbtest1");
        assert_eq!(server.connect().number(by_index), rows);
        assert_eq!(rows > 5000, test == "oltp_insert", "{test} left {rows} rows");
        run(&mut sysbench("cleanup"));
        assert_eq!(server.connect().value("SELECT to_regclass('sbtest1')"), "NULL");
    }
}

#[test]
#[ignore = "needs pgbench"]
fn pgbench_runs_a_pipelined_script_at_a_fixed_rate() {
    let server = start();
    server.connect().run(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint, filler char(200) DEFAULT '');
         INSERT INTO accounts SELECT id, 0 FROM generate_series(1, 5000) AS id",
    );
    for pgbench in pg_programs("pgbench") {
        for protocol in ["extended", "prepared"] {
            let mut load = server.client(&pgbench);
            load.args(["-n", "-c", "3", "-T", "1", "-R", "300", "-M", protocol, "-f"]);
            let report = run_while_resizing(&server, load.arg(format!("{PROGRAMS}/transfer.sql")));
            assert!(report.contains("number of failed transactions: 0 "), "{report}");
        }
    }
    let totals = "SELECT sum(balance), max(balance) > 0 FROM accounts";
    assert_eq!(server.connect().value(totals), "0|t");
}

#[test]
#[ignore = "needs pgbench"]
fn pgbench_runs_with_foreign_keys() {
    let server = start();
    let pgbench = &pg_programs("pgbench")[0];
    // The second time, it has tables with foreign keys to drop.
    run(server.client(pgbench).args(["-i", "-I", "dtpf"]));
    run(server.client(pgbench).args(["-i", "--foreign-keys"]));
    let report = run_while_resizing(&server, server.client(pgbench).args(["-c", "3", "-T", "1"]));
    assert!(report.contains("number of failed transactions: 0 "), "{report}");
    assert_eq!(server.connect().error("DELETE FROM pgbench_branches").code().code(), "23503");
}

#[test]
#[ignore = "needs pgbench"]
fn tpcc() {
    let (server, scale) = (start(), tpcc::Scale { warehouses: 2, items: 500, customers: 30 });
    let mut client = server.connect();
    client.run(&scale.schema());
    drop(client);
    let mut load = server.client(&pg_programs("pgbench")[0]);
    load.args(["-n", "-c", "3", "-T", "3"]).args(scale.pgbench_options(server.root()).unwrap());
    run_while_resizing(&server, &mut load);
    let mut client = server.connect();
    assert_eq!(client.value("SELECT max(next_order) > 31, sum(ytd) > 0 FROM district"), "t|t");
    for query in tpcc::INCONSISTENCIES {
        assert_eq!(client.number(query), 0, "{query}");
    }
}

#[test]
#[ignore = "needs pgbouncer"]
fn pgbouncer_in_session_mode_gives_the_next_client_a_clean_session() {
    let server = start();
    let pooler = PgBouncer::start(&server, &["default_pool_size = 1"]);
    let mut backends = Vec::new();
    for _ in 0..3 {
        let mut client = pooler.connect();
        backends.push(client.number("SELECT pg_backend_pid()"));
        assert_eq!(client.value("SHOW synchronous_commit"), "on");
        assert_eq!(client.value("SHOW DateStyle"), "ISO, MDY");
        client.run("SET synchronous_commit = off; SET DateStyle = 'ISO, DMY'");
        grow_and_shrink(&mut server.connect());
        assert_eq!(client.value("SHOW synchronous_commit"), "off");
    }
    assert!(backends.iter().all(|&pid| pid == backends[0]), "{backends:?}");
}

#[test]
#[ignore = "needs pgbouncer and pgbench"]
fn pgbench_runs_through_pgbouncer_in_both_modes() {
    let server = start();
    let pgbench = &pg_programs("pgbench")[0];
    run(server.client(pgbench).args(["-i", "-I", "dtp"]));
    server.connect().run(
        "INSERT INTO pgbench_branches VALUES (1, 0);
         INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) AS n",
    );
    // In session mode each transaction reconnects, and prepares the same names again.
    for (mode, options) in [("session", "-CMprepared"), ("transaction", "-Mextended")] {
        let pooler = PgBouncer::start(&server, &[&format!("pool_mode = {mode}")]);
        let mut admin = server.connect();
        drop(pooler.connect());
        let mut load = server.client(pgbench);
        load.args(["-n", "-c", "4", "-T", "1", options, &pooler.uri()]);
        thread::scope(|scope| {
            let running = scope.spawn(|| run(&mut load));
            while !running.is_finished() {
                grow_and_shrink(&mut admin);
            }
            assert!(running.join().unwrap().contains("number of failed transactions: 0 "));
        });
    }
    let balanced =
        "SELECT sum(delta) = (SELECT bbalance FROM pgbench_branches) FROM pgbench_history";
    assert_eq!(server.connect().value(balanced), "t");
}

fn psql(server: &Server, program: &Path) -> Command {
    let mut command = server.client(program);
    command.args(["-XqAt", "-v", "ON_ERROR_STOP=1"]).current_dir(server.root());
    command
}

#[test]
#[ignore = "needs psql"]
fn psql_lists_objects_and_copies_both_ways() {
    for program in pg_programs("psql") {
        let server = start();
        let session = run(psql(&server, &program).arg("-f").arg(format!("{PROGRAMS}/tour.psql")));
        assert_eq!(session, include_str!("clients/tour.out"), "{}", program.display());
        let meta = |command| run(psql(&server, &program).args(["-c", command]));
        assert_eq!(fs::read_to_string(server.root().join("notes.csv")).unwrap(), CSV);
        // The two versions ask for different columns.
        assert!(meta("\\du").starts_with("postgres|Superuser"));
        assert!(meta("\\dconfig").contains("max_shared_buffers|64MB\n"));
        assert!(meta("\\l").starts_with("postgres|postgres|UTF8|"));
    }
}

#[test]
#[ignore = "needs psql and PostgreSQL 18"]
fn psql_describes_tables_as_it_does_in_postgresql() {
    let (server, postgresql) = (start(), Cluster::oracle());
    postgresql
        .connect()
        .run("CREATE FUNCTION pg_resize_shared_buffers(size text) RETURNS text RETURN size");
    for program in pg_programs("psql") {
        let [ours, theirs] =
            [server.client(&program), postgresql.client(&program)].map(|mut psql| {
                run(psql.args([
                    "-Xq",
                    "-v",
                    "ON_ERROR_STOP=1",
                    "-f",
                    &format!("{PROGRAMS}/describe.psql"),
                ]))
            });
        assert!(ours.contains("Referenced by:"), "{ours}");
        assert_eq!(ours, theirs, "{}", program.display());
    }
}

const CSV: &str = "id,body\n1,\"a, \"\"b\"\"\"\n2,\n3,\"\"\n";

#[test]
#[ignore = "needs psql"]
fn ctrl_c_in_psql_ends_a_watch_and_cancels_a_query() {
    let server = start();
    let mut admin = server.connect();
    for program in pg_programs("psql") {
        let spawn = |script: &str| {
            let mut command = psql(&server, &program);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn().unwrap();
            child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
            child
        };

        let mut watch = spawn("SHOW shared_buffers \\watch 0.05\n");
        let mut seen = Vec::new();
        for size in ["32MB", "1MB"] {
            admin.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
            while !seen.ends_with(format!("{size}\n").as_bytes()) {
                let mut byte = [0];
                watch.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
                seen.extend(byte);
            }
        }
        signal(watch.id(), Signal::SIGINT);
        assert!(watch.wait_with_output().unwrap().status.code().is_some());

        let sleeper = spawn("SELECT pg_sleep(600)");
        let sleeping = "SELECT count(*) FROM pg_stat_activity
            WHERE state = 'active' AND query LIKE 'SELECT pg_sleep%'";
        wait_until("the query to start", || admin.number(sleeping) == 1);
        signal(sleeper.id(), Signal::SIGINT);
        let stderr = String::from_utf8(sleeper.wait_with_output().unwrap().stderr).unwrap();
        assert!(stderr.contains("canceling statement due to user request"), "{stderr}");
        wait_until("the query to end", || admin.number(sleeping) == 0);
    }
}

#[test]
#[ignore = "needs psycopg 3"]
fn psycopg() {
    // The system's interpreter is the one that sees the system's packages.
    run(start().client("/usr/bin/python3").arg(format!("{PROGRAMS}/with_psycopg.py")));
}

#[test]
#[ignore = "needs SQLAlchemy 2 and psycopg 3"]
fn sqlalchemy() {
    run(start().client("/usr/bin/python3").arg(format!("{PROGRAMS}/with_sqlalchemy.py")));
}

#[test]
#[ignore = "needs a JDK and the PostgreSQL JDBC driver"]
fn jdbc() {
    let arguments = ["-cp", "/usr/share/java/postgresql.jar", "-Duser.timezone=Asia/Kolkata"];
    run(start().client("java").args(arguments).arg(format!("{PROGRAMS}/WithJdbc.java")));
}

#[test]
#[ignore = "needs node-postgres"]
fn node_postgres() {
    let modules = run(Command::new("npm").args(["root", "--global"]));
    let program = format!("{PROGRAMS}/with_node_postgres.js");
    run(start().client("node").env("NODE_PATH", modules.trim()).arg(program));
}

#[test]
fn the_rust_postgres_crate() -> Result<(), postgres::Error> {
    let server = start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id int8 PRIMARY KEY, s varchar(300), f real, y bytea, at timestamptz)",
    );
    let at = SystemTime::UNIX_EPOCH + Duration::from_micros(1_700_000_000_123_456);
    let text = "é".repeat(200);

    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4, $5)")?;
    let mut transaction = client.transaction()?;
    for id in 0..1000i64 {
        transaction.execute(&insert, &[&id, &text, &0.1f32, &&[0u8, 255][..], &at])?;
    }
    transaction.commit()?;
    let row = client.query_one("SELECT s, f, y, at, NULL::bool FROM t WHERE id = $1", &[&7i64])?;
    let values = (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4));
    assert_eq!(values, (text, 0.1f32, vec![0u8, 255], at, None::<bool>));

    let mut transaction = client.transaction()?;
    let portal = transaction.bind("SELECT id FROM t ORDER BY id", &[])?;
    let mut rows = transaction.query_portal(&portal, 300)?;
    grow_and_shrink(&mut server.connect());
    rows.extend(transaction.query_portal(&portal, 0)?);
    assert!(rows.iter().map(|row| row.get::<_, i64>(0)).eq(0..1000));

    transaction.execute("DELETE FROM t WHERE id > $1", &[&0i64])?;
    let mut code = |sql| transaction.execute(sql, &[]).unwrap_err().code().cloned();
    assert_eq!(code("INSERT INTO t VALUES (0)"), Some(SqlState::UNIQUE_VIOLATION));
    assert_eq!(code("SELECT 1"), Some(SqlState::IN_FAILED_SQL_TRANSACTION));
    transaction.rollback()?;
    assert_eq!(client.number("SELECT count(*) FROM t"), 1000);
    Ok(())
}

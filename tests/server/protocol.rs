//! The order and content of messages in the simple and extended query protocols.

use std::io::Write;
use std::thread;

use elasticbuf_harness::{RawClient, Server, Sql, signal, wait_until};
use nix::sys::signal::Signal;
use postgres::NoTls;
use postgres::error::SqlState;

fn with_table() -> (Server, RawClient) {
    let server = Server::start();
    server.connect().run("CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)");
    let client = RawClient::connect(&server);
    (server, client)
}

#[test]
fn a_simple_query_is_one_transaction_unless_it_says_otherwise() {
    let (_server, mut client) = with_table();
    let exchanges = [
        (" ; ", "I Z:I"),
        ("INSERT INTO t VALUES (4); SELECT 1/0; SELECT 2", "C:INSERT 0 1 T E:22012 Z:I"),
        ("SELECT count(*) FROM t", "T D:3 C:SELECT 1 Z:I"),
        ("BEGIN; SET application_name = x", "C:BEGIN C:SET S:application_name=x Z:T"),
        ("SELEC", "E:42601 S:application_name Z:E"),
        ("SELECT 1", "E:25P02 Z:E"),
        ("COMMIT", "C:ROLLBACK Z:I"),
    ];
    for (sql, answer) in exchanges {
        assert_eq!(client.query(sql).until_ready(), answer, "{sql}");
    }
}

#[test]
fn an_error_in_a_pipeline_skips_to_the_next_sync() {
    let (_server, mut client) = with_table();
    client.extended("INSERT INTO t VALUES (4)").extended("INSERT INTO t VALUES (1)");
    client.extended("INSERT INTO t VALUES (5)").sync();
    client.extended("SELECT count(*) FROM t").extended("").sync();
    assert_eq!(client.until_ready(), "1 2 C:INSERT 0 1 1 2 E:23505 Z:I");
    assert_eq!(client.until_ready(), "1 2 D:3 C:SELECT 1 1 2 I Z:I");
}

#[test]
fn a_portal_gives_a_few_rows_at_a_time_and_ends_with_its_transaction() {
    let (_server, mut client) = with_table();
    client.query("BEGIN").until_ready();
    client.parse("s", "SELECT n FROM t ORDER BY n").bind("p", "s").send(b'D', b"Pp\0");
    assert_eq!(client.execute("p", 2).sync().until_ready(), "1 2 T D:1 D:2 s Z:T");
    assert_eq!(client.execute("p", 2).sync().until_ready(), "D:3 C:SELECT 1 Z:T");
    client.query("COMMIT").until_ready();
    assert_eq!(client.execute("p", 0).sync().until_ready(), "E:34000 Z:I");
    assert_eq!(client.bind("p", "s").send(b'D', b"Ss\0").sync().until_ready(), "2 t T Z:I");
}

#[test]
fn misused_names_and_parameters_fail_only_the_statement() {
    let (_server, mut client) = with_table();
    assert_eq!(client.bind("", "s").sync().until_ready(), "E:26000 Z:I");
    client.parse("s", "SELECT n FROM t WHERE n = $1");
    assert_eq!(client.parse("s", "SELECT 2").sync().until_ready(), "1 E:42P05 Z:I");
    assert_eq!(client.bind("", "s").sync().until_ready(), "E:08P01 Z:I");
    assert_eq!(client.parse("", "SELECT 1; SELECT 2").sync().until_ready(), "E:42601 Z:I");
    assert_eq!(client.send(b'Q', b"SELECT '\xff'\0").until_ready(), "E:22021 Z:I");
    assert_eq!(client.query("DEALLOCATE s").until_ready(), "C:DEALLOCATE Z:I");
    assert_eq!(client.send(b'D', b"Ss\0").sync().until_ready(), "E:26000 Z:I");
}

#[test]
fn copy_goes_both_ways_and_a_failed_one_loads_nothing() {
    let (_server, mut client) = with_table();
    client.query("COPY t FROM STDIN").send(b'd', b"4\n5").send(b'd', b"0\n").send(b'c', b"");
    assert_eq!(client.until_ready(), "G C:COPY 2 Z:I");
    client.query("COPY t FROM STDIN").send(b'd', b"6\n").send(b'f', b"no\0");
    assert_eq!(client.until_ready(), "G E:57014 Z:I");
    client.query("COPY t FROM STDIN").send(b'd', b"7\nx\n").send(b'd', b"8\n").send(b'c', b"");
    assert_eq!(client.until_ready(), "G E:22P02 Z:I");
    assert_eq!(client.query("COPY t TO STDOUT").until_ready(), "H d d d d d c C:COPY 5 Z:I");
}

#[test]
fn a_broken_stream_ends_only_its_own_session() {
    let (server, mut bystander) = with_table();
    assert_eq!(RawClient::connect(&server).send(b'?', b"").until_ready(), "E:08P01 closed");
    let mut oversized = RawClient::connect(&server);
    oversized.0.write_all(b"Q\x7f\0\0\0").unwrap();
    assert_eq!(oversized.until_ready(), "E:08P01 closed");
    let mut browser = RawClient::silent(&server);
    browser.0.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(browser.until_ready(), "E:08P01 closed");

    let mut vanishing = RawClient::connect(&server);
    assert_eq!(vanishing.query("DELETE FROM t; COPY t FROM STDIN").next(), "C:DELETE 3");
    drop(vanishing);
    assert_eq!(bystander.query("UPDATE t SET n = n").until_ready(), "C:UPDATE 3 Z:I");
}

#[test]
fn a_cancel_ends_a_lock_wait_and_needs_the_key() {
    let (server, mut holder) = with_table();
    holder.query("BEGIN; DELETE FROM t").until_ready();
    let (mut waiter, mut admin) = (server.connect(), server.connect());
    let (token, pid) = (waiter.cancel_token(), waiter.number("SELECT pg_backend_pid()") as u32);
    let wait = thread::spawn(move || (waiter.error("DELETE FROM t"), waiter));
    let state = format!("SELECT state, query FROM pg_stat_activity WHERE pid = {pid}");
    wait_until("the statement to start", || admin.value(&state) == "active|DELETE FROM t");

    let mut guesser = RawClient::silent(&server);
    guesser.send_packet(&[80_877_102, pid, 0].map(u32::to_be_bytes).concat());
    assert_eq!(guesser.next(), "closed");
    assert_eq!(admin.value(&state), "active|DELETE FROM t");

    token.cancel_query(NoTls).unwrap();
    let (error, mut waiter) = wait.join().unwrap();
    assert_eq!(error.code(), &SqlState::QUERY_CANCELED);
    // One that finds the session idle is dropped.
    assert_eq!(admin.value(&format!("SELECT pg_cancel_backend({pid})")), "t");
    assert_eq!(waiter.value("SELECT count(*) FROM t"), "3");
}

#[test]
fn statement_timeout_counts_from_each_statements_start() {
    let (server, mut client) = with_table();
    let mut session = server.connect();
    session.run("SET statement_timeout = '10min'; SELECT 1; SET statement_timeout = '1s'");
    // The timer that the first one sets goes off early in the last.
    session.run("SELECT pg_sleep(0.4); SELECT pg_sleep(0.4); SELECT pg_sleep(0.4)");
    assert_eq!(
        session.error("SELECT pg_sleep(600)").message(),
        "canceling statement due to statement timeout"
    );
    client.query("SET statement_timeout = '200ms'").until_ready();
    assert_eq!(client.query("COPY t FROM STDIN").until_ready(), "G E:57014 Z:I");
}

#[test]
fn parameters_and_results_travel_in_binary() {
    let server = Server::start();
    let row = server
        .connect()
        .query_one("SELECT $1::int8 + 1, $2::text, $3::int4", &[&41i64, &"é", &None::<i32>]);
    let row = row.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (42i64, "é", None::<i32>));
}

#[test]
fn a_long_simple_query_is_answered_as_it_goes() {
    let server = Server::start();
    let sql = format!("{}SELECT pg_sleep(1000)", "SET work_mem = 1000;".repeat(2000));
    assert_eq!(RawClient::connect(&server).query(&sql).next(), "C:SET");
}

#[test]
fn answers_and_notices_are_not_held_back_by_a_later_statement_that_waits() {
    let (server, mut client) = with_table();
    let mut holder = server.connect();
    holder.run("BEGIN; UPDATE t SET n = n WHERE n = 1");
    let blocked = "UPDATE t SET n = n WHERE n = 1";
    // Stopped, the backend finds all of the messages waiting when it next reads.
    let pid = client.query("SELECT pg_backend_pid()").until_ready();
    let pid = pid.split([':', ' ']).nth(2).unwrap().parse().unwrap();
    signal(pid, Signal::SIGSTOP);
    client.extended("INSERT INTO t VALUES (4)").sync().query("SELECT 1/0");
    client.query(&format!("DROP TABLE IF EXISTS missing; {blocked}")).query("SELECT 5");
    client.send(b'X', b"");
    signal(pid, Signal::SIGCONT);
    assert_eq!(client.until_ready(), "1 2 C:INSERT 0 1 Z:I");
    assert_eq!(client.until_ready(), "T E:22012 Z:I");
    assert_eq!(client.next(), "N:00000");
    holder.run("COMMIT");
    assert_eq!(client.until_ready(), "C:DROP TABLE C:UPDATE 1 Z:I");
    assert_eq!(client.until_ready(), "T D:5 C:SELECT 1 Z:I");
}

#[test]
fn a_long_recovery_says_that_the_server_is_starting_up() {
    let server =
        Server::start_with(&["restore_command=while [ -e ../hold ]; do sleep 0.1; done; exit 1"]);
    let hold = server.root().join("hold");
    std::fs::write(&hold, "").unwrap();
    signal(server.background_process("checkpointer"), Signal::SIGKILL);
    server.wait_for_log("recovering with fresh shared memory");
    let mut client = RawClient::silent(&server);
    client.send_packet(b"\0\x03\0\0user\0postgres\0\0");
    assert_eq!(client.until_ready(), "E:57P03 closed");
    std::fs::remove_file(hold).unwrap();
    assert_eq!(server.connect().value("SELECT 1"), "1");
}

#[test]
fn discard_all_forgets_settings_and_statements_and_runs_only_by_itself() {
    let server = Server::start();
    let mut client = server.config().options("-c work_mem=1MB").connect(NoTls).unwrap();
    let statement = client.prepare("SELECT 1").unwrap();
    client.run("SET synchronous_commit = off; SET work_mem = '2MB'");
    assert_eq!(client.error("SELECT 1; DISCARD ALL").code(), &SqlState::ACTIVE_SQL_TRANSACTION);
    client.run("DISCARD PLANS; DISCARD TEMP; DISCARD SEQUENCES");
    client.execute(&statement, &[]).unwrap();
    client.run("DISCARD ALL");
    assert_eq!(
        [client.value("SHOW synchronous_commit"), client.value("SHOW work_mem")],
        ["on", "1MB"]
    );
    let gone = client.execute(&statement, &[]).unwrap_err();
    assert_eq!(gone.code(), Some(&SqlState::INVALID_SQL_STATEMENT_NAME));
}

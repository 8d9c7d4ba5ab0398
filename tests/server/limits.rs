//! Both sides of the limits in `docs/server/limits.md`. Those on connections are tested in `access`.

use std::io::Write;

use elasticbuf_harness::{RawClient, Server, Sql, limited};
use nix::sys::signal::Signal;
use postgres::Client;

#[track_caller]
fn refused(client: &mut Client, sql: &str) -> String {
    let error = client.simple_query(sql).expect_err("the statement is past a limit");
    let code = error.code().expect("the server reports an error").code().to_owned();
    assert_eq!(client.value("SELECT 1"), "1");
    code
}

#[test]
fn a_message_is_refused_from_its_length_alone() {
    let server = Server::start();
    let announce = |mut client: RawClient, tag: &[u8], body_bytes: u32| {
        client.0.write_all(&[tag, &(body_bytes + 4).to_be_bytes()].concat()).unwrap();
        client.until_ready()
    };
    assert_eq!(announce(RawClient::silent(&server), b"", 10_001), "E:08P01 closed");
    assert_eq!(announce(RawClient::connect(&server), b"D", 10_001), "E:08P01 closed");
    for tag in [b"Q", b"P", b"B", b"d"] {
        assert_eq!(announce(RawClient::connect(&server), tag, (64 << 20) + 1), "E:08P01 closed");
    }
    // With its terminating zero, this is the largest message.
    let largest = format!("SELECT 1 --{}", "x".repeat((64 << 20) - 12));
    assert_eq!(RawClient::connect(&server).query(&largest).until_ready(), "T D:1 C:SELECT 1 Z:I");
}

#[test]
fn a_statement_may_be_long_and_wide_but_not_without_end() {
    let server = Server::start();
    let client = &mut server.connect();
    let list = |item: &str, count: usize| vec![item; count].join(",");
    assert_eq!(client.value(&format!("SELECT 1 IN ({})", list("2", 50_000))), "f");
    assert_eq!(refused(client, &format!("SELECT 1 IN ({})", list("2", 2_000_000))), "54000");
    client.run(&format!("SELECT {}", list("1", 1664)));
    assert_eq!(refused(client, &format!("SELECT {}", list("1", 1665))), "54011");
    let from = |count: u32| {
        let sources: Vec<_> = (0..count).map(|n| format!("generate_series(1, 1) s{n}")).collect();
        format!("SELECT count(*) FROM {}", sources.join(","))
    };
    assert_eq!(client.value(&from(64)), "1");
    assert_eq!(refused(client, &from(65)), "54001");
    assert_eq!(refused(client, "SELECT $65536"), "42P02");
    assert_eq!(refused(client, "SELECT repeat('x', (64 << 20) + 1)"), "54000");
}

#[test]
fn the_deepest_statements_run_whatever_the_stack_limit() {
    let pattern = format!("'a' ~ 'a{}'", "{1}".repeat(240));
    let shapes = [
        ("(", ")", 1),
        ("", "+ a", 1),
        ("abs(", ")", 1),
        ("- ", "", 1),
        ("CASE WHEN true THEN ", " END", 1),
        ("CAST(", " AS int)", 1),
        ("(SELECT max(a) + ", " FROM t)", 4),
    ];
    // A debug build takes 256kB to parse its command line, which is before it can choose a stack.
    for limit in ["-s 8192", "-s 512"] {
        let mut server = Server::stopped(&[]);
        server.launch_as(|serve| limited(limit, &serve));
        let client = &mut server.connect();
        client.run("CREATE TABLE t (a int, s text); INSERT INTO t VALUES (1, 'a')");
        let nest = |open: &str, core: &str, close: &str, count| {
            format!("SELECT {}{core}{} FROM t", open.repeat(count), close.repeat(count))
        };
        for (open, close, levels) in shapes {
            // Beside an aggregate, a bare column would be an error.
            let core = if open.contains("max") { "1" } else { "a" };
            let deepest = nest(open, core, close, 396 / levels);
            client.run(&format!("{deepest}; EXPLAIN {deepest}"));
            assert_eq!(refused(client, &nest(open, "a", close, 401)), "54001", "{open}{close}");
            assert_eq!(refused(client, &nest(open, "a", close, 20_000)), "54001", "{open}{close}");
        }
        // A regular expression is compiled by recursion too, on top of whatever encloses it.
        assert_eq!(client.value(&nest("coalesce(", &pattern, ")", 396)), "t");
        assert!(server.stop(Signal::SIGINT).success());
    }
}

#[test]
fn a_row_must_fit_a_page_and_a_key_a_quarter_of_one() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE heap (s text); CREATE TABLE keyed (s text PRIMARY KEY)");
    for (table, most) in [("heap", 8156 - 27 - 2), ("keyed", 2030 - 6 - 2)] {
        client.run(&format!("INSERT INTO {table} VALUES (repeat('x', {most}))"));
        let insert = format!("INSERT INTO {table} VALUES (repeat('y', {most} + 1))");
        assert_eq!(refused(client, &insert), "54000");
        assert_eq!(refused(client, &format!("UPDATE {table} SET s = s || 'x'")), "54000");
        assert_eq!(client.number(&format!("SELECT length(s) FROM {table}")), most);
    }
}

#[test]
fn whatever_a_session_holds_counts_against_max_session_memory() {
    let server = Server::start_with(&["max_session_memory=16MB"]);
    let client = &mut server.connect();
    assert_eq!(refused(client, "SET max_session_memory = '1TB'"), "55P02");
    let columns: Vec<_> = (0..500).map(|n| format!("c{n} text")).collect();
    client.run(&format!("CREATE TABLE wide ({}); SET work_mem = '1TB'", columns.join(",")));
    let all = |term: &str, count| format!("SELECT {}", vec![term; count].join(" AND "));
    for query in [
        "SELECT repeat('x', 1000000) || n FROM generate_series(1, 50) n ORDER BY 1".to_owned(),
        all("(SELECT repeat('x', 1000000)) > ''", 50),
        all("EXISTS (SELECT * FROM wide)", 600),
        format!("SELECT {}''{}", "nullif(repeat('x', 1000000), ".repeat(50), ")".repeat(50)),
    ] {
        assert_eq!(refused(client, &query), "53200", "{}", &query[..50]);
    }
    // A row is refused for its size before it can take the memory.
    let fields: Vec<_> = (0..50).map(|n| format!("c{n} = repeat('x', 1000000)")).collect();
    client.run("INSERT INTO wide DEFAULT VALUES");
    assert_eq!(refused(client, &format!("UPDATE wide SET {}", fields.join(","))), "54000");

    let large = format!("SELECT 1 --{}", "x".repeat(500_000));
    let raw = &mut RawClient::connect(&server);
    let mut prepare = |n| raw.parse(&format!("s{n}"), &large).sync().until_ready();
    assert_eq!((0..50).map(&mut prepare).find(|reply| reply != "1 Z:I").unwrap(), "E:53200 Z:I");
    assert_eq!(raw.query("DEALLOCATE ALL").until_ready(), "C:DEALLOCATE ALL Z:I");
    assert_eq!(raw.parse("again", &large).sync().until_ready(), "1 Z:I");
}

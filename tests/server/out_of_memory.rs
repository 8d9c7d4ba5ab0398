//! What the server's processes do when the operating system has no memory for them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use elasticbuf_harness::{Server, Sql, children_of, limited, wait_until};
use postgres::Client;

#[track_caller]
fn assert_out_of_memory<T>(result: Result<T, postgres::Error>, what: &str) {
    let error = result.err().unwrap_or_else(|| panic!("{what:.80} succeeded"));
    let error = error.as_db_error().unwrap_or_else(|| panic!("{what:.80} met {error}"));
    assert_eq!((error.code().code(), error.message()), ("53200", "out of memory"), "{what:.80}");
}

/// The disk space of the nameless files that the session's backend has open.
fn temporary_bytes(client: &mut Client) -> u64 {
    let files = fs::read_dir(format!("/proc/{}/fd", client.value("SELECT pg_backend_pid()")));
    let is_temporary = |file: &fs::DirEntry| {
        fs::read_link(file.path()).is_ok_and(|path| path.to_string_lossy().contains("/data/#"))
    };
    let temporary = files.unwrap().flatten().filter(is_temporary);
    temporary.map(|file| fs::metadata(file.path()).unwrap().blocks() * 512).sum()
}

#[test]
fn an_allocation_that_the_system_refuses_fails_only_its_statement() {
    let mut server = Server::stopped(&["shared_buffers=8MB", "work_mem=1GB"]);
    server.launch_as(|serve| limited("-d 30000", &serve));
    let (client, bystander) = (&mut server.connect(), &mut server.connect());
    client.run("CREATE TABLE t (n int, s text)");
    bystander.run("BEGIN; INSERT INTO t VALUES (1, 'kept')");

    let large = "x".repeat(40_000_000);
    for statement in [
        "SELECT repeat('x', 50000000)".to_owned(),
        "SELECT length(repeat('x', 20000000) || repeat('y', 20000000))".to_owned(),
        "INSERT INTO t VALUES (length(repeat('x', 50000000)), 'lost')".to_owned(),
        "SELECT repeat('x', 100000) || n FROM generate_series(1, 500) n ORDER BY 1".to_owned(),
        "SELECT n FROM generate_series(1, 5000000) n ORDER BY -n".to_owned(),
        format!("SELECT 1 IN ({}1)", "1,".repeat(400_000)),
        format!("SELECT 1 --{large}"),
    ] {
        assert_out_of_memory(client.simple_query(&statement), &statement);
        assert_eq!(client.value("SELECT length(repeat('x', 1000000))"), "1000000");
    }
    assert_out_of_memory(client.query("SELECT length($1::text)", &[&large]), "a parameter");
    let mut copy = client.copy_in("COPY t (s) FROM STDIN").unwrap();
    copy.write_all(large.as_bytes()).unwrap();
    assert_out_of_memory(copy.finish(), "COPY");

    assert!(temporary_bytes(client) <= 4 << 20);
    bystander.run("COMMIT");
    assert_eq!(client.value("SELECT * FROM t"), "1|kept");
}

#[test]
fn a_session_that_runs_out_of_address_space_goes_on() {
    let mut server = Server::stopped(&["shared_buffers=8MB", "work_mem=4GB"]);
    server.launch_as(|serve| limited("-v 1000000", &serve));
    let client = &mut server.connect();
    let sort = "SELECT repeat('x', 10000000) || n FROM generate_series(1, 200) n ORDER BY 1";
    for _ in 0..3 {
        assert_out_of_memory(client.simple_query(sort), sort);
    }
    assert_eq!(client.value("SELECT 1"), "1");
}

#[test]
fn children_take_the_oom_score_that_the_environment_gives() {
    let start = |file: &str, value: &str| {
        let mut server = Server::stopped(&["shared_buffers=8MB"]);
        server.launch_as(|mut serve| {
            serve.env("PG_OOM_ADJUST_FILE", file).env("PG_OOM_ADJUST_VALUE", value);
            serve
        });
        server
    };
    let score = |pid: u32| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).ok();
    let server = start("/proc/self/oom_score_adj", "987");
    let _session = server.connect();
    wait_until("every child to have the score", || {
        let children = children_of(server.pid());
        children.len() > 2 && children.into_iter().all(|pid| score(pid).as_deref() == Some("987\n"))
    });
    assert_eq!(score(server.pid()), score(std::process::id()));

    for (file, value) in [("/proc/self/oom_score_adj", "high"), ("/proc/self/mistyped", "0")] {
        let server = start(file, value);
        server.wait_for_log("could not write PG_OOM_ADJUST_VALUE to PG_OOM_ADJUST_FILE");
        assert_eq!(server.connect().value("SELECT 1"), "1");
    }
}

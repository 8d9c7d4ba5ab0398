//! A start loads the pages that were hot.

use std::fs;

use elasticbuf_harness::{Server, Sql, wait_until};
use nix::sys::signal::Signal;

const LIST: &str = "autoprewarm.blocks";

/// Stopped, with `hot` of 200 pages and `cold` of 1,000 in its list.
fn server() -> Server {
    let mut server = Server::start();
    let client = &mut server.connect();
    for (table, rows) in [("hot", 400), ("cold", 2000)] {
        client.run(&format!("CREATE TABLE {table} (id int, filler char(3000))"));
        client.run(&format!("INSERT INTO {table} SELECT n, '' FROM generate_series(1, {rows}) n"));
    }
    (0..20).for_each(|_| client.run("SELECT count(*) FROM hot"));
    assert!(server.stop(Signal::SIGINT).success());
    server
}

fn configure(server: &Server, line: &str) {
    fs::write(server.data_dir().join("postgresql.auto.conf"), line).unwrap();
}

fn cached(server: &Server) -> [i64; 2] {
    ["hot", "cold"].map(|table| {
        let of_table = format!("relfilenode = pg_relation_filenode('{table}')");
        server.connect().number(&format!("SELECT count(*) FROM pg_buffercache WHERE {of_table}"))
    })
}

/// A checkpoint saves the list only once the loading has ended.
fn wait_until_loaded(server: &Server) {
    let list = server.data_dir().join(LIST);
    let before = fs::metadata(&list).and_then(|file| file.modified()).ok();
    wait_until("a new list", || {
        server.connect().run("CHECKPOINT");
        fs::metadata(&list).and_then(|file| file.modified()).ok() != before
    });
}

#[test]
fn a_start_after_a_stop_or_a_crash_is_warm_and_a_smaller_pool_takes_the_hottest() {
    let mut server = server();
    for _ in 0..2 {
        server.launch();
        wait_until_loaded(&server);
        assert_eq!(cached(&server), [200, 1000]);
        (0..20).for_each(|_| server.connect().run("SELECT count(*) FROM hot"));
        server.connect().run("CHECKPOINT");
        server.kill();
    }
    configure(&server, "shared_buffers = 3MB");
    server.launch();
    wait_until_loaded(&server);
    let [hot, cold] = cached(&server);
    assert!(hot == 200 && cold > 100, "{hot} and {cold}");
}

#[test]
fn a_list_that_is_damaged_stale_or_unwanted_is_passed_over() {
    let mut server = server();
    let path = server.data_dir().join(LIST);
    let list = fs::read(&path).unwrap();
    let flipped = [&list[..100], &[!list[100]], &list[101..]].concat();
    for damaged in [&flipped[..], &list[..list.len() / 2 + 1], b"", b"<<10>>\n"] {
        fs::write(&path, damaged).unwrap();
        server.launch();
        wait_until_loaded(&server);
        assert_eq!(cached(&server), [0, 0]);
        server.stop(Signal::SIGINT);
    }

    fs::write(&path, &list).unwrap();
    configure(&server, "autoprewarm = off");
    server.launch();
    assert_eq!(cached(&server), [0, 0]);
    server.connect().run("TRUNCATE cold");
    server.stop(Signal::SIGINT);
    assert_eq!(fs::read(&path).unwrap(), list);

    configure(&server, "");
    server.launch();
    wait_until_loaded(&server);
    assert_eq!(cached(&server), [200, 0]);
}

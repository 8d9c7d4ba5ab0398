//! A grow that takes its memory as the load needs it.

use std::fs;

use elasticbuf_harness::{Server, Sql, signal, stdout_of, wait_until};
use nix::sys::signal::Signal;
use postgres::Client;

/// The size and its active part, in megabytes.
pub fn sizes(client: &mut Client) -> [i64; 2] {
    ["current", "active"].map(|column| {
        client.number(&format!("SELECT {column}_nbuffers / 128 FROM pg_get_buffer_resize_status()"))
    })
}

fn held(client: &mut Client) -> i64 {
    client.number("SELECT resident_size / 1048576 FROM pg_shmem_segments WHERE name = 'pages'")
}

/// 8MB.
fn create_table(client: &mut Client) {
    client.run("CREATE TABLE t (id int, filler char(3000))");
    client.run("INSERT INTO t SELECT n, '' FROM generate_series(1, 2000) n");
}

#[test]
fn one_grow_may_be_on_demand_and_the_commands_tell_its_size_from_its_memory() {
    let server = Server::start_with(&["shared_buffers=4MB"]);
    let client = &mut server.connect();
    let command = |arguments: &[&str]| {
        stdout_of(server.client(env!("CARGO_BIN_EXE_elasticbuf")).args(arguments).output().unwrap())
    };
    client.run("SELECT pg_resize_shared_buffers('64MB')");
    command(&["resize", "1GB", "--on-demand"]);
    create_table(client);
    assert_eq!((sizes(client), held(client)), ([1024, 64], 64));
    assert_eq!(client.value("SHOW shared_buffers"), "1GB");
    assert!(command(&["status"]).contains("; 64MB active"));

    command(&["resize", "72MB"]);
    assert_eq!((sizes(client), held(client)), ([72, 72], 72));
}

#[test]
fn a_prewarm_that_outruns_the_resizer_keeps_every_page() {
    let server = Server::start_with(&["shared_buffers=4MB", "buffer_allocation=on_demand"]);
    let client = &mut server.connect();
    client.run("CREATE TABLE t (id int, filler char(3000))");
    client.run("INSERT INTO t SELECT n, '' FROM generate_series(1, 16000) n");
    client.run("SELECT pg_resize_shared_buffers('1GB')");
    let blocks = client.number("SELECT pg_prewarm('t')");
    let cached =
        "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode('t')";
    assert_eq!(client.number(cached), blocks);
    assert!(held(client) < blocks / 128 + 24);
}

#[test]
fn queries_go_on_while_the_resizer_is_stopped() {
    let server = Server::start_with(&["shared_buffers=4MB", "buffer_allocation=on_demand"]);
    let (client, resizer) = (&mut server.connect(), server.background_process("resizer"));
    client.run("SELECT pg_resize_shared_buffers('1GB')");
    signal(resizer, Signal::SIGSTOP);
    create_table(client);
    assert_eq!(client.number("SELECT count(*) FROM t"), 2000);
    signal(resizer, Signal::SIGCONT);
    wait_until("more to be backed", || sizes(client)[1] > 4);
}

#[test]
fn a_start_and_a_reload_follow_the_setting() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run("ALTER SYSTEM SET buffer_allocation = on_demand");
    client.run("SELECT pg_reload_conf()");
    client.run("SELECT pg_resize_shared_buffers('2GB')");
    assert_eq!(sizes(client), [2048, 128]);
    server.restart();
    server.wait_for_log("shared_buffers = 2GB takes its memory on demand");
    let client = &mut server.connect();
    assert_eq!((sizes(client), held(client)), ([2048, 128], 128));
}

#[test]
fn memory_that_has_gone_meanwhile_is_one_warning_and_is_taken_once_it_is_back() {
    let cgroup = tempfile::tempdir().unwrap();
    let set = |name, megabytes: u64| {
        // In one step, because the server may be reading it.
        fs::write(cgroup.path().join("new"), (megabytes << 20).to_string()).unwrap();
        fs::rename(cgroup.path().join("new"), cgroup.path().join(name)).unwrap();
    };
    set("memory.max", 512);
    set("memory.current", 0);
    let directory = format!("cgroup_directory={}", cgroup.path().display());
    let server =
        Server::start_with(&["shared_buffers=4MB", "buffer_allocation=on_demand", &directory]);
    let client = &mut server.connect();
    assert_eq!(client.error("SELECT pg_resize_shared_buffers('1GB')").code().code(), "53200");
    create_table(client);
    client.run("SELECT pg_resize_shared_buffers('256MB')");

    set("memory.current", 510);
    let backed = sizes(client)[1];
    let scan = |client: &mut Client| assert_eq!(client.number("SELECT count(*) FROM t"), 2000);
    let warning = "of shared_buffers = 256MB has memory: not enough memory";
    scan(client);
    server.wait_for_log(warning);
    scan(client);
    assert_eq!((sizes(client), held(client)), ([256, backed], backed));

    set("memory.current", 0);
    wait_until("more to be backed", || {
        scan(client);
        sizes(client)[1] > backed
    });
    assert_eq!(server.log().matches(warning).count(), 1);
    assert!(held(client) <= 64);
}

#[test]
fn with_direct_io_a_grown_pool_reads_around_its_misses() {
    for direct_io in [true, false] {
        let setting = format!("direct_io={direct_io}");
        let mut server = Server::start_with(&["shared_buffers=512kB", &setting]);
        let client = &mut server.connect();
        create_table(client);
        client.run("CREATE INDEX ON t (id)");
        client.run("SELECT pg_prewarm('t')");
        client.run("SELECT pg_resize_shared_buffers('64MB')");
        // One row of every third page.
        for id in (1..2000).step_by(6) {
            client.run(&format!("UPDATE t SET filler = 'x' WHERE id = {id}"));
        }
        // The new versions are beyond these blocks.
        let cached = client.number(
            "SELECT count(*) FROM pg_buffercache
             WHERE relfilenode = pg_relation_filenode('t') AND relblocknumber < 1000",
        );
        assert!(if direct_io { cached > 900 } else { cached < 500 }, "{cached} with {setting}");
        server.kill();
        server.launch();
        assert_eq!(server.connect().number("SELECT count(*) FROM t WHERE filler = 'x'"), 334);
    }
}

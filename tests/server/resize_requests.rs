//! What only the server does with a resize. `tests/conformance` has what both hosts do.

use elasticbuf_harness::{Load, RawClient, Server, Sql, create_bank, signal, wait_until};
use nix::sys::signal::Signal::{self, SIGCONT, SIGSTOP};
use postgres::Client;

const STATUS: &str = "SELECT * FROM pg_get_buffer_resize_status()";

fn last_resize(client: &mut Client) -> String {
    wait_until("the resize to end", || client.value(STATUS).ends_with("|0"));
    client.value(
        "SELECT cause, outcome, new_size / 1048576 FROM pg_resize_history ORDER BY id DESC LIMIT 1",
    )
}

#[test]
fn pg_settings_says_where_the_size_in_use_comes_from() {
    let mut server = Server::start_with(&["huge_pages=off"]);
    let source = |client: &mut Client| {
        let row = client
            .value("SELECT source, sourcefile FROM pg_settings WHERE name = 'shared_buffers'");
        row.rsplit(['/', '|']).find(|word| *word != "NULL").unwrap().to_owned()
    };
    let (mut admin, mut other) = (server.connect(), server.connect());
    assert_eq!(source(&mut other), "default");
    server.configure("shared_buffers = 64MB");
    assert_eq!(source(&mut other), "default");
    admin.run("SELECT pg_reload_conf(); SELECT pg_resize_shared_buffers()");
    assert_eq!(source(&mut other), "postgresql.conf");
    admin.run("SELECT pg_resize_shared_buffers('32MB')");
    assert_eq!(source(&mut other), "postgresql.auto.conf");
    server.wait_for_log("resize{from=64MB to=32MB}: phase{name=releasing}: took");

    server.settings.push("shared_buffers=8MB".to_owned());
    server.restart();
    let mut admin = server.connect();
    assert_eq!(source(&mut admin), "command line");
    admin.run("SELECT pg_resize_shared_buffers('16MB')");
    assert_eq!(source(&mut admin), "postgresql.auto.conf");
    server.configure("autosize = on\nautosize_min = 40MB");
    admin.run("SELECT pg_reload_conf()");
    wait_until("autosize", || admin.value("SHOW shared_buffers") == "40MB");
    assert_eq!(source(&mut admin), "override");
}

#[test]
fn a_grow_beyond_the_machines_memory_is_refused() {
    let server = Server::start_with(&["max_shared_buffers=1TB"]);
    let mut admin = server.connect();
    let error = admin.error("SELECT pg_resize_shared_buffers('1TB')");
    assert!(error.code().code() == "53200" && error.message().contains("available"), "{error}");
    assert_eq!(admin.value(STATUS), "16384|16384|16384|0");
}

#[test]
fn stopped_idle_sessions_and_clients_that_do_not_read_delay_nothing() {
    let server = Server::start();
    let (mut admin, mut idle) = (server.connect(), server.connect());
    create_bank(&mut admin);
    idle.run("BEGIN; UPDATE pgbench_accounts SET abalance = 1 WHERE aid = 1");
    let pid = idle.number("SELECT pg_backend_pid()") as u32;
    signal(pid, SIGSTOP);
    let mut deaf = RawClient::connect(&server);
    for _ in 0..20 {
        deaf.query("SELECT * FROM pgbench_accounts");
    }
    assert_eq!(deaf.next(), "T");
    for size in ["128kB", "64MB"] {
        assert_eq!(admin.value(&format!("SELECT pg_resize_shared_buffers('{size}')")), size);
    }
    signal(pid, SIGCONT);
    assert_eq!(idle.value("SELECT sum(abalance) FROM pgbench_accounts"), "1");
}

#[test]
fn start_up_grows_in_the_background() {
    let server = Server::start_with(&["shared_buffers=600MB", "huge_pages=off"]);
    let mut admin = server.connect();
    assert_eq!(admin.value("SHOW shared_buffers"), "600MB");
    assert_eq!(last_resize(&mut admin), "start-up|done|600");
    server.wait_for_log("still allocating memory");
    server.wait_for_log("finished allocating shared_buffers = 600MB");
    assert_eq!(admin.value(STATUS), "76800|76800|76800|0");
}

#[test]
fn a_resize_during_start_up_retargets_it() {
    let server = Server::start_with(&["shared_buffers=2GB", "huge_pages=off"]);
    let mut admin = server.connect();
    assert_eq!(admin.value("SELECT pg_resize_shared_buffers('32MB')"), "32MB");
    assert_eq!(last_resize(&mut admin), "request|done|32");
    assert_eq!(admin.value(STATUS), "4096|4096|4096|0");
    assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
}

#[test]
fn a_shutdown_or_a_kill_of_the_resizer_leaves_the_old_size_or_the_new() {
    let mut server = Server::start_with(&["huge_pages=off"]);
    create_bank(&mut server.connect());
    for how in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGKILL] {
        let mut admin = server.connect();
        admin.run("SELECT pg_resize_shared_buffers('8MB')");
        let load = Load::start(&server, 2);
        load.advance();
        let resizer = server.background_process("resizer");
        admin.run("SELECT pg_resize_shared_buffers('500MB', false)");
        if how == Signal::SIGKILL {
            signal(resizer, how);
            wait_until("the crash", || admin.simple_query("").is_err());
        } else {
            assert!(server.stop(how).success());
            server.launch();
        }
        let ledger = load.stop();
        let mut admin = server.connect();
        let size = admin.value("SHOW shared_buffers");
        assert!(size == "8MB" || size == "500MB", "{size}");
        ledger.verify(&mut admin);
    }
}

#[test]
fn nobody_waits_without_end_for_the_settings_file() {
    let server = Server::start_with(&["shared_buffers=1MB", "resize_timeout=1s"]);
    let _lock = server.lock_auto_file();
    let mut client = server.connect();
    assert_eq!(client.value("SELECT pg_resize_shared_buffers('2MB')"), "2MB");
    server.wait_for_log("will not survive a restart: another process");
    client.run("SET statement_timeout = 100");
    assert_eq!(client.error("ALTER SYSTEM SET fsync = on").code().code(), "57014");
}

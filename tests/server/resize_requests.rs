//! Asking for a resize, and what becomes of it when its caller or a backend misbehaves.

use std::thread;

use elasticbuf_harness::{
    Load, RawClient, Server, Sql, create_bank, is_stopped, signal, wait_for, wait_until,
};
use nix::sys::signal::Signal::{self, SIGCONT, SIGSTOP};
use postgres::{Client, NoTls};

const STATUS: &str = "SELECT * FROM pg_get_buffer_resize_status()";
const GROW: &str = "SELECT pg_resize_shared_buffers('200MB')";

fn last_resize(client: &mut Client) -> String {
    wait_until("the resize to end", || client.value(STATUS).ends_with("|0"));
    client.value(
        "SELECT cause, outcome, new_size / 1048576 FROM pg_resize_history ORDER BY id DESC LIMIT 1",
    )
}

/// Keeps any resize from starting until SIGCONT.
fn stop_resizer(server: &Server) -> u32 {
    let resizer = server.background_process("resizer");
    signal(resizer, SIGSTOP);
    wait_until("the resizer to stop", || is_stopped(resizer));
    resizer
}

/// The pid of the session that has asked for a resize.
fn wait_for_request(client: &mut Client) -> String {
    wait_for("a request", || {
        client.rows("SELECT requested_by FROM pg_stat_progress_resize").pop()?.pop()
    })
}

#[test]
fn three_steps_as_in_the_postgresql_patch() {
    let server = Server::start_with(&["max_shared_buffers=1GB"]);
    let (mut admin, mut other) = (server.connect(), server.connect());
    admin.run("ALTER SYSTEM SET shared_buffers = '64MB'");
    assert_eq!(admin.value("SHOW shared_buffers"), "128MB");
    admin.run("SELECT pg_reload_conf()");
    assert_eq!(other.value("SHOW shared_buffers"), "128MB (pending: 64MB)");
    assert_eq!(other.value("SELECT current_setting('shared_buffers')"), "128MB");
    assert_eq!(
        other.value("SELECT setting FROM pg_settings WHERE name = 'shared_buffers'"),
        "16384"
    );
    assert_eq!(other.value(STATUS), "16384|16384|16384|0");
    assert_eq!(admin.value("SELECT pg_resize_shared_buffers()"), "t");
    assert_eq!(other.value("SELECT current_setting('shared_buffers')"), "64MB");
    assert_eq!(other.value(STATUS), "8192|8192|8192|0");
    server.wait_for_log("resize{from=128MB to=64MB}: phase{name=releasing}: took");
}

#[test]
fn a_relative_size_is_saved_and_a_reload_does_not_undo_it() {
    let mut server = Server::start();
    let mut admin = server.connect();
    assert_eq!(admin.value("SELECT pg_resize_shared_buffers('+8MB')"), "136MB");
    assert_eq!(admin.value("SELECT pg_resize_shared_buffers('-100MB', false)"), "36MB");
    assert_eq!(last_resize(&mut admin), "request|done|36");
    admin.run("SELECT pg_reload_conf()");
    assert_eq!(admin.value("SHOW shared_buffers"), "36MB");
    server.restart();
    assert_eq!(server.connect().value(STATUS), "4608|4608|4608|0");
}

#[test]
fn the_command_line_overrides_the_saved_size_with_a_warning() {
    let mut server = Server::start_with(&["shared_buffers=8MB"]);
    let mut client = RawClient::connect(&server);
    let answer = client.query("SELECT pg_resize_shared_buffers('16MB')").until_ready();
    assert_eq!(answer, "T N:01000 D:16MB C:SELECT 1 Z:I");
    client.query("SELECT pg_reload_conf()").until_ready();
    assert_eq!(server.connect().value("SHOW shared_buffers"), "16MB");
    server.restart();
    assert_eq!(server.connect().value("SHOW shared_buffers"), "8MB");
}

#[test]
fn a_bad_size_gets_cause_and_remedy_and_changes_nothing() {
    let server = Server::start_with(&["max_shared_buffers=1TB"]);
    let mut admin = server.connect();
    let cases = [
        ("lots", "22023", "not a size"),
        ("64kB", "22023", "below the minimum"),
        ("2TB", "22023", "above max_shared_buffers"),
        ("1TB", "53200", "available"),
    ];
    for (size, code, cause) in cases {
        let error = admin.error(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        assert_eq!(error.code().code(), code);
        assert!(error.message().contains(cause) && error.hint().is_some(), "{error}");
        assert_eq!(admin.value(STATUS), "16384|16384|16384|0");
    }
    assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");

    admin.run("ALTER SYSTEM SET shared_buffers = '1TB'");
    admin.run("SELECT pg_reload_conf()");
    let answer =
        RawClient::connect(&server).query("SELECT pg_resize_shared_buffers()").until_ready();
    assert_eq!(answer, "T N:53200 D:f C:SELECT 1 Z:I");
    assert_eq!(admin.value("SHOW shared_buffers"), "128MB (pending: 1TB)");
}

#[test]
fn a_second_resize_is_refused_and_a_lost_caller_stops_nothing() {
    let server = Server::start();
    let mut admin = server.connect();
    let resizer = stop_resizer(&server);
    let mut caller = RawClient::connect(&server);
    caller.query(GROW);
    wait_for_request(&mut admin);
    assert_eq!(admin.value(STATUS), format!("16384|16384|25600|{resizer}"));
    let error = admin.error("SELECT pg_resize_shared_buffers('64MB')");
    assert_eq!(error.code().code(), "55006");
    assert_eq!(error.message(), "a resize from 128MB to 200MB is already in progress");
    drop(caller);
    signal(resizer, SIGCONT);
    assert_eq!(last_resize(&mut admin), "request|done|200");
}

#[test]
fn the_callers_termination_stops_the_resize() {
    let server = Server::start();
    let mut admin = server.connect();
    let resizer = stop_resizer(&server);
    let mut caller = RawClient::connect(&server);
    caller.query(GROW);
    let pid = wait_for_request(&mut admin);
    admin.run(&format!("SELECT pg_terminate_backend({pid})"));
    assert_eq!(caller.until_ready(), "T E:57P01 closed");
    signal(resizer, SIGCONT);
    assert_eq!(last_resize(&mut admin), "request|cancelled|128");
    assert_eq!(admin.value(GROW), "200MB");
}

#[test]
fn cancelling_the_resizer_fails_the_caller_with_the_size() {
    let server = Server::start();
    let (mut admin, mut caller) = (server.connect(), server.connect());
    let resizer = stop_resizer(&server);
    let call = thread::spawn(move || caller.error(GROW));
    wait_for_request(&mut admin);
    assert_eq!(
        admin.value("SELECT pg_cancel_backend(resizer_pid) FROM pg_get_buffer_resize_status()"),
        "t"
    );
    signal(resizer, SIGCONT);
    let error = call.join().unwrap();
    assert_eq!(
        (error.code().code(), error.detail()),
        ("57014", Some("shared_buffers stands at 128MB."))
    );
    assert_eq!(last_resize(&mut admin), "request|cancelled|128");
}

#[test]
fn a_backend_stopped_while_active_is_named_and_its_resize_can_be_given_up_in_three_ways() {
    let server = Server::start();
    let (mut admin, mut scanner) = (server.connect(), server.connect());
    create_bank(&mut admin);
    let pid = scanner.number("SELECT pg_backend_pid()") as u32;
    thread::spawn(
        move || while scanner.simple_query("SELECT count(*) FROM pgbench_accounts").is_ok() {},
    );

    // It holds a page for only part of the time, so it takes luck to stop it with one.
    admin.run("SET resize_timeout = '200ms'");
    let mut sizes = ["100MB", "128MB"].into_iter().cycle();
    let error = wait_for("a resize to be held up", || {
        signal(pid, SIGSTOP);
        wait_until("the backend to stop", || is_stopped(pid));
        let resize = format!("SELECT pg_resize_shared_buffers('{}')", sizes.next().unwrap());
        let error = admin.simple_query(&resize).err();
        error.or_else(|| {
            signal(pid, SIGCONT);
            None
        })
    });
    let error = error.as_db_error().unwrap();
    assert_eq!(error.code().code(), "55P03");
    assert!(error.message().ends_with(&format!("waiting for process {pid}")), "{error}");
    let size = admin.value("SHOW shared_buffers");
    let stands = format!("shared_buffers stands at {size}.");

    admin.run("SET resize_timeout = '10min'; SET statement_timeout = '200ms'");
    let error = admin.error(GROW);
    assert_eq!(error.message(), "canceling statement due to statement timeout");
    assert_eq!(error.detail(), Some(stands.as_str()));
    admin.run("RESET statement_timeout");

    let (token, mut watcher) = (admin.cancel_token(), server.connect());
    let watch = thread::spawn(move || {
        let waiting = "SELECT waiting_for_pid FROM pg_stat_progress_resize";
        wait_until("progress to name it", || watcher.rows(waiting) == [[pid.to_string()]]);
        token.cancel_query(NoTls).unwrap();
    });
    assert_eq!(admin.error(GROW).detail(), Some(stands.as_str()));
    watch.join().unwrap();

    signal(pid, SIGCONT);
    assert_eq!(admin.value(GROW), "200MB");
    assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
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
    let server = Server::start_with(&["shared_buffers=600MB"]);
    let mut admin = server.connect();
    assert_eq!(admin.value("SHOW shared_buffers"), "600MB");
    if admin.value("SHOW huge_pages_status") != "on" {
        assert_eq!(last_resize(&mut admin), "start-up|done|600");
        server.wait_for_log("still allocating memory");
        server.wait_for_log("finished allocating shared_buffers = 600MB");
    }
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

#[test]
fn any_session_can_follow_and_cancel_a_resize_by_its_id() {
    let server = Server::start_with(&["shared_buffers=8MB"]);
    let (mut starter, mut other) = (server.connect(), server.connect());
    let resizer = stop_resizer(&server);
    let id = starter.number("SELECT pg_start_resize('16MB')");
    assert_eq!(other.number("SELECT id FROM pg_stat_progress_resize"), id);
    assert_eq!(other.value(&format!("SELECT pg_wait_for_resize({id}, 1)")), "f");
    assert_eq!(other.value(&format!("SELECT pg_cancel_resize({id} + 1)")), "f");

    // A bystander's timeout ends its own wait, and leaves the resize alone.
    let wait = format!("SELECT pg_wait_for_resize({id})");
    let error = other.error(&format!("SET statement_timeout = 100; {wait}"));
    assert_eq!((error.code().code(), error.detail()), ("57014", None));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(other.value(&wait), "t"));
        let active = format!("SELECT 1 FROM pg_stat_activity WHERE query = '{wait}'");
        wait_until("the wait", || !starter.rows(&active).is_empty());
        signal(resizer, SIGCONT);
    });
    assert_eq!(starter.value(&wait), "t");
    assert_eq!(starter.value(&format!("SELECT pg_cancel_resize({id})")), "f");

    stop_resizer(&server);
    let id = starter.number("SELECT pg_start_resize('32MB', 5000)");
    assert_eq!(other.value(&format!("SELECT pg_cancel_resize({id})")), "t");
    signal(resizer, SIGCONT);
    let error = starter.error(&format!("SELECT pg_wait_for_resize({id})"));
    assert_eq!(error.code().code(), "57014");
    assert_eq!(error.detail(), Some("shared_buffers stands at 16MB."));

    for (call, code) in [
        ("pg_wait_for_resize(99)", "55000"),
        ("pg_wait_for_resize(-1)", "22023"),
        ("pg_wait_for_resize(1, -1)", "22023"),
        ("pg_start_resize('8MB', 0)", "22023"),
    ] {
        assert_eq!(other.error(&format!("SELECT {call}")).code().code(), code, "{call}");
    }
}

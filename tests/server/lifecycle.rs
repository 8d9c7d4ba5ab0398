//! Starting, stopping, reloading and crashing.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use elasticbuf_harness::{
    Load, RawClient, Server, Sql, audit_bank, children_of, create_bank, field, is_running,
    is_stopped, limited, signal, wait_for, wait_until,
};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM};
use postgres::NoTls;

/// What a server that must refuse to start has to say.
#[track_caller]
fn refusal(serve: &mut Command) -> String {
    let output = serve.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    message
}

fn append_to_settings(server: &Server, text: &str) -> usize {
    let path = server.data_dir().join("postgresql.conf");
    fs::File::options().append(true).open(&path).unwrap().write_all(text.as_bytes()).unwrap();
    fs::read_to_string(path).unwrap().lines().count()
}

#[test]
fn a_first_start_makes_a_private_directory_and_says_how_to_connect() {
    let mut server = Server::start();
    let mode = fs::metadata(server.data_dir()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    let (root, port) = (server.root().to_owned(), server.port());
    server.wait_for_log(&format!("psql -h {} -p {port} -U postgres\n", root.display()));
    assert!(server.stop(SIGINT).success());
    assert!(!server.data_dir().join("postmaster.pid").exists());
    assert!(!root.join(format!(".s.PGSQL.{port}")).exists());
}

#[test]
fn a_directory_or_a_port_in_use_is_refused_and_nothing_changes() {
    let server = Server::start();
    let message = refusal(&mut server.serve());
    assert!(
        message.contains(&format!("in use by another server (PID {})", server.pid())),
        "{message}"
    );
    assert!(server.data_dir().join("postmaster.pid").exists());

    let other = Server::stopped(&[]);
    let mut serve = elasticbuf_harness::elasticbuf();
    serve.arg("serve").arg("-D").arg(other.data_dir()).args(["-p", &server.port().to_string()]);
    let message = refusal(serve.args(["-c", "unix_socket_directories="]));
    assert!(message.contains("already in use") && message.contains("-p"), "{message}");
    assert!(!other.data_dir().exists());
    assert_eq!(server.connect().value("SELECT 1"), "1");
}

#[test]
fn a_directory_of_other_files_is_left_alone() {
    let server = Server::stopped(&[]);
    fs::create_dir(server.data_dir()).unwrap();
    fs::write(server.data_dir().join("thesis.tex"), "").unwrap();
    assert!(refusal(&mut server.serve()).contains("is not empty"));
    assert_eq!(fs::read_dir(server.data_dir()).unwrap().count(), 1);
}

#[test]
fn settings_that_cannot_be_honoured_are_refused_before_anything_is_made() {
    let cases: [(&[&str], &str); 4] = [
        (&["shared_buffers=64kB"], "shared_buffers"),
        (&["shared_buffers=2GB", "max_shared_buffers=1GB"], "max_shared_buffers"),
        (&["shared_buffers=7TB", "max_shared_buffers=7TB"], "more than this process may have"),
        (&["ssl=on"], "server.crt"),
    ];
    for (settings, cause) in cases {
        let server = Server::stopped(settings);
        let message = refusal(&mut server.serve());
        assert!(message.contains(cause), "{message}");
        assert!(!server.data_dir().exists());
    }
}

#[test]
fn a_bad_line_keeps_the_old_values_on_reload_and_stops_a_start() {
    let mut server = Server::start();
    let mut client = server.connect();
    append_to_settings(&server, "statement_timeout = 7min\n");
    signal(server.pid(), SIGHUP);
    wait_until("the reload", || client.value("SHOW statement_timeout") == "7min");

    let line = append_to_settings(&server, "statement_timeout = 8min\nfsync = perhaps\n");
    let names_the_place =
        |text: &str| text.contains("postgresql.conf") && text.contains(&format!("line {line}"));
    client.run("SELECT pg_reload_conf()");
    assert!(names_the_place(&server.log()));
    assert_eq!(client.value("SHOW statement_timeout"), "7min");
    assert_eq!(server.connect().value("SHOW statement_timeout"), "7min");

    assert!(server.stop(SIGINT).success());
    assert!(names_the_place(&refusal(&mut server.serve())));
}

#[test]
fn a_default_maximum_is_lowered_to_fit_the_address_space() {
    let mut server = Server::stopped(&[]);
    server.launch_as(|serve| limited("-v 2000000", &serve));
    let mut admin = server.connect();
    let max = admin.number("SELECT setting FROM pg_settings WHERE name = 'max_shared_buffers'");
    assert!((256 << 20..2 << 30).contains(&(max * 8192)));
    assert_eq!(admin.value("SELECT pg_resize_shared_buffers('200MB')"), "200MB");

    let chosen = Server::stopped(&["max_shared_buffers=8GB"]);
    assert!(refusal(&mut limited("-v 2000000", &chosen.serve())).contains("address space"));
}

#[test]
fn a_file_size_limit_fails_a_grow_and_kills_nobody() {
    let mut server = Server::stopped(&["shared_buffers=8MB"]);
    // 128 or 256 MB, for shells differ in the unit.
    server.launch_as(|serve| limited("-f 262144", &serve));
    let mut admin = server.connect();
    assert_eq!(admin.error("SELECT pg_resize_shared_buffers('300MB')").code().code(), "53200");
    assert_eq!(
        admin.value("SELECT pg_check_buffers(), current_setting('shared_buffers')"),
        "t|8MB"
    );
}

#[test]
fn a_smart_shutdown_waits_for_sessions_and_refuses_new_ones() {
    let mut server = Server::start();
    let mut client = server.connect();
    signal(server.pid(), SIGTERM);
    server.wait_for_log("received smart shutdown request");
    let refused = server.config().connect(NoTls).err().unwrap();
    assert_eq!(refused.code().unwrap().code(), "57P03");
    client.run("CREATE TABLE late (n int); INSERT INTO late VALUES (1)");
    let _says_nothing = RawClient::silent(&server);
    drop(client);
    assert!(server.wait_for_exit().success());
    server.launch();
    assert_eq!(server.connect().value("SELECT n FROM late"), "1");
}

#[test]
fn a_smart_shutdown_with_a_timeout_ends_an_idle_session_and_archives_its_commits() {
    let mut server = archiving_server(&["smart_shutdown_timeout=1s"]);
    server.launch();
    let mut idle = server.connect();
    idle.run("CREATE TABLE t (n int)");
    assert!(server.stop(SIGTERM).success());
    assert!(server.root().join("0000000000000001").exists());
}

#[test]
#[ignore = "needs user namespaces"]
fn the_first_process_of_a_container_stops_cleanly_on_sigterm() {
    let server = archiving_server(&[]);
    let (serve, mut unshare) = (server.serve(), Command::new("unshare"));
    unshare.args(["--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]);
    unshare.arg(serve.get_program()).args(serve.get_args());
    let mut container = unshare.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    container.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let mut idle = server.connect();
    idle.run("CREATE TABLE t (n int)");
    signal(children_of(container.id())[0], SIGTERM);
    assert!(wait_for("the container to end", || container.try_wait().unwrap()).success());
    assert!(server.root().join("0000000000000001").exists());
}

#[test]
#[ignore = "needs user namespaces"]
fn autosize_locks_as_much_of_the_program_as_the_limit_allows() {
    let mut server = Server::stopped(&["autosize=on"]);
    // In a namespace of its own, not even root is above the limit.
    server.launch_as(|serve| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user"]).arg(serve.get_program()).args(serve.get_args());
        limited("-l 4096", &unshare)
    });
    server.wait_for_log("could not lock all of the program");
    let status = format!("/proc/{}/status", server.background_process("resizer"));
    assert!((4096 - 64..=4096).contains(&field(&status, "VmLck:")));
}

fn archiving_server(settings: &[&str]) -> Server {
    Server::stopped(&[&["archive_mode=on", "archive_command=cp %p ../%f"], settings].concat())
}

#[test]
fn a_fast_shutdown_ends_every_kind_of_wait_and_rolls_back() {
    let mut server = Server::start();
    create_bank(&mut server.connect());
    let mut clients = [(); 5].map(|()| RawClient::connect(&server));
    let [idle, blocked, sleeping, copying, deaf] = &mut clients;
    idle.query("BEGIN; UPDATE pgbench_branches SET bbalance = 1").until_ready();
    blocked.query("BEGIN; UPDATE pgbench_branches SET bbalance = 2; SELECT pg_sleep(600)");
    sleeping.query("SELECT pg_sleep(600)");
    assert_eq!(copying.query("COPY pgbench_history FROM STDIN").next(), "G");
    for _ in 0..20 {
        deaf.query("SELECT * FROM pgbench_accounts");
    }
    let mut admin = server.connect();
    let active = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active'";
    wait_until("every statement to start", || admin.number(active) == 5);
    assert!(server.stop(SIGINT).success());
    for client in [idle, blocked, sleeping, copying] {
        assert!(client.until_ready().ends_with("E:57P01 closed"));
    }
    server.launch();
    assert_eq!(audit_bank(&mut server.connect()), 0);
}

#[test]
fn an_immediate_shutdown_or_a_killed_postmaster_leaves_no_orphan_and_loses_no_commit() {
    let mut server = Server::start();
    create_bank(&mut server.connect());
    for how in [SIGQUIT, SIGKILL] {
        let load = Load::start(&server, 3);
        load.advance();
        let children = children_of(server.pid());
        assert_eq!(server.stop(how).success(), how == SIGQUIT);
        // At once: the new server must wait for the old one's children by itself.
        server.launch();
        wait_until("the children to die", || !children.iter().copied().any(is_running));
        load.stop().verify(&mut server.connect());
    }
}

#[test]
fn a_killed_child_makes_the_server_recover_at_the_size_it_had() {
    let server = Server::start_with(&["shared_buffers=8MB"]);
    create_bank(&mut server.connect());
    server.connect().run("SELECT pg_resize_shared_buffers('20MB')");
    for victim in ["backend", "checkpointer"] {
        let load = Load::start(&server, 3);
        load.advance();
        let children = children_of(server.pid());
        let pid =
            if victim == "backend" { load.backend() } else { server.background_process(victim) };
        signal(pid, SIGKILL);
        wait_until("the old processes to go", || !children.iter().copied().any(is_running));
        let mut admin = server.connect();
        load.stop().verify(&mut admin);
        assert_eq!(
            admin.value("SELECT current_nbuffers FROM pg_get_buffer_resize_status()"),
            "2560"
        );
    }
}

#[test]
fn a_background_process_that_is_told_to_exit_is_replaced_without_a_restart() {
    let server = Server::start();
    let mut client = server.connect();
    let old = server.background_process("resizer");
    signal(old, SIGTERM);
    wait_until("it to exit", || !is_running(old));
    assert_eq!(client.value("SELECT pg_resize_shared_buffers('1MB')"), "1MB");
}

#[test]
fn a_stopped_child_does_not_hold_up_a_fast_shutdown() {
    let mut server = Server::start();
    let mut client = server.connect();
    let pid = client.number("SELECT pg_backend_pid()") as u32;
    signal(pid, SIGSTOP);
    wait_until("the backend to stop", || is_stopped(pid));
    assert!(server.stop(SIGINT).success());
}

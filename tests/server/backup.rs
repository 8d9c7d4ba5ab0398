//! `elasticbuf backup`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use elasticbuf_harness::{
    Load, Server, Sql, audit_bank, create_bank, elasticbuf, limited, stdout_of,
};
use nix::sys::signal::Signal;

fn backup(server: &Server, dir: &Path) -> Command {
    let mut command = server.client(elasticbuf().get_program());
    command.arg("backup").arg(dir);
    command
}

fn check(dir: &Path) -> Output {
    elasticbuf().arg("check").arg("-D").arg(dir).output().unwrap()
}

#[track_caller]
fn assert_refused(output: Output, reason: &str) {
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && text.contains(reason), "{}: {text}", output.status);
}

#[test]
fn copies_made_under_load_and_resizes_pass_the_check_open_and_roll_forward() {
    let archive = tempfile::tempdir().unwrap();
    let archive_command = format!("archive_command=cp %p {}/%f", archive.path().display());
    let mut server =
        Server::start_with(&["archive_mode=on", &archive_command, "shared_buffers=2MB"]);
    let (mut client, mut unfinished) = (server.connect(), server.connect());
    create_bank(&mut client);
    client.run("ALTER SYSTEM SET work_mem = '7MB'");
    unfinished.run("BEGIN; SAVEPOINT a; CREATE TABLE late (n int); INSERT INTO late VALUES (1)");
    let load = Load::start(&server, 2);
    load.advance();
    let before = client.number("SELECT count(*) FROM pgbench_history");

    let restore = format!("restore_command=cp {}/%f %p", archive.path().display());
    let mut copies = [Server::stopped(&[]), Server::stopped(&[&restore])];
    let done = AtomicBool::new(false);
    let outputs = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                client.run("SELECT pg_resize_shared_buffers('16MB')");
                client.run("SELECT pg_resize_shared_buffers('1MB')");
            }
        });
        let outputs = copies.each_ref().map(|copy| backup(&server, &copy.data_dir()).output());
        done.store(true, Relaxed);
        outputs
    });
    for (copy, output) in copies.iter().zip(outputs) {
        assert!(stdout_of(output.unwrap()).starts_with("copied "));
        stdout_of(check(&copy.data_dir()));
    }
    load.advance();
    unfinished.run("COMMIT");
    let all = load.finish();
    assert!(server.stop(Signal::SIGINT).success());

    copies.iter_mut().for_each(|server| server.launch());
    let [mut plain, mut rolled_forward] = copies.each_ref().map(|server| server.connect());
    assert!((before..all).contains(&audit_bank(&mut plain)));
    assert_eq!(plain.error("SELECT * FROM late").code().code(), "42P01");
    assert_eq!(plain.value("SHOW work_mem"), "7MB");
    assert_eq!(audit_bank(&mut rolled_forward), all);
    assert_eq!(rolled_forward.value("SELECT n FROM late"), "1");
}

#[test]
fn a_copy_that_was_cut_short_is_refused_and_the_server_lets_go_of_its_wal() {
    let server = Server::start_with(&["max_wal_size=32MB"]);
    let mut client = server.connect();
    create_bank(&mut client);
    let copy = Server::stopped(&[]);
    // The kernel kills it when a file passes this size.
    let mut command = limited("-f 1000", &backup(&server, &copy.data_dir()));
    command.args(["-h", "127.0.0.1", "-p", &server.port().to_string()]);
    assert!(!command.output().unwrap().status.success());
    for output in [
        copy.serve().output().unwrap(),
        check(&copy.data_dir()),
        backup(&server, &copy.data_dir()).output().unwrap(),
    ] {
        assert_refused(output, "is a backup that did not finish");
    }
    client.run("SELECT pg_switch_wal()");
    elasticbuf_harness::wait_until("the first segment to be recycled", || {
        client.run("CHECKPOINT");
        !server.data_dir().join("pg_wal/0000000000000001").exists()
    });
}

#[test]
fn a_backup_needs_a_superuser_and_an_empty_directory_of_its_own() {
    let server = Server::start();
    server.connect().run("CREATE ROLE visitor LOGIN");
    let (missing, used) = (server.root().join("missing"), server.root().join("used"));
    assert_refused(
        backup(&server, &missing).args(["-U", "visitor"]).output().unwrap(),
        "permission denied",
    );
    fs::create_dir(&used).unwrap();
    fs::write(used.join("notes"), "mine").unwrap();
    assert_refused(backup(&server, &used).output().unwrap(), "is not empty");
    let inside = server.data_dir().join("a/b");
    assert_refused(backup(&server, &inside).output().unwrap(), "is inside the server's own");
    assert!(!missing.exists() && !inside.exists() && fs::read_dir(used).unwrap().count() == 1);
}

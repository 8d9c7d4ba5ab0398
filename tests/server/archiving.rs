//! `archive_command`, and rolling a cold copy forward with `restore_command`.

mod copies;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elasticbuf_harness::{
    Load, Server, Sql, audit_bank, create_bank, elasticbuf, is_running, stdout_of, wait_for,
    wait_until,
};
use nix::sys::signal::Signal;
use postgres::Client;

const FIRST: &str = "0000000000000001";
const SECOND: &str = "0000000000000002";
/// It fails if a segment is offered twice.
const COPY_ONCE: &str = "test ! -e ../archive/%f && cp %p ../archive/new && \
                         mv ../archive/new ../archive/%f";

fn archive_of(server: &Server) -> PathBuf {
    server.root().join("archive")
}

fn archiving_server() -> Server {
    let server = Server::start_with(&["archive_mode=on", &format!("archive_command={COPY_ONCE}")]);
    fs::create_dir(archive_of(&server)).unwrap();
    server
}

/// A copy of a stopped server, set to read that server's archive.
fn cold_copy(original: &Server) -> Server {
    let restore = format!("restore_command=cp {}/%f %p", archive_of(original).display());
    let copy = Server::stopped(&[&restore]);
    let mut cp = Command::new("cp");
    stdout_of(cp.arg("-a").arg(original.data_dir()).arg(copy.data_dir()).output().unwrap());
    copy
}

fn set_command(client: &mut Client, command: &str) {
    client.run(&format!("ALTER SYSTEM SET archive_command = '{command}'"));
    client.run("SELECT pg_reload_conf()");
}

fn await_statistics(client: &mut Client, condition: &str) {
    let query = format!("SELECT count(*) FROM pg_stat_archiver WHERE {condition}");
    wait_until(condition, || client.number(&query) == 1);
}

fn refusal_to_start(server: &Server) -> String {
    let output = server.serve().output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn flip(path: &Path, offset: u64) {
    let (file, mut byte) = (fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

#[test]
fn a_cold_copy_rolls_forward_to_all_that_was_archived() {
    let mut original = archiving_server();
    original.connect().run(
        "CREATE TABLE dropped (n int); CREATE TABLE emptied (n serial PRIMARY KEY); \
         INSERT INTO emptied DEFAULT VALUES",
    );
    assert!(original.stop(Signal::SIGINT).success());
    assert!(archive_of(&original).join(FIRST).exists(), "shutdown left WAL out of the archive");
    let mut copy = cold_copy(&original);

    original.launch();
    let mut client = original.connect();
    create_bank(&mut client);
    client.run("DROP TABLE dropped; TRUNCATE emptied; INSERT INTO emptied DEFAULT VALUES");
    let load = Load::start(&original, 2);
    load.advance();
    client.run("SELECT pg_switch_wal()");
    client.run("CHECKPOINT");
    load.advance();
    let committed = load.finish();
    await_statistics(&mut client, &format!("last_archived_wal = '{SECOND}' AND failed_count = 0"));

    // A crash makes the archiver neither skip a segment nor repeat one.
    original.kill();
    original.launch();
    let (mut client, mut unfinished) = (original.connect(), original.connect());
    client.run("CREATE INDEX ON pgbench_history (aid)");
    unfinished.run("BEGIN; DELETE FROM pgbench_history; CREATE TABLE never (n int)");
    client.run("SELECT pg_switch_wal()");
    await_statistics(&mut client, "archived_count = 1 AND failed_count = 0");
    client.run("INSERT INTO emptied VALUES (99)");
    original.kill();

    copy.launch();
    let mut client = copy.connect();
    assert_eq!(audit_bank(&mut client), committed);
    assert_eq!(client.value("SELECT n FROM emptied"), "2");
    for table in ["dropped", "never"] {
        assert_eq!(client.error(&format!("SELECT * FROM {table}")).code().code(), "42P01");
    }
    client.run("INSERT INTO emptied VALUES (3)");

    // The two have parted, so what the original archives next must not replace the copy's own.
    copy.kill();
    original.launch();
    assert!(original.stop(Signal::SIGINT).success());
    copy.launch();
    assert!(copy.log().contains("does not continue this data directory"));
    assert_eq!(copy.connect().value("SELECT sum(n) FROM emptied"), "5");
    assert!(copy.stop(Signal::SIGINT).success());
    stdout_of(elasticbuf().arg("check").arg("-D").arg(copy.data_dir()).output().unwrap());
}

#[test]
fn a_segment_is_kept_until_a_command_succeeds() {
    let server = Server::start_with(&["archive_mode=on"]);
    let (mut client, kept) = (server.connect(), server.data_dir().join("pg_wal").join(FIRST));
    assert!(client.value("SELECT pg_switch_wal()").starts_with("0/0100"));
    assert_eq!(client.value("SELECT pg_switch_wal()"), "0/02000000");
    server.wait_for_log("archive_command is empty");

    set_command(&mut client, COPY_ONCE);
    await_statistics(&mut client, &format!("failed_count >= 2 AND last_failed_wal = '{FIRST}'"));
    client.run("CHECKPOINT");
    assert!(kept.exists());

    fs::create_dir(archive_of(&server)).unwrap();
    await_statistics(&mut client, "archived_count = 1 AND last_archived_time > last_failed_time");
    assert!(fs::read(archive_of(&server).join(FIRST)).unwrap() == fs::read(&kept).unwrap());
    client.run("CHECKPOINT");
    assert!(!kept.exists());

    client.run("CREATE ROLE visitor LOGIN");
    let mut visitor = server.config().user("visitor").connect(postgres::NoTls).unwrap();
    assert_eq!(visitor.error("SELECT pg_switch_wal()").code().code(), "42501");
}

#[test]
fn a_command_that_hangs_ends_with_the_server() {
    let command = "archive_command=sleep 600 & printf %%s $! > ../%f.pid; wait";
    let mut server = Server::start_with(&["archive_mode=on", command]);
    let pid_file = server.root().join(format!("{FIRST}.pid"));
    let sleeper = || wait_for("the command", || fs::read_to_string(&pid_file).ok()?.parse().ok());
    server.connect().run("SELECT pg_switch_wal()");
    let first = sleeper();
    fs::remove_file(&pid_file).unwrap();
    server.kill();
    wait_until("the command to die", || !is_running(first));

    server.launch();
    let second = sleeper();
    assert!(server.stop(Signal::SIGINT).success());
    wait_until("the commands to die", || !is_running(second) && !is_running(sleeper()));
}

#[test]
fn a_bad_archive_stops_the_start_and_a_mended_one_lets_it_go_on() {
    let mut original = archiving_server();
    assert!(original.stop(Signal::SIGINT).success());
    let mut copy = cold_copy(&original);
    original.launch();
    original.connect().run("CREATE TABLE t (n int); INSERT INTO t VALUES (7)");
    assert!(original.stop(Signal::SIGINT).success());

    copy.settings.push("restore_command=/no/such/program %f %p".into());
    assert!(refusal_to_start(&copy).contains("restore_command failed"));
    *copy.settings.last_mut().unwrap() = "restore_command=echo > %p".into();
    assert!(refusal_to_start(&copy).contains(&format!("\"{SECOND}\" has 1 bytes")));
    copy.settings.pop();

    let archived = archive_of(&original).join(SECOND);
    flip(&archived, 200);
    assert!(refusal_to_start(&copy).contains("the archive's copy has an invalid record"));
    flip(&archived, 200);
    copy.launch();
    assert_eq!(copy.connect().number("SELECT n FROM t"), 7);
}

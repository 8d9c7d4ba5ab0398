//! The client commands: what they print where, and their exit statuses.

mod connecting;
mod own_load;

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use elasticbuf_harness::{
    Server, Sql, children_of, create_bank, elasticbuf, is_running, signal, stdout_of, wait_for,
    wait_until,
};
use nix::sys::signal::Signal;
use serde_json::Value;

const MB: u64 = 1 << 20;

/// `words` are separated by spaces. Files go to the server's own temporary directory.
fn command(server: &Server, words: &str) -> Command {
    let mut command = server.client(env!("CARGO_BIN_EXE_elasticbuf"));
    command.args(words.split(' ')).current_dir(server.root());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(server: &Server, words: &str) -> Output {
    command(server, words).output().unwrap()
}

fn json(text: impl AsRef<[u8]>) -> Value {
    serde_json::from_slice(text.as_ref()).unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, status: i32, reason: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(reason), "{output:?}");
}

/// A server whose start-up grow is over, so that the history is quiet.
fn settled(settings: &[&str]) -> Server {
    let server = Server::start_with(settings);
    let mut client = server.connect();
    wait_until("start-up", || client.rows("SELECT id FROM pg_stat_progress_resize").is_empty());
    server
}

#[test]
fn a_bad_request_changes_nothing_and_says_why() {
    let server = settled(&["max_shared_buffers=256MB"]);
    for (words, status, reason) in [
        ("resize", 2, "SIZE"),
        ("resize 512", 2, "512MB"),
        ("resize plenty", 2, "not a size"),
        ("resize 1GB --cancel", 2, "no size"),
        ("resize 64kB", 1, "128kB"),
        ("resize 1GB", 1, "max_shared_buffers"),
        ("resize 100%", 1, "max_shared_buffers"),
        ("resize --cancel", 1, "no resize"),
        ("status -h /nowhere", 1, "elasticbuf serve"),
        ("bench --resize 5s:1MB -T 5", 2, "--duration"),
        ("bench --resize 5s", 2, "10s:2GB"),
        ("bench --output /nowhere/run", 1, "--output"),
    ] {
        let output = run(&server, words);
        assert_fails(&output, status, reason);
        assert!(output.stdout.is_empty(), "{output:?}");
    }
    assert_eq!(server.connect().value("SHOW shared_buffers"), "128MB");
}

#[test]
fn status_shows_a_size_that_a_reload_has_recorded() {
    let server = settled(&[]);
    server.connect().run("ALTER SYSTEM SET shared_buffers = '64MB'");
    server.connect().run("SELECT pg_reload_conf()");
    let status = stdout_of(run(&server, "status"));
    assert!(status.contains("shared_buffers  128MB (pending: 64MB), of at most"), "{status}");
}

#[test]
fn the_socket_needs_no_password_and_tcp_does() {
    let mut server = Server::stopped(&["auth_method=scram-sha-256"]);
    server.launch_as(|mut serve| {
        serve.env("ELASTICBUF_PASSWORD", "sesame");
        serve
    });
    stdout_of(command(&server, "status -h").arg(server.root()).output().unwrap());
    assert_fails(&run(&server, "status"), 1, "PGPASSWORD");
    let with_password = |password| command(&server, "status").env("PGPASSWORD", password).output();
    assert_fails(&with_password("barley").unwrap(), 1, "authentication failed");
    stdout_of(with_password("sesame").unwrap());
    let uri = format!("postgresql://postgres:sesame@127.0.0.1:{}/postgres", server.port());
    stdout_of(elasticbuf().args(["status", &uri]).output().unwrap());
}

#[test]
fn bench_runs_its_schedule_and_notices_a_wrong_balance() {
    let server = settled(&[]);
    let summary =
        stdout_of(run(&server, "bench -s 1 -c 2 -T 2 --resize 0.5s:1MB,1s:+7MB -o first"));
    assert!(
        summary.contains(", 0 failed") && summary.contains("agree with every commit"),
        "{summary}"
    );
    let report = json(fs::read(server.root().join("first.json")).unwrap());
    assert_eq!(report["resizes"][1]["new_size_bytes"], 8 * MB);
    let mut client = server.connect();
    assert_eq!(report["transactions"], client.number("SELECT count(*) FROM pgbench_history"));
    let chart = fs::read_to_string(server.root().join("first.svg")).unwrap();
    assert!(chart.contains("shrink to 1MB") && !chart.contains("NaN"));

    assert_fails(&run(&server, "bench -s 2"), 1, "--init");

    let recorded = client.number("SELECT count(*) FROM pgbench_history");
    let bench = command(&server, "bench -c 2 -R 50 -T 1h -o second").spawn().unwrap();
    wait_until("the load", || client.number("SELECT count(*) FROM pgbench_history") > recorded);
    client.run("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1");
    signal(bench.id(), Signal::SIGINT);
    assert_fails(&bench.wait_with_output().unwrap(), 1, "balances do not agree");
    assert_eq!(json(fs::read(server.root().join("second.json")).unwrap())["interrupted"], true);
}

fn demo(scratch: &Path, output: &Path, duration: &str) -> Command {
    let mut demo = elasticbuf();
    demo.args(["demo", "--scale", "1", "--duration", duration]);
    // Its server is its own, wherever the user's variables lead.
    demo.env("PGHOSTADDR", "127.0.0.3").env("PGPORT", "1").env("PGSERVICE", "absent");
    demo.env("TMPDIR", scratch).current_dir(output).stdout(Stdio::piped()).stderr(Stdio::piped());
    demo
}

#[test]
fn the_demo_verifies_and_leaves_only_its_chart() {
    let [scratch, output] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let summary = stdout_of(demo(scratch.path(), output.path(), "2s").output().unwrap());
    for expected in ["grew", "shrank", "agree", "audit", "elasticbuf-demo.svg"] {
        assert!(summary.contains(expected), "{summary}");
    }
    assert!(output.path().join("elasticbuf-demo.svg").exists());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn the_demo_cleans_up_on_ctrl_c() {
    let [scratch, output] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let demo = demo(scratch.path(), output.path(), "1h").spawn().unwrap();
    let processes = wait_for("its server", || {
        let postmaster = children_of(demo.id()).pop()?;
        let children = children_of(postmaster);
        (children.len() > 4).then(|| [children, vec![postmaster]].concat())
    });
    signal(demo.id(), Signal::SIGINT);
    assert_fails(&demo.wait_with_output().unwrap(), 1, "interrupted");
    assert!(!processes.into_iter().any(is_running));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn advise_names_the_working_set_once_there_is_traffic() {
    let server = settled(&["shared_buffers=1MB", "max_shared_buffers=64MB"]);
    assert!(stdout_of(run(&server, "advise")).contains("too little traffic"));
    assert!(json(stdout_of(run(&server, "advise --json")))["advised_size_bytes"].is_null());

    let mut client = server.connect();
    create_bank(&mut client);
    let lookup = client.prepare("SELECT abalance FROM pgbench_accounts WHERE aid = $1").unwrap();
    let mut account = 0_i32;
    wait_until("advice that fits the accounts", || {
        for _ in 0..2000 {
            account = (account + 7919) % 20_000;
            client.execute(&lookup, &[&account]).unwrap();
        }
        let advised = json(stdout_of(run(&server, "advise --json")))["advised_size_bytes"].as_u64();
        advised.is_some_and(|size| (2 * MB..8 * MB).contains(&size))
    });
    let text = stdout_of(run(&server, "advise"));
    assert!(text.contains("< now\n") && text.contains("< enough\n"), "{text}");
}

#[test]
fn completions_and_the_manual_cover_the_commands() {
    for words in [&["completions", "bash"][..], &["man"]] {
        let text = stdout_of(elasticbuf().args(words).output().unwrap()).replace("\\-", "-");
        for part in ["--no-wait", "--workload", "--interval", "advise"] {
            assert!(text.contains(part), "{words:?} lacks {part}");
        }
    }
}

#[test]
fn check_passes_sound_files_and_names_a_damaged_one() {
    let mut server = Server::start();
    server
        .connect()
        .run("CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'needle')");
    assert_fails(&run(&server, "check -D data"), 1, "stopped server");
    assert_fails(&run(&server, "check -D ."), 1, "not a data directory");
    assert!(server.stop(Signal::SIGINT).success());
    assert!(stdout_of(run(&server, "check -D data")).starts_with("no problems"));

    let files =
        fs::read_dir(server.data_dir().join("base")).unwrap().map(|entry| entry.unwrap().path());
    let find = |path| {
        let bytes = fs::read(&path).ok()?;
        Some((bytes.windows(6).position(|window| window == b"needle")?, bytes, path))
    };
    let (at, mut bytes, path) = files.into_iter().find_map(find).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    let output = run(&server, "check -D data");
    assert_fails(&output, 1, "damaged");
    let file = format!("base/{}", path.file_name().unwrap().display());
    assert!(String::from_utf8_lossy(&output.stdout).contains(&file), "{output:?}");
}

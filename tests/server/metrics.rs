//! The Prometheus endpoint.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use elasticbuf_harness::{
    PATIENCE, Server, Sql, free_address, metric, scrape, signal, stdout_of, wait_until,
};
use nix::sys::signal::Signal;

fn start() -> (Server, SocketAddr) {
    let address = free_address();
    (Server::start_with(&[&format!("metrics_address={address}")]), address)
}

fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn response(mut stream: &TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_metrics_follow_a_resize_and_outlast_a_crash() {
    let (server, address) = start();
    let mut client = server.connect();
    client.run("SELECT pg_resize_shared_buffers('16MB')");
    let metrics = scrape(address);
    for line in ["pool_size_bytes 16777216", "sessions 1", "resizes_total{outcome=\"done\"} 1"] {
        assert!(metrics.contains(&format!("\nelasticbuf_{line}\n")), "{line}\n{metrics}");
    }
    signal(server.background_process("metrics exporter"), Signal::SIGKILL);
    server.wait_for_log("recovering with fresh shared memory");
    assert!(scrape(address).contains("\nelasticbuf_pool_size_bytes 16777216\n"));
}

/// With every optional series.
fn start_in_full() -> (Server, SocketAddr) {
    let address = free_address();
    let settings = ["autosize=on", "autosize_group=group", "archive_mode=on", "fsync=off"];
    let listen = format!("metrics_address={address}");
    let server = Server::start_with(&[&settings[..], &[&listen]].concat());
    wait_until("autosize to look", || scrape(address).contains("autosize_wanted_size_bytes"));
    (server, address)
}

#[test]
fn the_metrics_show_a_pause_the_wal_checkpoints_and_the_archiver() {
    let (server, address) = start_in_full();
    let (mut client, before) = (server.connect(), scrape(address));
    client.run("SELECT pg_resize_shared_buffers('40MB')");
    client.run("CREATE TABLE t (n int); INSERT INTO t SELECT generate_series(1, 1000)");
    client.run("SELECT pg_switch_wal()");
    client.run("CHECKPOINT");
    let after = scrape(address);
    for (series, rise) in [
        ("autosize_state{state=\"paused\"}", 1.0),
        ("checkpoints_total{outcome=\"done\"}", 1.0),
        ("checkpoint_pages_total", 4.0),
        ("wal_bytes_total", 10_000.0),
        ("archiver_pending_segments", 1.0),
    ] {
        assert!(metric(&after, series) >= metric(&before, series) + rise, "{series}\n{after}");
    }
    assert_eq!(metric(&after, "wal_since_checkpoint_bytes"), 0.0);
    assert_eq!(metric(&after, "autosize_group_size_bytes"), f64::from(40 << 20));

    client.run("ALTER SYSTEM SET archive_command = 'true'");
    client.run("SELECT pg_reload_conf()");
    wait_until("the archiver", || {
        let metrics = scrape(address);
        metric(&metrics, "archiver_pending_segments") == 0.0
            && metric(&metrics, "archiver_attempts_total{outcome=\"archived\"}") == 1.0
    });
}

#[test]
fn the_example_alerts_use_series_that_exist() {
    let (_server, address) = start_in_full();
    let metrics = scrape(address);
    let expressions =
        include_str!("../../docs/alerts.yml").lines().filter(|it| it.contains("expr:"));
    let names =
        expressions.flat_map(|line| line.match_indices("elasticbuf_").map(|(at, _)| &line[at..]));
    for rest in names {
        // Up to the end of the labels, unless they are a pattern.
        let end = rest.find('}').filter(|_| !rest.contains("=~")).or(rest.find(['{', ' ']));
        assert!(metrics.contains(&format!("\n{}", &rest[..end.unwrap_or(rest.len())])), "{rest}");
    }
}

#[test]
fn silent_slow_and_endless_scrapers_hold_up_nobody() {
    let (mut server, address) = start();
    let silent: Vec<_> = (0..100).map(|_| send(address, "")).collect();
    let mut slow = send(address, "GET /metr");
    assert!(scrape(address).contains("elasticbuf_build_info"));
    slow.write_all(b"ics HTTP/1.1\r\n\r\n").unwrap();
    assert!(response(&slow).starts_with("HTTP/1.1 200 "));
    assert_eq!(response(&silent[0]), "");
    assert!(response(&send(address, &"x".repeat(8192))).starts_with("HTTP/1.1 431 "));
    assert!(server.stop(Signal::SIGTERM).success());
}

#[test]
fn an_address_that_cannot_be_used_is_a_refusal_to_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("localhost:{}", taken.local_addr().unwrap().port());
    for (address, reason) in [(&*in_use, "the port is in use"), ("9544", "an address and a port")] {
        let server = Server::stopped(&["listen_addresses=", &format!("metrics_address={address}")]);
        let output = server.serve().output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(reason), "{output:?}");
        assert!(!server.data_dir().exists());
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_when_it_should_and_not_before() {
    let (rules, cases) = (include_str!("../../docs/alerts.yml"), include_str!("alerts.test.yml"));
    for alert in rules.lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(cases.contains(&format!("alertname=\"{}\"", alert.1)), "{alert:?}");
    }
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/alerts.test.yml");
    stdout_of(Command::new("promtool").args(["test", "rules", cases]).output().unwrap());
}

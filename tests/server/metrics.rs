//! The Prometheus endpoint.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::common::{PATIENCE, Server, Sql, free_address, signal, stdout_of};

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

fn scrape(address: SocketAddr) -> String {
    let response = response(&send(address, "GET /metrics HTTP/1.1\r\nHost: db\r\n\r\n"));
    let (head, body) = response.split_once("\r\n\r\n").expect(&response);
    assert!(head.contains(&format!("Content-Length: {}\r", body.len())), "{head}");
    body.to_owned()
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
fn promtool_accepts_the_metrics() {
    let (server, address) = start();
    let path = server.root().join("metrics");
    fs::write(&path, scrape(address)).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "metrics"]).stdin(File::open(path).unwrap());
    stdout_of(promtool.output().unwrap());
}

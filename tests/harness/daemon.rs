//! A program that runs beside a test, such as Prometheus or etcd, and requests to one over HTTP.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use nix::sys::signal::Signal;

use crate::{PATIENCE, signal, wait_until};

/// Sent SIGTERM when dropped, and waited for. If the test is failing, the end of its log is printed.
pub struct Daemon {
    process: Child,
    log: PathBuf,
}

impl Daemon {
    /// Its output goes to the file `log`.
    #[track_caller]
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        let process = command.spawn().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
        Self { process, log: log.to_owned() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    pub fn stop(&mut self) -> ExitStatus {
        if self.process.try_wait().unwrap().is_none() {
            signal(self.process.id(), Signal::SIGTERM);
        }
        self.process.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            print_end_of_log(&self.log.display().to_string(), &self.log());
        }
        self.stop();
    }
}

pub(crate) fn print_end_of_log(title: &str, log: &str) {
    let lines: Vec<_> = log.lines().collect();
    eprintln!("{title}:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
}

/// The status and the body. `None` if nothing listens there.
pub fn http_get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").expect(&response);
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    assert!(length.is_none_or(|length| length == body.len().to_string()), "{head}");
    Some((head[9..12].parse().unwrap(), body.to_owned()))
}

/// The metrics at `address`, which must be served.
#[track_caller]
pub fn scrape(address: SocketAddr) -> String {
    let (status, body) = http_get(address, "/metrics").unwrap();
    assert_eq!(status, 200, "{body}");
    body
}

/// The value of a series, which is named without `elasticbuf_`.
#[track_caller]
pub fn metric(metrics: &str, series: &str) -> f64 {
    let prefix = format!("elasticbuf_{series} ");
    metrics.lines().find_map(|line| line.strip_prefix(&prefix)).expect(series).parse().unwrap()
}

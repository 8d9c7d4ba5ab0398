//! The scrapers' connections. One `poll` serves them all, so a slow one delays no other.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};

use super::http;

/// One more displaces the oldest, so silent connections cannot keep a real scraper out.
const MAX_SCRAPES: usize = 64;
/// The time that a scraper has to ask and to take the answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// An IP address or `localhost`, and a port. The error is the remedy.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let address = numeric.as_deref().unwrap_or(text).parse::<SocketAddr>().ok();
    address
        .filter(|address| address.port() != 0)
        .ok_or("Write an address and a port, as in localhost:9544, 0.0.0.0:9544 or [::1]:9544.")
}

/// Its owner calls [`Endpoint::serve`], polls what [`Endpoint::waits`] gives, and repeats.
pub struct Endpoint {
    listener: TcpListener,
    scrapes: VecDeque<Scrape>,
}

impl Endpoint {
    /// The pause to make after [`Endpoint::serve`] has failed.
    pub const RETRY_DELAY: Duration = Duration::from_millis(250);

    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, scrapes: VecDeque::new() })
    }

    /// Does what can be done without waiting. `metrics` gives `None` if they cannot be read. It fails if
    /// the system has refused a descriptor for a new connection.
    pub fn serve(&mut self, mut metrics: impl FnMut() -> Option<String>) -> io::Result<()> {
        let accepted = unless_blocked(self.listener.accept())
            .and_then(|new| new.map(|(stream, _)| Scrape::new(stream)).transpose())
            .map(|scrape| self.scrapes.extend(scrape));
        self.scrapes.retain_mut(|scrape| scrape.advance(&mut metrics).unwrap_or(false));
        if self.scrapes.len() > MAX_SCRAPES {
            self.scrapes.pop_front();
        }
        accepted
    }

    /// What to poll, and until when.
    pub fn waits(&self) -> (Vec<PollFd<'_>>, Option<Instant>) {
        let scrapes = self.scrapes.iter().map(Scrape::wait);
        let listener = PollFd::new(self.listener.as_fd(), PollFlags::POLLIN);
        (scrapes.chain([listener]).collect(), self.scrapes.front().map(|oldest| oldest.deadline))
    }
}

/// One connection, which carries one request.
struct Scrape {
    stream: TcpStream,
    deadline: Instant,
    request: Vec<u8>,
    /// What is left to send, once the request is whole.
    response: Option<Vec<u8>>,
}

impl Scrape {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let deadline = Instant::now() + PATIENCE;
        Ok(Self { stream, deadline, request: Vec::new(), response: None })
    }

    fn wait(&self) -> PollFd<'_> {
        let events = if self.response.is_some() { PollFlags::POLLOUT } else { PollFlags::POLLIN };
        PollFd::new(self.stream.as_fd(), events)
    }

    /// Does what can be done without waiting. Returns whether to keep the connection.
    fn advance(&mut self, metrics: impl FnOnce() -> Option<String>) -> io::Result<bool> {
        if self.response.is_none() {
            let mut buffer = [0; http::MAX_REQUEST_BYTES];
            let room = &mut buffer[self.request.len()..];
            match unless_blocked(self.stream.read(room))? {
                Some(0) => return Ok(false),
                Some(count) => {
                    self.request.extend(&room[..count]);
                    self.response = http::respond(&self.request, metrics);
                }
                None => {}
            }
        }
        if let Some(response) = &mut self.response {
            let sent = unless_blocked(self.stream.write(response))?;
            response.drain(..sent.unwrap_or(0));
        }
        Ok(!self.response.as_ref().is_some_and(Vec::is_empty) && Instant::now() < self.deadline)
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    match result {
        Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted | ConnectionAborted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

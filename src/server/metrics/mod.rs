//! The process that answers Prometheus.
//!
//! It serves all its scrapers from one `poll`, so a slow one delays no other. It reads shared
//! counters only: it is no participant of the pool, and no resize waits for it.

mod autosize;
mod figures;
mod http;
mod series;
mod storage;

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::child::Child;
use super::instance::Instance;
use super::interrupts::check_termination;
use super::log;
use super::settings::Settings;
use super::slots::BackendType;
use crate::error::{Error, Result, SqlState};
use crate::runtime::signal::{self, Signal, Signals};
use crate::runtime::socket::{self, Listener, Readiness, Socket};

/// One more displaces the oldest, so silent connections cannot keep a real scraper out.
const MAX_SCRAPES: usize = 64;
/// The time that a scraper has to ask and to take the answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// The pause after the system has refused a descriptor.
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Opens `metrics_address`, if it is set.
pub fn listen(settings: &Settings) -> Result<Option<Listener>> {
    let Ok(address) = settings.metrics_address().parse::<SocketAddr>() else { return Ok(None) };
    Listener::tcp(address).map(Some).map_err(|cause| {
        let action = format!("listen for metrics on {address}");
        if cause.kind() == io::ErrorKind::AddrInUse {
            Error::new(SqlState::OBJECT_IN_USE, format!("could not {action}: the port is in use"))
                .with_hint("Stop what is using it, or choose another port in metrics_address.")
        } else {
            Error::io(action, &cause).with_hint("Check metrics_address.")
        }
    })
}

pub fn run_exporter(child: &Child, instance: &Instance, listener: &Listener) -> Result<()> {
    const SIGNALS: Signals = Signals::of(&[Signal::SIGTERM, Signal::SIGHUP]);
    child.activity().appear(child.pid, BackendType::Exporter);
    let mut scrapes = VecDeque::<Scrape>::new();
    while check_termination().is_ok() {
        if signal::take(Signal::SIGHUP) {
            // The postmaster has logged what is wrong with the files.
            let _ = child.reload_settings();
        }
        match listener.accept() {
            Ok(socket) => scrapes.extend(socket.map(Scrape::new)),
            Err(cause) => {
                log::error(&Error::io("accept a connection for metrics", &cause));
                child.sleep_until(Instant::now() + RETRY_DELAY);
            }
        }
        scrapes.retain_mut(|scrape| {
            scrape.advance(|| figures::render(child, instance)).unwrap_or(false)
        });
        if scrapes.len() > MAX_SCRAPES {
            scrapes.pop_front();
        }
        let waits = scrapes.iter().map(|scrape| (scrape.socket.as_fd(), scrape.awaits()));
        let waits: Vec<_> = waits.chain([(listener.as_fd(), Readiness::Read)]).collect();
        socket::wait_for_any(&waits, SIGNALS, scrapes.front().map(|oldest| oldest.deadline));
    }
    Ok(())
}

/// One connection, which carries one request.
struct Scrape {
    socket: Socket,
    deadline: Instant,
    request: Vec<u8>,
    /// What is left to send, once the request is whole.
    response: Option<Vec<u8>>,
}

impl Scrape {
    fn new(socket: Socket) -> Self {
        Self { socket, deadline: Instant::now() + PATIENCE, request: Vec::new(), response: None }
    }

    fn awaits(&self) -> Readiness {
        if self.response.is_some() { Readiness::Write } else { Readiness::Read }
    }

    /// Does what can be done without waiting. Returns whether to keep the connection.
    fn advance(&mut self, render: impl FnOnce() -> String) -> io::Result<bool> {
        if self.response.is_none() {
            let mut buffer = [0; http::MAX_REQUEST_BYTES];
            match self.socket.try_read(&mut buffer[self.request.len()..])? {
                Some(0) => return Ok(false),
                Some(count) => {
                    self.request.extend(&buffer[self.request.len()..][..count]);
                    self.response = http::respond(&self.request, render);
                }
                None => {}
            }
        }
        if let Some(response) = &mut self.response {
            let sent = self.socket.try_write(response)?;
            response.drain(..sent.unwrap_or(0));
        }
        Ok(!self.response.as_ref().is_some_and(Vec::is_empty) && Instant::now() < self.deadline)
    }
}

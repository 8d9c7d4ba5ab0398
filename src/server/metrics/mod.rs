//! The process that answers Prometheus.
//!
//! It reads shared counters only: it is no participant of the pool, and no resize waits for it.

mod readings;

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Instant;

use super::child::Child;
use super::instance::Instance;
use super::interrupts::check_termination;
use super::log;
use super::settings::Settings;
use super::slots::BackendType;
use crate::error::{Error, Result, SqlState};
use crate::metrics::Endpoint;
use crate::runtime::signal::{self, Signal, Signals};
use crate::runtime::socket::{self, Listener};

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
    let endpoint = listener.as_fd().try_clone_to_owned().and_then(|fd| Endpoint::new(fd.into()));
    let mut endpoint = endpoint.map_err(|cause| Error::io("listen for metrics", &cause))?;
    while check_termination().is_ok() {
        if signal::take(Signal::SIGHUP) {
            // The postmaster has logged what is wrong with the files.
            let _ = child.reload_settings();
        }
        if let Err(cause) = endpoint.serve(|| Some(readings::read(child, instance).text())) {
            log::error(&Error::io("accept a connection for metrics", &cause));
            child.sleep_until(Instant::now() + Endpoint::RETRY_DELAY);
        }
        let (mut waits, deadline) = endpoint.waits();
        socket::wait_for_any(&mut waits, SIGNALS, deadline);
    }
    Ok(())
}

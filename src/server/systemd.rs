//! Tells a service manager how the server is doing, as `sd_notify(3)` does.
//!
//! The `sd-notify` crate sends on a blocking socket, and the postmaster must never wait.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{env, io};

use nix::time::{ClockId, clock_gettime};

use super::log;
use crate::error::Error;

#[derive(Default, PartialEq, Eq)]
enum ServiceState {
    #[default]
    Recovering,
    Ready,
    Stopping,
}

/// Does nothing unless `NOTIFY_SOCKET` is set.
#[derive(Default)]
pub struct ServiceManager(ServiceState);

impl ServiceManager {
    pub fn recovering(&mut self, after_crash: bool) {
        self.0 = ServiceState::Recovering;
        notify(if after_crash { "STATUS=recovering from a crash" } else { "STATUS=starting" });
    }

    pub fn ready(&mut self) {
        self.0 = ServiceState::Ready;
        notify("READY=1\nSTATUS=accepting connections");
    }

    pub fn stopping(&mut self, manner: &str) {
        self.0 = ServiceState::Stopping;
        notify(&format!("STOPPING=1\nSTATUS={manner} shutdown"));
    }

    pub fn reloading(&self) {
        if self.0 != ServiceState::Stopping {
            let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
            notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", Duration::from(now).as_micros()));
        }
    }

    /// During recovery, the manager is left waiting until that ends.
    pub fn reloaded(&self) {
        if self.0 == ServiceState::Ready {
            notify("READY=1");
        }
    }
}

fn notify(message: &str) {
    let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return };
    if let Err(cause) = send(&name, message) {
        let action = format_args!("notify the service manager at \"{}\"", name.display());
        log::warning(&Error::io(action, &cause));
    }
}

fn send(name: &OsStr, message: &str) -> io::Result<usize> {
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message.as_bytes(), &address)
}

//! Ctrl-C, and the other signals that ask a client command to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use nix::sys::signal::{SigSet, Signal};

use super::connect::Client;
use crate::error::{Error, Result, SqlState};

/// The longest that a command sleeps without looking for a request to stop.
pub const TICK: Duration = Duration::from_millis(50);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// Runs `handler` on a thread of its own for each signal. Call before starting any other thread,
/// so that all inherit the mask.
pub fn on_signal(signals: &[Signal], handler: impl Fn() + Send + 'static) {
    let signals = SigSet::from_iter(signals.iter().copied());
    signals.thread_block().expect("the signals are valid");
    thread::spawn(move || {
        while signals.wait().is_ok() {
            handler();
        }
    });
}

/// From now on a first signal makes [`requested`] true, and a second ends the process.
pub fn watch() {
    on_signal(&[Signal::SIGINT, Signal::SIGTERM], || {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            process::exit(1);
        }
    });
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn error() -> Error {
    Error::new(SqlState::QUERY_CANCELED, "interrupted")
}

/// Runs `work`, and cancels its statements on a request to stop.
pub fn supervise<T: Send>(
    client: &mut Client,
    work: impl FnOnce(&mut Client) -> Result<T> + Send,
) -> Result<T> {
    let canceller = client.canceller();
    let (done, finished) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || done.send(work(client)));
        loop {
            match finished.recv_timeout(TICK) {
                Ok(outcome) => return outcome,
                // A cancel that arrives between statements does nothing, so it is repeated.
                Err(RecvTimeoutError::Timeout) if requested() => canceller.cancel(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => unreachable!("the worker always answers"),
            }
        }
    })
}

//! What the load and the resizer tell each other while part of the size has no memory.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;

use nix::unistd::gettid;

use crate::ipc::{EventCount, Latch};

#[derive(Default)]
#[repr(C)]
pub struct Demand {
    /// Set by a miss that finds few free frames left.
    pub latch: Latch,
    /// Notified when a layout is published, and when waiting is suspended.
    pub answered: EventCount,
    /// No memory is on its way, so a miss evicts at once.
    is_suspended: AtomicBool,
    /// The thread that last listened for demand, or met it. It must not wait for itself.
    backer: AtomicI32,
}

impl Demand {
    pub fn listen(&self, timeout: Option<Duration>) -> bool {
        self.note_backer();
        self.latch.wait(timeout)
    }

    pub fn note_backer(&self) {
        self.backer.store(gettid().as_raw(), Relaxed);
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        !self.is_suspended.load(SeqCst) && self.backer.load(Relaxed) != gettid().as_raw()
    }

    pub fn suspend(&self) {
        self.is_suspended.store(true, SeqCst);
        self.answered.notify_all();
    }

    pub fn resume(&self) {
        self.is_suspended.store(false, SeqCst);
    }
}

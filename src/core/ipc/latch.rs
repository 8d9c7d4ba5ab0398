//! A wake-up call that one process waits for and any may make.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use super::primitives::{AtomicU32, futex};

const CLEAR: u32 = 0;
const SET: u32 = 1;
/// Clear, and the owner is asleep or about to be.
const ASLEEP: u32 = 2;

/// The owner loops: look for work, then `wait`. A `set` that comes after the look is never lost.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Latch(AtomicU32);

impl Latch {
    /// Async-signal-safe, and makes no system call unless the owner is asleep.
    pub fn set(&self) {
        if self.0.swap(SET, AcqRel) == ASLEEP {
            futex::wake_one(&self.0);
        }
    }

    /// A hint, since the owner may be clearing it.
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) == SET
    }

    /// Sleeps until the latch is set, the timeout passes or a signal arrives. Clears the latch, and
    /// returns whether it was set.
    pub fn wait(&self, timeout: Option<Duration>) -> bool {
        // An earlier owner may have died asleep.
        if self.0.compare_exchange(CLEAR, ASLEEP, Relaxed, Relaxed) != Err(SET) {
            futex::wait(&self.0, ASLEEP, timeout);
        }
        self.0.swap(CLEAR, AcqRel) == SET
    }
}

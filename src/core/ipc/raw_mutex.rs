//! A mutex in one futex word. Unlike `RawLock` it wakes one sleeper at a time, which matters when
//! a thousand processes queue for it.

use std::hint;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::primitives::{AtomicU32, SPINS, futex};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and someone may be asleep.
const CONTENDED: u32 = 2;

#[derive(Debug, Default)]
#[repr(transparent)]
pub struct RawMutex(pub(super) AtomicU32);

impl RawMutex {
    #[inline]
    pub fn try_acquire(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub fn acquire(&self) {
        if !self.try_acquire() {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        for _ in 0..SPINS {
            if !self.is_held() && self.try_acquire() {
                return;
            }
            hint::spin_loop();
        }
        // Having slept, we cannot know whether others still do, so we take it as contended.
        while self.0.swap(CONTENDED, Acquire) != FREE {
            futex::wait(&self.0, CONTENDED, None);
        }
    }

    #[inline]
    pub fn release(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            futex::wake_one(&self.0);
        }
    }

    pub fn is_held(&self) -> bool {
        self.0.load(Relaxed) != FREE
    }
}

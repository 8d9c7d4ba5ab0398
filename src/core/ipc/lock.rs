//! A mutex that guards data in shared memory: `parking_lot`'s guard over our own futex word.
#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::AtomicU32;

use parking_lot::lock_api;
use zerocopy::FromZeros;

use super::raw_mutex::RawMutex;
use crate::shmem::{Arena, Shared};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

/// A mutex over a large value that takes no memory until it is touched.
pub fn zeroed_mutex<T: FromZeros + Send>(arena: &Arena) -> io::Result<Shared<Mutex<T>>> {
    // SAFETY: a mutex is its lock word, which is free when zero, and its value.
    unsafe { arena.assume_zeroed() }
}

// SAFETY: `acquire` and `try_acquire` succeed only by changing the word from free to held.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(0));
    type Guard = ();

    fn lock(&self) {
        self.acquire();
    }

    fn try_lock(&self) -> Option<()> {
        self.try_acquire().then_some(())
    }

    unsafe fn unlock(&self, (): ()) {
        self.release();
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }
}

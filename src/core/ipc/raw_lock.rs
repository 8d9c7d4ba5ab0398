//! A reader-writer lock in one futex word, whose waits can give up.
//!
//! A lock at which readers keep meeting becomes *biased*, as in BRAVO. A reader may then leave the word
//! alone and show itself in a cell of its own, and the next writer has to look at everybody's cells.

use std::hint;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::primitives::{AtomicU32, MEETINGS_TO_BIAS, SPINS, fence, futex};

const EXCLUSIVE: u32 = 1 << 31;
/// A writer is waiting, so no new reader may enter.
const CLOSED: u32 = 1 << 30;
/// Someone may be asleep. Whoever clears it wakes them all.
const SLEEPERS: u32 = 1 << 29;
/// There may be readers that the word does not count.
const BIASED: u32 = 1 << 28;
/// Counts the readers who have found another inside since the last writer. It carries into `BIASED`.
const MEETING: u32 = BIASED / MEETINGS_TO_BIAS;
const READERS: u32 = MEETING - 1;

/// How often one wait sleeps and is overtaken before it gives up.
const ROUNDS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// Unlocked when zero. Prefers writers, so a reader must not lock it twice.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct RawLock(pub(super) AtomicU32);

impl RawLock {
    /// If the lock is ever taken with [`try_lock_biased`](Self::try_lock_biased), a writer must then
    /// [revoke the bias](Self::try_revoke_bias).
    #[inline]
    pub fn try_lock(&self, mode: LockMode) -> bool {
        // Guessing "free" fetches the cache line once, for writing, where a load would fetch it twice.
        let mut state = 0;
        while let Some(locked) = Self::entered(state, mode) {
            match self.0.compare_exchange(state, locked, Acquire, Relaxed) {
                Ok(_) => return true,
                Err(now) => state = now,
            }
        }
        false
    }

    #[inline]
    fn entered(state: u32, mode: LockMode) -> Option<u32> {
        match mode {
            LockMode::Shared => (state & (EXCLUSIVE | CLOSED) == 0).then(|| {
                let meets = state & READERS != 0 && state & BIASED == 0;
                state + 1 + if meets { MEETING } else { 0 }
            }),
            // Other waiting writers close it again when they wake.
            LockMode::Exclusive => (state & (EXCLUSIVE | READERS) == 0)
                .then_some(state & (SLEEPERS | BIASED) | EXCLUSIVE),
        }
    }

    /// Takes a biased lock in shared mode, by putting `mark` in the caller's own `cell`. To unlock,
    /// store zero there with `Release`.
    #[inline]
    pub fn try_lock_biased(&self, cell: &AtomicU32, mark: u32) -> bool {
        let admits = || self.0.load(Acquire) & (EXCLUSIVE | CLOSED | BIASED) == BIASED;
        if !admits() {
            return false;
        }
        cell.store(mark, Release);
        // Pairs with the fence in `try_revoke_bias`: the writer sees the mark, or this sees the writer.
        fence(SeqCst);
        let is_admitted = admits();
        if !is_admitted {
            cell.store(0, Release);
        }
        is_admitted
    }

    /// For the exclusive holder, who is alone only once this has returned true. `is_marked` reads
    /// every reader's cells with `Acquire`.
    #[inline]
    pub fn try_revoke_bias(&self, is_marked: impl FnOnce() -> bool) -> bool {
        if self.is_biased() {
            fence(SeqCst);
            if is_marked() {
                return false;
            }
            self.0.fetch_and(!BIASED, Relaxed);
        }
        true
    }

    #[inline]
    pub fn is_biased(&self) -> bool {
        self.0.load(Relaxed) & BIASED != 0
    }

    /// Waits for the lock, and returns false on a timeout, on a signal, or after being overtaken
    /// many times. A writer keeps new readers out for only as long as it waits.
    #[cold]
    pub fn lock_or_give_up(&self, mode: LockMode, timeout: Option<Duration>) -> bool {
        for _ in 0..SPINS {
            if Self::entered(self.0.load(Relaxed), mode).is_some() && self.try_lock(mode) {
                return true;
            }
            hint::spin_loop();
        }
        let marks = if mode == LockMode::Exclusive { SLEEPERS | CLOSED } else { SLEEPERS };
        for _ in 0..ROUNDS {
            let mark = |state| Self::entered(state, mode).is_none().then_some(state | marks);
            let woken = match self.0.fetch_update(Relaxed, Relaxed, mark) {
                Ok(state) => futex::wait(&self.0, state | marks, timeout),
                Err(_) => true,
            };
            if self.try_lock(mode) {
                return true;
            }
            if !woken {
                break;
            }
        }
        // A lock that stays closed with nobody inside may have lost its writer. A live one closes it again.
        if mode == LockMode::Exclusive || self.holders() == 0 {
            self.clear_and_wake(CLOSED);
        }
        false
    }

    /// The caller must hold the lock in this mode.
    #[inline]
    pub fn unlock(&self, mode: LockMode) {
        let held = if mode == LockMode::Exclusive { EXCLUSIVE } else { 1 };
        let left = self.0.fetch_sub(held, Release) - held;
        if left & (SLEEPERS | READERS) == SLEEPERS {
            // After a writer, readers get their chance; after readers, the writer who closed it.
            self.clear_and_wake(if mode == LockMode::Exclusive { CLOSED } else { 0 });
        }
    }

    /// Turns the caller's exclusive lock into a shared one.
    pub fn downgrade(&self) {
        if self.0.fetch_sub(EXCLUSIVE - 1, Release) & SLEEPERS != 0 {
            self.clear_and_wake(0);
        }
    }

    /// How many hold the lock just now, apart from biased readers.
    pub fn holders(&self) -> u32 {
        (self.0.load(Relaxed) & READERS).max(self.is_exclusive().into())
    }

    /// Whoever gets `false` also sees what the last exclusive holder wrote.
    pub fn is_exclusive(&self) -> bool {
        self.0.load(Acquire) & EXCLUSIVE != 0
    }

    #[cold]
    fn clear_and_wake(&self, bits: u32) {
        if self.0.fetch_and(!(SLEEPERS | bits), Relaxed) & SLEEPERS != 0 {
            futex::wake_all(&self.0);
        }
    }
}

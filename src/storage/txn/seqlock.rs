//! A sequence number, which lets readers of some atomics do without their writers' lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::primitives::{AtomicU64, fence};

/// Odd while a change is under way.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct SequenceNumber(AtomicU64);

impl SequenceNumber {
    /// The caller keeps other writers out. `change` may use `Relaxed`.
    #[inline]
    pub fn write<T>(&self, change: impl FnOnce() -> T) -> T {
        let before = self.0.load(Relaxed);
        self.0.store(before + 1, Relaxed);
        fence(Release);
        let result = change();
        self.0.store(before + 2, SeqCst);
        result
    }

    /// `None` if a change overlapped `read`, which must put up with seeing a part of one.
    #[inline]
    pub fn try_read<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let before = Some(self.0.load(SeqCst)).filter(|number| number.is_multiple_of(2))?;
        let result = read();
        fence(Acquire);
        (self.0.load(Relaxed) == before).then_some(result)
    }
}

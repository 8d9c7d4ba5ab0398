//! The value of `shared_buffers`: what is in force, and what the settings files ask for.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedBuffersSizes {
    /// Where the last resize left the pool, or what it is growing to at start-up.
    pub settled: u64,
    /// What the settings files asked for at the last reload.
    pub configured: u64,
    /// The configured size when autosize last chose another. It is not pending, but left behind.
    pub overtaken: Option<u64>,
}

impl SharedBuffersSizes {
    /// A pool that has the configured size.
    pub fn at(bytes: u64) -> Self {
        Self { settled: bytes, configured: bytes, overtaken: None }
    }

    /// The configured size, if it has yet to be applied.
    pub fn pending(self) -> Option<u64> {
        (self.configured != self.settled && Some(self.configured) != self.overtaken)
            .then_some(self.configured)
    }
}

/// The same in shared memory. It takes no lock, so a postmaster may use it.
pub struct SharedBuffers {
    settled: AtomicU64,
    configured: AtomicU64,
    /// Zero for none.
    overtaken: AtomicU64,
}

impl SharedBuffers {
    pub(super) fn new(sizes: SharedBuffersSizes) -> Self {
        Self {
            settled: sizes.settled.into(),
            configured: sizes.configured.into(),
            overtaken: sizes.overtaken.unwrap_or(0).into(),
        }
    }

    pub fn sizes(&self) -> SharedBuffersSizes {
        SharedBuffersSizes {
            settled: self.settled.load(Acquire),
            configured: self.configured.load(Acquire),
            overtaken: Some(self.overtaken.load(Acquire)).filter(|&bytes| bytes > 0),
        }
    }

    /// Records what a reload has read. `before` is the configured size from before it read the
    /// files: if a resize has saved its size since, the reload may have missed that, and yields.
    pub fn reconfigure(&self, before: u64, now: u64) {
        if before != now && self.configured.compare_exchange(before, now, AcqRel, Relaxed).is_ok() {
            // To go back to the size that was left behind is a change like any other.
            _ = self.overtaken.compare_exchange(before, 0, AcqRel, Relaxed);
        }
    }

    pub(super) fn settle(&self, bytes: u64, also_configured: bool) {
        if also_configured {
            self.configured.store(bytes, Release);
        }
        self.settled.store(bytes, Release);
        self.overtaken.store(0, Release);
    }

    /// A configured size that the start has left behind stays so.
    pub(super) fn settle_at_start_up(&self, bytes: u64) {
        self.settled.store(bytes, Release);
    }

    /// Leaves the configured size alone: someone may have reloaded it, and be about to apply it.
    pub(super) fn settle_by_autosize(&self, bytes: u64) {
        self.overtaken.store(self.configured.load(Acquire), Release);
        self.settled.store(bytes, Release);
    }
}

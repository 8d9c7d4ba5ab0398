//! The settings that a reload may change, kept in shared memory so that all processes agree.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::position::SEGMENT_SIZE;
use crate::shmem::{Arena, Shared};

#[derive(Clone, Copy, Debug)]
pub struct Tunables {
    pub fsync: bool,
    /// In bytes.
    pub max_wal_size: u64,
    pub checkpoint_timeout: Duration,
    pub autoprewarm: bool,
}

impl Default for Tunables {
    fn default() -> Self {
        Self {
            fsync: true,
            max_wal_size: 1 << 30,
            checkpoint_timeout: Duration::from_secs(300),
            autoprewarm: true,
        }
    }
}

#[derive(Default)]
struct SharedTunables {
    fsync: AtomicBool,
    /// Set at the start and when `fsync` comes on: any file may have writes that were never synced.
    needs_full_sync: AtomicBool,
    max_wal_size: AtomicU64,
    checkpoint_timeout_ms: AtomicU64,
    autoprewarm: AtomicBool,
}

/// The [`Tunables`] that are in force.
#[derive(Clone)]
pub struct Tuning(Shared<SharedTunables>);

impl Tuning {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        arena.place(SharedTunables::default()).map(Self)
    }

    pub fn set(&self, tunables: Tunables) {
        let timeout_ms = u64::try_from(tunables.checkpoint_timeout.as_millis()).unwrap_or(u64::MAX);
        if !self.0.fsync.swap(tunables.fsync, SeqCst) && tunables.fsync {
            self.request_full_sync();
        }
        self.0.max_wal_size.store(tunables.max_wal_size, Relaxed);
        self.0.checkpoint_timeout_ms.store(timeout_ms, Relaxed);
        self.0.autoprewarm.store(tunables.autoprewarm, Relaxed);
    }

    pub fn autoprewarm(&self) -> bool {
        self.0.autoprewarm.load(Relaxed)
    }

    pub fn fsync(&self) -> bool {
        self.0.fsync.load(Relaxed)
    }

    pub fn max_wal_size(&self) -> u64 {
        self.0.max_wal_size.load(Relaxed)
    }

    pub fn checkpoint_timeout(&self) -> Duration {
        Duration::from_millis(self.0.checkpoint_timeout_ms.load(Relaxed))
    }

    /// A checkpoint starts after this many bytes of WAL. The other half of `max_wal_size` is for
    /// the WAL that is written while it runs.
    pub fn checkpoint_distance(&self) -> u64 {
        (self.max_wal_size() / 2).max(SEGMENT_SIZE)
    }

    pub fn request_full_sync(&self) {
        self.0.needs_full_sync.store(true, SeqCst);
    }

    /// True if the caller must now sync every file, or else request that again.
    pub fn take_full_sync_request(&self) -> bool {
        self.fsync() && self.0.needs_full_sync.swap(false, SeqCst)
    }
}

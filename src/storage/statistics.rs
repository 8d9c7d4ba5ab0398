//! Figures on the WAL and on checkpoints, for a process that has not joined the database.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

/// Since the start or the last crash.
#[derive(Default)]
pub struct CheckpointCounters {
    pub done: AtomicU64,
    pub failed: AtomicU64,
    pub pages_written: AtomicU64,
    pub micros: AtomicU64,
    /// In seconds since 1970, or 0.
    pub last_done_at: AtomicU64,
}

impl CheckpointCounters {
    pub(super) fn count(&self, is_done: bool, duration: Duration) {
        self.micros.fetch_add(duration.as_micros() as u64, Relaxed);
        if is_done {
            self.last_done_at.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Relaxed);
            self.done.fetch_add(1, Relaxed);
        } else {
            self.failed.fetch_add(1, Relaxed);
        }
    }
}

pub struct WalStatistics {
    /// The position of the next record.
    pub inserted_bytes: u64,
    pub unflushed_bytes: u64,
    /// What a recovery would have to replay.
    pub since_checkpoint_bytes: u64,
    /// `None` if the directory cannot be listed.
    pub directory_bytes: Option<u64>,
    /// Finished segments that the archive lacks. 0 without archiving.
    pub unarchived_segments: u64,
}

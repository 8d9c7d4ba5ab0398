//! What the server does differently while a backup copies its files.
//!
//! It keeps the WAL from where the backup began, logs what would otherwise bypass the WAL, and cuts
//! no file short.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Wal;
use crate::ipc::Mutex;

#[derive(Default)]
pub struct BackupHolds {
    count: Mutex<u32>,
    /// The segment in which the first of the current holds began, or zero if there are none.
    /// Changes under the lock of `count`.
    first_segment: AtomicU64,
}

impl Wal {
    /// Lasts until this process's transaction ends. A checkpoint that is under way may not notice.
    pub fn hold_for_backup(&self) {
        if !self.holds_for_backup.replace(true) {
            let holds = &self.shared.state.backup_holds;
            let mut count = holds.count.lock();
            *count += 1;
            if *count == 1 {
                holds.first_segment.store(self.inserted().segment(), SeqCst);
            }
        }
    }

    pub(in crate::storage) fn release_backup_hold(&self) {
        if self.holds_for_backup.take() {
            let holds = &self.shared.state.backup_holds;
            let mut count = holds.count.lock();
            *count -= 1;
            if *count == 0 {
                holds.first_segment.store(0, SeqCst);
            }
        }
    }

    /// The first segment that a running backup needs.
    pub(in crate::storage) fn held_for_backup(&self) -> Option<u64> {
        Some(self.shared.state.backup_holds.first_segment.load(SeqCst)).filter(|&first| first != 0)
    }

    /// Whether some copy of the directory depends on the WAL alone for new files and their pages.
    /// Ask after making the change: if the answer is no, any later backup finds it in the file.
    pub(in crate::storage) fn logs_whole_files(&self) -> bool {
        self.archive().is_enabled() || self.held_for_backup().is_some()
    }

    /// Neither the archive nor a backup needs the segments before this one.
    pub(super) fn first_segment_to_keep(&self) -> u64 {
        self.archive().first_unarchived().min(self.held_for_backup().unwrap_or(u64::MAX))
    }
}

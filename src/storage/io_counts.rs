//! For each file, how many of its pages were read into the pool, and how many were found there.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::buffers::BufferManager;
use super::files::{FileId, FileTable};

/// More than the files that a typical transaction uses.
const PENDING_FILES: usize = 32;
/// Every session would otherwise write the same few cache lines at the end of every transaction.
const PUBLISHING_INTERVAL: Duration = Duration::from_millis(10);

#[derive(FromZeros)]
#[repr(C)]
pub struct IoCounts {
    reads: AtomicU64,
    hits: AtomicU64,
}

impl IoCounts {
    pub fn count_read(&self) {
        self.reads.fetch_add(1, Relaxed);
    }

    pub fn reset(&self) {
        self.reads.store(0, Relaxed);
        self.hits.store(0, Relaxed);
    }
}

/// One process's hits since it last published them, so that a hit writes no shared memory. A
/// file's place is its id modulo the length.
#[derive(Default)]
pub struct PendingHits {
    places: [Cell<(u32, u64)>; PENDING_FILES],
    published_at: Cell<Option<Instant>>,
}

impl PendingHits {
    #[inline]
    pub fn count(&self, file: FileId, files: &FileTable) {
        let place = &self.places[file.0 as usize % PENDING_FILES];
        if place.get().0 != file.0 {
            publish(place, files);
        }
        place.set((file.0, place.get().1 + 1));
    }

    pub fn publish(&self, files: &FileTable) {
        self.places.iter().for_each(|place| publish(place, files));
    }
}

fn publish(place: &Cell<(u32, u64)>, files: &FileTable) {
    if let (file, hits @ 1..) = place.take()
        && let Some(state) = files.find(FileId(file))
    {
        state.io.hits.fetch_add(hits, Relaxed);
    }
}

impl BufferManager {
    /// Called as a transaction ends.
    pub(super) fn publish_hits_if_due(&self) {
        let (published_at, now) = (&self.pool().store().hits.published_at, Instant::now());
        if published_at.get().is_none_or(|then| now - then >= PUBLISHING_INTERVAL) {
            published_at.set(Some(now));
            self.publish_hits();
        }
    }

    pub fn publish_hits(&self) {
        self.pool().store().hits.publish(self.files());
    }

    pub fn reads_and_hits(&self, file: FileId) -> [u64; 2] {
        self.publish_hits();
        let counts = self.files().find(file).map(|state| [&state.io.reads, &state.io.hits]);
        counts.map_or([0; 2], |counts| counts.map(|count| count.load(Relaxed)))
    }

    pub fn reset_io_counts(&self) {
        self.publish_hits();
        self.files().iter().for_each(|(_, state)| state.io.reset());
    }
}

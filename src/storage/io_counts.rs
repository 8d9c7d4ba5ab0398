//! Counting each file's hits without writing to shared memory.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::files::{FileId, FileTable};

/// More than the files that a typical transaction uses.
const PENDING_FILES: usize = 32;
/// Every session would otherwise write the same few cache lines at the end of every transaction.
const PUBLISHING_INTERVAL: Duration = Duration::from_millis(10);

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

    pub fn publish_if_due(&self, files: &FileTable) {
        let now = Instant::now();
        if self.published_at.get().is_none_or(|then| now - then >= PUBLISHING_INTERVAL) {
            self.published_at.set(Some(now));
            self.publish(files);
        }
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

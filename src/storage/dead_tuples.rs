//! How many dead tuples a heap has, and when that calls for a vacuum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use zerocopy::FromZeros;

use super::xid::Xid;

/// No vacuum starts for fewer dead tuples than this.
const VACUUM_THRESHOLD: u64 = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeadTupleCounts {
    /// Deleted or updated tuples. The free space map flags their pages.
    pub deleted: u64,
    /// Tuples inserted by aborted transactions. Only a scan of the whole heap finds them. Each
    /// counts with its [`weight`](Self::weight).
    pub aborted: u64,
}

impl DeadTupleCounts {
    /// A full scan is due after a number of aborted tuples for each page, and wide ones would add
    /// pages as fast as they add to that. So a tuple counts once for each 128 bytes or part of it.
    pub fn weight(tuple_bytes: usize) -> u64 {
        tuple_bytes.div_ceil(128) as u64
    }
}

/// One heap's counts in shared memory. They are estimates: too high a count only brings a vacuum
/// forward.
#[derive(FromZeros)]
#[repr(C)]
pub struct DeadTuples {
    deleted: AtomicU64,
    aborted: AtomicU64,
    /// Until the horizon moves past this, another vacuum would find no deleted tuple.
    last_vacuum_horizon: AtomicU64,
    /// The same for a full scan, if the last one left tuples that it could not flag. Otherwise zero.
    last_full_scan_horizon: AtomicU64,
    /// How many times vacuum halves its batches, because it has been stopped in the middle of some.
    batch_halvings: AtomicU64,
}

impl DeadTuples {
    pub fn counts(&self) -> DeadTupleCounts {
        DeadTupleCounts { deleted: self.deleted.load(SeqCst), aborted: self.aborted.load(SeqCst) }
    }

    pub fn add(&self, counts: DeadTupleCounts) {
        self.deleted.fetch_add(counts.deleted, SeqCst);
        self.aborted.fetch_add(counts.aborted, SeqCst);
    }

    /// Records a vacuum that read the counts `seen` at its start, and had to leave `remaining`.
    /// The subtractions cannot go below zero, because the table's lock admits one vacuum at a time.
    pub fn note_vacuum(
        &self,
        horizon: Xid,
        full_scan: bool,
        seen: DeadTupleCounts,
        remaining: DeadTupleCounts,
    ) {
        self.add(remaining);
        self.deleted.fetch_sub(seen.deleted, SeqCst);
        self.last_vacuum_horizon.store(horizon.0, SeqCst);
        if full_scan {
            self.aborted.fetch_sub(seen.aborted, SeqCst);
            let blocked_at = if remaining.aborted > 0 { horizon } else { Xid::NONE };
            self.last_full_scan_horizon.store(blocked_at.0, SeqCst);
        }
    }

    /// The size of vacuum's next batch, given the largest that memory allows.
    pub fn batch_size(&self, largest: usize) -> usize {
        (largest >> self.batch_halvings.load(SeqCst)).max(1)
    }

    /// A batch that is stopped frees nothing. So the next is smaller, until some get through.
    pub fn note_batch(&self, finished: bool) {
        let halvings = self.batch_halvings.load(SeqCst);
        let halvings = if finished { halvings.saturating_sub(1) } else { (halvings + 4).min(16) };
        self.batch_halvings.store(halvings, SeqCst);
    }

    /// Whether the vacuum that is due could find anything that the last one had to leave.
    pub fn could_shrink_at(&self, horizon: Xid, heap_blocks: u32) -> bool {
        let last = match self.call_for_full_scan(heap_blocks) {
            true => &self.last_full_scan_horizon,
            false => &self.last_vacuum_horizon,
        };
        horizon.0 > last.load(SeqCst)
    }

    pub fn reset(&self) {
        let Self { deleted, aborted, last_vacuum_horizon, last_full_scan_horizon, batch_halvings } =
            self;
        for value in [deleted, aborted, last_vacuum_horizon, last_full_scan_horizon, batch_halvings]
        {
            value.store(0, SeqCst);
        }
    }

    pub fn call_for_vacuum(&self, heap_blocks: u32) -> bool {
        self.deleted.load(SeqCst) >= VACUUM_THRESHOLD + u64::from(heap_blocks) / 16
            || self.call_for_full_scan(heap_blocks)
    }

    /// Whether there are enough aborted tuples to pay for reading the whole heap.
    pub fn call_for_full_scan(&self, heap_blocks: u32) -> bool {
        self.aborted.load(SeqCst) >= VACUUM_THRESHOLD + u64::from(heap_blocks) * 2
    }
}

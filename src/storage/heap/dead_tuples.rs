//! How many dead tuples a heap has, and when that calls for a vacuum.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use zerocopy::FromZeros;

use crate::storage::txn::Xid;

/// No vacuum starts for fewer dead tuples than this.
const VACUUM_THRESHOLD: u64 = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeadTupleCounts {
    /// Deleted or updated tuples. The free space map flags their pages.
    pub deleted: u64,
    /// Tuples inserted by aborted transactions. Only a scan of the whole heap finds them.
    pub aborted: u64,
}

/// One heap's counts in shared memory. They are estimates: too high a count only brings a vacuum
/// forward.
#[derive(FromZeros)]
#[repr(C)]
pub struct DeadTuples {
    deleted: AtomicU64,
    aborted: AtomicU64,
    last_vacuum_horizon: AtomicU64,
}

impl DeadTuples {
    pub fn counts(&self) -> DeadTupleCounts {
        DeadTupleCounts { deleted: self.deleted.load(SeqCst), aborted: self.aborted.load(SeqCst) }
    }

    pub fn add(&self, counts: DeadTupleCounts) {
        self.deleted.fetch_add(counts.deleted, SeqCst);
        self.aborted.fetch_add(counts.aborted, SeqCst);
    }

    /// Records a vacuum that dealt with `seen`, a part of the counts that it read at its start,
    /// and had to leave `remaining` tuples on flagged pages. The subtraction cannot go below
    /// zero, because the table's lock admits one vacuum at a time.
    pub fn note_vacuum(&self, horizon: Xid, seen: DeadTupleCounts, remaining: u64) {
        self.deleted.fetch_add(remaining, SeqCst);
        self.deleted.fetch_sub(seen.deleted, SeqCst);
        self.aborted.fetch_sub(seen.aborted, SeqCst);
        self.last_vacuum_horizon.store(horizon.0, SeqCst);
    }

    /// Until the horizon moves past this, another vacuum would find nothing.
    pub fn last_vacuum_horizon(&self) -> Xid {
        Xid(self.last_vacuum_horizon.load(SeqCst))
    }

    pub fn reset(&self) {
        for value in [&self.deleted, &self.aborted, &self.last_vacuum_horizon] {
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

//! Bringing a vacuum forward when dead index entries slow down those who read them.
//!
//! A few thousand dead tuples mean little to a large table. But if all have one key, each look-up
//! of that key visits them all. So wasted visits are added to the heap's dead tuple counts, and a
//! vacuum comes when they have cost about as much as it will.

use crate::error::Result;
use crate::storage::dead_tuples::DeadTupleCounts;
use crate::storage::files::FileId;
use crate::storage::heap::tuple::Tuple;
use crate::storage::txn::{Transaction, XidStatus};

/// A scan that meets fewer dead entries than this reports nothing.
const REPORT_AFTER: u64 = 32;
/// This many wasted visits count as one more dead tuple.
const VISITS_PER_TUPLE: u64 = 8;

/// Counts the dead entries that one scan has followed.
#[derive(Default)]
pub struct DeadEntryTally(DeadTupleCounts);

impl DeadEntryTally {
    /// For an entry that gave no row. `newest` is the last tuple of the chain that it points to.
    pub fn note(&mut self, txn: &Transaction, heap: FileId, newest: Tuple<'_>) -> Result<()> {
        if txn.commit_log().is_marked_aborted(newest.xmin())? {
            self.0.aborted += 1;
        } else if let Some(xmax) = newest.deleted_by()
            && txn.known_status_of(xmax)? == Some(XidStatus::Committed)
        {
            self.0.deleted += 1;
        }
        if self.0.deleted + self.0.aborted == REPORT_AFTER {
            let DeadTupleCounts { deleted, aborted } = std::mem::take(&mut self.0);
            let (deleted, aborted) = (deleted / VISITS_PER_TUPLE, aborted / VISITS_PER_TUPLE);
            txn.report_dead_tuples(heap, DeadTupleCounts { deleted, aborted });
        }
        Ok(())
    }
}

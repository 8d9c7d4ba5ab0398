//! A scan of a heap that several processes divide between them.

use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::files::FileId;
use super::txn::{ExportedSnapshot, Snapshot, Transaction};

/// Long enough for the kernel to read ahead, and short enough that all finish together.
const PORTION_BLOCKS: u32 = 64;

/// Valid in any process, for as long as the leader keeps the snapshot and its lock on the table,
/// and does not write. Workers take no lock, because one could queue behind a process that waits
/// for the leader.
#[derive(Serialize, Deserialize)]
pub struct SharedScan {
    heap: FileId,
    blocks: u32,
    snapshot: ExportedSnapshot,
}

impl SharedScan {
    pub(super) fn new(heap: FileId, blocks: u32, snapshot: &Snapshot) -> Self {
        Self { heap, blocks, snapshot: snapshot.export() }
    }

    /// The scan's snapshot, for a worker that has none of its own.
    pub fn join(&self, txn: &Transaction) -> Snapshot {
        txn.import_snapshot(&self.snapshot)
    }

    /// Portions count from zero, and together cover the table once. `None` after the last.
    pub fn portion(&self, txn: &Transaction, snapshot: &Snapshot, portion: u64) -> Option<Cursor> {
        let start = u32::try_from(portion).ok()?.checked_mul(PORTION_BLOCKS)?;
        let blocks = start..start.saturating_add(PORTION_BLOCKS).min(self.blocks);
        let access = txn.buffers().pool().access_for_scan(self.blocks);
        (!blocks.is_empty()).then(|| Cursor::of_heap(self.heap, blocks, access, snapshot))
    }
}

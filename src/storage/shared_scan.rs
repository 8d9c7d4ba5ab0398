//! A scan of a heap that several processes divide between them.

use serde::{Deserialize, Serialize};

use super::txn::ExportedSnapshot;
use super::{Cursor, Session, Snapshot, Table};

/// Long enough for the kernel to read ahead, and short enough that all finish together.
const PORTION_BLOCKS: u32 = 64;

/// Valid in any process, for as long as the session that shared it keeps the snapshot and its lock
/// on the table, and does not write. The others take no lock: one could queue behind a process that
/// waits for that session.
#[derive(Serialize, Deserialize)]
pub struct SharedScan {
    file: u32,
    blocks: u32,
    snapshot: ExportedSnapshot,
}

impl Session {
    pub fn heap_blocks(&self, table: &Table) -> u32 {
        self.engine.files.blocks(table.file)
    }

    /// `None` if what the snapshot sees depends on more than can be shared.
    pub fn share_scan(&self, table: &Table, snapshot: &Snapshot) -> Option<SharedScan> {
        self.txn.inserted_by.borrow().is_empty().then(|| SharedScan {
            file: table.file,
            blocks: self.heap_blocks(table),
            snapshot: snapshot.export(),
        })
    }

    /// The scan's snapshot, for a session that has none of its own.
    pub fn join_scan(&self, scan: &SharedScan) -> Snapshot {
        self.snapshots.import(&scan.snapshot)
    }

    /// Portions count from zero, and together cover the table once. `None` after the last.
    pub fn scan_portion(
        &self,
        scan: &SharedScan,
        snapshot: &Snapshot,
        portion: u64,
    ) -> Option<Cursor> {
        let start = u32::try_from(portion).ok()?.checked_mul(PORTION_BLOCKS)?;
        let blocks = start..start.saturating_add(PORTION_BLOCKS).min(scan.blocks);
        let access = self.pool.access_for_scan(scan.blocks);
        (!blocks.is_empty()).then(|| Cursor::of_heap(scan.file, blocks, access, snapshot))
    }
}

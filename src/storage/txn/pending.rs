//! What a transaction puts off until it knows whether it has committed.

use crate::error::Result;
use crate::storage::FileId;
use crate::storage::buffers::BufferManager;
use crate::storage::files::FileTable;
use crate::storage::heap::DeadTupleCounts;

/// The files that a transaction has created and dropped.
#[derive(Default)]
pub struct PendingFiles {
    /// These are removed if it aborts.
    pub created: Vec<FileId>,
    /// These are removed if it commits.
    pub dropped: Vec<FileId>,
    /// Created files that have pages which are not in the WAL.
    pub unlogged: Vec<FileId>,
}

impl PendingFiles {
    /// Makes the created files durable, which they must be before the commit record is.
    pub fn sync(&self, buffers: &BufferManager) -> Result<()> {
        if buffers.files().fsync() && !self.created.is_empty() {
            for &file in self.unlogged.iter().filter(|file| !self.dropped.contains(file)) {
                buffers.pool().store().open(file)?.sync();
            }
            buffers.files().dir().sync();
        }
        Ok(())
    }
}

/// What a transaction has done to one heap.
struct HeapChanges {
    heap: FileId,
    /// These tuples are dead if it commits.
    deleted: u64,
    /// These are dead if it aborts.
    inserted: u64,
}

/// The tuples that a transaction will leave for vacuum.
#[derive(Default)]
pub struct PendingDeadTuples(Vec<HeapChanges>);

impl PendingDeadTuples {
    fn of(&mut self, heap: FileId) -> &mut HeapChanges {
        let index = self.0.iter().rposition(|changes| changes.heap == heap).unwrap_or_else(|| {
            self.0.push(HeapChanges { heap, deleted: 0, inserted: 0 });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn count_insert(&mut self, heap: FileId, tuple_bytes: usize) {
        self.of(heap).inserted += DeadTupleCounts::weight(tuple_bytes);
    }

    pub fn count_delete(&mut self, heap: FileId) {
        self.of(heap).deleted += 1;
    }

    /// Moves the counts to shared memory. True if one of the heaps is now due for vacuum.
    pub fn publish(&mut self, files: &FileTable, committed: bool) -> bool {
        let mut due = false;
        for HeapChanges { heap, deleted, inserted } in self.0.drain(..) {
            let dead = match committed {
                true => DeadTupleCounts { deleted, aborted: 0 },
                false => DeadTupleCounts { deleted: 0, aborted: inserted },
            };
            if dead != DeadTupleCounts::default() {
                let state = files.state(heap);
                state.dead_tuples.add(dead);
                due |= state.is_due_for_vacuum();
            }
        }
        due
    }
}

//! What a transaction puts off until it knows whether it has committed.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::storage::buffers::BufferManager;
use crate::storage::dead_tuples::DeadTupleCounts;
use crate::storage::files::{FileId, FileTable};

/// The files that a transaction has created and dropped.
#[derive(Default)]
pub struct PendingFiles {
    /// These are removed if it aborts. They are in order.
    pub created: Vec<FileId>,
    /// These are removed if it commits.
    pub dropped: Vec<FileId>,
    /// Created files that have pages which are not in the WAL.
    pub unlogged: BTreeSet<FileId>,
}

impl PendingFiles {
    /// Makes the created files durable, which they must be before the commit record is.
    pub fn sync(&self, buffers: &BufferManager) -> Result<()> {
        if buffers.files().fsync() && !self.created.is_empty() {
            for &file in self.unlogged.difference(&self.dropped.iter().copied().collect()) {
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
pub struct PendingDeadTuples {
    heaps: Vec<HeapChanges>,
    /// Where the entries of the innermost savepoint begin.
    level: usize,
}

impl PendingDeadTuples {
    fn of(&mut self, heap: FileId) -> &mut HeapChanges {
        let found = self.heaps[self.level..].iter().rposition(|changes| changes.heap == heap);
        let index = found.map(|index| self.level + index).unwrap_or_else(|| {
            self.heaps.push(HeapChanges { heap, deleted: 0, inserted: 0 });
            self.heaps.len() - 1
        });
        &mut self.heaps[index]
    }

    /// Counts later changes apart, for a savepoint. Returns where their entries begin.
    pub fn begin_level(&mut self) -> usize {
        self.level = self.heaps.len();
        self.level
    }

    /// Adds the entries from `inner` on to the level that begins at `outer`.
    pub fn merge_level(&mut self, inner: usize, outer: usize) {
        self.level = outer;
        for changes in self.heaps.split_off(inner) {
            let merged = self.of(changes.heap);
            merged.deleted += changes.deleted;
            merged.inserted += changes.inserted;
        }
    }

    pub fn count_insert(&mut self, heap: FileId, tuple_bytes: usize) {
        self.of(heap).inserted += DeadTupleCounts::weight(tuple_bytes);
    }

    pub fn count_delete(&mut self, heap: FileId) {
        self.of(heap).deleted += 1;
    }

    /// Moves the counts from `level` on to shared memory. True if one of the heaps is now due for
    /// vacuum.
    pub fn publish(&mut self, files: &FileTable, level: usize, committed: bool) -> bool {
        self.level = level;
        let mut due = false;
        for HeapChanges { heap, deleted, inserted } in self.heaps.drain(level..) {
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

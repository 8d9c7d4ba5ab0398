//! Savepoints. They are known here by their depth, which is 0 for the outermost.

use super::Transaction;
use crate::error::Result;
use crate::storage::xid::Xid;

/// How far each of the transaction's lists reached when a savepoint was made.
#[derive(Clone, Copy, Default)]
pub struct SavepointMark {
    pub first_xid: Xid,
    pub locks: usize,
    pub invalidations: usize,
    pub created_files: usize,
    pub dropped_files: usize,
    pub changed_heaps: usize,
}

impl Transaction {
    /// The innermost savepoint's mark, or with none the transaction's start.
    pub(super) fn innermost_mark(&self) -> SavepointMark {
        self.savepoints.borrow().last().copied().unwrap_or_default()
    }

    pub fn make_savepoint(&self) {
        let (mut xids, files) = (self.xids.borrow_mut(), self.files.borrow());
        xids.current = None;
        self.savepoints.borrow_mut().push(SavepointMark {
            first_xid: xids.next(),
            locks: self.locks.count(),
            invalidations: self.invalidations.unsent_count(),
            created_files: files.created.len(),
            dropped_files: files.dropped.len(),
            changed_heaps: self.dead_tuples.borrow_mut().begin_level(),
        });
    }

    /// Forgets the savepoint at `depth` and the later ones, and keeps their work.
    pub fn release_savepoint(&self, depth: usize) {
        let released = self.savepoints.borrow()[depth];
        self.savepoints.borrow_mut().truncate(depth);
        let outer = self.innermost_mark();
        self.dead_tuples.borrow_mut().merge_level(released.changed_heaps, outer.changed_heaps);
    }

    /// Undoes all since the savepoint at `depth`, which stays. The caller has dropped the cursors
    /// that it opened since then. If this fails, the transaction must be aborted.
    pub fn roll_back_to_savepoint(&self, depth: usize) -> Result<()> {
        self.savepoints.borrow_mut().truncate(depth + 1);
        let mark = self.innermost_mark();
        let undone = self.xids.borrow_mut().roll_back_from(mark.first_xid);
        undone.into_iter().try_for_each(|xids| self.commit_log.write_abort(xids))?;
        self.undo_since(mark);
        self.locks.announce_early_release();
        Ok(())
    }
}

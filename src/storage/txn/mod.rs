//! Transactions: their ids, their fate, and what happens when they end.

mod aborts;
mod locks;
mod running;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

pub use aborts::Aborts;
pub use locks::{LockMode, LockTag, Locks};
pub use running::{ExportedSnapshot, Running, Snapshot, Snapshots};
use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use super::wal::{self, RecordKind};
use super::{Duty, RowId, Session};
use crate::error::{Error, Result, SqlState};

/// A transaction's id. They are given out in order and never wrap.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromZeros,
    Serialize,
    Deserialize,
)]
#[repr(transparent)]
pub struct Xid(pub u64);

impl Xid {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// This session's transaction.
    Own,
    Running,
    Committed,
    Aborted,
}

/// What a transaction leaves for vacuum in one heap file.
struct Litter {
    file: u32,
    if_committed: u64,
    if_aborted: u64,
}

/// One session's transaction.
#[derive(Default)]
pub struct Transaction {
    /// None until it writes.
    xid: Cell<Xid>,
    command: Cell<u32>,
    command_wrote: Cell<bool>,
    locks: RefCell<Vec<locks::Held>>,
    litter: RefCell<Vec<Litter>>,
    /// Files that go if it aborts.
    pub created: RefCell<Vec<u32>>,
    /// Files that go if it commits.
    pub dropped: RefCell<Vec<u32>>,
    /// Created files that have pages which are not in the WAL.
    pub unlogged: RefCell<Vec<u32>>,
    pub changed_catalog: Cell<bool>,
    /// A version has one command field, so deleting an own version hides which command inserted
    /// it. That is kept here if a live snapshot is old enough to care.
    pub inserted_by: RefCell<HashMap<(u32, RowId), u32>>,
    /// The last transaction looked up in the aborts file, and the answer.
    last_lookup: Cell<(Xid, bool)>,
}

impl Transaction {
    pub fn xid(&self) -> Xid {
        self.xid.get()
    }

    pub fn note_litter(&self, file: u32, if_committed: u64, if_aborted: u64) {
        let mut litter = self.litter.borrow_mut();
        match litter.iter_mut().rfind(|entry| entry.file == file) {
            Some(entry) => {
                entry.if_committed += if_committed;
                entry.if_aborted += if_aborted;
            }
            None => litter.push(Litter { file, if_committed, if_aborted }),
        }
    }
}

/// Who makes a change.
#[derive(Clone, Copy)]
pub struct Author {
    pub xid: Xid,
    pub command: u32,
}

impl Session {
    /// Begins a statement.
    pub fn snapshot(&self) -> Snapshot {
        let txn = &self.txn;
        if txn.command_wrote.take() {
            txn.command.set(txn.command.get() + 1);
        }
        self.snapshots.take(&self.engine.running, txn.xid(), txn.command.get())
    }

    /// Sees all that this transaction has written so far, and begins no statement.
    pub(super) fn latest_snapshot(&self) -> Snapshot {
        self.snapshots.take(&self.engine.running, self.txn.xid(), u32::MAX)
    }

    /// Called before each change to a row.
    pub(super) fn author(&self) -> Result<Author> {
        let txn = &self.txn;
        if txn.command.get() == u32::MAX - 1 {
            let message = "too many statements have written in one transaction";
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        if txn.xid() == Xid::NONE {
            txn.xid.set(self.engine.running.begin(self.slot));
        }
        txn.command_wrote.set(true);
        Ok(Author { xid: txn.xid(), command: txn.command.get() })
    }

    /// As of now, whatever any snapshot says.
    pub(super) fn fate(&self, xid: Xid) -> Result<Fate> {
        Ok(if xid == self.txn.xid() {
            Fate::Own
        } else if !self.snapshots.known_to_have_ended(xid)
            && self.engine.running.slot_of(xid).is_some()
        {
            Fate::Running
        } else if self.has_aborted(xid)? {
            Fate::Aborted
        } else {
            Fate::Committed
        })
    }

    /// Unless `synchronous`, a crash in the next moments may undo the whole transaction. If this
    /// fails, the transaction has been aborted.
    pub fn commit(&self, synchronous: bool) -> Result<()> {
        let xid = self.txn.xid();
        if xid != Xid::NONE {
            self.sync_created_files().inspect_err(|_| self.abort())?;
            let record = &mut *self.record.borrow_mut();
            wal::begin_record(record, RecordKind::Commit, xid);
            let end = self.append_record(record, |_| {
                self.engine.running.note_commit_record(self.slot, xid);
                true
            });
            // A file may go only once the commit that drops it cannot be undone.
            if synchronous || !self.txn.dropped.borrow().is_empty() {
                self.store().flush_wal(end.expect("nothing objected"));
            } else if !self.engine.wal.lazy_commit().swap(true, SeqCst) {
                self.engine.wake(Duty::WalWriter);
            }
        }
        self.end_transaction(true);
        Ok(())
    }

    pub fn abort(&self) {
        if self.txn.xid() != Xid::NONE {
            self.note_abort(self.txn.xid());
        }
        self.end_transaction(false);
    }

    fn sync_created_files(&self) -> Result<()> {
        if self.engine.fsync() && !self.txn.created.borrow().is_empty() {
            let dropped = self.txn.dropped.borrow();
            for file in self.txn.unlogged.borrow().iter().filter(|file| !dropped.contains(file)) {
                self.store().open(*file)?.sync();
            }
            self.engine.dirs.tables.sync();
        }
        Ok(())
    }

    fn end_transaction(&self, committed: bool) {
        debug_assert_eq!(self.pool.pins_held(), 0, "a page is held at the end of a transaction");
        let txn = &self.txn;
        let xid = txn.xid.take();
        if xid != Xid::NONE {
            self.engine.running.end(xid);
            self.wake_row_waiters(xid);
            txn.command.set(0);
            txn.command_wrote.set(false);
            txn.inserted_by.take();
        }
        // An index build that fails has written pages without ever taking an id.
        txn.unlogged.take();
        // Whoever gets one of the locks next must find the new version.
        if txn.changed_catalog.take() {
            self.publish_catalog_change(committed);
        }
        // The locks still keep these files in being.
        for litter in txn.litter.borrow_mut().drain(..) {
            match committed {
                true => self.engine.add_litter(litter.file, litter.if_committed, 0),
                false => self.engine.add_litter(litter.file, 0, litter.if_aborted),
            }
        }
        self.release_table_locks();
        let (created, dropped) = (txn.created.take(), txn.dropped.take());
        self.remove_files(if committed { &dropped } else { &created });
        self.engine.unblock_vacuum();
        self.report_dirty_evictions();
    }
}

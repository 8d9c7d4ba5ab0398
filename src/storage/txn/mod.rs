//! Transactions: their ids, their status, and what happens when they end.

mod catalog_version;
mod commit_log;
mod locks;
mod pending;
mod proc_array;
mod snapshot;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

pub use catalog_version::CatalogVersion;
pub use commit_log::{CommitLog, SharedCommitLog};
pub use locks::{LockManager, LockTag, SharedLocks, TableLockMode};
use pending::{PendingDeadTuples, PendingFiles};
pub use proc_array::ProcArray;
use serde::{Deserialize, Serialize};
use snapshot::SnapshotRegistry;
pub use snapshot::{ExportedSnapshot, Snapshot};
use zerocopy::FromZeros;

use super::buffers::BufferManager;
use super::heap::DeadTupleCounts;
use super::wakeups::Wakeups;
use super::{FileId, RowId};
use crate::error::{Error, Result, SqlState};
use crate::runtime::SlotId;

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
pub enum XidStatus {
    /// This process's own transaction.
    Current,
    InProgress,
    Committed,
    Aborted,
}

/// What a write puts in a tuple's header: its xmin and cmin, or its xmax and cmax.
#[derive(Clone, Copy)]
pub struct WriteStamp {
    pub xid: Xid,
    pub command: u32,
}

/// One process's current transaction. After a commit or abort, the next begins at first use.
/// Dropping this aborts it.
pub struct Transaction {
    slot: SlotId,
    buffers: Rc<BufferManager>,
    proc_array: Arc<ProcArray>,
    commit_log: CommitLog,
    locks: LockManager,
    catalog_version: CatalogVersion,
    wakeups: Wakeups,
    snapshots: Rc<SnapshotRegistry>,

    /// [`Xid::NONE`] until it writes.
    xid: Cell<Xid>,
    /// Counts its statements that have written.
    command: Cell<u32>,
    command_wrote: Cell<bool>,
    files: RefCell<PendingFiles>,
    dead_tuples: RefCell<PendingDeadTuples>,
    /// A tuple has one command field, so when a transaction deletes a tuple that it inserted, cmax
    /// overwrites cmin. The cmin is kept here if a live snapshot is old enough to need it.
    /// PostgreSQL has combo command ids for this.
    saved_cmins: RefCell<HashMap<(FileId, RowId), u32>>,
}

impl Transaction {
    pub(super) fn new(
        slot: SlotId,
        buffers: &Rc<BufferManager>,
        proc_array: &Arc<ProcArray>,
        commit_log: CommitLog,
        locks: LockManager,
        catalog_version: CatalogVersion,
        wakeups: &Wakeups,
    ) -> Self {
        Self {
            slot,
            buffers: Rc::clone(buffers),
            proc_array: Arc::clone(proc_array),
            commit_log,
            locks,
            catalog_version,
            wakeups: wakeups.clone(),
            snapshots: SnapshotRegistry::new(proc_array, slot),
            xid: Cell::default(),
            command: Cell::default(),
            command_wrote: Cell::default(),
            files: RefCell::default(),
            dead_tuples: RefCell::default(),
            saved_cmins: RefCell::default(),
        }
    }

    #[inline]
    pub(super) fn buffers(&self) -> &BufferManager {
        &self.buffers
    }

    pub(super) fn proc_array(&self) -> &ProcArray {
        &self.proc_array
    }

    pub(super) fn commit_log(&self) -> &CommitLog {
        &self.commit_log
    }

    pub(super) fn locks(&self) -> &LockManager {
        &self.locks
    }

    pub(super) fn catalog_version(&self) -> &CatalogVersion {
        &self.catalog_version
    }

    #[inline]
    pub(super) fn xid(&self) -> Xid {
        self.xid.get()
    }

    /// Begins a statement.
    pub fn snapshot(&self) -> Snapshot {
        if self.command_wrote.take() {
            self.command.update(|command| command + 1);
        }
        self.learn_from(self.snapshots.take(self.xid(), self.command.get()))
    }

    /// Sees all that this transaction has written so far, and begins no statement.
    pub(super) fn latest_snapshot(&self) -> Snapshot {
        self.learn_from(self.snapshots.take(self.xid(), u32::MAX))
    }

    pub(super) fn import_snapshot(&self, exported: &ExportedSnapshot) -> Snapshot {
        self.learn_from(self.snapshots.import(exported))
    }

    fn learn_from(&self, snapshot: Snapshot) -> Snapshot {
        self.commit_log.note_all_ended_below(snapshot.xmin());
        snapshot
    }

    /// Called before each change to a row, with no page held.
    /// The first call gives the transaction its id.
    pub(super) fn begin_write(&self) -> Result<WriteStamp> {
        if self.command.get() == u32::MAX - 1 {
            let message = "too many statements have written in one transaction";
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        self.buffers.ensure_wal_space()?;
        if self.xid() == Xid::NONE {
            self.commit_log.reserve_for(self.proc_array.next_xid())?;
            self.xid.set(self.proc_array.begin(self.slot));
        }
        self.command_wrote.set(true);
        Ok(WriteStamp { xid: self.xid(), command: self.command.get() })
    }

    /// As of now, whatever any snapshot says.
    pub(super) fn status_of(&self, xid: Xid) -> Result<XidStatus> {
        Ok(if xid == self.xid() {
            XidStatus::Current
        } else if !self.snapshots.known_to_have_ended(xid) && self.proc_array.slot_of(xid).is_some()
        {
            XidStatus::InProgress
        } else if self.commit_log.has_aborted(xid)? {
            XidStatus::Aborted
        } else {
            XidStatus::Committed
        })
    }

    /// Like [`status_of`](Self::status_of), but takes no lock, and so gives `None` for a transaction
    /// that had not ended by this process's latest snapshot.
    pub(super) fn known_status_of(&self, xid: Xid) -> Result<Option<XidStatus>> {
        self.snapshots.known_to_have_ended(xid).then(|| self.status_of(xid)).transpose()
    }

    /// Waits, with no page held, until `xid` may have ended. The caller then looks again.
    ///
    /// A caller that names a row must go on to lock it, or else call
    /// [`LockManager::wake_waiters_for`].
    pub(super) fn wait_for(&self, xid: Xid, row: Option<(FileId, RowId)>) -> Result<()> {
        self.locks.wait_for_transaction(self.xid(), xid, row)
    }

    /// Called before the transaction deletes or updates a tuple that its command `cmin` inserted.
    pub(super) fn save_cmin(&self, tuple: (FileId, RowId), cmin: u32) {
        if self.snapshots.any_predates(cmin) {
            self.saved_cmins.borrow_mut().insert(tuple, cmin);
        }
    }

    /// `None` if every live snapshot sees the command that inserted the tuple.
    pub(super) fn saved_cmin(&self, tuple: (FileId, RowId)) -> Option<u32> {
        self.saved_cmins.borrow().get(&tuple).copied()
    }

    pub(super) fn has_saved_cmins(&self) -> bool {
        !self.saved_cmins.borrow().is_empty()
    }

    /// Counts a tuple that vacuum must remove if the transaction aborts.
    pub(super) fn count_insert(&self, heap: FileId, tuple_bytes: usize) {
        self.dead_tuples.borrow_mut().count_insert(heap, tuple_bytes);
    }

    /// Counts a tuple that vacuum must remove if the transaction commits.
    pub(super) fn count_delete(&self, heap: FileId) {
        self.dead_tuples.borrow_mut().count_delete(heap);
    }

    /// Adds to the counts of a locked heap at once, however the transaction ends.
    pub(super) fn report_dead_tuples(&self, heap: FileId, counts: DeadTupleCounts) {
        let state = self.buffers.files().state(heap);
        state.dead_tuples.add(counts);
        if state.is_due_for_vacuum() {
            self.wakeups.table_became_due();
        }
    }

    /// Creates an empty file, which is removed again unless the transaction commits.
    pub(super) fn create_file(&self) -> Result<FileId> {
        let file = self.buffers.files().allocate()?;
        self.files.borrow_mut().created.push(file);
        self.buffers.create_file(self.xid(), file).map(|()| file)
    }

    pub(super) fn has_created(&self, file: FileId) -> bool {
        self.files.borrow().created.contains(&file)
    }

    /// For a created file whose pages bypass the WAL.
    pub(super) fn sync_at_commit(&self, file: FileId) {
        let unlogged = &mut self.files.borrow_mut().unlogged;
        if !unlogged.contains(&file) {
            unlogged.push(file);
        }
    }

    pub(super) fn remove_at_commit(&self, files: impl IntoIterator<Item = FileId>) {
        self.files.borrow_mut().dropped.extend(files);
    }

    /// Unless `synchronous`, a crash in the next moments may undo the whole transaction. If this
    /// fails, the transaction has been aborted.
    pub fn commit(&self, synchronous: bool) -> Result<()> {
        let (xid, wal) = (self.xid(), self.buffers.wal());
        if xid != Xid::NONE {
            let synced = self.files.borrow().sync(&self.buffers);
            synced.inspect_err(|_| self.abort())?;
            let end = wal.insert_commit(xid, || self.proc_array.note_commit_record(self.slot, xid));
            // A file may be removed only once the commit that drops it cannot be undone.
            if synchronous || !self.files.borrow().dropped.is_empty() {
                wal.flush(end);
            } else {
                wal.note_async_commit();
            }
        }
        self.end(true);
        Ok(())
    }

    pub fn abort(&self) {
        if self.xid() != Xid::NONE {
            self.commit_log.record_abort(self.xid());
        }
        self.end(false);
    }

    fn end(&self, committed: bool) {
        let buffers = &*self.buffers;
        debug_assert_eq!(buffers.pool().pins_held(), 0, "a page is held as a transaction ends");
        let xid = self.xid.take();
        if xid != Xid::NONE {
            self.proc_array.end(xid);
            self.locks.wake_waiters_for(xid);
            self.command.set(0);
            self.command_wrote.set(false);
            self.saved_cmins.take();
        }
        // Both come before the table locks are released. The next holder of a lock must find the
        // new catalog version, and the locks keep the heaps from being dropped meanwhile.
        self.catalog_version.end_transaction(committed);
        if self.dead_tuples.borrow_mut().publish(buffers.files(), committed) {
            self.wakeups.table_became_due();
        }
        self.locks.release_table_locks();
        // Even a transaction without an id may have files: an index build that failed.
        let files = self.files.take();
        buffers.remove_files(if committed { &files.dropped } else { &files.created });
        self.wakeups.transaction_ended();
        buffers.report_dirty_evictions();
        buffers.publish_hits();
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // After a panic, shared state may be half changed. Recovery will undo the transaction.
        if !std::thread::panicking() {
            self.abort();
        }
    }
}

//! Transactions: their ids, their status, and what happens when they end.

mod commit_log;
mod invalidations;
mod key_share;
mod lock_lists;
mod locks;
mod own_xids;
mod pending;
mod proc_array;
mod running;
mod savepoints;
mod seqlock;
mod snapshot;
mod waits;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use commit_log::{CommitLog, SharedCommitLog};
pub use invalidations::{InvalidationRing, Invalidations};
pub use locks::{LockManager, LockTag, SharedLocks, TableLockMode};
use own_xids::XidSupply;
use pending::{PendingDeadTuples, PendingFiles};
pub use proc_array::ProcArray;
use savepoints::SavepointMark;
use snapshot::SnapshotRegistry;
pub use snapshot::{ExportedSnapshot, Snapshot};

use super::buffers::BufferManager;
use super::dead_tuples::DeadTupleCounts;
use super::files::FileId;
use super::row::RowId;
use super::wakeups::Wakeups;
use super::wal::RecordKind;
use super::xid::Xid;
// The name under which `seqlock` finds its atomics, here and in `tests/loom`.
use crate::error::{Error, Result, SqlState};
use crate::ipc::primitives;
use crate::runtime::SlotId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XidStatus {
    /// This process's own transaction, or a subtransaction of it that has not been rolled back.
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
    invalidations: Invalidations,
    wakeups: Wakeups,
    snapshots: Rc<SnapshotRegistry>,

    xids: RefCell<XidSupply>,
    /// Outermost first.
    savepoints: RefCell<Vec<SavepointMark>>,
    repeatable_read: Cell<bool>,
    /// Under REPEATABLE READ, from the first statement on: the commits that all statements see.
    first_snapshot: RefCell<Option<Snapshot>>,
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
        invalidations: Invalidations,
        wakeups: &Wakeups,
    ) -> Self {
        Self {
            slot,
            buffers: Rc::clone(buffers),
            proc_array: Arc::clone(proc_array),
            commit_log,
            locks,
            invalidations,
            wakeups: wakeups.clone(),
            snapshots: SnapshotRegistry::new(proc_array, slot),
            xids: RefCell::default(),
            savepoints: RefCell::default(),
            repeatable_read: Cell::default(),
            first_snapshot: RefCell::default(),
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

    pub(super) fn invalidations(&self) -> &Invalidations {
        &self.invalidations
    }

    /// The id that its WAL records name. [`Xid::NONE`] until it writes.
    #[inline]
    pub(super) fn xid(&self) -> Xid {
        self.xids.borrow().own.top
    }

    /// Whether `xid` is this transaction, or a subtransaction that has not been rolled back.
    pub(super) fn is_own(&self, xid: Xid) -> bool {
        self.xids.borrow().own.contains(xid)
    }

    /// Like [`is_own`](Self::is_own), but also after a rollback to a savepoint.
    pub(super) fn was_own(&self, xid: Xid) -> bool {
        self.xids.borrow().has_given_out(xid)
    }

    /// Chooses REPEATABLE READ or READ COMMITTED, before the first statement.
    pub fn set_repeatable_read(&self, repeatable: bool) {
        self.repeatable_read.set(repeatable);
    }

    pub fn is_repeatable_read(&self) -> bool {
        self.repeatable_read.get()
    }

    /// Limits each wait for a table, a row or a key.
    pub fn set_lock_timeout(&self, timeout: Option<Duration>) {
        self.locks.set_timeout(timeout);
    }

    /// Begins a statement.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_at(self.next_command())
    }

    /// Begins a statement that sees all commits so far, even under REPEATABLE READ.
    pub fn current_snapshot(&self) -> Snapshot {
        self.current_snapshot_at(self.next_command())
    }

    /// Sees all commits and all that this transaction has written so far, and begins no statement.
    pub(super) fn latest_snapshot(&self) -> Snapshot {
        self.current_snapshot_at(u32::MAX)
    }

    /// Like [`latest_snapshot`](Self::latest_snapshot), but keeps to the isolation level.
    pub(super) fn snapshot_with_all_own_changes(&self) -> Snapshot {
        self.snapshot_at(u32::MAX)
    }

    fn next_command(&self) -> u32 {
        if self.command_wrote.take() {
            self.command.update(|command| command + 1);
        }
        self.command.get()
    }

    fn snapshot_at(&self, command: u32) -> Snapshot {
        if !self.is_repeatable_read() {
            return self.current_snapshot_at(command);
        }
        let mut first = self.first_snapshot.borrow_mut();
        let first = first.get_or_insert_with(|| self.latest_snapshot());
        self.snapshots.derive(first, self.xids.borrow().own.clone(), command)
    }

    fn current_snapshot_at(&self, command: u32) -> Snapshot {
        self.learn_from(self.snapshots.take(self.xids.borrow().own.clone(), command))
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
        let mut xids = self.xids.borrow_mut();
        let xid = match xids.current {
            Some(xid) => xid,
            None => self.assign_xid(&mut xids)?,
        };
        xids.current = Some(xid);
        self.command_wrote.set(true);
        Ok(WriteStamp { xid, command: self.command.get() })
    }

    /// The id for writes from here to the next savepoint.
    fn assign_xid(&self, xids: &mut XidSupply) -> Result<Xid> {
        if xids.own.top == Xid::NONE {
            self.commit_log.reserve_for(self.proc_array.next_xid())?;
            xids.own.top = self.proc_array.begin(self.slot);
        }
        let top = xids.own.top;
        if self.savepoints.borrow().is_empty() {
            return Ok(top);
        }
        xids.begin_subtransaction(|count| {
            self.commit_log.reserve_for(Xid(self.proc_array.next_xid().0 + count))?;
            // In this order, so that recovery learns of the ids from a checkpoint or from the record.
            let range = self.proc_array.reserve(self.slot, top, count);
            let body = [range.start.0, range.end.0].map(u64::to_le_bytes).concat();
            self.buffers.wal().insert(RecordKind::ReserveXids, top, &body);
            Ok(range)
        })
    }

    /// As of now, whatever any snapshot says.
    pub(super) fn status_of(&self, xid: Xid) -> Result<XidStatus> {
        Ok(if self.is_own(xid) {
            XidStatus::Current
        } else if !self.snapshots.known_to_have_ended(xid)
            && let Some(running) = self.proc_array.find(xid)
        {
            let is_subtransaction = running.xids.transaction != xid;
            match is_subtransaction && self.commit_log.is_marked_aborted(xid)? {
                true => XidStatus::Aborted,
                false => XidStatus::InProgress,
            }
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
    /// [`LockManager::wake_waiters`].
    pub(super) fn wait_for(&self, xid: Xid, row: Option<(FileId, RowId)>) -> Result<()> {
        self.wait_since(self.locks.early_releases(), xid, row)
    }

    /// Like [`wait_for`](Self::wait_for), for a key, which `xid` can give up without a change in its
    /// status. `early_releases` was read before the key was looked up.
    pub(super) fn wait_since(
        &self,
        early_releases: u64,
        xid: Xid,
        row: Option<(FileId, RowId)>,
    ) -> Result<()> {
        if self.status_of(xid)? == XidStatus::InProgress {
            self.locks.wait_for_transaction(self.xid(), xid, row, early_releases)?;
        }
        // Others may have used up the room that `begin_write` saw.
        self.buffers.ensure_wal_space()
    }

    /// Waits, with no page held, until a key-share lock on `key` may have been released.
    pub(super) fn wait_for_key_sharer(&self, key: LockTag) -> Result<()> {
        let early_releases = self.locks.early_releases();
        let Some(slot) = self.locks.key_sharer(key) else { return Ok(()) };
        match self.proc_array.transaction_in(slot) {
            // The second look shows that the lock is this transaction's, and not its predecessor's.
            Some(xid) if self.locks.key_sharer(key) == Some(slot) => {
                self.locks.wait_for_transaction(self.xid(), xid, None, early_releases)?;
            }
            // The sharer has ended, and is about to release its locks.
            _ => std::thread::yield_now(),
        }
        self.buffers.check_interrupts().and_then(|()| self.buffers.ensure_wal_space())
    }

    /// Called before the transaction deletes or updates a tuple that its command `cmin` inserted.
    pub(super) fn save_cmin(&self, place: (FileId, RowId), cmin: u32) {
        if self.snapshots.any_predates(cmin) {
            self.saved_cmins.borrow_mut().insert(place, cmin);
        }
    }

    /// The cmin of a tuple that this transaction has inserted and then deleted. `None` if that is
    /// forgotten, because every live snapshot sees it.
    pub(super) fn saved_cmin(&self, place: (FileId, RowId)) -> Option<u32> {
        self.saved_cmins.borrow().get(&place).copied()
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
        self.files.borrow().created.binary_search(&file).is_ok()
    }

    /// Whether any failure from here on leads to the file's removal.
    pub(super) fn has_created_since_savepoint(&self, file: FileId) -> bool {
        let first = self.innermost_mark().created_files;
        self.files.borrow().created[first..].binary_search(&file).is_ok()
    }

    /// For a created file whose pages bypass the WAL.
    pub(super) fn sync_at_commit(&self, file: FileId) {
        self.files.borrow_mut().unlogged.insert(file);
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
        self.end();
        // Both come before the table locks are released. The next holder of a lock must find the
        // invalidations, and the locks keep the heaps from being dropped meanwhile.
        self.invalidations.send();
        self.publish_dead_tuples(0, true);
        self.locks.release_after(0);
        self.buffers.remove_files(&self.files.take().dropped);
        self.wake_background_processes();
        Ok(())
    }

    pub fn abort(&self) {
        self.xids.borrow().used().for_each(|xids| self.commit_log.record_abort(xids));
        self.end();
        // Even a transaction without an id may have files: an index build that failed.
        self.undo_since(SavepointMark::default());
        self.wake_background_processes();
    }

    /// Leaves the ProcArray, and so lets go of its rows.
    fn end(&self) {
        debug_assert_eq!(
            self.buffers.pool().pins_held(),
            0,
            "a page is held as a transaction ends"
        );
        let xids = self.xids.take();
        if xids.own.top != Xid::NONE {
            self.proc_array.end(xids.used());
            self.locks.wake_waiters();
            self.command.set(0);
            self.command_wrote.set(false);
            self.saved_cmins.take();
        }
        self.savepoints.take();
        self.repeatable_read.set(false);
        self.first_snapshot.take();
        self.buffers.wal().release_backup_hold();
    }

    /// The rest of a rollback, after its ids have been marked as aborted.
    fn undo_since(&self, mark: SavepointMark) {
        self.invalidations.roll_back_to(mark.invalidations);
        self.publish_dead_tuples(mark.changed_heaps, false);
        self.locks.release_after(mark.locks);
        let mut files = self.files.borrow_mut();
        files.dropped.truncate(mark.dropped_files);
        let created = files.created.split_off(mark.created_files);
        for file in &created {
            files.unlogged.remove(file);
        }
        self.buffers.remove_files(&created);
    }

    fn publish_dead_tuples(&self, level: usize, committed: bool) {
        if self.dead_tuples.borrow_mut().publish(self.buffers.files(), level, committed) {
            self.wakeups.table_became_due();
        }
    }

    fn wake_background_processes(&self) {
        self.wakeups.transaction_ended();
        self.buffers.report_dirty_evictions();
        self.buffers.publish_hits_if_due();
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

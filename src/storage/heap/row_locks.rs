//! Row locks: a transaction's id in a tuple's xmax. Taking them, waiting for them, and following a
//! row to its newest version.

use super::Heap;
use super::tuple::{RowLockMode, Tuple, XmaxKind};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Access, WriteGuard};
use crate::storage::row::{Row, RowId};
use crate::storage::txn::{LockTag, WriteStamp, XidStatus};
use crate::storage::xid::Xid;

/// How an attempt to change or lock a row ended.
#[derive(Debug)]
pub enum ModifyResult {
    Done,
    /// It has been deleted, or this transaction has changed it already.
    Gone,
    /// Another transaction has updated it. This is the newest version, and it is now locked: check
    /// that it still qualifies, and try again with its id.
    Changed(Row),
}

enum RowWait<'a> {
    /// The tuple is the newest version of its row, and can be locked in this mode.
    Available(WriteGuard<'a>, RowLockMode),
    Refused(ModifyResult),
}

/// What a tuple's xmax means now.
enum XmaxState {
    /// Nothing has happened to the row, and at most this transaction has it locked.
    Free,
    /// This running transaction has locked or changed it.
    HeldBy(Xid),
    ChangedByOwn,
    /// This committed transaction has deleted or updated it.
    ChangedBy(Xid),
}

/// Whether the key of a row can be shared.
pub enum KeyState {
    Stable,
    /// A committed transaction has deleted the row or changed its key.
    Changed,
    /// This running transaction has done so, or has locked the row FOR UPDATE.
    InDoubt(Xid),
}

/// `change` is "update" or "delete".
pub fn serialization_failure(change: &str) -> Error {
    let message = format!("could not serialize access due to concurrent {change}");
    Error::new(SqlState::SERIALIZATION_FAILURE, message)
}

impl<'a> Heap<'a> {
    pub fn lock(self, id: RowId, stamp: WriteStamp, mode: RowLockMode) -> Result<ModifyResult> {
        let act = |mut page, mode| {
            self.lock_tuple(&mut page, id, stamp, mode);
            Ok(())
        };
        self.with_row(id, stamp, |_| mode, act)
    }

    pub(super) fn lock_tuple(
        self,
        page: &mut WriteGuard<'_>,
        id: RowId,
        stamp: WriteStamp,
        mode: RowLockMode,
    ) {
        if self.own_lock_on(super::tuple_at(page, id.line)) < Some(mode) {
            self.set_xmax(page, id, stamp, XmaxKind::Lock, mode, &[]);
        }
    }

    /// The lock that this transaction has on a tuple that it has not deleted or updated.
    pub(super) fn own_lock_on(self, tuple: Tuple<'_>) -> Option<RowLockMode> {
        let xmax = tuple.xmax()?;
        let holds = self.txn.is_own(xmax) || (tuple.has_outer_lock() && self.txn.was_own(xmax));
        holds.then(|| tuple.lock_mode())
    }

    /// Calls `act` with the tuple's page, once no other transaction's lock is in the way. `mode_for`
    /// is given the tuple's data.
    pub(super) fn with_row(
        self,
        id: RowId,
        stamp: WriteStamp,
        mode_for: impl Fn(&[u8]) -> RowLockMode,
        act: impl FnOnce(WriteGuard<'a>, RowLockMode) -> Result<()>,
    ) -> Result<ModifyResult> {
        let result = self.await_row(id, stamp, mode_for).and_then(|wait| match wait {
            RowWait::Available(page, mode) => act(page, mode).map(|()| ModifyResult::Done),
            RowWait::Refused(result) => Ok(result),
        });
        if matches!(result, Ok(ModifyResult::Gone) | Err(_)) {
            // Others may have been queued behind this transaction for a row that it did not get.
            self.txn.locks().wake_waiters();
        }
        result
    }

    /// Waits for whoever has the tuple locked, and follows committed updates to the newest version.
    fn await_row(
        self,
        mut id: RowId,
        stamp: WriteStamp,
        mode_for: impl Fn(&[u8]) -> RowLockMode,
    ) -> Result<RowWait<'a>> {
        // After an update has been followed: the xmin that the tuple at `id` must have.
        let mut updater = None;
        loop {
            let mut page = self.write(id.block, Access::Normal)?;
            let expected = |tuple: &Tuple<'_>| updater.is_none_or(|xid| tuple.xmin() == xid);
            let Some(tuple) = Tuple::at(&page, id.line).filter(expected) else {
                return Ok(RowWait::Refused(ModifyResult::Gone));
            };
            match (self.xmax_state(tuple)?, tuple.successor()) {
                (XmaxState::Free, _) => {}
                (XmaxState::HeldBy(xid), _) => {
                    drop(page);
                    self.txn.wait_for(xid, Some((self.table.file, id)))?;
                    continue;
                }
                (XmaxState::ChangedBy(_), next) if self.txn.is_repeatable_read() => {
                    return Err(serialization_failure(next.map_or("delete", |_| "update")));
                }
                (XmaxState::ChangedBy(xid), Some(next)) => {
                    (id, updater) = (next, Some(xid));
                    continue;
                }
                _ => return Ok(RowWait::Refused(ModifyResult::Gone)),
            }
            let mode = mode_for(tuple.data());
            if mode == RowLockMode::Exclusive
                && let Some(key) = self.shared_key_of(tuple)
            {
                drop(page);
                self.txn.wait_for_key_sharer(key)?;
                continue;
            }
            if updater.is_none() {
                return Ok(RowWait::Available(page, mode));
            }
            let newest = Row::copied(id, tuple.data());
            self.lock_tuple(&mut page, id, stamp, mode);
            return Ok(RowWait::Refused(ModifyResult::Changed(newest)));
        }
    }

    fn xmax_state(self, tuple: Tuple<'_>) -> Result<XmaxState> {
        let Some(xmax) = tuple.xmax() else { return Ok(XmaxState::Free) };
        Ok(match (self.txn.status_of(xmax)?, tuple.xmax_kind()) {
            (XidStatus::InProgress, _) => XmaxState::HeldBy(xmax),
            (XidStatus::Aborted, _) if tuple.has_outer_lock() && !self.txn.was_own(xmax) => {
                let running = self.txn.proc_array().find(xmax);
                running.map_or(XmaxState::Free, |found| XmaxState::HeldBy(found.xids.transaction))
            }
            (XidStatus::Aborted, _) | (_, XmaxKind::Lock) => XmaxState::Free,
            (XidStatus::Current, _) => XmaxState::ChangedByOwn,
            (XidStatus::Committed, _) => XmaxState::ChangedBy(xmax),
        })
    }

    /// A key of the tuple on which another transaction holds a key-share lock.
    fn shared_key_of(self, tuple: Tuple<'_>) -> Option<LockTag> {
        // A transaction that has the row exclusively has no sharers, only some that are about to
        // notice that and wait.
        if self.own_lock_on(tuple) == Some(RowLockMode::Exclusive) {
            return None;
        }
        let mut key = Vec::new();
        let keys = self.table.indexes.iter().filter(|index| index.unique).map(|index| {
            index.key_of(tuple.data(), &mut key);
            LockTag::key(index.id, &key)
        });
        let mut tags = keys.chain([LockTag::all_keys(self.table.id)]);
        tags.find(|&tag| self.txn.locks().key_sharer(tag).is_some())
    }

    /// Follows the row that a live snapshot sees at `id` through all later versions, committed or
    /// not.
    pub fn key_state(self, mut id: RowId) -> Result<KeyState> {
        let mut updater = None;
        loop {
            let page = self.read(id.block, Access::Normal)?;
            let expected = |tuple: &Tuple<'_>| updater.is_none_or(|xid| tuple.xmin() == xid);
            let Some(tuple) = Tuple::at(&page, id.line).filter(expected) else {
                return Ok(KeyState::Stable);
            };
            let next = match (self.xmax_state(tuple)?, tuple.lock_mode()) {
                (XmaxState::Free | XmaxState::ChangedByOwn, _) => None,
                (XmaxState::HeldBy(xid), RowLockMode::Exclusive) => {
                    return Ok(KeyState::InDoubt(xid));
                }
                (XmaxState::ChangedBy(_), RowLockMode::Exclusive) => return Ok(KeyState::Changed),
                (_, RowLockMode::NoKeyExclusive) => tuple.successor(),
            };
            let Some(next) = next else { return Ok(KeyState::Stable) };
            (id, updater) = (next, tuple.xmax());
        }
    }
}

//! Waiting for a table or for another transaction, and finding deadlocks.
//!
//! A cycle can only be closed by a process that starts to wait, so each looks for one just then and
//! nobody needs a timer.

use std::sync::atomic::Ordering::SeqCst;

use zerocopy::FromZeros;

use super::{LockTag, Locks, Xid};
use crate::error::{Error, Result, SqlState};
use crate::runtime::SlotId;
use crate::storage::shared::ListGuard;
use crate::storage::{RowId, Session};

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct Wait {
    slot: u32,
    /// The process that runs `awaited`.
    holder: u32,
    /// None in a wait for a table.
    awaited: Xid,
    own: Xid,
    /// The lock's tag, or the row that the waiter means to lock.
    object: u64,
    /// That row's file, or zero if there is no such row.
    file: u32,
    mode: u8,
    conflicts: u8,
    /// It does not yield to earlier waits.
    overtakes: bool,
    /// It was moved behind `holder`, which may not have got the row.
    presumed: bool,
}

impl Wait {
    pub fn for_table(slot: u32, tag: LockTag, mode: u8, conflicts: u8, overtakes: bool) -> Self {
        Self { slot, object: tag.0, mode, conflicts, overtakes, ..Self::new_zeroed() }
    }

    pub fn table(&self) -> Option<LockTag> {
        (self.awaited == Xid::NONE).then_some(LockTag(self.object))
    }
}

fn position(waits: &[Wait], slot: u32) -> Option<usize> {
    waits.iter().rposition(|wait| wait.slot == slot)
}

impl Locks {
    /// The processes that the wait at `index` is behind: holders, and with `queue` earlier waits.
    fn blockers(&self, waits: &[Wait], index: usize, queue: bool) -> Vec<u32> {
        let wait = &waits[index];
        let Some(tag) = wait.table() else { return vec![wait.holder] };
        let holders = (0..self.lockers.len() as u32)
            .filter(|&slot| slot != wait.slot && self.modes_held(slot, tag) & wait.conflicts != 0);
        let earlier = &waits[..if queue && !wait.overtakes { index } else { 0 }];
        let rivals =
            earlier.iter().filter(|w| w.table() == Some(tag) && w.mode & wait.conflicts != 0);
        holders.chain(rivals.map(|rival| rival.slot)).collect()
    }

    /// If the wait at `start` leads back to itself, the waits that were met on the way.
    fn find_cycle(&self, waits: &[Wait], start: usize, queue: bool) -> Option<Vec<usize>> {
        let (mut met, mut next, mut closed) = (vec![start], 0, false);
        while let Some(&index) = met.get(next) {
            next += 1;
            for slot in self.blockers(waits, index, queue) {
                closed |= slot == waits[start].slot;
                // One that has been woken will look for itself if it has to sleep again.
                if self.lockers[slot as usize].blocked.load(SeqCst) {
                    met.extend(position(waits, slot).filter(|index| !met.contains(index)));
                }
            }
        }
        closed.then_some(met)
    }
}

impl Session {
    /// The caller holds the lock of `waits`.
    pub(super) fn unblock(&self, wait: &Wait) {
        self.engine.locks.lockers[wait.slot as usize].blocked.store(false, SeqCst);
        self.engine.processes.slot(SlotId(wait.slot)).latch.set();
    }

    /// Sleeps until the wait at `index` is unblocked. On an error, it is taken off the list.
    fn sleep(&self, mut waits: ListGuard<'_, Wait>, index: usize) -> Result<()> {
        let locks = &self.engine.locks;
        let blocked = &locks.lockers[self.slot.0 as usize].blocked;
        blocked.store(true, SeqCst);
        if let Some(met) = locks.find_cycle(&waits, index, true) {
            if let Some(cycle) = locks.find_cycle(&waits, index, false) {
                // The cycle may not be real. Those that were moved here look again, and if it is,
                // one of them closes it.
                let moved_here = |&i: &usize| waits[i].presumed && waits[i].holder == self.slot.0;
                if cycle.iter().any(moved_here) {
                    let moved: Vec<usize> = (0..waits.len()).rev().filter(moved_here).collect();
                    moved.into_iter().for_each(|index| self.unblock(&waits.remove(index)));
                    let index = position(&waits, self.slot.0).expect("it was not moved");
                    return self.sleep(waits, index);
                }
                let error = self.deadlock(cycle.iter().map(|&index| waits[index].slot));
                waits.remove(index);
                blocked.store(false, SeqCst);
                return Err(error);
            }
            // Only the order of a queue closes the cycle, so give that order up.
            for index in met {
                if waits[index].table().is_some() {
                    waits[index].overtakes = true;
                    self.unblock(&waits[index]);
                }
            }
        }
        drop(waits);
        while blocked.load(SeqCst) {
            if let Err(error) = self.check_interrupts() {
                let mut waits = locks.waits.lock();
                position(&waits, self.slot.0).map(|index| waits.remove(index));
                blocked.store(false, SeqCst);
                return Err(error);
            }
            self.engine.processes.slot(self.slot).latch.wait(None);
        }
        Ok(())
    }

    fn deadlock(&self, slots: impl Iterator<Item = u32>) -> Error {
        let pid = |slot| self.engine.processes.slot(SlotId(slot)).pid.load(SeqCst).to_string();
        let pids = slots.map(pid).collect::<Vec<_>>().join(", ");
        Error::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
            .with_detail(format!("Processes {pids} wait for each other."))
            .with_hint("Retry the transaction. Locking in a fixed order avoids this.")
    }

    /// Calls `grant`, under the lock of `waits`, once nothing stands in the way.
    pub(super) fn queue_for_table(
        &self,
        wait: Wait,
        may_wait: bool,
        grant: impl FnOnce(),
    ) -> Result<bool> {
        let locks = &self.engine.locks;
        let mut waits = locks.waits.lock();
        waits.push(wait);
        loop {
            let index = position(&waits, wait.slot).expect("only its owner removes this wait");
            let free = locks.blockers(&waits, index, true).is_empty();
            if free || !may_wait {
                free.then(grant);
                waits.remove(index);
                return Ok(free);
            }
            self.sleep(waits, index)?;
            waits = locks.waits.lock();
        }
    }

    /// Waits, with no page held, until `xid` may have ended. The caller then looks again.
    ///
    /// A caller that names a row must go on to lock it, or else call [`Self::wake_row_waiters`].
    pub(in crate::storage) fn wait_for(&self, xid: Xid, row: Option<(u32, RowId)>) -> Result<()> {
        let (locks, running) = (&self.engine.locks, &self.engine.running);
        let mut waits = locks.waits.lock();
        let Some(holder) = running.slot_of(xid) else { return Ok(()) };
        locks.lockers[holder as usize].awaited.store(true, SeqCst);
        // The holder ends and then looks at the flag, so it either sees it or is gone by now.
        if running.slot_of(xid).is_none() {
            return Ok(());
        }
        let (file, object) = row.map_or((0, 0), |(file, id)| (file, id.to_bits()));
        let (slot, own) = (self.slot.0, self.txn.xid());
        waits.push(Wait { slot, holder, awaited: xid, own, object, file, ..Wait::new_zeroed() });
        let index = waits.len() - 1;
        self.sleep(waits, index)
    }

    /// Wakes those that wait for `xid`, which is or was this session's transaction. Of several
    /// that want one row only the first could have it, so the rest are left to wait for that one.
    pub(in crate::storage) fn wake_row_waiters(&self, xid: Xid) {
        let locks = &self.engine.locks;
        if !locks.lockers[self.slot.0 as usize].awaited.swap(false, SeqCst) {
            return;
        }
        let mut woken: Vec<Wait> = Vec::new();
        let mut waits = locks.waits.lock();
        let mut index = 0;
        while let Some(wait) = waits.get_mut(index) {
            let same_row =
                |w: &&Wait| w.file != 0 && (w.file, w.object) == (wait.file, wait.object);
            if wait.awaited != xid {
                index += 1;
            } else if let Some(first) = woken.iter().find(same_row) {
                (wait.awaited, wait.holder, wait.presumed) = (first.own, first.slot, true);
                locks.lockers[first.slot as usize].awaited.store(true, SeqCst);
                index += 1;
            } else {
                woken.push(waits.remove(index));
            }
        }
        for wait in &woken {
            locks.lockers[wait.slot as usize].blocked.store(false, SeqCst);
        }
        // A woken process may take over this processor, so the lock goes first.
        drop(waits);
        for wait in &woken {
            self.engine.processes.slot(SlotId(wait.slot)).latch.set();
        }
    }
}

//! Waiting for a table or for another transaction, and finding deadlocks.
//!
//! A cycle can only be closed by a process that starts to wait, so each looks for one just then and
//! nobody needs a timer for that.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::{LockManager, LockTag, SharedLocks};
use crate::error::{Error, Result, SqlState};
use crate::runtime::SlotId;
use crate::storage::files::FileId;
use crate::storage::row::RowId;
use crate::storage::shared::ListGuard;
use crate::storage::xid::Xid;

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct LockWait {
    slot: u32,
    /// The process that runs `awaited`.
    holder: u32,
    /// The transaction waited for, or none in a wait for a table.
    awaited: Xid,
    /// The waiter's transaction.
    own: Xid,
    /// The lock's tag, or the row that the waiter means to lock.
    object: u64,
    /// That row's file, or zero if there is no such row.
    file: u32,
    mode: u8,
    conflicts: u8,
    /// It does not yield to earlier waits.
    overtakes: bool,
    /// It was requeued behind `holder`, the first waiter for its row, which may not have got it.
    requeued: bool,
}

impl LockWait {
    pub fn for_table(slot: u32, tag: LockTag, mode: u8, conflicts: u8, overtakes: bool) -> Self {
        Self { slot, object: tag.0, mode, conflicts, overtakes, ..Self::new_zeroed() }
    }

    pub fn table(&self) -> Option<LockTag> {
        (self.awaited == Xid::NONE).then_some(LockTag(self.object))
    }
}

fn lock_timeout() -> Error {
    Error::new(SqlState::LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout")
}

fn position(waits: &[LockWait], slot: u32) -> Option<usize> {
    waits.iter().rposition(|wait| wait.slot == slot)
}

impl SharedLocks {
    /// The processes that the wait at `index` is behind: holders, and with `queue` earlier waits.
    fn blockers(&self, waits: &[LockWait], index: usize, queue: bool) -> Vec<u32> {
        let wait = &waits[index];
        let Some(tag) = wait.table() else { return vec![wait.holder] };
        let holders = (0..self.states.len() as u32).filter(|&slot| {
            slot != wait.slot && self.lists.modes_held(slot, tag) & wait.conflicts != 0
        });
        let earlier = &waits[..if queue && !wait.overtakes { index } else { 0 }];
        let rivals =
            earlier.iter().filter(|w| w.table() == Some(tag) && w.mode & wait.conflicts != 0);
        holders.chain(rivals.map(|rival| rival.slot)).collect()
    }

    /// If the wait at `start` leads back to itself, the waits that were met on the way.
    fn find_cycle(&self, waits: &[LockWait], start: usize, queue: bool) -> Option<Vec<usize>> {
        let (mut met, mut next, mut closed) = (vec![start], 0, false);
        while let Some(&index) = met.get(next) {
            next += 1;
            for slot in self.blockers(waits, index, queue) {
                closed |= slot == waits[start].slot;
                // One that has been woken will look for itself if it has to sleep again.
                if self.states[slot as usize].blocked.load(SeqCst) {
                    met.extend(position(waits, slot).filter(|index| !met.contains(index)));
                }
            }
        }
        closed.then_some(met)
    }
}

impl LockManager {
    /// For the waits of the statement that is about to run.
    pub(super) fn set_timeout(&self, timeout: Option<Duration>) {
        self.timeout.set(timeout);
        self.last_deadline.take();
    }

    fn new_deadline(&self) -> Option<Instant> {
        self.timeout.get().map(|timeout| Instant::now() + timeout)
    }

    /// The caller holds the lock of `waits`.
    pub(super) fn unblock(&self, wait: &LockWait) {
        self.shared.states[wait.slot as usize].blocked.store(false, SeqCst);
        self.shared.processes.slot(SlotId(wait.slot)).latch.set();
    }

    /// Sleeps until the wait at `index` is unblocked. On an error, it is taken off the list.
    fn sleep(
        &self,
        mut waits: ListGuard<'_, LockWait>,
        index: usize,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let locks = &*self.shared;
        let blocked = &locks.states[self.slot.0 as usize].blocked;
        blocked.store(true, SeqCst);
        if let Some(met) = locks.find_cycle(&waits, index, true) {
            if let Some(cycle) = locks.find_cycle(&waits, index, false) {
                // The cycle may not be real, because this process may not have the row for which
                // others were requeued behind it. They look again, and if the cycle is real, one of
                // them closes it.
                let requeued_here =
                    |&i: &usize| waits[i].requeued && waits[i].holder == self.slot.0;
                if cycle.iter().any(requeued_here) {
                    let moved: Vec<usize> = (0..waits.len()).rev().filter(requeued_here).collect();
                    moved.into_iter().for_each(|index| self.unblock(&waits.remove(index)));
                    let index = position(&waits, self.slot.0).expect("it was not moved");
                    return self.sleep(waits, index, deadline);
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
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let outcome = match left {
                Some(Duration::ZERO) => Err(lock_timeout()),
                _ => (self.interrupts)(),
            };
            if let Err(error) = outcome {
                let mut waits = locks.waits.lock();
                position(&waits, self.slot.0).map(|index| waits.remove(index));
                blocked.store(false, SeqCst);
                return Err(error);
            }
            self.shared.processes.slot(self.slot).latch.wait(left);
        }
        Ok(())
    }

    fn deadlock(&self, slots: impl Iterator<Item = u32>) -> Error {
        let pid = |slot| self.shared.processes.slot(SlotId(slot)).pid.load(SeqCst).to_string();
        let pids = slots.map(pid).collect::<Vec<_>>().join(", ");
        Error::new(SqlState::DEADLOCK_DETECTED, "deadlock detected")
            .with_detail(format!("Processes {pids} wait for each other."))
            .with_hint("Retry the transaction. Locking in a fixed order avoids this.")
    }

    /// Calls `grant`, under the lock of `waits`, once nothing stands in the way.
    pub(super) fn queue_for_table(
        &self,
        wait: LockWait,
        may_wait: bool,
        grant: impl FnOnce(),
    ) -> Result<bool> {
        let (locks, deadline) = (&*self.shared, self.new_deadline());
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
            self.sleep(waits, index, deadline)?;
            waits = locks.waits.lock();
        }
    }

    /// Read before the look that decides on a wait for a transaction.
    pub fn early_releases(&self) -> u64 {
        self.shared.early_releases.load(SeqCst)
    }

    /// Called when the transaction has given up rows or keys, but goes on.
    pub fn announce_early_release(&self) {
        self.shared.early_releases.fetch_add(1, SeqCst);
        self.wake_waiters();
    }

    /// Makes the transaction `own` wait until `xid` may have ended or given something up. `row` is
    /// what it means to lock.
    pub(super) fn wait_for_transaction(
        &self,
        own: Xid,
        xid: Xid,
        row: Option<(FileId, RowId)>,
        early_releases: u64,
    ) -> Result<()> {
        let (locks, running) = (&*self.shared, &*self.proc_array);
        if self.last_deadline.get().0 != xid {
            self.last_deadline.set((xid, self.new_deadline()));
        }
        let mut waits = locks.waits.lock();
        let Some(holder) = running.find(xid).map(|found| found.slot) else { return Ok(()) };
        locks.states[holder as usize].awaited.store(true, SeqCst);
        // The holder releases and then looks at the flag, so it either sees it or has released.
        if running.find(xid).is_none() || self.early_releases() != early_releases {
            return Ok(());
        }
        let (file, object) = row.map_or((0, 0), |(file, id)| (file.0, id.to_bits()));
        let slot = self.slot.0;
        waits.push(LockWait {
            slot,
            holder,
            awaited: xid,
            own,
            object,
            file,
            ..LockWait::new_zeroed()
        });
        let index = waits.len() - 1;
        self.sleep(waits, index, self.last_deadline.get().1)
    }

    /// Wakes those that wait for this process's transaction, or did until it ended. Of several
    /// that want one row only the first could have it, so the rest are requeued behind that one.
    pub fn wake_waiters(&self) {
        let locks = &*self.shared;
        if !locks.states[self.slot.0 as usize].awaited.swap(false, SeqCst) {
            return;
        }
        let mut woken: Vec<LockWait> = Vec::new();
        let mut waits = locks.waits.lock();
        let mut index = 0;
        while let Some(wait) = waits.get_mut(index) {
            let same_row =
                |w: &&LockWait| w.file != 0 && (w.file, w.object) == (wait.file, wait.object);
            if wait.table().is_some() || wait.holder != self.slot.0 {
                index += 1;
            } else if let Some(first) = woken.iter().find(same_row) {
                (wait.awaited, wait.holder, wait.requeued) = (first.own, first.slot, true);
                locks.states[first.slot as usize].awaited.store(true, SeqCst);
                index += 1;
            } else {
                woken.push(waits.remove(index));
            }
        }
        for wait in &woken {
            locks.states[wait.slot as usize].blocked.store(false, SeqCst);
        }
        // A woken process may take over this processor, so release the lock first.
        drop(waits);
        for wait in &woken {
            self.shared.processes.slot(SlotId(wait.slot)).latch.set();
        }
    }
}

//! Table locks, which are held until the transaction ends, and the short locks on index keys.
//!
//! Each process lists its own table locks in shared memory. To read or write a table it takes a
//! fast path, as in PostgreSQL: it adds to its list and checks that nobody holds or wants a strong
//! lock. So such processes share no cache line that changes. A process that wants a strong lock
//! raises a counter first, and then reads everybody's lists.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use super::ProcArray;
use super::waits::LockWait;
use crate::error::{Error, Result, SqlState};
use crate::ipc::{Mutex, MutexGuard};
use crate::runtime::{ProcessTable, SlotId};
use crate::shmem::{Arena, Shared};
use crate::storage::shared::LockedList;
use crate::storage::{FileId, InterruptCheck, TableId, crc};

const MAX_LOCKS: usize = 1024;
/// Lists are interleaved in runs of one cache line, so that memory is touched only as they grow.
const RUN: usize = 8;
const PARTITIONS: usize = 1024;
const KEY_LOCKS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum TableLockMode {
    Read = 1,
    Write = 2,
    /// Shuts out other vacuums and changes to the definition.
    Vacuum = 4,
    /// Shuts out all but readers.
    Define = 8,
    Exclusive = 16,
}

impl TableLockMode {
    /// The set of modes that it cannot be held beside.
    fn conflicts(self) -> u8 {
        let from = |weakest: Self| !(weakest as u8 - 1);
        match self {
            Self::Read => from(Self::Exclusive),
            Self::Write => from(Self::Define),
            Self::Vacuum => from(Self::Vacuum),
            Self::Define => from(Self::Write),
            Self::Exclusive => from(Self::Read),
        }
    }
}

const STRONG_MODES: u8 = TableLockMode::Define as u8 | TableLockMode::Exclusive as u8;

/// What is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockTag(pub(super) u64);

impl LockTag {
    pub fn table(id: TableId) -> Self {
        Self(id.into())
    }

    /// The right to create a relation of this name. A collision only costs a wait.
    pub fn name(name: &str) -> Self {
        Self(1 << 32 | u64::from(crc::of(name.as_bytes())))
    }
}

#[derive(Clone, Copy)]
struct HeldLock {
    tag: LockTag,
    modes: u8,
}

#[derive(FromZeros)]
#[repr(C, align(64))]
pub(super) struct ProcessLockState {
    /// The length of its list of locks. Only the owner changes it.
    held: AtomicU32,
    /// It sleeps until this is cleared. Changes under the lock of `waits`.
    pub blocked: AtomicBool,
    /// Another process may be waiting for its transaction to end.
    pub awaited: AtomicBool,
}

/// The side of the lock manager that all processes share.
pub struct SharedLocks {
    pub(super) processes: ProcessTable,
    pub(super) states: Shared<[ProcessLockState]>,
    /// Each entry is a tag, shifted left by 8 bits, and a set of modes.
    lists: Shared<[AtomicU64]>,
    /// For each partition of the tags, how many transactions hold or want a strong mode.
    strong: Shared<[AtomicU32]>,
    /// In order of arrival.
    pub(super) waits: LockedList<LockWait>,
    /// How many of the waits are for table locks.
    table_waits: Shared<AtomicU32>,
    keys: Shared<[Mutex<()>]>,
}

impl SharedLocks {
    pub fn new(arena: &Arena, processes: ProcessTable) -> io::Result<Self> {
        let slots = processes.len();
        Ok(Self {
            states: arena.zeroed(slots)?,
            lists: arena.zeroed(slots * MAX_LOCKS)?,
            strong: arena.zeroed(PARTITIONS)?,
            waits: LockedList::new(arena, slots)?,
            table_waits: arena.place(AtomicU32::new(0))?,
            keys: arena.place_slice(KEY_LOCKS, |_| Mutex::new(()))?,
            processes,
        })
    }

    #[cfg(test)]
    pub fn sleepers(&self) -> usize {
        let _waits = self.waits.lock();
        self.states.iter().filter(|state| state.blocked.load(SeqCst)).count()
    }

    fn entry(&self, slot: u32, index: usize) -> &AtomicU64 {
        &self.lists[(index / RUN * self.states.len() + slot as usize) * RUN + index % RUN]
    }

    fn strong(&self, tag: LockTag) -> &AtomicU32 {
        &self.strong[tag.0 as usize % PARTITIONS]
    }

    pub(super) fn modes_held(&self, slot: u32, tag: LockTag) -> u8 {
        let count = self.states[slot as usize].held.load(SeqCst) as usize;
        let mut entries = (0..count).map(|index| self.entry(slot, index).load(SeqCst));
        entries.find(|entry| entry >> 8 == tag.0).map_or(0, |entry| entry as u8)
    }

    /// This store and the caller's later load of `strong` are SeqCst. So are a strong locker's
    /// increment and its later scan of the lists. At least one of the two therefore sees the other.
    fn publish(&self, slot: u32, index: usize, lock: HeldLock) {
        self.entry(slot, index).store(lock.tag.0 << 8 | u64::from(lock.modes), SeqCst);
        let held = &self.states[slot as usize].held;
        if held.load(Relaxed) as usize == index {
            held.store(index as u32 + 1, SeqCst);
        }
    }
}

/// One process's locks and waits.
pub struct LockManager {
    pub(super) shared: Arc<SharedLocks>,
    pub(super) proc_array: Arc<ProcArray>,
    pub(super) slot: SlotId,
    pub(super) interrupts: InterruptCheck,
    /// A private copy of this process's list.
    held: RefCell<Vec<HeldLock>>,
}

impl LockManager {
    pub fn new(
        shared: &Arc<SharedLocks>,
        proc_array: &Arc<ProcArray>,
        slot: SlotId,
        interrupts: InterruptCheck,
    ) -> Self {
        let (shared, proc_array) = (Arc::clone(shared), Arc::clone(proc_array));
        Self { shared, proc_array, slot, interrupts, held: RefCell::default() }
    }

    /// Makes the search for other rows with a key and the insertion of its index entry one step,
    /// although they may span pages. A process takes one at a time, and only with no page held.
    pub fn lock_key(&self, index: FileId, key: &[u8]) -> MutexGuard<'_, ()> {
        self.shared.keys[crc::append(index.0, key) as usize % KEY_LOCKS].lock()
    }

    pub fn lock_table(&self, tag: LockTag, mode: TableLockMode) -> Result<()> {
        self.acquire(tag, mode, true).map(drop)
    }

    pub fn try_lock_table(&self, tag: LockTag, mode: TableLockMode) -> Result<bool> {
        self.acquire(tag, mode, false)
    }

    fn acquire(&self, tag: LockTag, mode: TableLockMode, may_wait: bool) -> Result<bool> {
        let (locks, slot) = (&*self.shared, self.slot.0);
        let (index, before) = {
            let mut held = self.held.borrow_mut();
            let index = held.iter().position(|lock| lock.tag == tag).unwrap_or(held.len());
            if index == MAX_LOCKS {
                let message = format!("a transaction can hold at most {MAX_LOCKS} table locks");
                return Err(Error::new(SqlState::OUT_OF_MEMORY, message)
                    .with_hint("Use fewer tables in each transaction."));
            }
            if index == held.len() {
                held.push(HeldLock { tag, modes: 0 });
            }
            (index, held[index])
        };
        if before.modes & (mode as u8 | TableLockMode::Exclusive as u8) != 0 {
            return Ok(true);
        }
        let after = HeldLock { tag, modes: before.modes | mode as u8 };
        if matches!(mode, TableLockMode::Read | TableLockMode::Write) {
            locks.publish(slot, index, after);
            if locks.strong(tag).load(SeqCst) == 0 {
                self.held.borrow_mut()[index] = after;
                return Ok(true);
            }
        }
        locks.publish(slot, index, before);
        // A strong locker may have seen the entry that was just withdrawn.
        self.wake_table_waiters(|other| other == tag);

        let turns_strong = before.modes & STRONG_MODES == 0 && after.modes & STRONG_MODES != 0;
        if turns_strong {
            locks.strong(tag).fetch_add(1, SeqCst);
        }
        locks.table_waits.fetch_add(1, SeqCst);
        // A process that already has a lock on the table goes first: the queue may wait for it.
        let wait = LockWait::for_table(slot, tag, mode as u8, mode.conflicts(), before.modes != 0);
        let granted = self.queue_for_table(wait, may_wait, || locks.publish(slot, index, after));
        locks.table_waits.fetch_sub(1, SeqCst);
        if granted == Ok(true) {
            self.held.borrow_mut()[index] = after;
        } else {
            if turns_strong {
                locks.strong(tag).fetch_sub(1, SeqCst);
            }
            self.wake_table_waiters(|other| other == tag);
        }
        granted
    }

    pub fn release_table_locks(&self) {
        let locks = &*self.shared;
        let mut held = self.held.borrow_mut();
        if held.is_empty() {
            return;
        }
        locks.states[self.slot.0 as usize].held.store(0, SeqCst);
        for lock in held.iter().filter(|lock| lock.modes & STRONG_MODES != 0) {
            locks.strong(lock.tag).fetch_sub(1, SeqCst);
        }
        self.wake_table_waiters(|tag| held.iter().any(|lock| lock.tag == tag));
        held.clear();
    }

    fn wake_table_waiters(&self, concerns: impl Fn(LockTag) -> bool) {
        let locks = &*self.shared;
        if locks.table_waits.load(SeqCst) > 0 {
            let waits = locks.waits.lock();
            let concerned = waits.iter().filter(|wait| wait.table().is_some_and(&concerns));
            concerned.for_each(|wait| self.unblock(wait));
        }
    }

    /// Whether some process waits for a lock on `tag`.
    pub fn is_awaited(&self, tag: LockTag) -> bool {
        let locks = &*self.shared;
        locks.table_waits.load(Relaxed) > 0
            && locks.waits.lock().iter().any(|wait| wait.table() == Some(tag))
    }
}

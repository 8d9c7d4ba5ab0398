//! Table locks, held until the transaction ends.
//!
//! Each process lists its own locks in shared memory. To read or write a table it adds to that list
//! and checks that no stronger lock is about, so such processes share no cache line that changes.
//! A stronger lock announces itself first, and then reads everybody's lists.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use super::waits::Wait;
use crate::error::{Error, Result, SqlState};
use crate::shmem::{Arena, Shared};
use crate::storage::shared::LockedList;
use crate::storage::{Session, TableId, crc};

const MAX_LOCKS: usize = 1024;
/// Lists are interleaved in runs of one cache line, so that memory is touched only as they grow.
const RUN: usize = 8;
const PARTITIONS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum LockMode {
    Read = 1,
    Write = 2,
    /// Shuts out other vacuums and changes to the definition.
    Vacuum = 4,
    /// Shuts out all but readers.
    Define = 8,
    Exclusive = 16,
}

impl LockMode {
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

const STRONG_MODES: u8 = LockMode::Define as u8 | LockMode::Exclusive as u8;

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
pub struct Held {
    tag: LockTag,
    modes: u8,
}

#[derive(FromZeros)]
#[repr(C, align(64))]
pub(super) struct Locker {
    /// The length of its list of locks. Only the owner changes it.
    held: AtomicU32,
    /// It sleeps until this is cleared. Changes under the lock of `waits`.
    pub blocked: AtomicBool,
    /// Another process may be waiting for its transaction to end.
    pub awaited: AtomicBool,
}

pub struct Locks {
    pub(super) lockers: Shared<[Locker]>,
    /// A tag above a byte of modes.
    lists: Shared<[AtomicU64]>,
    /// For each partition of the tags, how many transactions hold or want a strong mode.
    strong: Shared<[AtomicU32]>,
    /// In order of arrival.
    pub(super) waits: LockedList<Wait>,
    /// How many of the waits are for table locks.
    table_waits: Shared<AtomicU32>,
}

impl Locks {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        Ok(Self {
            lockers: arena.zeroed(slots)?,
            lists: arena.zeroed(slots * MAX_LOCKS)?,
            strong: arena.zeroed(PARTITIONS)?,
            waits: LockedList::new(arena, slots)?,
            table_waits: arena.place(AtomicU32::new(0))?,
        })
    }

    #[cfg(test)]
    pub fn sleepers(&self) -> usize {
        let _waits = self.waits.lock();
        self.lockers.iter().filter(|locker| locker.blocked.load(SeqCst)).count()
    }

    fn entry(&self, slot: u32, index: usize) -> &AtomicU64 {
        &self.lists[(index / RUN * self.lockers.len() + slot as usize) * RUN + index % RUN]
    }

    fn strong(&self, tag: LockTag) -> &AtomicU32 {
        &self.strong[tag.0 as usize % PARTITIONS]
    }

    pub(super) fn modes_held(&self, slot: u32, tag: LockTag) -> u8 {
        let count = self.lockers[slot as usize].held.load(SeqCst) as usize;
        let mut entries = (0..count).map(|index| self.entry(slot, index).load(SeqCst));
        entries.find(|entry| entry >> 8 == tag.0).map_or(0, |entry| entry as u8)
    }

    /// The store and the later load of `strong` are both SeqCst, as are
    /// a strong locker's increment and its later scan, so at least one sees the other.
    fn publish(&self, slot: u32, index: usize, lock: Held) {
        self.entry(slot, index).store(lock.tag.0 << 8 | u64::from(lock.modes), SeqCst);
        let held = &self.lockers[slot as usize].held;
        if held.load(Relaxed) as usize == index {
            held.store(index as u32 + 1, SeqCst);
        }
    }
}

impl Session {
    pub(in crate::storage) fn lock_table(&self, tag: LockTag, mode: LockMode) -> Result<()> {
        self.acquire(tag, mode, true).map(drop)
    }

    pub(in crate::storage) fn try_lock_table(&self, tag: LockTag, mode: LockMode) -> Result<bool> {
        self.acquire(tag, mode, false)
    }

    fn acquire(&self, tag: LockTag, mode: LockMode, may_wait: bool) -> Result<bool> {
        let (locks, slot) = (&self.engine.locks, self.slot.0);
        let (index, before) = {
            let mut held = self.txn.locks.borrow_mut();
            let index = held.iter().position(|lock| lock.tag == tag).unwrap_or(held.len());
            if index == MAX_LOCKS {
                let message = format!("a transaction can hold at most {MAX_LOCKS} table locks");
                return Err(Error::new(SqlState::OUT_OF_MEMORY, message)
                    .with_hint("Use fewer tables in each transaction."));
            }
            if index == held.len() {
                held.push(Held { tag, modes: 0 });
            }
            (index, held[index])
        };
        if before.modes & (mode as u8 | LockMode::Exclusive as u8) != 0 {
            return Ok(true);
        }
        let after = Held { tag, modes: before.modes | mode as u8 };
        if matches!(mode, LockMode::Read | LockMode::Write) {
            locks.publish(slot, index, after);
            if locks.strong(tag).load(SeqCst) == 0 {
                self.txn.locks.borrow_mut()[index] = after;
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
        // One that holds the table already goes first, since those in the queue may wait for it.
        let wait = Wait::for_table(slot, tag, mode as u8, mode.conflicts(), before.modes != 0);
        let granted = self.queue_for_table(wait, may_wait, || locks.publish(slot, index, after));
        locks.table_waits.fetch_sub(1, SeqCst);
        if granted == Ok(true) {
            self.txn.locks.borrow_mut()[index] = after;
        } else {
            if turns_strong {
                locks.strong(tag).fetch_sub(1, SeqCst);
            }
            self.wake_table_waiters(|other| other == tag);
        }
        granted
    }

    pub(in crate::storage) fn release_table_locks(&self) {
        let locks = &self.engine.locks;
        let mut held = self.txn.locks.borrow_mut();
        if held.is_empty() {
            return;
        }
        locks.lockers[self.slot.0 as usize].held.store(0, SeqCst);
        for lock in held.iter().filter(|lock| lock.modes & STRONG_MODES != 0) {
            locks.strong(lock.tag).fetch_sub(1, SeqCst);
        }
        self.wake_table_waiters(|tag| held.iter().any(|lock| lock.tag == tag));
        held.clear();
    }

    fn wake_table_waiters(&self, concerns: impl Fn(LockTag) -> bool) {
        let locks = &self.engine.locks;
        if locks.table_waits.load(SeqCst) > 0 {
            let waits = locks.waits.lock();
            let concerned = waits.iter().filter(|wait| wait.table().is_some_and(&concerns));
            concerned.for_each(|wait| self.unblock(wait));
        }
    }

    pub(in crate::storage) fn is_lock_wanted(&self, tag: LockTag) -> bool {
        let locks = &self.engine.locks;
        locks.table_waits.load(Relaxed) > 0
            && locks.waits.lock().iter().any(|wait| wait.table() == Some(tag))
    }
}

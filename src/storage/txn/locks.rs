//! Table locks, which are held until the transaction ends, and the short locks on index keys.
//!
//! Each process lists its own table locks in shared memory. To read or write a table it takes a
//! fast path, as in PostgreSQL: it adds to its list and checks that nobody holds or wants a strong
//! lock. So such processes share no cache line that changes. A process that wants a strong lock
//! raises a counter first, and then reads everybody's lists.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::ProcArray;
use super::key_share::KEY_SHARE;
use super::lock_lists::{HeldLock, LockLists, OwnLocks};
use super::waits::LockWait;
use crate::error::Result;
use crate::ipc::{Mutex, MutexGuard};
use crate::runtime::{ProcessTable, SlotId};
use crate::shmem::{Arena, Shared};
use crate::storage::buffers::InterruptCheck;
use crate::storage::crc;
use crate::storage::definition::{IndexId, TableId};
use crate::storage::files::FileId;
use crate::storage::shared::LockedList;
use crate::storage::xid::Xid;

const PARTITIONS: usize = 1024;
const KEY_SHARE_PARTITIONS: usize = 16_384;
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

/// What is locked. It has 56 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockTag(pub(super) u64);

impl LockTag {
    pub fn table(id: TableId) -> Self {
        Self(id.into())
    }

    /// The right to create a relation of this name. A collision only costs a wait.
    pub fn name(name: &str) -> Self {
        Self(1 << 32 | u64::from(crc::of(name.as_bytes())))
    }

    /// For a key-share lock on every row of a table.
    pub fn all_keys(table: TableId) -> Self {
        Self(2 << 32 | u64::from(table))
    }

    /// For a key-share lock on one key of a unique index. A collision only costs a wait.
    pub fn key(index: IndexId, key: &[u8]) -> Self {
        Self(1 << 55 | u64::from(index % (1 << 23)) << 32 | u64::from(crc::append(index, key)))
    }
}

#[derive(FromZeros)]
#[repr(C, align(64))]
pub(super) struct ProcessLockState {
    /// It sleeps until this is cleared. Changes under the lock of `waits`.
    pub blocked: AtomicBool,
    /// Another process may be waiting for its transaction to end.
    pub awaited: AtomicBool,
}

/// The side of the lock manager that all processes share.
pub struct SharedLocks {
    pub(super) processes: ProcessTable,
    pub(super) states: Shared<[ProcessLockState]>,
    pub(super) lists: LockLists,
    /// For each partition of the tags, how many strong locks are held or wanted.
    strong: Shared<[AtomicU32]>,
    /// For each partition of the tags, how many key-share locks are held.
    key_sharers: Shared<[AtomicU32]>,
    /// Counts the times that a transaction has given up rows or keys before its end.
    pub(super) early_releases: Shared<AtomicU64>,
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
            lists: LockLists::new(arena, slots)?,
            strong: arena.zeroed(PARTITIONS)?,
            key_sharers: arena.zeroed(KEY_SHARE_PARTITIONS)?,
            early_releases: arena.place(AtomicU64::new(0))?,
            waits: LockedList::new(arena, slots)?,
            table_waits: arena.place(AtomicU32::new(0))?,
            keys: arena.place_slice(KEY_LOCKS, |_| Mutex::new(()))?,
            processes,
        })
    }

    /// The process ids of those that sleep in a wait.
    pub fn sleepers(&self) -> Vec<u32> {
        let _waits = self.waits.lock();
        let sleeping =
            (0..).zip(self.states.iter()).filter(|(_, state)| state.blocked.load(SeqCst));
        sleeping.map(|(slot, _)| self.processes.slot(SlotId(slot)).pid.load(SeqCst)).collect()
    }

    fn strong(&self, tag: LockTag) -> &AtomicU32 {
        &self.strong[tag.0 as usize % PARTITIONS]
    }

    pub(super) fn key_sharers(&self, tag: LockTag) -> &AtomicU32 {
        &self.key_sharers[tag.0 as usize % KEY_SHARE_PARTITIONS]
    }
}

/// One process's locks and waits.
pub struct LockManager {
    pub(super) shared: Arc<SharedLocks>,
    pub(super) proc_array: Arc<ProcArray>,
    pub(super) slot: SlotId,
    pub(super) interrupts: InterruptCheck,
    pub(super) own: RefCell<OwnLocks>,
    /// The longest wait for one lock.
    pub(super) timeout: Cell<Option<Duration>>,
    /// The transaction last waited for, and when that wait times out. A process that is woken and
    /// has to wait for it again keeps that deadline.
    pub(super) last_deadline: Cell<(Xid, Option<Instant>)>,
}

impl LockManager {
    pub fn new(
        shared: &Arc<SharedLocks>,
        proc_array: &Arc<ProcArray>,
        slot: SlotId,
        interrupts: InterruptCheck,
    ) -> Self {
        let (shared, proc_array) = (Arc::clone(shared), Arc::clone(proc_array));
        let own = RefCell::new(OwnLocks::new(&shared.lists, slot.0));
        let (timeout, last_deadline) = Default::default();
        Self { shared, proc_array, slot, interrupts, own, timeout, last_deadline }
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
        let mut own = self.own.borrow_mut();
        let held = own.modes(tag);
        if held & (mode as u8 | TableLockMode::Exclusive as u8) != 0 {
            return Ok(true);
        }
        own.reserve(1)?;
        let lock = HeldLock { tag, mode: mode as u8 };
        if matches!(mode, TableLockMode::Read | TableLockMode::Write) {
            let count = own.len();
            own.push(lock);
            if locks.strong(tag).load(SeqCst) == 0 {
                return Ok(true);
            }
            // A strong locker may have seen the entry that is withdrawn.
            own.truncate(count, |_| self.wake_table_waiters(|other| other == tag));
        }

        let is_strong = lock.mode & STRONG_MODES != 0;
        if is_strong {
            locks.strong(tag).fetch_add(1, SeqCst);
        }
        locks.table_waits.fetch_add(1, SeqCst);
        // A process that already has a lock on the table goes first: the queue may wait for it.
        let wait = LockWait::for_table(slot, tag, lock.mode, mode.conflicts(), held != 0);
        let granted = self.queue_for_table(wait, may_wait, || own.push(lock));
        locks.table_waits.fetch_sub(1, SeqCst);
        if granted != Ok(true) {
            if is_strong {
                locks.strong(tag).fetch_sub(1, SeqCst);
            }
            self.wake_table_waiters(|other| other == tag);
        }
        granted
    }

    /// How many locks this process holds.
    pub fn count(&self) -> usize {
        self.own.borrow().len()
    }

    /// Releases all but the first `kept` locks.
    pub fn release_after(&self, kept: usize) {
        let (locks, mut own) = (&*self.shared, self.own.borrow_mut());
        own.truncate(kept, |released| {
            for lock in released {
                if lock.mode & STRONG_MODES != 0 {
                    locks.strong(lock.tag).fetch_sub(1, SeqCst);
                } else if lock.mode == KEY_SHARE {
                    locks.key_sharers(lock.tag).fetch_sub(1, SeqCst);
                }
            }
            self.wake_table_waiters(|tag| released.iter().any(|lock| lock.tag == tag));
        });
        own.shrink_to_fit();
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

//! PostgreSQL's buffer descriptors, and how one is retired and restored.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{hint, thread};

use pgrx::pg_sys::{self, BufferDesc, LWLock, LWLockMode};

use self::word::{AtomicWord, Word};
use super::Page;
use super::worker::{Transaction, Worker};
use crate::size::Size;

#[cfg(not(feature = "pg19"))]
mod word {
    pub type Word = u32;
    pub type AtomicWord = std::sync::atomic::AtomicU32;
}
#[cfg(feature = "pg19")]
mod word {
    pub type Word = u64;
    pub type AtomicWord = std::sync::atomic::AtomicU64;
}

// The bits of the state that are used here are the same in every version. The bindings for 19 lack them.
const ONE_PIN: Word = 1;
const PINS: Word = (1 << 18) - 1;
const ONE_USE: Word = 1 << 18;
const USAGE: Word = 15 << 18;
const LOCKED: Word = 1 << 22;
const DIRTY: Word = 1 << 23;
const TAG_VALID: Word = 1 << 25;
#[cfg(not(feature = "pg19"))]
const _: () = assert!(
    PINS == pg_sys::BUF_REFCOUNT_MASK
        && USAGE == pg_sys::BUF_USAGECOUNT_MASK
        && LOCKED == pg_sys::BM_LOCKED
        && DIRTY == pg_sys::BM_DIRTY
        && TAG_VALID == pg_sys::BM_TAG_VALID
);

// These raise no error short of a PANIC, and a shrink calls them for each buffer.
unsafe extern "C" {
    fn LockBufHdr(descriptor: *mut BufferDesc) -> Word;
    fn BufTableHashCode(tag: *const [u32; 5]) -> u32;
    fn BufTableLookup(tag: *const [u32; 5], hash: u32) -> i32;
    fn LWLockRelease(lock: *mut LWLock);
}

/// A descriptor's flags, usage count and pin count, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(Word);

impl State {
    pub const MAX_USAGE: u32 = pg_sys::BM_MAX_USAGE_COUNT;
    /// No page and no pin.
    pub const FREE: Self = Self(0);
    /// No page, and one pin that belongs to no process. A buffer that a backend has just taken looks
    /// the same but for its usage count, which is then 0 or 1.
    pub const RETIRED: Self = Self(ONE_PIN + Self::MAX_USAGE as Word * ONE_USE);

    pub fn has_page(self) -> bool {
        self.0 & TAG_VALID != 0
    }

    pub fn is_dirty(self) -> bool {
        self.0 & DIRTY != 0
    }

    /// By a process.
    pub fn is_pinned(self) -> bool {
        self.0 & PINS != 0 && self != Self::RETIRED
    }

    pub fn usage(self) -> u32 {
        u32::from(((self.0 & USAGE) / ONE_USE) as u8)
    }
}

/// The descriptors of all the buffers up to the ceiling, whatever this process's `NBuffers` is.
#[derive(Clone, Copy)]
pub struct Descriptors {
    count: u32,
}

impl Descriptors {
    /// In the postmaster, as it makes shared memory.
    pub(super) fn of_new_shared_memory() -> Self {
        // SAFETY: a global.
        Self { count: unsafe { pg_sys::NBuffers } as u32 }
    }

    pub fn ceiling(self) -> Size {
        Size(self.count)
    }

    pub fn get(self, index: u32) -> Buffer {
        assert!(index < self.count);
        Buffer(index)
    }

    pub fn range(self, indexes: Range<u32>) -> impl DoubleEndedIterator<Item = Buffer> + use<> {
        assert!(indexes.end <= self.count);
        indexes.map(Buffer)
    }

    /// Retires the buffers beyond `size`, before any process has used one.
    pub(super) fn start_at(self, size: Size) {
        for buffer in self.range(size.0..self.count) {
            buffer.word().store(State::RETIRED.0, Relaxed);
        }
        // The free list starts as all buffers in order. autoprewarm goes on until it is empty.
        #[cfg(not(feature = "pg19"))]
        for buffer in self.range(size.0 - 1..self.count) {
            let link = if buffer.0 < size.0 {
                pg_sys::FREENEXT_END_OF_LIST
            } else {
                pg_sys::FREENEXT_NOT_IN_LIST
            };
            // SAFETY: there is no other process yet.
            unsafe { (*buffer.descriptor()).freeNext = link };
        }
    }
}

/// What an attempt to retire a buffer has done. It fails if the buffer is pinned or dirty, has just
/// changed, or a lock is not free.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retirement {
    pub has_written: bool,
    pub has_evicted: bool,
    pub is_retired: bool,
}

/// The index of a shared buffer, from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(u32);

impl Buffer {
    pub fn index(self) -> u32 {
        self.0
    }

    fn descriptor(self) -> *mut BufferDesc {
        // SAFETY: `Descriptors` checked the index. The descriptor is the padded union's first member.
        unsafe { pg_sys::BufferDescriptors.add(self.0 as usize).cast() }
    }

    fn word(self) -> &'static AtomicWord {
        // SAFETY: PostgreSQL too uses only atomic operations on it.
        unsafe { AtomicWord::from_ptr(&raw mut (*self.descriptor()).state.value) }
    }

    fn tag(self) -> *mut [u32; 5] {
        // SAFETY: the descriptor is valid.
        unsafe { &raw mut (*self.descriptor()).tag }.cast()
    }

    /// Takes no lock, so it may be out of date at once.
    pub fn state(self) -> State {
        State(self.word().load(Relaxed) & !LOCKED)
    }

    /// Like a pin, this fails while the header is locked.
    fn exchange(self, seen: State, new: State) -> bool {
        self.word().compare_exchange(seen.0, new.0, AcqRel, Relaxed).is_ok()
    }

    /// Takes no lock, so it may be torn. It is good for statistics, and as a guess to check later.
    pub fn likely_page(self) -> Page {
        // SAFETY: the descriptor is in shared memory, and any bits make a tag.
        Page::from_tag(unsafe { self.tag().read_volatile() })
    }

    /// The first word of the page, which changes with each change that is logged. Takes no lock.
    pub fn likely_lsn_if_dirty(self, _: Worker) -> Option<u64> {
        self.state().is_dirty().then(|| {
            // SAFETY: a buffer that holds a page is mapped (rule 1), and only this process could retire it (rule 3).
            unsafe {
                pg_sys::BufferBlocks
                    .add(Size(self.0).bytes() as usize)
                    .cast::<u64>()
                    .read_volatile()
            }
        })
    }

    pub fn page(self) -> Option<Page> {
        self.lock_header().page()
    }

    fn lock_header(self) -> Header {
        // SAFETY: the descriptor is valid.
        Header { buffer: self, state: State(unsafe { LockBufHdr(self.descriptor()) } & !LOCKED) }
    }

    /// Takes one from the usage count, unless the state is no longer `seen`.
    pub fn lower_usage(self, seen: State) -> bool {
        seen.has_page() && seen.usage() > 0 && self.exchange(seen, State(seen.0 - ONE_USE))
    }

    /// Lets PostgreSQL use a retired buffer. Every process must count it among its buffers (rule 1).
    pub fn restore(self) {
        while self.state() == State::RETIRED && !self.exchange(State::RETIRED, State::FREE) {
            // Only to wait, as PostgreSQL does, for whoever has it locked.
            drop(self.lock_header());
        }
    }

    /// Retires a buffer that is neither pinned nor dirty (rule 2). It waits for nobody.
    pub fn retire(self, _: &Transaction) -> Retirement {
        let state = self.state();
        if state.is_pinned() || state.is_dirty() {
            Retirement::default()
        } else if state.has_page() {
            let entry = Entry::of(self.likely_page());
            entry.try_locked(|| self.evict(&entry)).unwrap_or_default()
        } else {
            Retirement { is_retired: self.exchange(state, State::RETIRED), ..Default::default() }
        }
    }

    /// The same for a buffer that may be dirty.
    pub fn write_and_retire(self, transaction: &Transaction) -> Retirement {
        self.after_writing(transaction, || self.retire(transaction))
    }

    /// The same for a page that is pinned and dirtied again too often for that to succeed. It keeps
    /// new lookups out of the page's partition for `patience`, and then for the write.
    pub fn retire_busy(self, patience: Duration, transaction: &Transaction) -> Retirement {
        let (entry, start) = (Entry::of(self.likely_page()), Instant::now());
        let once_unpinned = || {
            while self.state().is_pinned() && start.elapsed() < patience {
                thread::sleep(patience / 50);
            }
            self.after_writing(transaction, || self.evict(&entry))
        };
        loop {
            match entry.try_locked(once_unpinned) {
                None if start.elapsed() < patience => hint::spin_loop(),
                tried => return tried.unwrap_or_default(),
            }
        }
    }

    fn after_writing(self, within: &Transaction, retire: impl Fn() -> Retirement) -> Retirement {
        let state = self.state();
        let has_written = state.is_dirty() && !state.is_pinned() && self.write(within);
        Retirement { has_written, ..retire() }
    }

    /// With the entry's partition locked.
    fn evict(self, entry: &Entry) -> Retirement {
        let header = self.lock_header();
        if header.page() != Some(entry.page) || header.state.is_pinned() || header.state.is_dirty()
        {
            return Retirement::default();
        }
        // SAFETY: nobody has a pin, and while the header is locked nobody can get one. So nobody else
        // writes the state, and the disk has the page.
        unsafe {
            self.tag().write(Page::NONE.tag());
            self.word().store(State::RETIRED.0 | LOCKED, Relaxed);
            drop(header);
            pg_sys::BufTableDelete(entry.page.tag().as_mut_ptr().cast(), entry.hash);
        }
        Retirement { has_written: false, has_evicted: true, is_retired: true }
    }

    /// Writes the page as a backend does, WAL first (rule 5). Returns false at once if the page has
    /// gone or is locked.
    fn write(self, _: &Transaction) -> bool {
        #[cfg(feature = "pg15")]
        type Relation = pg_sys::RelFileNode;
        #[cfg(not(feature = "pg15"))]
        type Relation = pg_sys::RelFileLocator;

        let Some(Page { fork: [space, database, relation, fork], block }) = self.page() else {
            return false;
        };
        let number = self.0 as pg_sys::Buffer + 1;
        // SAFETY: a relation is those three oids. The transaction owns the pin, and after an error its
        // abort frees that and the lock.
        unsafe {
            let relation = std::mem::transmute::<[u32; 3], Relation>([space, database, relation]);
            if !pg_sys::ReadRecentBuffer(relation, fork as i32, block, number) {
                return false;
            }
            let is_locked = pg_sys::ConditionalLockBuffer(number);
            if is_locked {
                pg_sys::FlushOneBuffer(number);
                pg_sys::UnlockReleaseBuffer(number);
            } else {
                pg_sys::ReleaseBuffer(number);
            }
            is_locked
        }
    }

    /// False if the buffer holds a page that the lookup table does not map to it.
    pub fn agrees_with_lookup_table(self) -> bool {
        let Some(page) = self.page() else { return true };
        let entry = Entry::of(page);
        // SAFETY: the lookup has the partition's lock, and the tag cannot change without that either.
        unsafe {
            pg_sys::LWLockAcquire(entry.partition_lock(), LWLockMode::LW_SHARED);
            let agrees = self.page() != Some(page)
                || BufTableLookup(&page.tag(), entry.hash) == self.0 as i32;
            LWLockRelease(entry.partition_lock());
            agrees
        }
    }
}

/// A locked header. It is a spinlock: call nothing that waits or fails while holding it.
struct Header {
    buffer: Buffer,
    state: State,
}

impl Header {
    fn page(&self) -> Option<Page> {
        self.state.has_page().then(|| self.buffer.likely_page())
    }
}

impl Drop for Header {
    /// Not a plain store: from PostgreSQL 19, others drop their pins without taking the lock.
    fn drop(&mut self) {
        self.buffer.word().fetch_and(!LOCKED, Release);
    }
}

/// A page's place in the lookup table.
struct Entry {
    page: Page,
    hash: u32,
}

impl Entry {
    fn of(page: Page) -> Self {
        // SAFETY: it only reads the tag.
        Self { page, hash: unsafe { BufTableHashCode(&page.tag()) } }
    }

    /// PostgreSQL's inline `BufMappingPartitionLock`.
    fn partition_lock(&self) -> *mut LWLock {
        let index =
            pg_sys::BUFFER_MAPPING_LWLOCK_OFFSET + self.hash % pg_sys::NUM_BUFFER_PARTITIONS;
        // SAFETY: the array has a lock for each partition, as the padded union's first member.
        unsafe { pg_sys::MainLWLockArray.add(index as usize).cast() }
    }

    /// `None` if the partition's lock is not free. After an error, the transaction's abort releases it.
    fn try_locked<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let lock = self.partition_lock();
        // SAFETY: the lock is released only if it was acquired.
        unsafe {
            pg_sys::LWLockConditionalAcquire(lock, LWLockMode::LW_EXCLUSIVE).then(|| {
                let result = work();
                LWLockRelease(lock);
                result
            })
        }
    }
}

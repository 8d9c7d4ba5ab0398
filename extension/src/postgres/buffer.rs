//! One of PostgreSQL's buffer descriptors, and the locks that go with it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

use pgrx::pg_sys::{self, BufferDesc, BufferTag, LWLock, LWLockMode};

use super::process::Transaction;

// It raises no error short of a PANIC, so it can do without the cost of pgrx's guard.
unsafe extern "C" {
    fn LockBufHdr(descriptor: *mut BufferDesc) -> u32;
}

/// The index of a shared buffer, from zero. It exists only once the descriptors do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer(u32);

/// A descriptor's flags, usage count and pin count, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(u32);

impl State {
    /// No page and no pin.
    pub const FREE: Self = Self(0);
    /// No page, and one pin that belongs to no process.
    pub const RETIRED: Self = Self(pg_sys::BUF_REFCOUNT_ONE);

    pub fn has_page(self) -> bool {
        self.0 & pg_sys::BM_TAG_VALID != 0
    }

    pub fn is_dirty(self) -> bool {
        self.0 & pg_sys::BM_DIRTY != 0
    }

    pub fn is_pinned(self) -> bool {
        self.0 & pg_sys::BUF_REFCOUNT_MASK != 0
    }

    pub fn usage(self) -> u32 {
        (self.0 & pg_sys::BUF_USAGECOUNT_MASK) >> pg_sys::BUF_USAGECOUNT_SHIFT
    }

    /// Whether a backend that met the buffer on the free list would take it.
    pub fn is_reusable(self) -> bool {
        !self.is_pinned() && self.usage() == 0
    }
}

/// Which page a buffer holds.
#[derive(Clone, Copy)]
pub struct Tag(BufferTag);

impl Tag {
    /// The tablespace, database, relation and fork.
    pub fn file(&self) -> [u32; 4] {
        #[cfg(feature = "pg15")]
        let pg_sys::RelFileNode { spcNode: space, dbNode: database, relNode: relation } =
            self.0.rnode;
        #[cfg(not(feature = "pg15"))]
        let BufferTag { spcOid: space, dbOid: database, relNumber: relation, .. } = self.0;
        [space.into(), database.into(), relation.into(), self.0.forkNum as u32]
    }

    pub fn block(&self) -> u32 {
        self.0.blockNum
    }

    fn cleared() -> Self {
        let (fork, block) = (pg_sys::ForkNumber::InvalidForkNumber, pg_sys::InvalidBlockNumber);
        Self(BufferTag { forkNum: fork, blockNum: block, ..BufferTag::default() })
    }
}

impl PartialEq for Tag {
    fn eq(&self, other: &Self) -> bool {
        self.block() == other.block() && self.file() == other.file()
    }
}

impl Buffer {
    pub const MAX_USAGE: u32 = pg_sys::BM_MAX_USAGE_COUNT;

    /// PostgreSQL's `shared_buffers`: the ceiling.
    pub fn count() -> u32 {
        // SAFETY: a global, which is fixed before any library is loaded.
        unsafe { pg_sys::NBuffers as u32 }
    }

    pub(super) fn at(index: u32) -> Self {
        // SAFETY: a global.
        assert!(index < Self::count() && !unsafe { pg_sys::BufferDescriptors }.is_null());
        Self(index)
    }

    pub fn index(self) -> u32 {
        self.0
    }

    fn descriptor(self) -> *mut BufferDesc {
        // SAFETY: `at` checked the index. The descriptor is the padded union's first member.
        unsafe { pg_sys::BufferDescriptors.add(self.0 as usize).cast() }
    }

    fn state_word(self) -> &'static AtomicU32 {
        // SAFETY: PostgreSQL too uses only atomic operations on it.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.descriptor()).state.value) }
    }

    /// The next buffer on the free list, or one of `FREENEXT_*`. Written under the list's lock.
    pub(super) fn free_link(self) -> &'static AtomicI32 {
        // SAFETY: an aligned word, which PostgreSQL writes whole.
        unsafe { AtomicI32::from_ptr(&raw mut (*self.descriptor()).freeNext) }
    }

    /// Takes no lock, so it may be out of date at once.
    pub fn state(self) -> State {
        State(self.state_word().load(Relaxed) & !pg_sys::BM_LOCKED)
    }

    /// Without the header lock or a pin it may be torn, and is good only for statistics.
    pub fn tag(self) -> Tag {
        // SAFETY: the descriptor is in shared memory, and any bits make a tag.
        Tag(unsafe { (&raw const (*self.descriptor()).tag).read_volatile() })
    }

    pub(super) fn lock_header(self) -> Header {
        let mut state = self.state_word().fetch_or(pg_sys::BM_LOCKED, Acquire);
        if state & pg_sys::BM_LOCKED != 0 {
            // SAFETY: the descriptor is valid. This repeats the line above until it succeeds.
            state = unsafe { LockBufHdr(self.descriptor()) };
        }
        Header { buffer: self, state: State(state & !pg_sys::BM_LOCKED) }
    }

    /// Takes one from the usage count, unless the state is no longer `seen`. Like a pin, this
    /// compare-and-swap fails while the header is locked.
    pub fn lower_usage(self, seen: State) -> bool {
        let lowered = seen.0.wrapping_sub(pg_sys::BUF_USAGECOUNT_ONE);
        seen.usage() > 0
            && self.state_word().compare_exchange(seen.0, lowered, Relaxed, Relaxed).is_ok()
    }

    /// Writes the page, WAL first, and leaves its usage count alone. Returns false at once if the page
    /// has gone or is being changed. After an error, the abort frees the lock and the pin (rule 5).
    pub fn write(self, _: &Transaction) -> bool {
        let Some(Tag(tag)) = self.lock_header().page() else { return false };
        #[cfg(feature = "pg15")]
        let relation = tag.rnode;
        #[cfg(not(feature = "pg15"))]
        let relation = pg_sys::RelFileLocator {
            spcOid: tag.spcOid,
            dbOid: tag.dbOid,
            relNumber: tag.relNumber,
        };
        let number = self.0 as pg_sys::Buffer + 1;
        // SAFETY: the transaction owns the pin, and the flush has the pin and the lock that it needs.
        unsafe {
            if !pg_sys::ReadRecentBuffer(relation, tag.forkNum, tag.blockNum, number) {
                return false;
            }
            let content = &raw mut (*self.descriptor()).content_lock;
            let locked = pg_sys::LWLockConditionalAcquire(content, LWLockMode::LW_SHARED);
            if locked {
                pg_sys::FlushOneBuffer(number);
                pg_sys::LWLockRelease(content);
            }
            pg_sys::ReleaseBuffer(number);
            locked
        }
    }

    /// False if the buffer holds a page that the lookup table does not map to it.
    pub fn agrees_with_lookup_table(self) -> bool {
        let Some(tag) = self.lock_header().page() else { return true };
        let mut entry = Entry::of(tag);
        // SAFETY: the lookup has the partition's lock, and the tag cannot change without that either.
        unsafe {
            pg_sys::LWLockAcquire(entry.partition_lock(), LWLockMode::LW_SHARED);
            let still_held = self.lock_header().page() == Some(tag);
            let found = pg_sys::BufTableLookup(&mut entry.tag, entry.hash);
            pg_sys::LWLockRelease(entry.partition_lock());
            !still_held || found == self.0 as i32
        }
    }
}

/// A locked header. It is a spinlock: call nothing that waits or fails while holding it.
pub(super) struct Header {
    buffer: Buffer,
    /// Stored when the lock is released.
    pub state: State,
}

impl Header {
    pub fn page(&self) -> Option<Tag> {
        self.state.has_page().then(|| self.buffer.tag())
    }

    /// # Safety
    /// The caller holds the tag's partition lock, and deletes its entry before releasing that.
    pub unsafe fn clear_tag(&mut self) {
        // SAFETY: both locks that guard a tag are held.
        unsafe { (&raw mut (*self.buffer.descriptor()).tag).write(Tag::cleared().0) }
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        self.buffer.state_word().store(self.state.0, Release);
    }
}

/// A page's place in the lookup table.
pub(super) struct Entry {
    pub tag: BufferTag,
    pub hash: u32,
}

impl Entry {
    pub fn of(Tag(mut tag): Tag) -> Self {
        // SAFETY: it only reads the tag.
        Self { tag, hash: unsafe { pg_sys::BufTableHashCode(&mut tag) } }
    }

    /// PostgreSQL's inline `BufMappingPartitionLock`.
    pub fn partition_lock(&self) -> *mut LWLock {
        let index =
            pg_sys::BUFFER_MAPPING_LWLOCK_OFFSET + self.hash % pg_sys::NUM_BUFFER_PARTITIONS;
        // SAFETY: the array has a lock for each partition, as the padded union's first member.
        unsafe { pg_sys::MainLWLockArray.add(index as usize).cast() }
    }
}

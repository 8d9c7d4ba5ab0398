//! The list of locks that each process keeps in shared memory, for others to read.
//!
//! A list only grows at its end, so a rollback to a savepoint just shortens it. Each process has
//! room for one chunk of entries, and borrows more from a common store.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use zerocopy::FromZeros;

use super::LockTag;
use crate::error::{Error, Result, SqlState};
use crate::shmem::{Arena, Shared};

const CHUNK: usize = 1024;
const COMMON_CHUNKS: usize = 256;
/// The most chunks that one process may borrow.
const MAX_BORROWED: usize = 60;
/// First chunks are interleaved in runs of one cache line, so that memory is touched only as they
/// fill.
const RUN: usize = 8;
/// A process searches this many of its own entries in order, and hashes the rest.
const UNHASHED: usize = 32;

/// One mode on one tag.
#[derive(Clone, Copy)]
pub struct HeldLock {
    pub tag: LockTag,
    pub mode: u8,
}

/// Only its process changes it.
#[derive(FromZeros)]
#[repr(C, align(64))]
struct ListHead {
    length: AtomicU32,
    borrowed: [AtomicU8; MAX_BORROWED],
}

/// All processes' lists. Each entry is a tag, shifted left by 8 bits, and a mode.
#[derive(Clone)]
pub struct LockLists {
    heads: Shared<[ListHead]>,
    first_chunks: Shared<[AtomicU64]>,
    common_chunks: Shared<[AtomicU64]>,
    is_lent: Shared<[AtomicBool]>,
}

impl LockLists {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        Ok(Self {
            heads: arena.zeroed(slots)?,
            first_chunks: arena.zeroed(slots * CHUNK)?,
            common_chunks: arena.zeroed(COMMON_CHUNKS * CHUNK)?,
            is_lent: arena.zeroed(COMMON_CHUNKS)?,
        })
    }

    fn entry(&self, slot: u32, index: usize) -> &AtomicU64 {
        let slot = slot as usize;
        let Some(nth) = (index / CHUNK).checked_sub(1) else {
            return &self.first_chunks[(index / RUN * self.heads.len() + slot) * RUN + index % RUN];
        };
        let chunk = usize::from(self.heads[slot].borrowed[nth].load(SeqCst));
        &self.common_chunks[chunk * CHUNK + index % CHUNK]
    }

    /// If the list shrinks meanwhile, this may see a lock of the next borrower of a chunk. That is
    /// harmless: the lock is real, and its release wakes those who wait for its tag.
    pub fn modes_held(&self, slot: u32, tag: LockTag) -> u8 {
        let length = self.heads[slot as usize].length.load(SeqCst) as usize;
        let entries = (0..length).map(|index| self.entry(slot, index).load(SeqCst));
        entries.filter(|entry| entry >> 8 == tag.0).fold(0, |modes, entry| modes | entry as u8)
    }
}

/// One process's list, with a private copy.
pub struct OwnLocks {
    lists: LockLists,
    slot: u32,
    held: Vec<HeldLock>,
    /// The modes of the entries after the first [`UNHASHED`].
    hashed: HashMap<LockTag, u8>,
    borrowed: usize,
}

impl OwnLocks {
    pub fn new(lists: &LockLists, slot: u32) -> Self {
        Self { lists: lists.clone(), slot, held: Vec::new(), hashed: HashMap::new(), borrowed: 0 }
    }

    fn head(&self) -> &ListHead {
        &self.lists.heads[self.slot as usize]
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn modes(&self, tag: LockTag) -> u8 {
        let first = self.held.iter().take(UNHASHED).filter(|lock| lock.tag == tag);
        first.fold(self.hashed.get(&tag).copied().unwrap_or(0), |modes, lock| modes | lock.mode)
    }

    /// Makes room for `count` more entries, which is less than a chunk.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        if self.held.len() + count <= (1 + self.borrowed) * CHUNK {
            return Ok(());
        }
        let take = |is_lent: &AtomicBool| !is_lent.swap(true, SeqCst);
        if self.borrowed < MAX_BORROWED
            && let Some(chunk) = self.lists.is_lent.iter().position(take)
        {
            self.head().borrowed[self.borrowed].store(chunk as u8, SeqCst);
            self.borrowed += 1;
            return Ok(());
        }
        let message = format!("no room for more than {} locks in this transaction", self.len());
        Err(Error::new(SqlState::OUT_OF_MEMORY, message)
            .with_hint("Use fewer tables in each transaction."))
    }

    /// After [`reserve`](Self::reserve). The stores are SeqCst, and so are the caller's later load
    /// of a counter, and a rival's increment of that and its later scan of the lists. At least one
    /// of the two therefore sees the other.
    pub fn push(&mut self, lock: HeldLock) {
        let index = self.held.len();
        self.lists.entry(self.slot, index).store(lock.tag.0 << 8 | u64::from(lock.mode), SeqCst);
        self.head().length.store(index as u32 + 1, SeqCst);
        self.held.push(lock);
        if index >= UNHASHED {
            *self.hashed.entry(lock.tag).or_default() |= lock.mode;
        }
    }

    /// Keeps the first `kept` entries. `released` is given the others, once nobody can see them.
    pub fn truncate(&mut self, kept: usize, released: impl FnOnce(&[HeldLock])) {
        if kept == self.held.len() {
            return;
        }
        self.head().length.store(kept as u32, SeqCst);
        released(&self.held[kept..]);
        if kept <= UNHASHED {
            self.hashed = HashMap::new();
        } else {
            for lock in &self.held[kept..] {
                self.hashed.entry(lock.tag).and_modify(|modes| *modes &= !lock.mode);
            }
        }
        self.held.truncate(kept);
    }

    /// Gives back the chunks that hold no entry.
    pub fn shrink_to_fit(&mut self) {
        while self.borrowed > 0 && self.held.len() <= self.borrowed * CHUNK {
            self.borrowed -= 1;
            let chunk = self.head().borrowed[self.borrowed].load(SeqCst);
            self.lists.is_lent[usize::from(chunk)].store(false, SeqCst);
        }
    }
}

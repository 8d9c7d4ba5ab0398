//! Which buffers are retired, and the three steps that change it: retire, release and restore.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, iter};

use pgrx::pg_sys::{self, LWLockMode};

use super::buffer::Entry;
use super::process::{self, Transaction};
use super::{Buffer, FreeList, Mapping, State, shmem};
use crate::size::Size;

/// About so many buffers, evenly spaced, are never retired (rule 6).
const ANCHORS: u32 = 128;

/// What any process may know of the pool.
#[derive(Clone, Copy)]
pub struct Pool {
    /// A bit for each buffer, changed only under that buffer's header lock (rule 3).
    retired: &'static [AtomicU64],
    retired_count: &'static AtomicU32,
    pub mapping: Mapping,
    pub free_list: FreeList,
}

impl Pool {
    pub fn shared_bytes() -> usize {
        Buffer::count().div_ceil(64) as usize * size_of::<AtomicU64>()
    }

    /// For new shared memory, in which every buffer is live.
    pub fn create() -> io::Result<Self> {
        let words = Buffer::count().div_ceil(64) as usize;
        Ok(Self {
            retired: shmem::create_slice(c"elasticbuf retired buffers", words, AtomicU64::default),
            retired_count: shmem::create(c"elasticbuf retired count", AtomicU32::default),
            mapping: Mapping::find()?,
            free_list: FreeList::attach(),
        })
    }

    pub fn ceiling(&self) -> Size {
        Size(Buffer::count())
    }

    /// The number of live buffers. It changes throughout a resize.
    pub fn size(&self) -> Size {
        Size(Buffer::count() - self.retired_count.load(Relaxed))
    }

    pub fn is_anchor(&self, buffer: Buffer) -> bool {
        // Odd, so that processes that take turns at the clock hand all meet anchors.
        buffer.index().is_multiple_of((Buffer::count() / ANCHORS) | 1)
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = Buffer> + use<> {
        (0..Buffer::count()).map(Buffer::at)
    }

    pub fn live(&self) -> impl Iterator<Item = Buffer> + use<> {
        self.live_from(0)
    }

    pub fn live_from(&self, start: u32) -> impl Iterator<Item = Buffer> + use<> {
        self.runs(start, false).flatten().map(Buffer::at)
    }

    pub fn retired_runs(&self) -> impl Iterator<Item = Range<u32>> + use<> {
        self.runs(0, true)
    }

    /// Whether the buffer is marked as retired, and its state at the same moment.
    pub fn inspect(&self, buffer: Buffer) -> (bool, State) {
        let header = buffer.lock_header();
        let (word, bit) = self.bit(buffer);
        (word.load(Relaxed) & bit != 0, header.state)
    }

    fn bit(&self, buffer: Buffer) -> (&AtomicU64, u64) {
        (&self.retired[buffer.index() as usize / 64], 1 << (buffer.index() % 64))
    }

    fn runs(&self, mut next: u32, retired: bool) -> impl Iterator<Item = Range<u32>> + use<> {
        let (words, count) = (self.retired, Buffer::count());
        iter::from_fn(move || {
            let start = find_bit(words, next, retired).filter(|&start| start < count)?;
            next = find_bit(words, start + 1, !retired).map_or(count, |end| end.min(count));
            Some(start..next)
        })
    }
}

/// The first bit at or after `from` that has the given value.
fn find_bit(words: &[AtomicU64], from: u32, value: bool) -> Option<u32> {
    let mut mask = u64::MAX << (from % 64);
    (from / 64..words.len() as u32).find_map(|index| {
        let word = words[index as usize].load(Relaxed);
        let matches = mask & if value { word } else { !word };
        mask = u64::MAX;
        (matches != 0).then(|| index * 64 + matches.trailing_zeros())
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retirement {
    WasEmpty,
    Evicted,
    /// The buffer is pinned or dirty, has just changed, or a lock was not free.
    Refused,
}

/// The right to change the pool, which one process has at a time (rule 1).
pub struct PoolOwner(Pool);

impl PoolOwner {
    pub fn claim(pool: Pool) -> Self {
        assert!(process::is_resizer() || !process::is_child(), "only the resizer changes the pool");
        Self(pool)
    }

    /// Retires a buffer that is not pinned and holds no page.
    pub fn retire_empty(&mut self, buffer: Buffer) -> Retirement {
        let mut header = buffer.lock_header();
        if header.state.is_pinned() || header.state.has_page() {
            return Retirement::Refused;
        }
        header.state = State::RETIRED;
        self.mark(buffer, true);
        Retirement::WasEmpty
    }

    /// Retires a buffer that is neither pinned nor dirty (rule 2). Waits for no lock but the header's.
    pub fn retire(&mut self, buffer: Buffer, _: &Transaction) -> Retirement {
        let page = buffer.lock_header().page();
        let Some(tag) = page else { return self.retire_empty(buffer) };
        let mut entry = Entry::of(tag);
        let partition = entry.partition_lock();
        // SAFETY: the lock is released below or, after an error, by the transaction's abort.
        if !unsafe { pg_sys::LWLockConditionalAcquire(partition, LWLockMode::LW_EXCLUSIVE) } {
            return Retirement::Refused;
        }
        let mut header = buffer.lock_header();
        let may_evict =
            header.page() == Some(tag) && !header.state.is_pinned() && !header.state.is_dirty();
        // SAFETY: nobody has a pin, and with these two locks held nobody can get one. The disk has the page.
        unsafe {
            if may_evict {
                header.clear_tag();
                header.state = State::RETIRED;
                self.mark(buffer, true);
            }
            drop(header);
            if may_evict {
                pg_sys::BufTableDelete(&mut entry.tag, entry.hash);
            }
            pg_sys::LWLockRelease(partition);
        }
        if may_evict { Retirement::Evicted } else { Retirement::Refused }
    }

    /// Gives the memory of every retired buffer back, and tells `progress` of each run.
    pub fn release(&mut self, mut progress: impl FnMut(Size)) -> io::Result<()> {
        self.0.retired_runs().try_for_each(|run| {
            // SAFETY: the run is retired, and only `restore` ends that, which needs `self`.
            unsafe { self.0.mapping.punch(run.clone()) }?;
            progress(Size(run.end - run.start));
            Ok(())
        })
    }

    /// Restores the lowest retired buffers until the pool has the given size.
    pub fn restore(&mut self, target: Size) {
        let wanted = target.0.saturating_sub(self.0.size().0) as usize;
        let mut retired = self.0.retired_runs().flatten().take(wanted).map(Buffer::at).peekable();
        while retired.peek().is_some() {
            let batch: Vec<Buffer> = retired.by_ref().take(256).collect();
            for &buffer in &batch {
                let mut header = buffer.lock_header();
                assert!(header.state == State::RETIRED, "retired {buffer:?} has been used");
                header.state = State::FREE;
                self.mark(buffer, false);
            }
            self.0.free_list.push_front(&batch);
        }
    }

    /// There is one writer, so loads and stores do.
    fn mark(&mut self, buffer: Buffer, retired: bool) {
        let ((word, bit), count) = (self.0.bit(buffer), self.0.retired_count);
        let (bits, before) = (word.load(Relaxed), count.load(Relaxed));
        word.store(if retired { bits | bit } else { bits & !bit }, Relaxed);
        count.store(if retired { before + 1 } else { before - 1 }, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_found_across_words() {
        let words = [1 << 63 | 1, u64::MAX, 0b10].map(AtomicU64::new);
        let set = [0, 1, 64, 128, 130, 192].map(|from| find_bit(&words, from, true));
        assert_eq!(set, [Some(0), Some(63), Some(64), Some(129), None, None]);
        let clear = [0, 63, 129].map(|from| find_bit(&words, from, false));
        assert_eq!(clear, [Some(1), Some(128), Some(130)]);
    }
}

//! Which buffers are retired, and the three steps that change it: retire, release and restore.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::{self, LWLockMode};

use super::bitmap::Bitmap;
use super::buffer::Entry;
use super::process::{self, Transaction};
use super::{Buffer, FreeList, Mapping, State, shmem};
use crate::size::{BUFFER_BYTES, Size};

/// About so many buffers, evenly spaced, are never retired (rule 6).
const ANCHORS: u32 = 128;
/// The most buffers that are released or restored in one go.
const PIECE: u32 = 512;

/// What any process may know of the pool.
#[derive(Clone, Copy)]
pub struct Pool {
    /// A buffer's bit changes only under its header lock (rule 3).
    retired: Bitmap,
    /// The retired buffers that may still have memory.
    unreleased: Bitmap,
    retired_count: &'static AtomicU32,
    pub mapping: Mapping,
    pub free_list: FreeList,
}

impl Pool {
    pub fn shared_bytes() -> usize {
        2 * Bitmap::shared_bytes()
    }

    /// For new shared memory, in which every buffer is live.
    pub fn create() -> io::Result<Self> {
        Ok(Self {
            retired: Bitmap::create(c"elasticbuf retired buffers"),
            unreleased: Bitmap::create(c"elasticbuf unreleased buffers"),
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

    pub fn has_retired(&self) -> bool {
        self.size() < self.ceiling()
    }

    /// The retired buffers that may still have memory.
    pub fn unreleased(&self) -> Size {
        Size(self.unreleased.runs(0, true).map(|run| run.end - run.start).sum())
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
        self.retired.runs(start, false).flatten().map(Buffer::at)
    }

    /// Whether the buffer is marked as retired, and its state at the same moment.
    pub fn inspect(&self, buffer: Buffer) -> (bool, State) {
        let header = buffer.lock_header();
        (self.retired.get(buffer.index()), header.state)
    }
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

    /// Makes the next release cover every retired buffer, in case something has touched their memory.
    pub fn forget_releases(&mut self) {
        self.0.retired.runs(0, true).flatten().for_each(|index| self.0.unreleased.set(index, true));
    }

    /// Gives the memory of the unreleased buffers back, and tells `progress` of each piece.
    pub fn release(&mut self, mut progress: impl FnMut(Size)) -> io::Result<()> {
        let Pool { retired, unreleased, mapping, .. } = self.0;
        // A kernel page that a run shares with its neighbours can go if those are retired too.
        let reach = mapping.page_bytes().div_ceil(BUFFER_BYTES) as usize;
        let is_retired = |index: &u32| retired.get(*index);
        for Range { start, end } in unreleased.runs(0, true).flat_map(pieces) {
            let before = (0..start).rev().take(reach).take_while(is_retired).count() as u32;
            let after = (end..).take(reach).take_while(is_retired).count() as u32;
            // SAFETY: all of them are retired, and only `restore` ends that, which needs `self`.
            unsafe { mapping.punch(start - before..end + after) }?;
            (start..end).for_each(|index| unreleased.set(index, false));
            progress(Size(end - start));
        }
        Ok(())
    }

    /// Restores buffers until the pool has the given size. Those that still have memory go first, so that
    /// undoing a shrink takes none, and then the lowest.
    pub fn restore(&mut self, target: Size) {
        for bitmap in [self.0.unreleased, self.0.retired] {
            for piece in bitmap.runs(0, true).flat_map(pieces) {
                let wanted = target.0.saturating_sub(self.0.size().0);
                if wanted == 0 {
                    return;
                }
                let batch = Vec::from_iter(piece.take(wanted as usize).map(Buffer::at));
                // A pass without locks also lets the processor fetch the descriptors side by side.
                let used = batch.iter().find(|buffer| buffer.state() != State::RETIRED);
                assert!(used.is_none(), "retired {used:?} has been used");
                for &buffer in &batch {
                    let mut header = buffer.lock_header();
                    header.state = State::FREE;
                    self.mark(buffer, false);
                }
                self.0.free_list.push_front(&batch);
            }
        }
    }

    /// There is one writer, so a load and a store do.
    fn mark(&mut self, buffer: Buffer, retired: bool) {
        self.0.retired.set(buffer.index(), retired);
        self.0.unreleased.set(buffer.index(), retired);
        let before = self.0.retired_count.load(Relaxed);
        self.0.retired_count.store(if retired { before + 1 } else { before - 1 }, Relaxed);
    }
}

fn pieces(run: Range<u32>) -> impl Iterator<Item = Range<u32>> {
    let end = run.end;
    run.step_by(PIECE as usize).map(move |start| start..end.min(start + PIECE))
}

//! A cache of 8 kB pages in shared memory that grows and shrinks while it is in use.
//!
//! Make a [`Pool`], then fork or spawn. Each process or thread [attaches](Pool::attach) with a
//! [`PageStore`] and reads and writes pages through its own [`Handle`]. Any of them may
//! [resize](Handle::resize) the pool while the others carry on.
//!
//! Comments in this module cite the numbered rules of `design/buffers.md`.

mod advice;
mod audit;
pub(crate) mod config;
mod control;
mod demand;
mod frame;
mod geometry;
mod guard;
mod handle;
mod layout;
mod memory;
mod monitor;
mod participant;
mod read_ahead;
mod reclaim;
mod replacement;
mod resize;
mod slot;
mod table;
mod writeback;

#[cfg(test)]
pub(crate) mod tests;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

pub use self::advice::MissCurve;
pub use self::audit::{AuditError, BufferInfo};
pub use self::config::{PoolConfig, PoolError};
use self::control::Core;
pub use self::control::Stats;
pub use self::geometry::Frames;
pub use self::guard::{ReadGuard, WriteGuard};
pub use self::handle::{Access, Handle};
pub use self::monitor::PoolMonitor;
pub use self::resize::{Progress, ResizeError, ResizeReport};
pub use crate::resize::Phase;
pub use crate::shmem::{
    HugePages, MemoryError, PageKind, SegmentStats, SmallPageCause, SmallPages,
};

/// The size of a page, in bytes.
pub const PAGE_SIZE: usize = 8192;

/// The most guards that one [`Handle`] may hold at once.
pub const MAX_PINS: usize = 8;

/// The most pages that go to the store, or come from it, in one call.
const RUN_PAGES: usize = 32;

/// The bytes of one page, aligned for direct I/O.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
    zerocopy::KnownLayout,
)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

impl Default for Page {
    fn default() -> Self {
        Self([0; PAGE_SIZE])
    }
}

impl Deref for Page {
    type Target = [u8; PAGE_SIZE];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Names a page. The pool gives the numbers no meaning, except that it writes consecutive blocks
/// of a file together. The id whose numbers are both `u32::MAX` is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId {
    /// The file that the page belongs to.
    pub file: u32,
    /// Its position in that file.
    pub block: u32,
}

/// Where pages live when they are not cached. Every handle of a pool has a store of its own, and
/// all of them must reach the same pages. A store must not call the pool.
pub trait PageStore {
    /// Why a read or write failed. A page whose write fails stays cached and dirty.
    type Error: std::error::Error;

    /// Fills the whole of `page`.
    fn read(&self, id: PageId, page: &mut Page) -> Result<(), Self::Error>;

    /// Fills consecutive blocks, starting at `first`, for [`Handle::read_ahead`]. A store over files
    /// should make this one `preadv`.
    fn read_run(&self, first: PageId, pages: &mut [&mut Page]) -> Result<(), Self::Error> {
        let mut blocks = pages.iter_mut().zip(first.block..);
        blocks.try_for_each(|(page, block)| self.read(PageId { block, ..first }, page))
    }

    /// Like [`read_run`](Self::read_run), but the blocks whose place is `None` are not wanted. It is
    /// called to [read around](Self::blocks_to_read_around) a miss. A store over a disk does well to
    /// read them all at once, and to ignore what the unwanted ones hold, which may be being written.
    fn read_sparse_run(
        &self,
        first: PageId,
        pages: &mut [Option<&mut Page>],
    ) -> Result<(), Self::Error> {
        let mut block = first.block;
        pages.split_mut(Option::is_none).try_for_each(|part| {
            let start = PageId { block, ..first };
            block = block.wrapping_add(part.len() as u32 + 1);
            let mut run: Vec<_> = part.iter_mut().filter_map(|page| page.as_deref_mut()).collect();
            if run.is_empty() { Ok(()) } else { self.read_run(start, &mut run) }
        })
    }

    /// Hears from [`Handle::prefetch`] that these blocks will soon be read. It should start that
    /// without waiting, as `POSIX_FADV_WILLNEED` does.
    fn prefetch(&self, first: PageId, blocks: u32) {
        let _ = (first, blocks);
    }

    /// How many of a file's first blocks the pool may read unasked, to refill itself after a grow. That
    /// pays if each read waits for a disk. None of them may be changed or removed except through the pool.
    fn blocks_to_read_around(&self, file: u32) -> u32 {
        let _ = file;
        0
    }

    /// Writes consecutive blocks, starting at `first`. The pages are private copies, so this is the
    /// place to stamp a checksum, and to flush a write-ahead log first.
    fn write(&self, first: PageId, pages: &mut [Page]) -> Result<(), Self::Error>;

    /// What a shrink calls in place of [`write`](Self::write) while memory is short. A store over
    /// files should use `O_DIRECT` here: a cgroup is charged for the kernel's page cache, and over
    /// `memory.high` each charge can put the writer to sleep for seconds.
    fn write_uncached(&self, first: PageId, pages: &mut [Page]) -> Result<(), Self::Error> {
        self.write(first, pages)
    }

    /// Called when a page is found in the pool, with the page locked, so that a store can keep
    /// statistics for each file. It must be quick, and must not use the pool.
    #[inline]
    fn note_hit(&self, _id: PageId) {}
}

/// The sizes of a pool, which differ during a resize, after a [grow on demand](Handle::resize_on_demand),
/// and after a shrink that failed [while memory was short](ResizeError).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sizes {
    /// The frames that may be given new pages.
    pub active: Frames,
    /// The frames that may hold pages. They are what the pool has memory for.
    pub current: Frames,
    /// The [size](Pool::size), up to which a grow on demand goes on adding frames.
    pub size: Frames,
}

/// The shared memory of a pool. Clones, and copies inherited through `fork`, are the same pool.
#[derive(Clone)]
pub struct Pool(Arc<Core>);

impl Pool {
    /// Reserves address space for the maximum size and allocates the initial one.
    pub fn new(config: PoolConfig) -> Result<Self, PoolError> {
        let signal = config
            .barrier_signal
            .map(|number| Signal::try_from(number).or(Err(PoolError::InvalidSignal(number))));
        Core::new(&config, signal.transpose()?).map(|core| Self(Arc::new(core)))
    }

    /// Joins the pool. Attach after `fork`: a child may drop its parent's handle and guards, but must
    /// not use them.
    pub fn attach<S: PageStore>(&self, store: S) -> Result<Handle<S>, PoolError> {
        Handle::new(Arc::clone(&self.0), store)
    }

    /// The size that the pool stands at. During a resize this is the old size or the new one. After
    /// a grow on demand, only [`Sizes::current`] of it has memory.
    pub fn size(&self) -> Frames {
        self.0.layout().size
    }

    /// The size beyond which the pool cannot grow.
    pub fn max_size(&self) -> Frames {
        self.0.max
    }

    /// How far a resize has got.
    pub fn sizes(&self) -> Sizes {
        let layout = self.0.layout();
        Sizes { active: layout.allocatable, current: layout.live, size: layout.size }
    }

    /// At most so many frames have memory and no page. It is exact unless pages have been discarded.
    pub fn free_frames(&self) -> u32 {
        self.0.control.hands.free_frames(self.sizes().active).0
    }

    /// Sleeps until the load is about to use up the frames that have memory, and returns true: it is
    /// then time to call [`Handle::back_ahead`]. It returns false after the timeout, and may do so
    /// sooner. Only one may wait at a time.
    pub fn wait_for_demand(&self, timeout: Option<Duration>) -> bool {
        self.0.control.demand.0.listen(timeout)
    }

    /// For one who has a reason of its own not to call [`Handle::back_ahead`]: misses stop waiting.
    #[cfg(feature = "server")]
    pub(crate) fn refuse_demand(&self) {
        self.0.control.demand.0.suspend();
    }

    /// The kind of memory page under the pool.
    pub fn page_kind(&self) -> PageKind {
        self.0.memory.page_kind()
    }

    /// How much of the pool's pages is on small memory pages, if any, and why.
    pub fn small_pages(&self) -> Option<SmallPages> {
        self.0.memory.small_pages()
    }

    /// Whether the memory limits leave room, just now, for the pool to be of this size.
    pub fn check_room(&self, size: Frames) -> Result<(), MemoryError> {
        let present = self.sizes().current;
        self.0.memory.check_room(present, size.max(present))
    }

    /// The pool's segments, with the kernel's count of the memory in each.
    pub fn segments(&self) -> Vec<SegmentStats> {
        self.0.segments()
    }

    /// What the miss ratio would be at other sizes.
    pub fn miss_curve(&self) -> MissCurve {
        self.0.histogram.curve(self.0.references())
    }

    /// The pool as an [`Autosizer`](crate::sizing::Autosizer) sees it.
    pub fn monitor(&self) -> PoolMonitor {
        PoolMonitor::new(self.clone())
    }

    /// Counts since the pool was made, over all handles.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool")
            .field("size", &self.size())
            .field("max_size", &self.max_size())
            .finish_non_exhaustive()
    }
}

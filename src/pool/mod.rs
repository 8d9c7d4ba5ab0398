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
mod cutoff;
mod demand;
mod frame;
mod geometry;
mod guard;
mod handle;
mod hands;
mod layout;
mod loading;
mod memory;
mod monitor;
mod page;
mod participant;
mod partitions;
mod read_ahead;
mod reclaim;
mod replacement;
mod resize;
mod slot;
mod store;
mod table;
mod writeback;

#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

pub use self::advice::MissCurve;
pub use self::audit::{AuditError, BufferInfo};
pub use self::config::{PoolConfig, PoolError};
use self::control::Core;
pub use self::geometry::Frames;
pub use self::guard::{ReadGuard, WriteGuard};
pub use self::handle::Handle;
pub use self::monitor::PoolMonitor;
pub use self::page::{Access, MAX_PINS, PAGE_SIZE, Page, PageId};
pub use self::resize::{Progress, ResizeError, ResizeReport};
pub use self::slot::Stats;
pub use self::store::PageStore;
pub use crate::resize::Phase;
pub use crate::shmem::{
    HugePages, MemoryError, PageKind, SegmentStats, SmallPageCause, SmallPages,
};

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
    #[cfg(feature = "engine")]
    pub(crate) fn refuse_demand(&self) {
        self.0.control.demand.0.suspend();
    }

    /// A smaller pool lets only some of its participants hold guards at once.
    #[cfg(feature = "engine")]
    pub(crate) fn least_size_admitting_all(&self) -> Frames {
        Frames((self.0.slots.len() * MAX_PINS) as u32)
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

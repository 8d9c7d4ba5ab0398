//! What a pool is made with.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use super::geometry::{Frames, Geometry};
use crate::shmem::{Backing, HugePages, Memfds, MemoryError, SegmentFiles};

/// The settings of a new [`Pool`](super::Pool).
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolConfig {
    pub(super) initial: Frames,
    /// The size that the pool is about to be grown to, for which its kind of page is chosen.
    pub(crate) planned: Frames,
    pub(super) max: Frames,
    pub(super) huge_pages: HugePages,
    pub(super) huge_page_size: Option<u64>,
    pub(super) participants: usize,
    pub(super) barrier_signal: Option<i32>,
    pub(super) cgroup: Option<PathBuf>,
    pub(super) names_limits: bool,
    pub(crate) files: Arc<dyn SegmentFiles>,
    pub(crate) on_demand: Option<DemandHook>,
    /// A grow on demand backs this much more whenever less than this is free.
    pub(crate) backing_step: Frames,
}

/// Called when the load comes to need more memory, for a resizer that sleeps somewhere other than in
/// [`Pool::wait_for_demand`](super::Pool::wait_for_demand).
#[derive(Clone)]
pub struct DemandHook(pub Arc<dyn Fn() + Send + Sync + RefUnwindSafe>);

impl fmt::Debug for DemandHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DemandHook")
    }
}

impl PoolConfig {
    /// A pool of `initial` frames that can grow to `max`. The maximum costs only address space.
    pub fn new(initial: Frames, max: Frames) -> Self {
        Self {
            initial,
            planned: initial,
            max,
            huge_pages: HugePages::default(),
            huge_page_size: None,
            participants: 128,
            barrier_signal: None,
            cgroup: None,
            names_limits: false,
            files: Arc::new(Memfds),
            on_demand: None,
            backing_step: Frames::holding(32 << 20),
        }
    }

    /// Whether to use huge pages. The default is [`HugePages::Try`].
    pub fn huge_pages(self, huge_pages: HugePages) -> Self {
        Self { huge_pages, ..self }
    }

    /// The size of a hugetlb page in bytes. Zero, the default, means the system's default size.
    pub fn huge_page_size(self, bytes: u64) -> Self {
        Self { huge_page_size: (bytes != 0).then_some(bytes), ..self }
    }

    /// How many handles may be attached at once. The default is 128. The fewer there are, the smaller
    /// the pool can be before handles queue for admission; see [`Handle`](super::Handle).
    pub fn participants(self, participants: usize) -> Self {
        Self { participants, ..self }
    }

    /// A signal that a resize sends to each process that holds a guard, to ask it to call
    /// [`Handle::safe_point`](super::Handle::safe_point). The handler is the caller's to install.
    /// By default none is sent, and a handle responds when it next takes a guard or drops its last.
    pub fn barrier_signal(self, signal: i32) -> Self {
        Self { barrier_signal: Some(signal), ..self }
    }

    /// The cgroup directory whose memory limits a grow must respect. The default is the process's own.
    pub fn cgroup(self, directory: impl Into<PathBuf>) -> Self {
        Self { cgroup: Some(directory.into()), ..self }
    }

    /// Has a refusal for lack of memory name the limit that is in the way: it is then
    /// [`MemoryError::OverLimit`], where by default it is [`MemoryError::Exhausted`].
    pub fn name_limits(self) -> Self {
        Self { names_limits: true, ..self }
    }

    /// How many hugetlb pages a pool of the given size takes.
    pub fn hugetlb_pages(&self, size: Frames) -> Result<u64, MemoryError> {
        let backing = Backing::hugetlb(self.huge_page_size)?;
        Ok(Geometry::of(size).footprint(backing).hugetlb_bytes() / backing.page.bytes())
    }
}

/// Why a pool could not be made or joined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The initial size is above the maximum.
    #[error("the initial size, {initial}, is above the maximum, {max}")]
    AboveMaximum {
        /// The size asked for.
        initial: Frames,
        /// The maximum asked for.
        max: Frames,
    },
    /// The barrier signal is not one of the standard signals.
    #[error("{0} is not a signal number")]
    InvalidSignal(i32),
    /// As many handles are attached as [`PoolConfig::participants`] allows.
    #[error("the pool already has its maximum of {0} participants")]
    TooManyParticipants(usize),
    /// Memory or address space could not be had.
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

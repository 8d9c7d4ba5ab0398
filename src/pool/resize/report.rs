//! What a resize tells its caller.

use std::time::Duration;

use crate::pool::geometry::Frames;
use crate::pool::{MemoryError, Phase};

/// Where a resize has got to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing.
    pub phase: Phase,
    /// How much of this phase is done.
    pub bytes_done: u64,
    /// How much there is to do in this phase.
    pub bytes_total: u64,
    /// The process that is in the way, if any.
    pub waiting_for: Option<u32>,
    /// Pages copied to frames that will stay.
    pub pages_moved: u64,
    /// Dirty pages written to the store.
    pub pages_written: u64,
    /// Pages dropped from the pool.
    pub pages_evicted: u64,
    /// Whether [`Handle::help_shrink`](crate::pool::Handle::help_shrink) has work to do.
    pub wants_help: bool,
}

/// What a finished resize did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeReport {
    /// The size before.
    pub from: Frames,
    /// The size now.
    pub to: Frames,
    /// How long it took.
    pub duration: Duration,
    /// Pages copied to frames that stayed.
    pub pages_moved: u64,
    /// Dirty pages written to the store.
    pub pages_written: u64,
    /// Pages dropped from the pool.
    pub pages_evicted: u64,
}

/// Why a resize did not happen. The pool is whole, and at the size it had before.
///
/// A shrink gives memory back as it goes, and takes it again if it fails. Should the limits have no
/// room for that, the emptied frames stay out of use until the next resize, and
/// [`Sizes::active`](crate::pool::Sizes::active) is less than the size.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ResizeError<E> {
    /// The size asked for is above the pool's maximum.
    #[error("{target} is above the maximum of {max}")]
    AboveMaximum {
        /// The size asked for.
        target: Frames,
        /// The pool's maximum.
        max: Frames,
    },
    /// Another resize is under way.
    #[error("process {pid} is already resizing the pool")]
    Busy {
        /// The process that is running it.
        pid: u32,
    },
    /// The observer asked for it to stop.
    #[error("the resize was cancelled")]
    Cancelled,
    /// It got no further for the length of the timeout.
    #[error("the resize timed out waiting for {}", pid.map_or("a busy page".into(), |pid| format!("process {pid}")))]
    TimedOut {
        /// The process that was in the way, if that is known.
        pid: Option<u32>,
    },
    /// There is no room to grow.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// A dirty page could not be written. It is still cached.
    #[error(transparent)]
    Store(E),
}

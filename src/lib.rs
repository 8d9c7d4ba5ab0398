//! Shared memory that grows and shrinks while it is in use, and a buffer pool built on it.
//!
//! - [`pool`] caches 8 kB pages from a store of your own, for forked processes or for threads.
//! - [`segment`] is the mechanism underneath, as a plain array.
//! - [`sizing`] reads memory limits and chooses a size, for this pool or any other cache.
//!
//! With `default-features = false` this is all that the crate contains. The default `server`
//! feature adds the `elasticbuf` program, a PostgreSQL-style server that uses the same pool. The
//! `commands` feature adds that program without the server.
//!
//! The crate runs on Linux only. It leaves no thread running and installs no signal handler.

// The fuzz targets build the engine without the commands that start it.
#![cfg_attr(all(feature = "engine", not(feature = "commands-system-libpq")), allow(unused))]

#[cfg(any(feature = "commands-system-libpq", feature = "engine"))]
use elasticbuf_core::error;
#[cfg(test)]
use elasticbuf_core::test_rounds;
use elasticbuf_core::{ipc, resize, shmem, sys};

mod array;
pub mod pool;
pub mod sizing;

/// A resizable segment of shared memory.
pub mod segment {
    pub use crate::array::{ArrayError, ArrayHandle, SharedArray, View};
    pub use crate::shmem::{HugePages, MemoryError, SegmentStats};
}

#[cfg(feature = "engine")]
mod allowance;
#[cfg(feature = "commands-system-libpq")]
mod cli;
#[cfg(feature = "faults")]
mod faults;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(any(feature = "commands-system-libpq", feature = "engine"))]
mod metrics;
#[cfg(feature = "engine")]
mod runtime;
#[cfg(feature = "engine")]
mod server;
#[cfg(feature = "engine")]
mod sql;
#[cfg(feature = "engine")]
mod storage;
#[cfg(feature = "engine")]
mod wire;

#[cfg(feature = "commands-system-libpq")]
#[doc(hidden)]
pub use cli::run_command_line;
#[cfg(feature = "engine")]
#[doc(hidden)]
pub use runtime::heap::CountingAllocator;

//! Coordination between processes through shared memory. Nothing here knows about the pool.
//!
//! `barrier`, `event`, `raw_lock` and `raw_mutex` take their atomics and futexes from
//! `primitives` alone, so that `tests/loom` can compile the same files against loom's.

mod barrier;
mod event;
mod lock;
mod raw_lock;
mod raw_mutex;
mod roster;

pub use barrier::{Generation, Notice};
pub use event::EventCount;
pub use lock::{Mutex, MutexGuard, zeroed_mutex};
pub use raw_lock::{LockMode, RawLock};
pub use roster::{Registration, Roster};

pub mod primitives {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

    pub use crate::sys::futex;

    /// How often to look at a held lock before sleeping. Short, because on a busy machine its
    /// holder is as likely to be waiting for this very processor.
    pub const SPINS: u32 = 64;
}

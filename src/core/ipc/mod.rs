//! Coordination between processes through shared memory. Nothing here knows about the pool.
//!
//! `barrier`, `event`, `latch`, `raw_lock` and `raw_mutex` take their atomics, futexes and sizes from
//! `primitives` alone, so that `tests/loom` can compile the same files against loom's.

mod barrier;
mod event;
mod latch;
mod lock;
mod raw_lock;
mod raw_mutex;
mod roster;
mod turn;

pub use barrier::{Bulletin, Generation};
pub use event::EventCount;
pub use latch::Latch;
pub use lock::{Mutex, MutexGuard, zeroed_mutex};
pub use raw_lock::{LockMode, RawLock};
pub use roster::{Registration, Roster};
pub use turn::Turn;

pub mod primitives {
    pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};

    pub use crate::sys::futex;

    /// How often to look at a held lock before sleeping. Short, because on a busy machine its
    /// holder is as likely to be waiting for this very processor.
    pub const SPINS: u32 = 64;

    /// How often readers must meet at a lock before it is biased. A power of two.
    pub const MEETINGS_TO_BIAS: u32 = 16;

    pub const BULLETIN_WORDS: usize = 5;
}

//! The miss ratio at every size.
//!
//! PostgreSQL has no hook on a page's use, so the resizer polls. [`sampler`] sees which of a fixed
//! share of the pages have been used since the last poll, [`stack`] turns that into reuse distances,
//! and [`counts`] turns those, with the backends' own counts of hits and reads, into a curve.

mod counts;
mod sampler;
mod stack;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use self::counts::Counts;
pub use self::sampler::Sampler;
use crate::postgres::Buffer;
use crate::postgres::shmem::Locked;
use crate::shared::Shared;

/// The most pages followed at once. They stand for as many pages as the ceiling holds.
const FOLLOWED: u32 = 1 << 15;
/// Backends count in so many cache lines, so that few share one.
const SHARDS: usize = 64;

/// One page in this many is followed. A power of two.
pub fn sampling() -> u32 {
    Buffer::count().div_ceil(FOLLOWED).next_power_of_two().max(16)
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    hits: AtomicU64,
    reads: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct Published {
    total: Counts,
    /// Fades with time.
    recent: Counts,
}

/// What the sampler shares with the backends.
pub struct Advice {
    is_sampling: AtomicBool,
    /// Someone has read the advice since the sampler last looked.
    is_wanted: AtomicBool,
    shards: [Shard; SHARDS],
    published: Locked<Published>,
}

impl Advice {
    pub fn new() -> Self {
        Self {
            is_sampling: false.into(),
            is_wanted: false.into(),
            shards: std::array::from_fn(|_| Shard::default()),
            published: Locked::new(Published::default()),
        }
    }

    /// Adds a transaction's references, if the sampler is running.
    pub fn count(&self, pid: i32, hits: u64, reads: u64) {
        if self.is_sampling.load(Relaxed) {
            let shard = &self.shards[pid as usize % SHARDS];
            shard.hits.fetch_add(hits, Relaxed);
            shard.reads.fetch_add(reads, Relaxed);
        }
    }

    /// The hits and reads since the last call.
    fn take_counted(&self) -> (u64, u64) {
        self.shards.iter().fold((0, 0), |(hits, reads), shard| {
            (hits + shard.hits.swap(0, Relaxed), reads + shard.reads.swap(0, Relaxed))
        })
    }

    pub fn total(&self) -> Counts {
        self.published.with(|published| published.total)
    }

    /// Also starts the sampler, if it is at rest.
    pub fn recent(&self) -> Counts {
        self.is_wanted.store(true, Relaxed);
        Shared::get().mailbox.wake_resizer();
        self.published.with(|published| published.recent)
    }
}

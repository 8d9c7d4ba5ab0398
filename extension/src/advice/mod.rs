//! The miss ratio at every size.
//!
//! PostgreSQL has no hook on a page's use, so the resizer polls. [`sampler`] sees which of a fixed
//! share of the pages have been used since the last poll, and [`counts`] turns their reuse distances,
//! with the backends' own counts of hits and reads, into a curve.

mod counts;
mod sampler;
mod scans;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use elasticbuf_core::ipc::Mutex;
use elasticbuf_core::reuse;
use nix::sys::sysinfo::sysinfo;

pub use self::counts::Counts;
pub use self::sampler::Sampler;
use self::scans::ScanReports;
use crate::size::Size;

/// The most pages followed at once. Advice is for the kernel's cache too, and for higher limits, so they
/// stand for four times the memory limit, or for all of the machine's memory.
const FOLLOWED: u32 = 1 << 18;
/// The most of them that are in the pool, and so have to be polled.
const POLLED: u32 = 1 << 15;
/// Backends count in so many cache lines, so that few share one.
const SHARDS: usize = 64;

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
    /// One page in this many is followed.
    pub sampling: u32,
    pub scans: ScanReports,
    is_sampling: AtomicBool,
    /// Someone has read the advice since the sampler last looked.
    is_wanted: AtomicBool,
    shards: [Shard; SHARDS],
    published: Mutex<Published>,
}

impl Advice {
    pub fn new(ceiling: Size, limit_bytes: u64) -> Self {
        let machine_bytes = sysinfo().map_or(u64::MAX, |machine| machine.ram_total());
        let horizon = Size::from_bytes(machine_bytes.min(limit_bytes.saturating_mul(4)));
        Self {
            sampling: reuse::sampling(ceiling.0, POLLED).max(reuse::sampling(horizon.0, FOLLOWED)),
            scans: ScanReports::new(),
            is_sampling: false.into(),
            is_wanted: false.into(),
            shards: std::array::from_fn(|_| Shard::default()),
            published: Mutex::new(Published::default()),
        }
    }

    pub fn is_sampling(&self) -> bool {
        self.is_sampling.load(Relaxed)
    }

    /// Has the sampler run for a while, from when the resizer next wakes.
    pub fn want(&self) {
        self.is_wanted.store(true, Relaxed);
    }

    /// Adds a transaction's references, if the sampler is running.
    pub fn count(&self, process_slot: u32, hits: u64, reads: u64) {
        if self.is_sampling() {
            let shard = &self.shards[process_slot as usize % SHARDS];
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
        self.published.lock().total
    }

    pub fn recent(&self) -> Counts {
        self.published.lock().recent
    }
}

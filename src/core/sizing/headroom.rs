//! The sizes that the memory limits leave for a cache. Plain sizes are bytes.
//!
//! The *reserve* is a tenth of the memory limit, and at most 512MB. With less than that free, memory
//! is short. A shrink then leaves 1.5 times the reserve free, and a grow always leaves twice the reserve.

use super::limits::{LimitSource, MemoryLimit, MemoryReading};

const LARGEST_RESERVE: u64 = 512 << 20;

/// Sizes are chosen in whole huge pages.
pub const GRAIN: u64 = 2 << 20;

pub fn round_down(bytes: u64) -> u64 {
    bytes / GRAIN * GRAIN
}

/// What is left under some limits. The default is under none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Headroom {
    /// Hugetlb pages are set aside, so for them this is `None` unless a cgroup counts them as memory.
    pub memory: Option<MemoryReading>,
    /// What counts against the least of those limits.
    pub used_bytes: u64,
    /// `None` unless the cache is on hugetlb pages.
    pub free_hugetlb_bytes: Option<u64>,
}

/// Less than the reserve is free.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub reading: MemoryReading,
    /// The size that ends it.
    pub relieved_at: u64,
}

impl Headroom {
    /// Under one limit.
    pub fn of(limit_bytes: u64, used_bytes: u64) -> Self {
        let limit =
            MemoryLimit { source: LimitSource::CgroupMax, origin: None, limit_bytes, used_bytes };
        Self::under([limit].iter())
    }

    pub fn under<'a>(limits: impl Iterator<Item = &'a MemoryLimit>) -> Self {
        let (on_pages, on_memory): (Vec<_>, Vec<_>) =
            limits.cloned().partition(|limit| limit.source.is_hugetlb());
        let free_hugetlb_bytes = on_pages.iter().map(MemoryLimit::available_bytes).min();
        let least = on_memory.iter().min_by_key(|limit| limit.limit_bytes);
        let used_bytes = least.map_or(0, |limit| limit.used_bytes);
        Self { memory: MemoryReading::of(&on_memory), used_bytes, free_hugetlb_bytes }
    }

    /// *Other memory*: what is in use beside the kernel's cache, and a cache that has `backed` bytes.
    pub fn other_than(self, backed: u64) -> u64 {
        self.used_bytes.saturating_sub(backed)
    }

    /// If so, other memory is that of every process on the machine, and not of this server's container.
    pub fn is_of_machine(self) -> bool {
        self.memory
            .is_none_or(|it| matches!(it.source, LimitSource::Machine | LimitSource::CommitLimit))
    }

    /// What a cache of `size` and the kernel's cache have between them.
    pub fn for_caches(self, size: u64) -> u64 {
        self.memory.map_or(u64::MAX, |reading| size_leaving(0, size, reading))
    }

    /// So much of the memory limit.
    pub fn share(self, percent: u64) -> u64 {
        let share = |reading: MemoryReading| reading.limit_bytes.saturating_mul(percent) / 100;
        self.memory.map_or(u64::MAX, |reading| round_down(share(reading)))
    }

    /// As it will be once `pending_bytes` have been taken, which the kernel does not count yet.
    pub fn less(mut self, pending_bytes: u64) -> Self {
        if let Some(reading) = &mut self.memory {
            reading.excess_bytes += pending_bytes.saturating_sub(reading.available_bytes);
            reading.available_bytes = reading.available_bytes.saturating_sub(pending_bytes);
        }
        self
    }

    /// The largest size to which a cache of `size` may grow. It may be less than `size`.
    pub fn affordable(self, size: u64) -> u64 {
        let in_memory =
            self.memory.map(|reading| size_leaving(2 * reserve(reading), size, reading));
        // Descriptors and buckets take their share, each in whole pages.
        let in_pages = self
            .free_hugetlb_bytes
            .map(|free| (size + free - free / 128).saturating_sub(2 * GRAIN));
        round_down(in_memory.into_iter().chain(in_pages).min().unwrap_or(u64::MAX))
    }

    pub fn shortage(self, size: u64) -> Option<Shortage> {
        let reading = self.memory?;
        let relieved_at = round_down(size_leaving(reserve(reading) * 3 / 2, size, reading));
        (size_leaving(reserve(reading), size, reading) < size)
            .then_some(Shortage { reading, relieved_at })
    }
}

pub fn reserve(reading: MemoryReading) -> u64 {
    reserve_under(reading.limit_bytes)
}

pub fn reserve_under(limit_bytes: u64) -> u64 {
    (limit_bytes / 10).min(LARGEST_RESERVE)
}

/// The least limit under which a grow may bring the use to so much.
pub fn limit_affording(used_bytes: u64) -> u64 {
    used_bytes.saturating_add((used_bytes / 4).min(2 * LARGEST_RESERVE))
}

/// The size of the cache at which `free` would be available. The limit also bounds it directly,
/// because part of the cache may be in swap, or charged to a cgroup that the process has left.
fn size_leaving(free: u64, size: u64, reading: MemoryReading) -> u64 {
    let share = size.saturating_add(reading.available_bytes).saturating_sub(reading.excess_bytes);
    share.min(reading.limit_bytes).saturating_sub(free)
}

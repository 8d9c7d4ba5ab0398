//! The sizes that the memory limits leave for a cache. Plain sizes are bytes.
//!
//! The *reserve* is a tenth of the memory limit, and at most 512MB. With less than that free, memory
//! is short. A shrink then leaves 1.5 times the reserve free, and a grow always leaves twice the reserve.

use super::limits::{MemoryLimit, MemoryReading};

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
    pub fn under<'a>(limits: impl Iterator<Item = &'a MemoryLimit>) -> Self {
        let (on_pages, on_memory): (Vec<_>, Vec<_>) =
            limits.cloned().partition(|limit| limit.source.is_hugetlb());
        let free_hugetlb_bytes = on_pages.iter().map(MemoryLimit::available_bytes).min();
        Self { memory: MemoryReading::of(&on_memory), free_hugetlb_bytes }
    }

    /// As it will be once caches have taken the `unbacked_bytes` that they have been granted.
    pub fn less(mut self, unbacked_bytes: u64) -> Self {
        if let Some(reading) = &mut self.memory {
            reading.excess_bytes += unbacked_bytes.saturating_sub(reading.available_bytes);
            reading.available_bytes = reading.available_bytes.saturating_sub(unbacked_bytes);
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

/// The size of the cache at which `free` would be available. The limit also bounds it directly,
/// because part of the cache may be in swap, or charged to a cgroup that the process has left.
fn size_leaving(free: u64, size: u64, reading: MemoryReading) -> u64 {
    let share = size.saturating_add(reading.available_bytes).saturating_sub(reading.excess_bytes);
    share.min(reading.limit_bytes).saturating_sub(free)
}

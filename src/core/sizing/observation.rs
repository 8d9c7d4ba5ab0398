//! All that the policy goes by. Plain sizes are bytes.

use std::fmt;
use std::time::Duration;

use super::cache::Traffic;
use super::demand::Workload;
use super::group::GroupView;
use super::headroom::Headroom;
use super::pressure::Pressure;
use super::prices::Prices;

/// What a server knows, and a plain [`Cache`](super::Cache) does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    /// What a miss costs.
    pub prices: Prices,
    /// What the running statements may come to have pinned.
    pub pinned_bytes: u64,
    /// Whether it may be promoted, to a load that it has not seen.
    pub is_standby: bool,
    /// The most other memory that there has been within a week.
    pub weeks_other_bytes: u64,
}

/// The present state, and what has happened since the last observation.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub elapsed: Duration,
    pub size: u64,
    /// The part of that which has no memory yet.
    pub unbacked: u64,
    pub has_unfinished_shrink: bool,
    pub workload: Workload,
    /// Whether a page had to make way for another.
    pub is_full: bool,
    pub pressure: Pressure,
    /// Under all limits.
    pub headroom: Headroom,
    /// The most other memory that there has been since the last observation.
    pub most_other: u64,
    /// What other memory would gain in a second, at the rate at which it is rising.
    pub surge_per_second: u64,
    pub group: Option<GroupView>,
    pub circumstances: Circumstances,
}

impl Observation {
    pub fn backed(&self) -> u64 {
        self.size.saturating_sub(self.unbacked)
    }

    /// What is in use under the limit and is neither the pool nor the kernel's cache.
    pub fn other(&self) -> u64 {
        self.headroom.other_than(self.backed())
    }

    pub fn prices(&self) -> &Prices {
        &self.circumstances.prices
    }

    /// What the pool and the kernel's cache have between them.
    pub fn cache_memory(&self) -> u64 {
        self.headroom.for_caches(self.size)
    }

    pub fn kernel_cache(&self) -> u64 {
        self.prices().kernel_cache(self.cache_memory(), self.size)
    }

    /// The most that a shortage lets the pool keep. A second shrink cannot begin until every process has
    /// answered the first, which they cannot do once they stall. So a burst gets a second's worth at once.
    pub fn size_after_surge(&self) -> u64 {
        self.size - self.surge_per_second.min(self.size / 2)
    }

    /// The size after a shrink for stalls. Only memory that the cache has can relieve anyone.
    pub fn size_after_stalls(&self) -> u64 {
        self.backed() - self.backed() / 8
    }
}

/// The traffic alone, which is the same at any size and so can be replayed. Distances are in kB.
impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Traffic { sampling, references, first_uses, reuses, .. } = &self.workload.traffic;
        let millis = self.elapsed.as_millis();
        write!(f, "ms={millis} sampling={sampling} references={references} new={first_uses}")?;
        reuses.iter().try_for_each(|(distance, count)| write!(f, " {}={count}", distance >> 10))
    }
}

//! What misses cost in time, with the kernel's cache behind the pool or without. Plain sizes are bytes.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::demand::{Demand, Misses};
use super::headroom::GRAIN;
use super::miss_counts::{MissCounts, edges_from};

/// What a read is taken to cost until it has been measured.
const USUAL_CACHED_READ: Duration = Duration::from_micros(6);
pub const USUAL_DISK_READ: Duration = Duration::from_micros(200);

/// A load whose misses cost less than either of these is too light to be worth memory.
pub const FEWEST_READS_PER_SECOND: f64 = 5.0;
const LEAST_SECONDS_PER_SECOND: f64 = 0.0002;

/// So much of the kernel's cache is counted on. It also holds WAL and programs, and errs in what it keeps.
pub const TRUSTED: f64 = 0.9;
/// And so much is expected of it.
pub const LIKELY: f64 = 0.96;

/// How long it has been seen to take to read a page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadTimes {
    /// From the kernel's cache.
    pub cached: Option<Duration>,
    /// From the disk.
    pub disk: Option<Duration>,
}

/// The unit of cost is one read from the kernel's cache. A write costs what a read does.
#[derive(Clone, Copy, Debug)]
pub struct Prices {
    unit_seconds: f64,
    /// What it costs to go to the disk.
    disk: f64,
    pub(super) has_kernel_cache: bool,
}

/// For a cache of whose store nothing is known: every miss costs one unit.
impl Default for Prices {
    fn default() -> Self {
        Self { unit_seconds: USUAL_DISK_READ.as_secs_f64(), disk: 1.0, has_kernel_cache: false }
    }
}

impl Prices {
    /// Of a pool over files.
    pub fn new(times: ReadTimes, uses_direct_io: bool) -> Self {
        let disk = times.disk.unwrap_or(USUAL_DISK_READ);
        let cached = times.cached.unwrap_or(USUAL_CACHED_READ).min(disk);
        let unit_seconds = cached.as_secs_f64().max(1e-9);
        Self {
            unit_seconds,
            disk: disk.as_secs_f64() / unit_seconds,
            has_kernel_cache: !uses_direct_io,
        }
    }

    pub(super) fn seconds(&self, cost: f64) -> f64 {
        cost * self.unit_seconds
    }

    pub(super) fn of_disk_read(&self) -> f64 {
        self.disk
    }

    /// Of a miss that goes no further than it must.
    pub(super) fn of_read(&self) -> f64 {
        if self.has_kernel_cache { 1.0 } else { self.disk }
    }

    pub(super) fn of(&self, misses: Misses) -> f64 {
        let copies = if self.has_kernel_cache { misses.reads + misses.writes } else { 0.0 };
        copies + (misses.disk_reads + misses.disk_writes) * self.disk
    }

    /// The part of that for which statements wait. The kernel writes its cache out behind them.
    pub(super) fn of_waiting(&self, misses: Misses) -> f64 {
        let disk_writes = if self.has_kernel_cache { 0.0 } else { misses.disk_writes };
        self.of(Misses { disk_writes, ..misses })
    }

    /// The kernel's cache is what the pool leaves of `memory`.
    pub(super) fn kernel_cache(&self, memory: u64, pool: u64) -> u64 {
        if self.has_kernel_cache { memory.saturating_sub(pool) } else { 0 }
    }

    /// With the share `trusted` of the kernel's cache.
    pub(super) fn misses(&self, demand: &Demand, memory: u64, pool: u64, trusted: f64) -> Misses {
        demand.misses(pool, (self.kernel_cache(memory, pool) as f64 * trusted) as u64)
    }

    /// The cost at each size of pool, if the kernel's cache stayed as it is.
    pub(super) fn by_pool_size(&self, demand: &Demand, kernel_cache: u64) -> MissCounts {
        MissCounts::from_fn(|pool| self.of(demand.misses(pool, kernel_cache)))
    }

    /// The cost of one cached read for this share of the references, or more if the load is light.
    pub(super) fn tolerance(&self, demand: &Demand, share: Tolerance) -> f64 {
        let light = (FEWEST_READS_PER_SECOND * self.of_read())
            .max(LEAST_SECONDS_PER_SECOND / self.unit_seconds);
        (demand.references * share.0).max(demand.seconds * light * share.0 / Tolerance::GAIN.0)
    }

    /// The sizes of pool, among those `allowed`, that cost about the least where it and the kernel's cache
    /// have `memory` between them.
    pub(super) fn best_pools(
        &self,
        demand: &Demand,
        memory: u64,
        allowed: RangeInclusive<u64>,
    ) -> RangeInclusive<u64> {
        let (min, max) = allowed.into_inner();
        let between = edges_from(min + 1).take_while(|&size| size < max);
        let sizes = [min].into_iter().chain(between.filter(|size| size % GRAIN == 0)).chain([max]);
        let cost = |pool| (pool, self.of(self.misses(demand, memory, pool, TRUSTED)));
        let costs = Vec::from_iter(sizes.map(cost));
        let least = costs.iter().map(|&(_, cost)| cost).fold(f64::INFINITY, f64::min);
        let most = least + self.tolerance(demand, Tolerance::LOSS);
        let from_first = costs.iter().skip_while(|&&(_, cost)| cost > most);
        let mut best = from_first.take_while(|&&(_, cost)| cost <= most).map(|&(pool, _)| pool);
        let smallest = best.next().unwrap_or(min);
        smallest..=best.last().unwrap_or(smallest)
    }
}

/// A share of all references. Each is well below the last, so that no rule undoes another's work.
#[derive(Clone, Copy)]
pub struct Tolerance(f64);

impl Tolerance {
    /// What the disk may cost under the limit that the load calls for.
    pub const DISK: Self = Self(0.01);
    /// What a resize has to save.
    pub const GAIN: Self = Self(0.005);
    /// What a grow aims to leave.
    pub const REST: Self = Self(0.0025);
    /// What a shrink may cause.
    pub const LOSS: Self = Self(0.001);
}

//! How much of the memory to leave to the kernel's cache. Plain sizes are bytes.
//!
//! Each megabyte that the pool takes saves some copies, and is lost to the cache that saves reads from the
//! disk. That matters once the data in use comes near to all the memory that there is.

use std::time::Duration;

use super::bounds::Bounds;
use super::demand::Demand;
use super::observation::Observation;
use super::policy::Decision;
use super::prices::{LIKELY, Tolerance};
use super::reason::Rule;
use super::recent_peak::RecentPeak;

/// What the kernel's cache has needed stays its own for this long.
const HOLD: Duration = Duration::from_secs(60);
/// The pool gives way once that has been the better choice for so long,
const PATIENCE: Duration = Duration::from_secs(2);
/// and by this share of all that its misses cost.
const WORTH_CEDING: f64 = 0.02;
/// The reads that it would keep off the disk are taken to be this many standard deviations fewer.
const DEVIATIONS: f64 = 3.0;

#[derive(Clone, Debug, Default)]
pub struct Balance {
    needed_by_kernel: RecentPeak,
    outweighed_since: Option<Duration>,
}

/// What the kernel's cache asks of the pool.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    /// The pool should not grow beyond this.
    pub largest: u64,
    pub ceding: Option<Decision>,
}

impl Balance {
    pub fn judge(
        &mut self,
        now: Duration,
        demand: &Demand,
        seen: &Observation,
        bounds: &Bounds,
    ) -> Verdict {
        let (prices, memory) = (seen.prices(), seen.cache_memory());
        if !prices.has_kernel_cache || seen.headroom.memory.is_none() {
            return Verdict { largest: u64::MAX, ceding: None };
        }
        let most = seen.headroom.affordable(seen.size).max(seen.size).clamp(bounds.min, bounds.max);
        let best = *prices.best_pools(demand, memory, bounds.min..=most).end();
        let needed = if best < most { memory.saturating_sub(best) } else { 0 };
        let largest = match memory - self.needed_by_kernel.note(now, needed, HOLD).min(memory) {
            left if left >= most => u64::MAX,
            // The best size is known only roughly, and those near it cost about the same.
            left if left >= seen.size + seen.size / 2 => left,
            _ => seen.size.max(bounds.min),
        };

        let spared = (best < seen.size).then(|| spared_by_ceding(demand, seen, best)).flatten();
        self.outweighed_since = spared.map(|_| self.outweighed_since.unwrap_or(now));
        let is_due = self.outweighed_since.is_some_and(|since| now >= since + PATIENCE);
        let rule = |spared| Rule::KernelCache { disk_reads_per_second: demand.rate_of(spared) };
        let ceding = spared.filter(|_| is_due).map(|spared| Decision::new(best, rule(spared)));
        Verdict { largest, ceding }
    }
}

/// The reads from the disk that a shrink to `pool` would spare, if it is worth making. It counts on more
/// of the kernel's cache than a grow does, so that the two cannot take turns.
fn spared_by_ceding(demand: &Demand, seen: &Observation, pool: u64) -> Option<f64> {
    let prices = seen.prices();
    let [before, after] =
        [seen.size, pool].map(|pool| prices.misses(demand, seen.cache_memory(), pool, LIKELY));
    let spared = (before.disk_reads - after.disk_reads).max(0.0);
    let noise = DEVIATIONS * (spared * f64::from(seen.workload.traffic.sampling)).sqrt();
    let gain = prices.of(before) - prices.of(after) - noise * prices.of_disk_read();
    let worthwhile =
        prices.tolerance(demand, Tolerance::GAIN).max(prices.of(before) * WORTH_CEDING);
    (gain > worthwhile).then_some(spared)
}

//! The memory limit that the load calls for. Plain sizes are bytes.

use std::time::Duration;

use super::config::AutosizeConfig;
use super::demand::Demand;
use super::headroom::limit_affording;
use super::miss_counts::{MissCounts, UNIT_BYTES, edges_from};
use super::observation::Observation;
use super::prices::Tolerance;
use super::recent_peak::RecentPeak;
use super::working_set::{AFTER_GROWING, FEWEST_MISSES, times};

/// It stands until the need is below this share of it.
const FALLS_BELOW: f64 = 0.8;
/// The traffic counts for one or two windows of this length, or of the shrink delay if that is less.
const WINDOW: Duration = Duration::from_secs(30);
/// A working set that is growing gets room for this long at its present rate, since a raise takes time.
const LEAD_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, Default)]
pub struct WantedLimit {
    last_window: Demand,
    window: Demand,
    needed: RecentPeak,
    bytes: u64,
}

impl WantedLimit {
    /// Goes on from what was wanted before a restart, as if the load had lasted until now.
    pub fn resume(bytes: u64) -> Self {
        let mut needed = RecentPeak::default();
        needed.note(Duration::ZERO, bytes, Duration::ZERO);
        Self { needed, bytes, ..Self::default() }
    }

    pub fn remember(&mut self, look: &Demand, shrink_delay: Duration) {
        if self.window.seconds >= WINDOW.min(shrink_delay).as_secs_f64() {
            self.last_window = std::mem::take(&mut self.window);
        }
        self.window.add(look, 1.0);
    }

    /// It rises at once, and falls after the shrink delay. `None` where no memory limit bounds the pool.
    pub fn observe(
        &mut self,
        now: Duration,
        config: &AutosizeConfig,
        recent: &Demand,
        seen: &Observation,
    ) -> Option<u64> {
        let present = seen.headroom.memory?.limit_bytes;
        // A standby cannot see the load that it has to be ready for.
        let least = if seen.circumstances.is_standby { present } else { 0 };
        let mut demand = self.last_window;
        demand.add(&self.window, 1.0);
        let needed = limit_for(config, [&demand, recent], seen);
        let needed = if needed > least { edges_from(needed).next()? } else { least };
        let peak = self.needed.note(now, needed, config.shrink_delay);
        if peak > self.bytes || peak < times(self.bytes, FALLS_BELOW) {
            self.bytes = peak;
        }
        Some(self.bytes)
    }
}

/// Enough to keep the load off the disk. A pool that held all of it beside the kernel's copy would take
/// several times the memory, to save only the copying.
fn limit_for(config: &AutosizeConfig, [demand, recent]: [&Demand; 2], seen: &Observation) -> u64 {
    let (prices, other) = (seen.prices(), seen.other());
    let tolerated = (prices.tolerance(demand, Tolerance::DISK) / prices.of_disk_read())
        .max(FEWEST_MISSES * f64::from(seen.workload.traffic.sampling));
    let holding = |misses: MissCounts, largest| {
        let so_far = misses.working_set(tolerated, largest);
        times(so_far, AFTER_GROWING).max(foresee(so_far, recent)).min(largest)
    };
    let (pool, kernel_cache) = if prices.has_kernel_cache {
        let disk_reads = MissCounts::from_fn(|cache| demand.misses(0, cache.max(1)).disk_reads);
        (config.min, holding(disk_reads, u64::MAX))
    } else {
        (holding(demand.reads(), config.max).max(config.min), 0)
    };
    // Whatever the load is now, the largest statement of the week must not be killed when it runs again.
    let most_other = seen.circumstances.weeks_other_bytes.max(seen.most_other);
    [
        other + pool + kernel_cache,
        limit_affording(other + pool),
        limit_affording(most_other + config.min),
        pool.saturating_mul(100) / config.max_percent,
    ]
    .into_iter()
    .fold(0, u64::max)
}

/// The working set that there will be by the time that a raise has been made.
fn foresee(so_far: u64, recent: &Demand) -> u64 {
    let bytes = |pages: f64| pages as u64 * UNIT_BYTES;
    // The share of new pages is a mean over the recent traffic, and goes with the size half way through it.
    let whole = recent.extrapolate(so_far.saturating_sub(bytes(recent.first_uses / 2.0)));
    whole.min(so_far + bytes(recent.rate_of(recent.first_uses) * LEAD_SECONDS))
}

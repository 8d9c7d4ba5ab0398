//! The size that the load calls for, going by its reuse distances. Plain sizes are bytes.

use std::collections::VecDeque;
use std::time::Duration;

use super::bounds::Bounds;
use super::demand::Demand;
use super::headroom::GRAIN;
use super::miss_counts::MissCounts;
use super::observation::Observation;
use super::prices::{Prices, Tolerance};
use super::status::WantedSize;

// Multiples of the working set.
pub const AFTER_SHRINKING: f64 = 1.15;
pub const AFTER_GROWING: f64 = 1.25;
const OVERSIZED: f64 = 1.35;

/// A grow rests on at least so many sampled misses.
pub const FEWEST_MISSES: f64 = 8.0;
/// Recent traffic halves every second, or as slowly as every minute to keep so many samples.
const RECENT_SAMPLES: f64 = 1000.0;
const HALF_LIFE_SECONDS: [f64; 2] = [1.0, 60.0];
/// The shrink delay is judged in so many parts, and the busiest one counts.
const EPOCHS: u32 = 8;

/// A working set that is worth growing for.
#[derive(Clone, Copy, Debug)]
pub struct Deficit {
    pub working_set: u64,
    /// The size that holds it with a margin, and what that gains.
    pub wanted: WantedSize,
    /// The size that it will need once the part that has yet to come round again is counted.
    foreseen: u64,
}

impl Deficit {
    /// At most double: the next step comes when this one is full, if the load lasts that long.
    pub fn next_step(&self, size: u64) -> u64 {
        self.foreseen.min(2 * size)
    }

    /// For a group, or a scan through a ring, where a part of the working set may save nothing.
    pub fn whole_step(&self, size: u64) -> u64 {
        self.next_step(size).max(self.wanted.size_bytes)
    }
}

/// A working set that has been well below the size.
#[derive(Clone, Copy, Debug)]
pub struct Surplus {
    pub working_set: u64,
    /// The size that holds it with a margin.
    pub enough: u64,
    /// Whether that has been so for the whole shrink delay.
    pub is_due: bool,
}

/// The traffic of the last seconds, and the working sets within the shrink delay.
#[derive(Clone, Debug, Default)]
pub struct WorkingSet {
    recent: Demand,
    /// What that costs at each size.
    recent_cost: MissCounts,
    prices: Prices,
    sampling: u32,
    epoch: Demand,
    of_this_epoch: u64,
    /// When each epoch within the shrink delay ended, and its working set.
    epochs: VecDeque<(Duration, u64)>,
    /// The epochs cover all the time since this, and the cache has not grown in it.
    watched_since: Duration,
    is_delay_over: bool,
}

impl WorkingSet {
    /// No working set is taken to be above `largest`.
    pub fn observe(
        &mut self,
        now: Duration,
        look: &Demand,
        seen: &Observation,
        (largest, shrink_delay): (u64, Duration),
    ) {
        (self.prices, self.sampling) = (*seen.prices(), seen.workload.traffic.sampling);
        let cost = |demand| seen.prices().by_pool_size(demand, seen.kernel_cache());
        let enough = RECENT_SAMPLES * f64::from(self.sampling);
        self.recent.add(look, self.recent.share_to_keep(look, enough, HALF_LIFE_SECONDS));
        self.recent_cost = cost(&self.recent);

        self.epoch.add(look, 1.0);
        let tolerated = self.prices.tolerance(&self.epoch, Tolerance::LOSS);
        self.of_this_epoch = cost(&self.epoch).working_set(tolerated, largest);
        if self.epoch.seconds >= (shrink_delay / EPOCHS).as_secs_f64() {
            self.epochs.push_back((now, self.of_this_epoch));
            self.epoch = Demand::default();
        }
        while let Some((ended, _)) =
            self.epochs.pop_front_if(|(ended, _)| *ended + shrink_delay <= now)
        {
            self.watched_since = self.watched_since.max(ended);
        }
        self.is_delay_over = now >= self.watched_since + shrink_delay;
    }

    pub fn recent(&self) -> &Demand {
        &self.recent
    }

    pub fn restart_delay(&mut self, now: Duration) {
        (self.watched_since, self.is_delay_over) = (now, false);
    }

    /// Light traffic fades slowly. It must neither undo a shrink that has waited for the whole delay, nor
    /// be taken for the heavy load that came before it.
    pub fn forget_recent(&mut self) {
        (self.recent, self.recent_cost) = Default::default();
    }

    /// `None` if no size from `size` to `largest` saves enough time.
    pub fn deficit(&self, size: u64, largest: u64) -> Option<Deficit> {
        let Self { recent, recent_cost, prices, .. } = self;
        let reads_saved = recent.reads_at(size) - recent.reads_at(largest);
        let is_worthwhile = reads_saved > 0.0
            && reads_saved >= FEWEST_MISSES * f64::from(self.sampling)
            && recent_cost.saved(size, largest) >= prices.tolerance(recent, Tolerance::GAIN);
        is_worthwhile.then(|| {
            let working_set =
                recent_cost.working_set(prices.tolerance(recent, Tolerance::REST), largest);
            let gain = reads_saved / recent.references.max(reads_saved);
            let wanted = WantedSize {
                size_bytes: times(working_set, AFTER_GROWING).next_multiple_of(GRAIN),
                hit_ratio_gain: (gain * 1e4).round() / 1e4,
                reads_saved_per_second: recent.rate_of(reads_saved).round(),
            };
            let foreseen = wanted.size_bytes.max(recent.extrapolate(working_set));
            Deficit { working_set, wanted, foreseen }
        })
    }

    pub fn surplus(&self, bounds: &Bounds, size: u64) -> Option<Surplus> {
        let epochs = self.epochs.iter().map(|&(_, working_set)| working_set);
        let working_set = epochs.fold(self.of_this_epoch, u64::max);
        let enough = times(working_set, AFTER_SHRINKING).next_multiple_of(GRAIN);
        let enough = enough.clamp(bounds.min, bounds.max);
        (size > times(working_set, OVERSIZED) && enough < size).then_some(Surplus {
            working_set,
            enough,
            is_due: self.is_delay_over,
        })
    }
}

pub fn times(bytes: u64, factor: f64) -> u64 {
    (bytes as f64 * factor) as u64
}

//! The size that the load calls for, going by its reuse distances. Plain sizes are bytes.

use std::collections::VecDeque;
use std::time::Duration;

use super::config::AutosizeConfig;
use super::demand::Demand;
use super::headroom::GRAIN;
use super::policy::Observation;
use super::status::WantedSize;

// Shares of all references. Each is well below the last, so that no rule undoes another's work.
/// A grow has to turn this many into hits.
const WORTH_GROWING: f64 = 0.005;
/// It aims to leave this many avoidable misses.
const LEFT_BY_GROWING: f64 = 0.0025;
/// A shrink may cause this many.
const CAUSED_BY_SHRINKING: f64 = 0.001;

// The same in reads per second, which decide when traffic is light.
const READS_WORTH_GROWING: f64 = 5.0;
const READS_CAUSED_BY_SHRINKING: f64 = 1.0;

// Multiples of the working set.
const AFTER_SHRINKING: f64 = 1.15;
const AFTER_GROWING: f64 = 1.25;
const OVERSIZED: f64 = 1.35;

/// A grow rests on at least so many sampled misses.
const FEWEST_MISSES: f64 = 8.0;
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

    /// A group has to weigh the whole working set, since a part of it may save nothing.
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
    sampling: u32,
    epoch: Demand,
    /// When each epoch within the shrink delay ended, and its working set.
    epochs: VecDeque<(Duration, u64)>,
    /// The epochs cover all the time since this, and the cache has not grown in it.
    watched_since: Duration,
}

impl WorkingSet {
    pub fn observe(&mut self, now: Duration, config: &AutosizeConfig, seen: &Observation) {
        let [fast, slow] =
            HALF_LIFE_SECONDS.map(|life| 0.5_f64.powf(seen.elapsed.as_secs_f64() / life));
        self.sampling = seen.traffic.sampling;
        let enough = RECENT_SAMPLES * f64::from(self.sampling);
        self.recent.fade((enough / self.recent.references.max(1.0)).clamp(fast, slow));
        self.recent.add(&seen.traffic, seen.elapsed);

        self.epoch.add(&seen.traffic, seen.elapsed);
        if self.epoch.seconds >= (config.shrink_delay / EPOCHS).as_secs_f64() {
            self.epochs.push_back((now, self.of_this_epoch(config)));
            self.epoch = Demand::default();
        }
        while let Some((ended, _)) =
            self.epochs.pop_front_if(|(ended, _)| *ended + config.shrink_delay <= now)
        {
            self.watched_since = self.watched_since.max(ended);
        }
    }

    pub fn restart_delay(&mut self, now: Duration) {
        self.watched_since = now;
    }

    /// Light traffic fades slowly, and must not undo a shrink that has waited for the whole delay.
    pub fn forget_recent(&mut self) {
        self.recent = Demand::default();
    }

    /// `None` if no size from `size` to `largest` saves enough reads.
    pub fn deficit(&self, size: u64, largest: u64) -> Option<Deficit> {
        let Demand { references, seconds, .. } = self.recent;
        let saved = self.recent.saved(size, largest);
        let worthwhile = (references * WORTH_GROWING)
            .max(seconds * READS_WORTH_GROWING)
            .max(FEWEST_MISSES * f64::from(self.sampling));
        (saved > 0.0 && saved >= worthwhile).then(|| {
            let working_set = self.recent.working_set(references * LEFT_BY_GROWING, largest);
            let wanted = WantedSize {
                size_bytes: times(working_set, AFTER_GROWING).next_multiple_of(GRAIN),
                hit_ratio_gain: (saved / references.max(saved) * 1e4).round() / 1e4,
                reads_saved_per_second: (saved / seconds).round(),
            };
            let foreseen = wanted.size_bytes.max(self.recent.extrapolate(working_set));
            Deficit { working_set, wanted, foreseen }
        })
    }

    pub fn surplus(&self, now: Duration, config: &AutosizeConfig, size: u64) -> Option<Surplus> {
        let epochs = self.epochs.iter().map(|&(_, working_set)| working_set);
        let working_set = epochs.fold(self.of_this_epoch(config), u64::max);
        let enough = times(working_set, AFTER_SHRINKING).next_multiple_of(GRAIN);
        let enough = enough.clamp(config.min, config.max);
        let is_due = now >= self.watched_since + config.shrink_delay;
        (size > times(working_set, OVERSIZED) && enough < size).then_some(Surplus {
            working_set,
            enough,
            is_due,
        })
    }

    fn of_this_epoch(&self, config: &AutosizeConfig) -> u64 {
        let Demand { references, seconds, .. } = self.epoch;
        let tolerated = (references * CAUSED_BY_SHRINKING).max(seconds * READS_CAUSED_BY_SHRINKING);
        self.epoch.working_set(tolerated, config.max)
    }
}

fn times(bytes: u64, factor: f64) -> u64 {
    (bytes as f64 * factor) as u64
}

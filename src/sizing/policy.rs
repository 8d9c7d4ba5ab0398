//! When to resize, and to what: a pure function of the observations so far. Plain sizes are bytes.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::cache::Traffic;
use super::demand::Demand;
use super::limits::MemoryReading;
use super::reason::{Reason, Rule};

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

/// The reserve is a tenth of the memory limit, up to this.
const LARGEST_RESERVE: u64 = 512 << 20;
/// The PSI trigger: so long a stall within a window.
const STALL: Duration = Duration::from_millis(200);
const STALL_WINDOW: Duration = Duration::from_secs(2);

/// The bounds on the wait after a setback.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(320);
/// The wait after a failure while memory is short.
const URGENT_WAIT: Duration = Duration::from_secs(2);

/// Sizes are chosen in whole huge pages.
const GRAIN: u64 = 2 << 20;

/// The range within which autosize chooses, and how long it waits before it shrinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AutosizeConfig {
    pub(super) min: u64,
    pub(super) max: u64,
    pub(super) shrink_delay: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Memory {
    Ordinary(MemoryReading),
    /// Such pages are set aside, so giving them back relieves no shortage, unless a cgroup counts them
    /// as memory.
    Hugetlb {
        free_bytes: u64,
        as_memory: Option<MemoryReading>,
    },
}

impl Memory {
    fn reading(self) -> Option<MemoryReading> {
        match self {
            Self::Ordinary(reading) => Some(reading),
            Self::Hugetlb { as_memory, .. } => as_memory,
        }
    }
}

/// The present state, and what has happened since the last observation.
#[derive(Clone, Debug)]
pub struct Observation {
    pub elapsed: Duration,
    pub size: u64,
    pub traffic: Traffic,
    /// Whether a page had to make way for another.
    pub is_full: bool,
    pub stalled: Duration,
    pub memory: Memory,
}

/// The traffic alone, which is the same at any size and so can be replayed. Distances are in kB.
impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Traffic { sampling, references, first_uses, reuses } = &self.traffic;
        let millis = self.elapsed.as_millis();
        write!(f, "ms={millis} sampling={sampling} references={references} new={first_uses}")?;
        reuses.iter().try_for_each(|(distance, count)| write!(f, " {}={count}", distance >> 10))
    }
}

/// A resize that autosize wants.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// The new size: a multiple of 2 MB, or one end of the configured range.
    pub target_bytes: u64,
    /// Why, for a log.
    pub reason: Reason,
}

/// A wait that doubles while setbacks follow closely on each other.
#[derive(Clone, Debug, Default)]
struct Backoff {
    until: Duration,
    wait: Duration,
}

impl Backoff {
    fn set_back(&mut self, now: Duration) {
        if now >= self.until {
            let is_relapse = now - self.until < self.wait * 4;
            let wait = if is_relapse { self.wait * 2 } else { Duration::ZERO };
            self.wait = wait.clamp(SHORTEST_WAIT, LONGEST_WAIT);
        }
        self.until = now + self.wait;
    }
}

/// What is remembered between observations. Times count from the first.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    now: Duration,
    recent: Demand,
    epoch: Demand,
    /// When each epoch within the shrink delay ended, and its working set.
    epochs: VecDeque<(Duration, u64)>,
    /// The epochs cover all the time since this, and the pool has not grown in it.
    watched_since: Duration,
    /// When each stall within the window was seen, and its length.
    stalls: VecDeque<(Duration, Duration)>,
    /// Like the kernel's, the trigger fires at most once in a window.
    next_trigger: Duration,
    /// The size that the last observation's decision asked for.
    asked: Option<u64>,
    after_shortage: Backoff,
    after_failure: Backoff,
    failed_at: Option<Duration>,
}

impl Policy {
    pub fn step(mut self, config: &AutosizeConfig, seen: &Observation) -> (Self, Option<Decision>) {
        self.remember(config, seen);
        if self.asked.take().is_some_and(|asked| asked != seen.size) {
            self.failed_at = Some(self.now);
            self.after_failure.set_back(self.now);
        }
        let may_hurry = self.failed_at.is_none_or(|at| self.now >= at + URGENT_WAIT);
        let decision = self.relieve(config, seen).filter(|_| may_hurry).or_else(|| {
            let may_try = self.now >= self.after_failure.until;
            self.grow(config, seen).or_else(|| self.shrink(config, seen)).filter(|_| may_try)
        });
        if let Some(Decision { target_bytes: target, reason }) = decision {
            self.asked = Some(target);
            match reason.0 {
                Rule::Misses { .. } => self.watched_since = self.now,
                Rule::Oversized { .. } | Rule::Idle { .. } => self.recent = Demand::default(),
                _ => {}
            }
        }
        (self, decision)
    }

    fn remember(&mut self, config: &AutosizeConfig, seen: &Observation) {
        self.now += seen.elapsed;
        let [fast, slow] =
            HALF_LIFE_SECONDS.map(|life| 0.5_f64.powf(seen.elapsed.as_secs_f64() / life));
        let enough = RECENT_SAMPLES * f64::from(seen.traffic.sampling);
        self.recent.fade((enough / self.recent.references.max(1.0)).clamp(fast, slow));
        self.recent.add(&seen.traffic, seen.elapsed);

        self.epoch.add(&seen.traffic, seen.elapsed);
        if self.epoch.seconds >= (config.shrink_delay / EPOCHS).as_secs_f64() {
            self.epochs.push_back((self.now, self.epoch_working_set(config)));
            self.epoch = Demand::default();
        }
        while let Some((ended, _)) =
            self.epochs.pop_front_if(|(ended, _)| *ended + config.shrink_delay <= self.now)
        {
            self.watched_since = self.watched_since.max(ended);
        }

        self.stalls.retain(|&(at, _)| at + STALL_WINDOW > self.now);
        self.stalls.push_back((self.now, seen.stalled));
    }

    fn epoch_working_set(&self, config: &AutosizeConfig) -> u64 {
        let Demand { references, seconds, .. } = self.epoch;
        let tolerated = (references * CAUSED_BY_SHRINKING).max(seconds * READS_CAUSED_BY_SHRINKING);
        self.epoch.working_set(tolerated, config.max)
    }

    /// Gives memory up when it is short, whatever that costs in misses.
    fn relieve(&mut self, config: &AutosizeConfig, seen: &Observation) -> Option<Decision> {
        let reading = seen.memory.reading()?;
        let (size, reserve) = (seen.size, reserve(reading));
        let stalled: Duration = self.stalls.iter().map(|&(_, stalled)| stalled).sum();
        let (target, rule) = if size_leaving(reserve, size, reading) < size {
            let MemoryReading { limit_bytes, available_bytes, .. } = reading;
            let target = size_leaving(reserve * 3 / 2, size, reading);
            (target, Rule::NearLimit { limit_bytes, available_bytes })
        } else if stalled >= STALL && self.now >= self.next_trigger {
            self.next_trigger = self.now + STALL_WINDOW;
            (size - size / 8, Rule::Stalls { stalled, window: STALL_WINDOW })
        } else {
            return None;
        };
        self.stalls.clear();
        self.after_shortage.set_back(self.now);
        let target = config.fit(target / GRAIN * GRAIN);
        (target < seen.size).then_some(Decision { target_bytes: target, reason: Reason(rule) })
    }

    fn grow(&self, config: &AutosizeConfig, seen: &Observation) -> Option<Decision> {
        if self.now < self.after_shortage.until {
            return None;
        }
        let size = seen.size;
        let mut affordable = (seen.memory.reading())
            .map_or(u64::MAX, |reading| size_leaving(2 * reserve(reading), size, reading));
        if let Memory::Hugetlb { free_bytes, .. } = seen.memory {
            // Descriptors and buckets take their share, each in whole pages.
            let in_pages = (size + free_bytes - free_bytes / 128).saturating_sub(2 * GRAIN);
            affordable = affordable.min(in_pages);
        }
        let largest = (affordable / GRAIN * GRAIN).min(config.max);
        if seen.size < config.min && config.min <= largest {
            return Some(Decision { target_bytes: config.min, reason: Reason(Rule::BelowMinimum) });
        }

        let Demand { references, seconds, .. } = self.recent;
        let saved = self.recent.saved(size, largest);
        let worthwhile = (references * WORTH_GROWING)
            .max(seconds * READS_WORTH_GROWING)
            .max(FEWEST_MISSES * f64::from(seen.traffic.sampling));
        // Memory that comes free a little at a time must not be taken a little at a time.
        let has_room = largest >= (size + size / 16).min(config.max);
        if !seen.is_full || saved < worthwhile || !has_room {
            return None;
        }
        let working_set_bytes = self.recent.working_set(references * LEFT_BY_GROWING, largest);
        let wanted =
            times(working_set_bytes, AFTER_GROWING).max(self.recent.extrapolate(working_set_bytes));
        // At most double: the next step comes when this one is full, if the load lasts that long.
        let target = wanted.min(2 * size).next_multiple_of(GRAIN).min(largest);
        let rule = Rule::Misses { gain: saved / references.max(saved), working_set_bytes };
        Some(Decision { target_bytes: target, reason: Reason(rule) })
    }

    fn shrink(&self, config: &AutosizeConfig, seen: &Observation) -> Option<Decision> {
        if seen.size > config.max {
            return Some(Decision { target_bytes: config.max, reason: Reason(Rule::AboveMaximum) });
        }
        let delay = config.shrink_delay;
        let epochs = self.epochs.iter().map(|&(_, working_set)| working_set);
        let working_set_bytes = epochs.fold(self.epoch_working_set(config), u64::max);
        let target = config.fit(times(working_set_bytes, AFTER_SHRINKING).next_multiple_of(GRAIN));
        let rule = match working_set_bytes {
            0 => Rule::Idle { delay },
            _ => Rule::Oversized { working_set_bytes, delay },
        };
        let is_oversized = seen.size > times(working_set_bytes, OVERSIZED);
        (self.now >= self.watched_since + delay && is_oversized && target < seen.size)
            .then_some(Decision { target_bytes: target, reason: Reason(rule) })
    }
}

impl AutosizeConfig {
    /// The cache must be able to take both sizes exactly. A minimum above the maximum is lowered to it.
    pub fn new(min_bytes: u64, max_bytes: u64, shrink_delay: Duration) -> Self {
        Self { min: min_bytes.min(max_bytes), max: max_bytes, shrink_delay }
    }

    fn fit(&self, bytes: u64) -> u64 {
        bytes.clamp(self.min, self.max)
    }
}

fn times(bytes: u64, factor: f64) -> u64 {
    (bytes as f64 * factor) as u64
}

/// With less than this free, memory is short. A shrink frees one and a half times as much, and a
/// grow leaves twice as much.
fn reserve(reading: MemoryReading) -> u64 {
    (reading.limit_bytes / 10).min(LARGEST_RESERVE)
}

/// The size of the pool at which `free` would be available. The limit also bounds it directly,
/// because part of the pool may be in swap, or charged to a cgroup that the server has left.
fn size_leaving(free: u64, size: u64, reading: MemoryReading) -> u64 {
    let share = size.saturating_add(reading.available_bytes).saturating_sub(reading.excess_bytes);
    share.min(reading.limit_bytes).saturating_sub(free)
}

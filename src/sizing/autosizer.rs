//! Turns the running totals of a cache and the kernel into observations, and asks the policy.

use std::path::Path;
use std::time::{Duration, Instant};

use super::cache::Cache;
use super::limits::{MemoryLimits, MemoryReading};
use super::policy::{AutosizeConfig, Decision, Memory, Observation, Policy};
use super::pressure::StallClock;

/// How often to call [`Autosizer::step`]. The kernel gives no notice that a limit is near, so it has
/// to be looked at.
pub const AUTOSIZE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
enum Supply {
    Ordinary(MemoryLimits, Option<StallClock>),
    Hugetlb { limits: MemoryLimits, page_bytes: u64 },
}

/// Chooses a cache's size from its traffic and from the memory that is left. It only decides: the
/// caller keeps the time and does the resizing.
#[derive(Debug)]
pub struct Autosizer<C> {
    cache: C,
    supply: Supply,
    policy: Policy,
    // The totals at the last look.
    at: Instant,
    evictions: u64,
    stalled: Option<Duration>,
}

impl<C: Cache> Autosizer<C> {
    /// Goes by the limits of the given cgroup directory, or else by this process's own.
    pub fn new(cache: C, cgroup: Option<&Path>) -> Self {
        let supply = match cache.hugetlb_page_bytes() {
            Some(page_bytes) => Supply::Hugetlb { limits: MemoryLimits::new(cgroup), page_bytes },
            None => Supply::ordinary(cgroup),
        };
        let (policy, at) = (Policy::default(), Instant::now());
        let mut autosizer = Self { cache, supply, policy, at, evictions: 0, stalled: None };
        autosizer.restart();
        autosizer
    }

    /// Forgets all that it has seen, as after a time in which `step` was not called.
    pub fn restart(&mut self) {
        self.cache.take_traffic();
        (self.policy, self.at) = (Policy::default(), Instant::now());
        self.resized();
    }

    /// Looks at what has happened since the last step. If it decides on a resize, try that and then
    /// call [`resized`](Self::resized). A resize that fails is asked for less and less often.
    pub fn step(&mut self, config: &AutosizeConfig) -> Option<Decision> {
        let observation = self.observe();
        tracing::trace!("autosize sees {observation}");
        let decision;
        (self.policy, decision) = std::mem::take(&mut self.policy).step(config, &observation);
        decision
    }

    /// Says that a resize has ended, one way or another. A shrink evicts pages, and a grow stalls while
    /// the kernel compacts memory into huge pages; neither is held against the next size.
    pub fn resized(&mut self) {
        (self.evictions, self.stalled) = (self.cache.evictions(), self.supply.stalled());
    }

    fn observe(&mut self) -> Observation {
        let (at, traffic) = (Instant::now(), self.cache.take_traffic());
        let (evictions, stalled) = (self.cache.evictions(), self.supply.stalled());
        let observation = Observation {
            elapsed: at - self.at,
            size: self.cache.size_bytes(),
            traffic,
            is_full: evictions > self.evictions,
            stalled: stalled
                .zip(self.stalled)
                .map_or(Duration::ZERO, |(now, before)| now.saturating_sub(before)),
            memory: self.supply.read(self.cache.unbacked_bytes()),
        };
        (self.at, self.evictions, self.stalled) = (at, evictions, stalled.or(self.stalled));
        observation
    }
}

impl Supply {
    fn ordinary(cgroup: Option<&Path>) -> Self {
        let (limits, stalls) = (MemoryLimits::new(cgroup), StallClock::new(cgroup));
        let place = cgroup.map_or(String::new(), |path| format!(" in \"{}\"", path.display()));
        if !limits.has_cgroup() {
            tracing::info!(
                "autosize finds no memory cgroup{place}, and goes by the machine's memory"
            );
        }
        if stalls.is_none() {
            tracing::info!(
                "autosize finds no pressure stall information (PSI){place}, and does without"
            );
        }
        Self::Ordinary(limits, stalls)
    }

    /// As it will be once the cache has taken `unbacked_bytes` more.
    fn read(&self, unbacked_bytes: u64) -> Memory {
        match self {
            Self::Ordinary(limits, _) => {
                let mut reading = limits.read();
                reading.excess_bytes += unbacked_bytes.saturating_sub(reading.available_bytes);
                reading.available_bytes = reading.available_bytes.saturating_sub(unbacked_bytes);
                Memory::Ordinary(reading)
            }
            Self::Hugetlb { limits, page_bytes } => {
                let limits = limits.on_hugetlb(*page_bytes).unwrap_or_default();
                let (on_pages, on_memory): (Vec<_>, Vec<_>) =
                    limits.into_iter().partition(|limit| limit.source.is_hugetlb());
                Memory::Hugetlb {
                    free_bytes: MemoryReading::of(&on_pages)
                        .map_or(0, |pages| pages.available_bytes),
                    as_memory: MemoryReading::of(&on_memory),
                }
            }
        }
    }

    fn stalled(&self) -> Option<Duration> {
        match self {
            Self::Ordinary(_, clock) => clock.as_ref()?.read(),
            Self::Hugetlb { .. } => None,
        }
    }
}

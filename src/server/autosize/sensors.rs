//! Turns the running totals of the pool and the kernel into observations.

use std::path::Path;
use std::time::{Duration, Instant};

use super::policy::{Memory, Observation};
use crate::pool::{PageKind, Pool, Tally};
use crate::sys::memory::{self, Gauge};
use crate::sys::pressure::StallClock;

enum Supply {
    Ordinary(Gauge, Option<StallClock>),
    Hugetlb { page_bytes: u64 },
}

pub struct Sensors {
    pool: Pool,
    supply: Supply,
    // The totals at the last look.
    at: Instant,
    tally: Tally,
    evictions: u64,
    stalled: Option<Duration>,
}

impl Sensors {
    pub fn new(pool: &Pool, cgroup: Option<&Path>) -> Self {
        let supply = if pool.page_kind() == PageKind::Hugetlb {
            Supply::Hugetlb { page_bytes: pool.segments()[0].page_size }
        } else {
            let (gauge, stalls) = (Gauge::new(cgroup), StallClock::new(cgroup));
            let place = cgroup.map_or(String::new(), |path| format!(" in \"{}\"", path.display()));
            if !gauge.has_cgroup() {
                tracing::info!(
                    "autosize finds no memory cgroup{place}, and goes by the machine's memory"
                );
            }
            if stalls.is_none() {
                tracing::info!(
                    "autosize finds no pressure stall information (PSI){place}, and does without"
                );
            }
            Supply::Ordinary(gauge, stalls)
        };
        let (at, tally) = (Instant::now(), pool.tally());
        Self { pool: pool.clone(), supply, at, tally, evictions: 0, stalled: None }
    }

    pub fn start_afresh(&mut self) {
        (self.at, self.tally) = (Instant::now(), self.pool.tally());
        self.overlook_resize();
    }

    /// A shrink evicts pages, and a grow stalls while the kernel compacts memory into huge pages.
    /// Neither says anything about the next size.
    pub fn overlook_resize(&mut self) {
        (self.evictions, self.stalled) = (self.pool.stats().evictions, self.read_stalls());
    }

    fn read_stalls(&self) -> Option<Duration> {
        match &self.supply {
            Supply::Ordinary(_, clock) => clock.as_ref()?.read(),
            Supply::Hugetlb { .. } => None,
        }
    }

    /// What has happened since the last look.
    pub fn observe(&mut self) -> Observation {
        let (at, tally) = (Instant::now(), self.pool.tally());
        let (evictions, stalled) = (self.pool.stats().evictions, self.read_stalls());
        let observation = Observation {
            elapsed: at - self.at,
            size: self.pool.size(),
            traffic: tally.since(&self.tally),
            is_full: evictions > self.evictions,
            stalled: stalled
                .zip(self.stalled)
                .map_or(Duration::ZERO, |(now, before)| now.saturating_sub(before)),
            memory: match &self.supply {
                Supply::Ordinary(gauge, _) => Memory::Ordinary(gauge.read()),
                Supply::Hugetlb { page_bytes } => Memory::Hugetlb {
                    free_bytes: memory::hugetlb_available_bytes(*page_bytes).unwrap_or(0),
                },
            },
        };
        (self.at, self.tally, self.evictions) = (at, tally, evictions);
        self.stalled = stalled.or(self.stalled);
        observation
    }
}

//! Traffic summed over time, and what it would miss. Plain sizes are bytes.

use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::cache::Traffic;
use super::miss_counts::MissCounts;

/// Traffic, with what a server knows of it beyond what every cache does.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// The references.
    pub traffic: Traffic,
    /// Changes to pages that had been changed before, by the longest reuse distance in between. A
    /// smaller cache writes the page once more for each.
    pub rewrites: Vec<(u64, u64)>,
    /// The pages of scans that keep coming back, by the smallest pool that would keep them. A smaller one
    /// passes them through a ring, so that is more than their reuse distance.
    pub ring_scans: Vec<(u64, u64)>,
    /// Those that did go through a ring, by their reuse distance. That is what the kernel's cache needs.
    pub ring_reuses: Vec<(u64, u64)>,
    /// The time that sessions have spent on statements.
    pub busy: Duration,
}

impl From<Traffic> for Workload {
    fn from(traffic: Traffic) -> Self {
        Self { traffic, ..Self::default() }
    }
}

impl Workload {
    /// Whether no session has done anything.
    pub fn is_idle(&self) -> bool {
        self.traffic.references == 0 && self.busy.is_zero()
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Demand {
    pub seconds: f64,
    pub busy_seconds: f64,
    pub references: f64,
    pub first_uses: f64,
    reuses: MissCounts,
    rewrites: MissCounts,
    ring_scans: MissCounts,
    ring_reuses: MissCounts,
}

/// The pages that are read and written for want of memory. First uses are not among them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Misses {
    pub reads: f64,
    pub writes: f64,
    /// Those of each that the kernel's cache does not take care of.
    pub disk_reads: f64,
    pub disk_writes: f64,
}

impl Demand {
    pub fn of(workload: &Workload, time: Duration) -> Self {
        let Workload { traffic, rewrites, ring_scans, ring_reuses, busy } = workload;
        Self {
            seconds: time.as_secs_f64(),
            busy_seconds: busy.as_secs_f64(),
            references: traffic.references as f64,
            first_uses: traffic.first_uses as f64,
            reuses: MissCounts::of(&traffic.reuses),
            rewrites: MissCounts::of(rewrites),
            ring_scans: MissCounts::of(ring_scans),
            ring_reuses: MissCounts::of(ring_reuses),
        }
    }

    /// Replaces each figure by `combine` of it and the other's.
    pub fn merge(&mut self, other: &Self, combine: impl Fn(f64, f64) -> f64) {
        self.seconds = combine(self.seconds, other.seconds);
        self.busy_seconds = combine(self.busy_seconds, other.busy_seconds);
        self.references = combine(self.references, other.references);
        self.first_uses = combine(self.first_uses, other.first_uses);
        self.reuses.merge(&other.reuses, &combine);
        self.rewrites.merge(&other.rewrites, &combine);
        self.ring_scans.merge(&other.ring_scans, &combine);
        self.ring_reuses.merge(&other.ring_reuses, &combine);
    }

    /// What is there already keeps the share `kept` of its weight.
    pub fn add(&mut self, later: &Self, kept: f64) {
        self.merge(later, |earlier, later| earlier * kept + later);
    }

    /// The share to keep as `later` is added, so that about `enough` references remain. The half-life stays
    /// within its bounds.
    pub fn share_to_keep(&self, later: &Self, enough: f64, half_life_seconds: [f64; 2]) -> f64 {
        let [fast, slow] = half_life_seconds.map(|life| 0.5_f64.powf(later.seconds / life));
        (enough / self.references.max(1.0)).clamp(fast, slow)
    }

    pub fn rate_of(&self, count: f64) -> f64 {
        count / self.seconds.max(1e-3)
    }

    pub fn per_second(&self) -> Self {
        let mut rates = Self::default();
        rates.merge(self, |_, count| self.rate_of(count));
        rates
    }

    pub fn reads_at(&self, pool: u64) -> f64 {
        self.reuses.at(pool) + self.ring_scans.at(pool)
    }

    /// What the pool reads, at each size.
    pub fn reads(&self) -> MissCounts {
        MissCounts::from_fn(|pool| self.reads_at(pool))
    }

    /// A page that the pool has read is in the kernel's cache too, and one that it evicts clean does not go
    /// back there. So what stays off the disk is the larger of the two, and not their sum.
    pub fn misses(&self, pool: u64, kernel_cache: u64) -> Misses {
        let scanned = match kernel_cache {
            0 => self.ring_scans.at(pool),
            _ => self.ring_scans.at(pool).min(self.ring_reuses.at(kernel_cache)),
        };
        // By default the kernel starts to write once a tenth of its cache is dirty.
        let dirty = pool.max(kernel_cache / 10);
        Misses {
            reads: self.reads_at(pool),
            writes: self.rewrites.at(pool),
            disk_reads: self.reuses.at(pool.max(kernel_cache)) + scanned,
            disk_writes: self.rewrites.at(dirty),
        }
    }

    /// How large a working set will prove to be, of which `seen` has come round again so far. If a
    /// third of the references to it are to new pages, a third of it is yet to come. Reuses at a
    /// much shorter distance are to another, hotter set.
    pub fn extrapolate(&self, seen: u64) -> u64 {
        (seen as f64 * (1.0 + self.first_uses / self.reads_at(seen / 16).max(1.0))) as u64
    }
}

//! What each amount of memory would buy.

use std::collections::BTreeSet;

use super::config::AutosizeConfig;
use super::demand::Misses;
use super::headroom::{GRAIN, Headroom, limit_affording};
use super::miss_counts::edges_from;
use super::peaks::LoadProfile;
use super::prices::{FEWEST_READS_PER_SECOND, LIKELY, Prices};
use super::working_set::{AFTER_SHRINKING, times};

/// A row of `pg_memory_advice`.
#[derive(Clone, Copy, Debug)]
pub struct MemoryAdvice {
    pub limit_bytes: u64,
    pub pool_bytes: u64,
    /// By the second. First uses are among the reads.
    pub misses: Misses,
    /// How long statements wait for them in each second.
    pub miss_seconds: f64,
    /// The same as a share of the statements' time.
    pub miss_share: f64,
}

/// All that advice takes to stay as it is.
pub struct Adviser<'a> {
    pub config: &'a AutosizeConfig,
    pub prices: Prices,
    pub other_bytes: u64,
}

impl Adviser<'_> {
    /// The present limit, and four round ones to each doubling: from the least under which the pool can
    /// run, to well beyond all that the loads could use.
    pub fn limits(&self, present_bytes: u64, loads: &[LoadProfile]) -> BTreeSet<u64> {
        let reach = |load: &LoadProfile| load.rates.reads().working_set(0.01, u64::MAX);
        let most = loads.iter().map(reach).fold(0, u64::max) + self.other_bytes;
        let most = most.max(present_bytes).saturating_mul(2);
        let edges = edges_from(limit_affording(self.other_bytes + self.config.min));
        let round = edges.filter(|limit| limit.trailing_zeros() + 2 >= limit.ilog2());
        round.take_while(|&limit| limit <= most).chain([present_bytes]).collect()
    }

    /// With the pool that autosize would choose.
    pub fn at_best(&self, load: &LoadProfile, limit_bytes: u64) -> MemoryAdvice {
        let (config, headroom) = (self.config, Headroom::of(limit_bytes, self.other_bytes));
        let max = headroom.affordable(0).min(headroom.share(config.max_percent));
        let allowed = config.min..=max.clamp(config.min, config.max);
        let best = self.prices.best_pools(&load.rates, headroom.for_caches(0), allowed);
        let pool = match *best.start() {
            least if least == config.min => least,
            enough => times(enough, AFTER_SHRINKING).next_multiple_of(GRAIN).min(*best.end()),
        };
        self.at(load, limit_bytes, pool)
    }

    pub fn at(&self, load: &LoadProfile, limit_bytes: u64, pool_bytes: u64) -> MemoryAdvice {
        let memory = limit_bytes.saturating_sub(self.other_bytes);
        let mut misses = self.prices.misses(&load.rates, memory, pool_bytes, LIKELY);
        misses.reads += load.rates.first_uses;
        // The kernel's cache may well have them, unless it is too small even for the pages that are known.
        if misses.disk_reads > FEWEST_READS_PER_SECOND || !self.prices.has_kernel_cache {
            misses.disk_reads += load.rates.first_uses;
        }
        let miss_seconds = self.prices.seconds(self.prices.of_waiting(misses));
        let miss_share = miss_seconds / (miss_seconds + load.work_seconds).max(f64::MIN_POSITIVE);
        MemoryAdvice { limit_bytes, pool_bytes, misses, miss_seconds, miss_share }
    }
}

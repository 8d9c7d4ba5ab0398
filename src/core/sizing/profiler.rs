//! Keeps the load that advice rests on: the present one, and the peaks of the day and the week.

use std::time::{Duration, SystemTime};

use super::cache::CacheState;
use super::config::AutosizeConfig;
use super::demand::{Demand, Workload};
use super::memory_advice::Adviser;
use super::peaks::{LoadProfile, Peak, Peaks};
use super::present_load::PresentLoad;
use super::prices::Prices;
use super::supply::Supply;

/// However dear the misses are reckoned to be, this share of the statements' time is other work.
const LEAST_WORK: f64 = 0.02;

#[derive(Debug, Default)]
pub struct Profiler {
    load: PresentLoad,
    supply: Option<Supply>,
    /// Of the last look that had any traffic.
    latest: LoadProfile,
}

impl Profiler {
    pub fn latest(&self) -> &LoadProfile {
        &self.latest
    }

    /// After a time in which nobody looked.
    pub fn start_afresh(&mut self) {
        self.load = PresentLoad::default();
    }

    pub fn observe(
        &mut self,
        (workload, elapsed): (&Workload, Duration),
        (config, cache, prices): (&AutosizeConfig, CacheState, Prices),
        peaks: &mut Peaks,
    ) {
        self.load.observe(&Demand::of(workload, elapsed), workload.traffic.sampling);
        if workload.traffic.references == 0 || !self.load.is_known() {
            return;
        }
        self.supply.take_if(|supply| !supply.is_for(config));
        let limits = self.supply.get_or_insert_with(|| Supply::new(config, None)).read();
        let other_bytes = limits.headroom(0).other_than(cache.backed_bytes());
        let (now, rates) = (SystemTime::now(), self.load.demand().per_second());
        let mut load = LoadProfile::new(now, 0.0, rates);
        let adviser = Adviser { config, prices, other_bytes };
        let lost = adviser.at(&load, limits.least().limit_bytes, cache.size_bytes).miss_seconds;
        load.work_seconds = (rates.busy_seconds - lost).max(rates.busy_seconds * LEAST_WORK);
        peaks.record(now, &Peak { load, other_bytes: 0 });
        self.latest = load;
    }
}

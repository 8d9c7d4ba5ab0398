//! Turns the running totals of a cache and the kernel into observations, and asks the policy.

use std::time::Instant;

use super::bounds::pinnable_in;
use super::cache::CacheState;
use super::config::{AutosizeConfig, SAFE_PERCENT};
use super::demand::Workload;
use super::file_cache::PageInPool;
use super::group::Membership;
use super::observation::{Circumstances, Observation};
use super::policy::{Decision, Policy};
use super::pressure::{Pressure, PressureSource};
use super::status::{AutosizeState, AutosizeStatus};
use super::supply::Supply;
use super::warnings::Warnings;
use super::watch::{Glance, Vigil, Watch};

/// What has come of a look.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub decision: Option<Decision>,
    /// How much more sessions may take before they have to wait for a shrink. `None` if none would come.
    pub spare_bytes: Option<u64>,
    /// How much statements may pin before they have to wait for a grow. `None` if none would come.
    pub pinnable_bytes: Option<u64>,
    /// The most other memory that there has been in the container since the last look. Zero outside one.
    pub most_other_bytes: u64,
}

#[derive(Debug)]
pub struct Steering {
    supply: Supply,
    pressure_source: Option<PressureSource>,
    membership: Option<Membership>,
    policy: Policy,
    watch: Watch,
    status: AutosizeStatus,
    warnings: Warnings,
    // The totals at the last look.
    at: Instant,
    evictions: u64,
    pressure: Option<Pressure>,
}

impl Steering {
    /// `wanted_limit_bytes` is what was wanted before a restart, or zero.
    pub fn new(config: &AutosizeConfig, cache: CacheState, wanted_limit_bytes: u64) -> Self {
        let supply = Supply::new(config, cache.hugetlb_page_bytes);
        let mut steering = Self {
            pressure_source: find_pressure_source(cache, &supply, config),
            membership: Membership::of(config),
            policy: Policy::wanting(wanted_limit_bytes),
            watch: Watch::default(),
            status: AutosizeStatus::before_first_step(AutosizeState::Steady, supply.read().least()),
            warnings: Warnings::default(),
            at: Instant::now(),
            evictions: 0,
            pressure: None,
            supply,
        };
        steering.resized(cache);
        steering
    }

    /// `claimed_bytes` is what sessions say that they hold.
    pub fn look(
        &mut self,
        config: &AutosizeConfig,
        cache: CacheState,
        workload: Workload,
        circumstances: Circumstances,
        claimed_bytes: u64,
        page_in_pool: PageInPool,
    ) -> Outcome {
        self.follow(config, cache);
        // The others first: memory that one of them has just given back must not be asked for again.
        self.membership.iter_mut().for_each(Membership::read_others);
        let (limits, at) = (self.supply.read(), Instant::now());
        self.warnings.update(self.supply.problem().map(|problem| (String::new(), problem)));
        if !workload.is_idle() {
            self.watch.note_activity(at);
        }
        let glance = self.watch.see(at, limits.headroom(0), cache, claimed_bytes);
        let group = (self.membership.as_mut())
            .map(|it| it.view(config, &limits, [cache.unbacked_bytes, glance.pending_bytes]));

        let pressure = self.pressure();
        let seen = Observation {
            elapsed: at - self.at,
            size: cache.size_bytes,
            unbacked: cache.unbacked_bytes,
            has_unfinished_shrink: cache.has_unfinished_shrink,
            workload,
            is_full: cache.evictions > self.evictions,
            pressure: (pressure.zip(self.pressure))
                .map_or_else(Pressure::default, |(now, before)| now.since(before)),
            headroom: glance.headroom,
            most_other: self.watch.take_most_other(),
            surge_per_second: glance.surge_per_second,
            group,
            circumstances,
        };
        (self.at, self.evictions, self.pressure) =
            (at, cache.evictions, pressure.or(self.pressure));
        tracing::trace!("autosize sees {seen}");

        let mut plan = self.policy.step(config, &seen);
        if self.membership.as_mut().is_some_and(|membership| !membership.announce(&plan)) {
            self.policy.withdraw();
            plan.decision = None;
        }
        // A shrink comes first, since it writes dirty pages into the file cache.
        if plan.decision.is_none() {
            self.supply.trim_file_cache(config, &limits, page_in_pool);
        }
        let least = limits.least();
        self.status = AutosizeStatus {
            state: plan.state,
            limit_bytes: least.limit_bytes,
            limit_source: least.source,
            wanted: Some(plan.wanted),
            wanted_limit_bytes: plan.wanted_limit,
        };

        let target = plan.decision.map_or(seen.size, |decision| decision.target_bytes);
        let is_unanswered = glance.is_alarming() && plan.decision.is_none();
        let is_above_usual = seen.backed() > seen.headroom.share(SAFE_PERCENT);
        let vigil = match target.max(seen.size) > config.min && !is_unanswered {
            false => Vigil::Never,
            true if is_above_usual && !self.policy.is_paused() => Vigil::Always,
            true => Vigil::WhileBusy,
        };
        self.watch.keep(vigil, plan.decision.is_some_and(|it| it.reason.is_shortage()));
        let pinnable = pinnable_in(target.min(seen.size));
        let may_wait = plan.awaits_room_for_pins || circumstances.pinned_bytes <= pinnable;
        Outcome {
            decision: plan.decision,
            spare_bytes: (glance.spare_bytes().filter(|_| vigil != Vigil::Never))
                .map(|spare| spare.saturating_sub(target.saturating_sub(seen.size))),
            pinnable_bytes: (may_wait && !self.policy.is_paused()).then_some(pinnable),
            most_other_bytes: if seen.headroom.is_of_machine() { 0 } else { seen.most_other },
        }
    }

    /// Reads only the limits. If that is alarming, it is time for a look.
    pub fn glance(&mut self, cache: CacheState, claimed_bytes: u64) -> Glance {
        let started = Instant::now();
        let (headroom, now) = (self.supply.read().headroom(0), Instant::now());
        self.watch.note_effort(now - started);
        self.watch.see(now, headroom, cache, claimed_bytes)
    }

    pub fn watch(&mut self) -> &mut Watch {
        &mut self.watch
    }

    pub fn resized(&mut self, cache: CacheState) {
        (self.evictions, self.pressure) = (cache.evictions, self.pressure());
        self.watch.resized();
        if let Some(membership) = &mut self.membership {
            membership.resized(cache.size_bytes, cache.unbacked_bytes);
        }
    }

    /// The last decision will not be tried.
    pub fn withdraw(&mut self) {
        self.policy.withdraw();
    }

    pub fn pause(&mut self) {
        self.policy.pause();
        self.status.state = AutosizeState::Paused;
    }

    /// Returns whether there was a pause.
    pub fn resume(&mut self) -> bool {
        let was_paused = self.policy.is_paused();
        if was_paused {
            self.policy.resume();
            self.status.state = AutosizeState::Steady;
        }
        was_paused
    }

    pub fn status(&self) -> AutosizeStatus {
        self.status
    }

    pub fn stop(self) {
        self.membership.into_iter().for_each(Membership::leave);
    }

    fn follow(&mut self, config: &AutosizeConfig, cache: CacheState) {
        if !self.supply.is_for(config) {
            self.supply = Supply::new(config, cache.hugetlb_page_bytes);
            self.pressure_source = find_pressure_source(cache, &self.supply, config);
            (self.pressure, self.warnings, self.watch) = Default::default();
        }
        self.membership
            .take_if(|joined| !joined.is_for(config))
            .into_iter()
            .for_each(Membership::leave);
        if self.membership.is_none() {
            self.membership = Membership::of(config);
        }
    }

    fn pressure(&self) -> Option<Pressure> {
        self.pressure_source.as_ref()?.read()
    }
}

/// Logs what the system lacks. Giving back hugetlb pages relieves no stall, so they need no source.
fn find_pressure_source(
    cache: CacheState,
    supply: &Supply,
    config: &AutosizeConfig,
) -> Option<PressureSource> {
    if cache.hugetlb_page_bytes.is_some() {
        return None;
    }
    let cgroup = config.cgroup.as_deref();
    let place = cgroup.map_or(String::new(), |path| format!(" in \"{}\"", path.display()));
    if !supply.has_cgroup() {
        tracing::info!("autosize finds no memory cgroup{place}, and goes by the machine's memory");
    }
    let source = PressureSource::find(cgroup);
    if source.is_none() {
        tracing::info!(
            "autosize finds no pressure stall information (PSI){place}, and does without"
        );
    }
    source
}

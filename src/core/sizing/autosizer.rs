//! Turns the running totals of a cache and the kernel into observations, and asks the policy.

use std::time::{Duration, Instant};

use super::cache::Cache;
use super::config::AutosizeConfig;
use super::group::Membership;
use super::policy::{Decision, Observation, Policy};
use super::pressure::{Pressure, PressureSource};
use super::status::{AutosizeState, AutosizeStatus};
use super::supply::Supply;
use super::warnings::Warnings;

/// How often to call [`Autosizer::step`]. The kernel gives no notice that a limit is near, so it has
/// to be looked at.
pub const AUTOSIZE_INTERVAL: Duration = Duration::from_millis(500);

/// Chooses a cache's size from its traffic and from the memory that is left. It only decides: the
/// caller keeps the time and does the resizing. It logs through `tracing`.
#[derive(Debug)]
pub struct Autosizer<C> {
    cache: C,
    supply: Supply,
    pressure_source: Option<PressureSource>,
    membership: Option<Membership>,
    policy: Policy,
    status: AutosizeStatus,
    warnings: Warnings,
    // The totals at the last look.
    at: Instant,
    evictions: u64,
    pressure: Option<Pressure>,
}

impl<C: Cache> Autosizer<C> {
    /// Starts to watch the cache. What happened to it before does not count.
    pub fn new(mut cache: C, config: &AutosizeConfig) -> Self {
        cache.take_traffic();
        let supply = Supply::new(config, cache.hugetlb_page_bytes());
        let least = supply.read().least();
        let mut autosizer = Self {
            pressure_source: find_pressure_source(&cache, &supply, config),
            membership: Membership::of(config),
            policy: Policy::default(),
            status: AutosizeStatus {
                state: AutosizeState::Steady,
                limit_bytes: least.limit_bytes,
                limit_source: least.source,
                wanted: None,
            },
            warnings: Warnings::default(),
            at: Instant::now(),
            evictions: 0,
            pressure: None,
            cache,
            supply,
        };
        autosizer.resized();
        autosizer
    }

    /// Looks at what has happened since the last step. If it decides on a resize, try that and then
    /// call [`resized`](Self::resized). A resize that fails is asked for less and less often.
    pub fn step(&mut self, config: &AutosizeConfig) -> Option<Decision> {
        self.follow(config);
        // The others first: memory that one of them has just given back must not be asked for again.
        self.membership.iter_mut().for_each(Membership::read_others);
        let (limits, unbacked_bytes) = (self.supply.read(), self.cache.unbacked_bytes());
        self.warnings.update(self.supply.problem().map(|problem| (String::new(), problem)));
        let group = self.membership.as_mut().map(|it| it.view(config, &limits, unbacked_bytes));

        let (at, evictions, pressure) = (Instant::now(), self.cache.evictions(), self.pressure());
        let seen = Observation {
            elapsed: at - self.at,
            size: self.cache.size_bytes(),
            unbacked: unbacked_bytes,
            has_unfinished_shrink: self.cache.has_unfinished_shrink(),
            traffic: self.cache.take_traffic(),
            is_full: evictions > self.evictions,
            pressure: (pressure.zip(self.pressure))
                .map_or_else(Pressure::default, |(now, before)| now.since(before)),
            headroom: limits.headroom(unbacked_bytes),
            group,
        };
        (self.at, self.evictions, self.pressure) = (at, evictions, pressure.or(self.pressure));
        tracing::trace!("autosize sees {seen}");

        let mut plan = self.policy.step(config, &seen);
        if self.membership.as_mut().is_some_and(|membership| !membership.announce(&plan)) {
            self.policy.withdraw();
            plan.decision = None;
        }
        // A shrink comes first, since it writes dirty pages into the file cache.
        if plan.decision.is_none() {
            self.supply.trim_file_cache(config, &limits);
        }
        let least = limits.least();
        self.status = AutosizeStatus {
            state: plan.state,
            limit_bytes: least.limit_bytes,
            limit_source: least.source,
            wanted: Some(plan.wanted),
        };
        plan.decision
    }

    /// Says that a resize has ended, one way or another, whoever asked for it. A shrink evicts pages,
    /// and a grow stalls while the kernel compacts memory; neither is held against the next size.
    pub fn resized(&mut self) {
        (self.evictions, self.pressure) = (self.cache.evictions(), self.pressure());
        if let Some(membership) = &mut self.membership {
            membership.resized(self.cache.size_bytes(), self.cache.unbacked_bytes());
        }
    }

    /// Lets the present size stand, unless memory runs short. Go on calling [`step`](Self::step).
    pub fn pause(&mut self) {
        self.policy.pause();
        self.status.state = AutosizeState::Paused;
    }

    /// Ends a pause, and returns whether there was one.
    pub fn resume(&mut self) -> bool {
        let was_paused = self.policy.is_paused();
        if was_paused {
            self.policy.resume();
            self.status.state = AutosizeState::Steady;
        }
        was_paused
    }

    /// As of the last step.
    pub fn status(&self) -> AutosizeStatus {
        self.status
    }

    /// Leaves the group, so that the cache's memory no longer counts against its budget. Without this,
    /// it counts for as long as this autosizer or the cache's [`StartingSize`](super::StartingSize) lives.
    pub fn stop(self) {
        self.membership.into_iter().for_each(Membership::leave);
    }

    fn follow(&mut self, config: &AutosizeConfig) {
        if !self.supply.is_for(config) {
            self.supply = Supply::new(config, self.cache.hugetlb_page_bytes());
            self.pressure_source = find_pressure_source(&self.cache, &self.supply, config);
            (self.pressure, self.warnings) = (None, Warnings::default());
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
    cache: &impl Cache,
    supply: &Supply,
    config: &AutosizeConfig,
) -> Option<PressureSource> {
    if cache.hugetlb_page_bytes().is_some() {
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

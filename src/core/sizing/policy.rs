//! When to resize, and to what. It goes by the observations alone, and reads no clock and no file.
//! Plain sizes are bytes.

use std::fmt;
use std::time::Duration;

use super::cache::Traffic;
use super::config::AutosizeConfig;
use super::demand::bin_of;
use super::group::{Allotment, GroupView, Trader};
use super::headroom::{GRAIN, Headroom, Shortage, round_down};
use super::pressure::Pressure;
use super::reason::{Reason, Rule};
use super::stalls::Stalls;
use super::status::{AutosizeState, WantedSize};
use super::working_set::{Deficit, Surplus, WorkingSet};

/// The bounds on the wait after a setback.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(320);
/// The wait after a failure while memory is short.
const URGENT_WAIT: Duration = Duration::from_secs(2);
/// A group has this long to end a shortage. Then each member shrinks as if it were alone.
const GROUP_PATIENCE: Duration = Duration::from_secs(5);
/// A shortage or a full cache shows in the state for this long, so that the state does not flicker.
const LINGERING: Duration = Duration::from_secs(5);

/// The present state, and what has happened since the last observation.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub elapsed: Duration,
    pub size: u64,
    /// The part of that which has no memory yet.
    pub unbacked: u64,
    pub has_unfinished_shrink: bool,
    pub traffic: Traffic,
    /// Whether a page had to make way for another.
    pub is_full: bool,
    pub pressure: Pressure,
    /// Under all limits.
    pub headroom: Headroom,
    pub group: Option<GroupView>,
}

impl Observation {
    pub fn backed(&self) -> u64 {
        self.size.saturating_sub(self.unbacked)
    }

    /// The size after a shrink for stalls. Only memory that the cache has can relieve anyone.
    fn size_after_stalls(&self) -> u64 {
        self.backed() - self.backed() / 8
    }
}

/// The traffic alone, which is the same at any size and so can be replayed. Distances are in kB.
impl fmt::Display for Observation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Traffic { sampling, references, first_uses, reuses, .. } = &self.traffic;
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

impl Decision {
    pub(super) fn new(target_bytes: u64, rule: Rule) -> Self {
        Self { target_bytes, reason: Reason(rule) }
    }
}

/// All that follows from one observation.
#[derive(Clone, Debug)]
pub struct SizingPlan {
    pub decision: Option<Decision>,
    pub state: AutosizeState,
    pub wanted: WantedSize,
    /// `None` outside a group.
    pub allotment: Option<Allotment>,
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
    is_paused: bool,
    working_set: WorkingSet,
    stalls: Stalls,
    trader: Trader,
    full_at: Option<Duration>,
    short_at: Option<Duration>,
    /// When the reserve was last seen to be free.
    reserve_free_at: Duration,
    /// The size that the last observation's decision asked for.
    asked: Option<u64>,
    after_shortage: Backoff,
    after_failure: Backoff,
    failed_at: Option<Duration>,
    was_failure_a_shrink: bool,
}

impl Policy {
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn pause(&mut self) {
        (self.is_paused, self.asked) = (true, None);
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
        self.working_set.restart_delay(self.now);
    }

    /// The last decision will not be tried, so the size that it leaves is no failure.
    pub fn withdraw(&mut self) {
        self.asked = None;
    }

    pub fn step(&mut self, config: &AutosizeConfig, seen: &Observation) -> SizingPlan {
        self.remember(config, seen);
        let stalled = self.judge_stalls(seen);
        let shortage = seen.headroom.shortage(seen.size);
        if shortage.is_none() {
            self.reserve_free_at = self.now;
        }
        if shortage.is_some() || stalled.is_some() {
            self.short_at = Some(self.now);
            self.after_shortage.set_back(self.now);
            self.stalls.forget();
        }

        let (urgent, optional, allotment) = match &seen.group {
            None => {
                let relief = shortage.map(near_limit).or(stall_relief(seen, stalled));
                let largest = seen.headroom.affordable(seen.size).min(config.max);
                (relief, self.grow(config, seen, (seen.size, largest), Deficit::next_step), None)
            }
            Some(group) => {
                let (urgent, optional, allotment) = self.trade(config, seen, group, stalled);
                (urgent, optional, Some(allotment))
            }
        };
        let may_hurry = self.failed_at.is_none_or(|at| self.now >= at + URGENT_WAIT);
        let urgent = urgent
            .map(|relief| Decision { target_bytes: relief.target_bytes.max(config.min), ..relief })
            .filter(|relief| relief.target_bytes < seen.size);
        // What that frees is not known, so nothing more is given up until it has been seen.
        let finishing = shortage
            .filter(|_| seen.has_unfinished_shrink)
            .map(|short| Decision::new(seen.size, Rule::NearLimit(short.reading)));
        let urgent = finishing.or(urgent).filter(|_| may_hurry);
        let decision = urgent.or(optional.or(self.shrink(config, seen)).filter(|_| self.may_try()));

        let (state, wanted) = self.report(config, seen);
        if let Some(Decision { target_bytes, reason }) = decision {
            self.asked = Some(target_bytes);
            self.trader.note_resize(self.now, seen.size, target_bytes);
            match reason.0 {
                Rule::Misses { .. } => self.working_set.restart_delay(self.now),
                Rule::Oversized { .. } | Rule::Idle { .. } => self.working_set.forget_recent(),
                _ => {}
            }
        }
        SizingPlan { decision, state, wanted, allotment }
    }

    /// Whether a resize that is not for a shortage may be asked for.
    fn may_try(&self) -> bool {
        !self.is_paused && self.now >= self.after_failure.until
    }

    fn remember(&mut self, config: &AutosizeConfig, seen: &Observation) {
        self.now += seen.elapsed;
        self.working_set.observe(self.now, config, seen);
        self.trader.observe(seen);
        if seen.is_full {
            self.full_at = Some(self.now);
        }
        let has_failed = |asked: &u64| *asked != seen.size || seen.has_unfinished_shrink;
        if let Some(asked) = self.asked.take().filter(has_failed) {
            (self.failed_at, self.was_failure_a_shrink) = (Some(self.now), asked <= seen.size);
            self.after_failure.set_back(self.now);
        }
    }

    fn judge_stalls(&mut self, seen: &Observation) -> Option<Duration> {
        let is_surplus = self.working_set.deficit(seen.size_after_stalls(), seen.size).is_none();
        self.stalls.judge(self.now, seen, is_surplus)
    }

    /// For the reuse distances between `held` and `largest`. `step` gives the size to ask for, from the
    /// deficit and the present size.
    fn grow(
        &self,
        config: &AutosizeConfig,
        seen: &Observation,
        (held, largest): (u64, u64),
        step: fn(&Deficit, u64) -> u64,
    ) -> Option<Decision> {
        if self.now < self.after_shortage.until {
            return None;
        }
        let size = seen.size;
        if size < config.min && config.min <= largest {
            return Some(Decision::new(config.min, Rule::BelowMinimum));
        }
        // Memory that comes free a little at a time must not be taken a little at a time.
        let has_room = largest >= (size + size / 16).min(config.max);
        let deficit =
            self.working_set.deficit(held, largest).filter(|_| seen.is_full && has_room)?;
        let target = step(&deficit, size).next_multiple_of(GRAIN).min(largest);
        let (gain, working_set_bytes) = (deficit.wanted.hit_ratio_gain, deficit.working_set);
        Some(Decision::new(target, Rule::Misses { gain, working_set_bytes }))
    }

    fn shrink(&self, config: &AutosizeConfig, seen: &Observation) -> Option<Decision> {
        if seen.size > config.max {
            return Some(Decision::new(config.max, Rule::AboveMaximum));
        }
        let surplus = self.working_set.surplus(self.now, config, seen.size);
        let Surplus { working_set, enough, .. } = surplus.filter(|surplus| surplus.is_due)?;
        let delay = config.shrink_delay;
        let rule = match working_set {
            0 => Rule::Idle { delay },
            working_set_bytes => Rule::Oversized { working_set_bytes, delay },
        };
        Some(Decision::new(enough, rule))
    }

    /// A member's shrink for a shortage, and its other resize. The limits that all members share are
    /// the group's business, and the others are this member's own.
    fn trade(
        &mut self,
        config: &AutosizeConfig,
        seen: &Observation,
        group: &GroupView,
        stalled: Option<Duration>,
    ) -> (Option<Decision>, Option<Decision>, Allotment) {
        let size = seen.size;
        let budget = group.budget(size, seen.unbacked, stalled);
        // One that cannot shrink must not be counted on to give.
        let is_pinned = self.is_paused || (!self.may_try() && self.was_failure_a_shrink);
        let largest = group.own_headroom.affordable(size).min(config.max);
        // A share has no margin, so it may end within the last bin of the working set.
        let distances = (bin_of(size).start, largest.min(group.reach(&budget)));
        let growth =
            self.grow(config, seen, distances, Deficit::whole_step).filter(|_| self.may_try());
        let max = growth.map_or(size.min(config.max), |growth| growth.target_bytes);
        let bid = self.trader.bid(size, config.min, max, is_pinned);
        let allotment = group.allot(bid, budget);

        let is_overdue = self.now >= self.reserve_free_at + GROUP_PATIENCE;
        let headroom = if is_overdue { seen.headroom } else { group.own_headroom };
        // The others may not see these stalls, and so may not pay the share that falls to them.
        let lasting = stalled.filter(|_| self.stalls.have_recurred_for(GROUP_PATIENCE));
        let relief = headroom.shortage(size).map(near_limit).or(stall_relief(seen, lasting));
        let urgent = relief.into_iter().chain(allotment.relief()).min_by_key(|d| d.target_bytes);
        let given = self.trader.give(self.now, group, &allotment);
        let taken = growth.and_then(|growth| allotment.take(growth));
        (urgent, given.or(taken), allotment)
    }

    fn report(&self, config: &AutosizeConfig, seen: &Observation) -> (AutosizeState, WantedSize) {
        let lingers = |at: Option<Duration>| at.is_some_and(|at| self.now < at + LINGERING);
        let deficit =
            self.working_set.deficit(seen.size, u64::MAX).filter(|_| lingers(self.full_at));
        let state = match self.is_paused {
            true if self.short_at == Some(self.now) => AutosizeState::ShortOfMemory,
            true => AutosizeState::Paused,
            false if lingers(self.short_at) => AutosizeState::ShortOfMemory,
            false if deficit.is_some() => AutosizeState::WantingMore,
            false => AutosizeState::Steady,
        };
        let surplus = self.working_set.surplus(self.now, config, seen.size);
        let size_bytes = surplus.map_or(seen.size, |surplus| surplus.enough);
        let content = WantedSize { size_bytes, ..WantedSize::default() };
        (state, deficit.map_or(content, |deficit| deficit.wanted))
    }
}

fn near_limit(Shortage { reading, relieved_at }: Shortage) -> Decision {
    Decision::new(relieved_at, Rule::NearLimit(reading))
}

fn stall_relief(seen: &Observation, stalled: Option<Duration>) -> Option<Decision> {
    let target_bytes = round_down(seen.size_after_stalls());
    stalled.map(|stalled| Decision::new(target_bytes, Rule::Stalls { stalled }))
}

//! When to resize, and to what. It goes by the observations alone, and reads no clock and no file.
//! Plain sizes are bytes.

use std::time::Duration;

use super::balance::{Balance, Verdict};
use super::bounds::{Bounds, SessionPeaks};
use super::config::{AutosizeConfig, SAFE_PERCENT};
use super::demand::Demand;
use super::group::{Allotment, GroupBudget, GroupView, Trader};
use super::headroom::{GRAIN, Headroom, Shortage, round_down};
use super::observation::Observation;
use super::present_load::PresentLoad;
use super::reason::{Reason, Rule};
use super::stalls::Stalls;
use super::status::{AutosizeState, WantedSize};
use super::wanted_limit::WantedLimit;
use super::working_set::{Deficit, Surplus, WorkingSet};

/// The bounds on the wait after a setback.
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(320);
/// The wait after a failed shrink while memory is short.
const URGENT_WAIT: Duration = Duration::from_secs(2);
/// A group has this long to end a shortage. Then each member shrinks as if it were alone.
const GROUP_PATIENCE: Duration = Duration::from_secs(5);
/// A shortage or a full cache shows in the state for this long, so that the state does not flicker.
const LINGERING: Duration = Duration::from_secs(5);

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
    pub wanted_limit: Option<u64>,
    /// Whether the pool is too small for what statements may pin, and means to grow.
    pub awaits_room_for_pins: bool,
    /// `None` outside a group.
    pub allotment: Option<Allotment>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Grow,
    Shrink,
}

impl Direction {
    /// To ask for the present size is to finish a shrink.
    fn of(size: u64, target: u64) -> Self {
        if target > size { Self::Grow } else { Self::Shrink }
    }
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
    load: PresentLoad,
    working_set: WorkingSet,
    session_peaks: SessionPeaks,
    balance: Balance,
    wanted_limit: WantedLimit,
    stalls: Stalls,
    trader: Trader,
    full_at: Option<Duration>,
    short_at: Option<Duration>,
    /// When the reserve was last seen to be free.
    reserve_free_at: Duration,
    /// The size that the last observation's decision asked for.
    asked: Option<u64>,
    after_shortage: Backoff,
    /// For each [`Direction`].
    after_failure: [Backoff; 2],
    shrink_failed_at: Option<Duration>,
}

impl Policy {
    /// Goes on from the limit that was wanted before a restart.
    pub fn wanting(limit_bytes: u64) -> Self {
        Self { wanted_limit: WantedLimit::resume(limit_bytes), ..Self::default() }
    }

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
        let mut bounds = self.remember(config, seen);
        let stalled = self.judge_stalls(seen);
        let group =
            (seen.group.as_ref()).map(|it| (it, it.budget(seen.size, seen.unbacked, stalled)));
        if let Some((group, budget)) = &group {
            bounds.min = bounds.min.min(round_down(group.reach(budget)).max(config.min));
        }
        let verdict = self.balance.judge(self.now, self.load.demand(), seen, &bounds);
        let shortage = seen.headroom.shortage(seen.size);
        if shortage.is_none() {
            self.reserve_free_at = self.now;
        }
        if shortage.is_some() || stalled.is_some() {
            self.short_at = Some(self.now);
            self.after_shortage.set_back(self.now);
            self.stalls.forget();
        }

        let (urgent, optional, allotment) = match group {
            None => {
                let relief = near_limit(seen, seen.headroom).or(stall_relief(seen, stalled));
                (relief, self.grow_alone(seen, &bounds, verdict), None)
            }
            Some(group) => {
                let (urgent, optional, allotment) =
                    self.trade(seen, &bounds, verdict, group, stalled);
                (urgent, optional, Some(allotment))
            }
        };
        // A failed statement is better than a kill, so the pins do not hold the pool up here.
        let range = config.min..=if self.is_paused { u64::MAX } else { bounds.max };
        let urgent = urgent
            .map(|relief| {
                let target_bytes = relief.target_bytes.clamp(*range.start(), *range.end());
                Decision { target_bytes, ..relief }
            })
            .filter(|relief| relief.target_bytes < seen.size);
        // What that frees is not known, so nothing more is given up until it has been seen.
        let finishing = shortage
            .filter(|_| seen.has_unfinished_shrink)
            .map(|short| Decision::new(seen.size, Rule::NearLimit(short.reading)));
        let may_hurry = self.shrink_failed_at.is_none_or(|at| self.now >= at + URGENT_WAIT);
        let urgent = finishing.or(urgent).filter(|_| may_hurry);
        let optional = optional.or(self.shrink(config, seen, &bounds, verdict));
        let optional =
            optional.filter(|it| self.may_try(Direction::of(seen.size, it.target_bytes)));
        let decision = urgent.or(optional);

        let wanted_limit =
            self.wanted_limit.observe(self.now, config, self.working_set.recent(), seen);
        let (state, wanted) = self.report(config, seen, &bounds, verdict, wanted_limit);
        if let Some(Decision { target_bytes, reason }) = decision {
            self.asked = Some(target_bytes);
            self.trader.note_resize(self.now, seen.size, target_bytes);
            match reason.0 {
                Rule::Misses { .. } => self.working_set.restart_delay(self.now),
                Rule::Oversized { .. } | Rule::Idle { .. } => self.working_set.forget_recent(),
                _ => {}
            }
        }
        let awaits_room_for_pins =
            seen.size.max(config.min) < bounds.min && self.may_try(Direction::Grow);
        SizingPlan { decision, state, wanted, wanted_limit, awaits_room_for_pins, allotment }
    }

    /// Whether a resize that is not for a shortage may be asked for. What stops one direction says
    /// nothing about the other.
    fn may_try(&self, direction: Direction) -> bool {
        !self.is_paused && self.now >= self.after_failure[direction as usize].until
    }

    fn remember(&mut self, config: &AutosizeConfig, seen: &Observation) -> Bounds {
        self.now += seen.elapsed;
        let bounds = self.session_peaks.bounds(self.now, config, seen);
        let look = Demand::of(&seen.workload, seen.elapsed);
        if self.load.observe(&look, seen.workload.traffic.sampling) {
            self.working_set.forget_recent();
        }
        self.working_set.observe(self.now, &look, seen, (bounds.max, config.shrink_delay));
        self.wanted_limit.remember(&look, config.shrink_delay);
        if seen.circumstances.is_standby {
            self.working_set.restart_delay(self.now);
        }
        if seen.group.is_some() {
            self.trader.observe(&look);
        }
        if needs_frames(seen) {
            self.full_at = Some(self.now);
        }
        let has_failed = |asked: &u64| *asked != seen.size || seen.has_unfinished_shrink;
        if let Some(asked) = self.asked.take().filter(has_failed) {
            let direction = Direction::of(seen.size, asked);
            self.after_failure[direction as usize].set_back(self.now);
            if direction == Direction::Shrink {
                self.shrink_failed_at = Some(self.now);
            }
        }
        bounds
    }

    fn judge_stalls(&mut self, seen: &Observation) -> Option<Duration> {
        let is_surplus = self.working_set.deficit(seen.size_after_stalls(), seen.size).is_none();
        self.stalls.judge(self.now, seen, is_surplus)
    }

    fn grow_alone(
        &self,
        seen: &Observation,
        bounds: &Bounds,
        verdict: Verdict,
    ) -> Option<Decision> {
        let (size, largest) = (seen.size, largest(seen.headroom, seen.size, bounds, verdict));
        let is_scanning = !seen.workload.ring_scans.is_empty();
        let step = if is_scanning { Deficit::whole_step } else { Deficit::next_step };
        let usual = largest.min(seen.headroom.share(SAFE_PERCENT));
        let is_unready = seen.circumstances.is_standby && self.may_grow(size, usual, bounds);
        (bounds.raise(size, seen.headroom.affordable(size)))
            .or(is_unready.then(|| Decision::new(usual, Rule::Standby)))
            .or_else(|| self.grow_for_misses(seen, bounds, (size, largest), step))
    }

    fn may_grow(&self, size: u64, largest: u64, bounds: &Bounds) -> bool {
        // Memory that comes free a little at a time must not be taken a little at a time.
        let has_room = largest > size && largest >= (size + size / 16).min(bounds.max);
        has_room && self.now >= self.after_shortage.until
    }

    /// For the reuse distances between `held` and `largest`. `step` gives the size to ask for, from the
    /// deficit and the present size.
    fn grow_for_misses(
        &self,
        seen: &Observation,
        bounds: &Bounds,
        (held, largest): (u64, u64),
        step: fn(&Deficit, u64) -> u64,
    ) -> Option<Decision> {
        let may_grow = needs_frames(seen) && self.may_grow(seen.size, largest, bounds);
        let deficit = self.working_set.deficit(held, largest).filter(|_| may_grow)?;
        let target = step(&deficit, seen.size).next_multiple_of(GRAIN).min(largest);
        let (gain, working_set_bytes) = (deficit.wanted.hit_ratio_gain, deficit.working_set);
        Some(Decision::new(target, Rule::Misses { gain, working_set_bytes }))
    }

    fn shrink(
        &self,
        config: &AutosizeConfig,
        seen: &Observation,
        bounds: &Bounds,
        verdict: Verdict,
    ) -> Option<Decision> {
        let surplus = self.working_set.surplus(bounds, seen.size).filter(|surplus| surplus.is_due);
        let unneeded = surplus.map(|Surplus { working_set, enough, .. }| {
            let delay = config.shrink_delay;
            let rule = match working_set {
                0 => Rule::Idle { delay },
                working_set_bytes => Rule::Oversized { working_set_bytes, delay },
            };
            Decision::new(enough, rule)
        });
        bounds.lower(seen.size).or(verdict.ceding).or(unneeded)
    }

    /// A member's shrink for a shortage, and its other resize. The limits that all members share are
    /// the group's business, and the others are this member's own.
    fn trade(
        &mut self,
        seen: &Observation,
        bounds: &Bounds,
        verdict: Verdict,
        (group, budget): (&GroupView, GroupBudget),
        stalled: Option<Duration>,
    ) -> (Option<Decision>, Option<Decision>, Allotment) {
        let size = seen.size;
        // One that cannot shrink must not be counted on to give.
        let is_fixed = !self.may_try(Direction::Shrink);
        let reach = group.reach(&budget);
        // A share has no margin, so it may end within the last bin of the working set.
        let distances =
            (size - size / 16, largest(group.own_headroom, size, bounds, verdict).min(reach));
        let growth = (bounds.raise(size, group.own_headroom.affordable(size).min(reach)))
            .or_else(|| self.grow_for_misses(seen, bounds, distances, Deficit::whole_step))
            .filter(|_| self.may_try(Direction::Grow));
        let max = growth.map_or(size.min(bounds.max), |growth| growth.target_bytes);
        let bid = self.trader.bid(seen, bounds.min, max, is_fixed);
        let allotment = group.allot(bid, budget);

        let is_overdue = self.now >= self.reserve_free_at + GROUP_PATIENCE;
        let headroom = if is_overdue { seen.headroom } else { group.own_headroom };
        // The others may not see these stalls, and so may not pay the share that falls to them.
        let lasting = stalled.filter(|_| self.stalls.have_recurred_for(GROUP_PATIENCE));
        let relief = near_limit(seen, headroom).or(stall_relief(seen, lasting));
        let urgent = relief.into_iter().chain(allotment.relief()).min_by_key(|d| d.target_bytes);
        let given = self.trader.give(self.now, group, &allotment);
        let taken = growth.and_then(|growth| allotment.take(growth));
        (urgent, given.or(taken), allotment)
    }

    fn report(
        &self,
        config: &AutosizeConfig,
        seen: &Observation,
        bounds: &Bounds,
        verdict: Verdict,
        wanted_limit: Option<u64>,
    ) -> (AutosizeState, WantedSize) {
        let lingers = |at: Option<Duration>| at.is_some_and(|at| self.now < at + LINGERING);
        // A pool that leaves the rest to the kernel's cache lacks nothing, as long as that is enough.
        let by_choice = verdict.largest.min(seen.headroom.share(config.max_percent));
        let limit = seen.headroom.memory.map(|reading| reading.limit_bytes);
        let is_served =
            seen.prices().has_kernel_cache && seen.size >= by_choice && wanted_limit <= limit;
        let deficit = self.working_set.deficit(seen.size, u64::MAX);
        let deficit = deficit.filter(|_| lingers(self.full_at) && !is_served);
        let state = match self.is_paused {
            true if self.short_at == Some(self.now) => AutosizeState::ShortOfMemory,
            true => AutosizeState::Paused,
            false if lingers(self.short_at) => AutosizeState::ShortOfMemory,
            false if deficit.is_some() => AutosizeState::WantingMore,
            false => AutosizeState::Steady,
        };
        let surplus = self.working_set.surplus(bounds, seen.size);
        let surplus = surplus.filter(|_| !seen.circumstances.is_standby);
        let size_bytes = surplus.map_or(seen.size, |surplus| surplus.enough);
        let content = WantedSize { size_bytes, ..WantedSize::default() };
        (state, deficit.map_or(content, |deficit| deficit.wanted))
    }
}

/// A scan through a ring evicts nothing, but would take more frames if it were allowed to.
fn needs_frames(seen: &Observation) -> bool {
    seen.is_full || !seen.workload.ring_scans.is_empty()
}

/// The most that a pool of `size` may grow to for its misses.
fn largest(headroom: Headroom, size: u64, bounds: &Bounds, verdict: Verdict) -> u64 {
    headroom.less(bounds.lent).affordable(size).min(round_down(verdict.largest)).min(bounds.max)
}

fn near_limit(seen: &Observation, headroom: Headroom) -> Option<Decision> {
    let Shortage { reading, relieved_at } = headroom.shortage(seen.size)?;
    let target_bytes = relieved_at.min(round_down(seen.size_after_surge()));
    Some(Decision::new(target_bytes, Rule::NearLimit(reading)))
}

fn stall_relief(seen: &Observation, stalled: Option<Duration>) -> Option<Decision> {
    let target_bytes = round_down(seen.size_after_stalls());
    stalled.map(|stalled| Decision::new(target_bytes, Rule::Stalls { stalled }))
}

//! Which memory limit to ask for, and when. It has no clock and does no I/O.
//!
//! `design/kubernetes.md` gives the rules that the comments cite.

use std::cmp::Ordering;
use std::time::Duration;

/// Limits are multiples of this, unless they are the minimum or the maximum.
const GRAIN: u64 = 8 << 20;
/// A condition can still be about the resize before this one.
const INFEASIBLE_PATIENCE: Duration = Duration::from_secs(5);
const DEFERRED_PATIENCE: Duration = Duration::from_secs(30);
/// The kubelet writes the limit file at once, or else at its next sync of the pod.
const LIMIT_FILE_PATIENCE: Duration = Duration::from_secs(2 * 60);
pub const LOWERING_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// How long a size that the cluster would not give is not asked for again.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// After a longer time without a look, memory is not known to have gone unneeded.
const LONGEST_GAP: Duration = Duration::from_secs(15);

/// Sizes here and below are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub min: u64,
    pub max: u64,
    pub delay: Duration,
    pub hold_off: Duration,
}

/// The container's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// In the pod's spec.
    pub asked: u64,
    /// By the kernel. `None` while the container is not running.
    pub enforced: Option<u64>,
    pub pending: Option<Pending>,
}

/// Why the kubelet has not accepted a raise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    /// The node has no room now.
    Deferred,
    /// It never will.
    Infeasible,
}

/// What the database says.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub wanted: u64,
    pub pool: u64,
    /// The limit that it finds itself under.
    pub limit: u64,
    /// It is neither short of memory, nor at a size that someone has chosen.
    pub can_give: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stay,
    Resize(u64, Why),
    /// The limit stays, and the operator should know why.
    Hindered(Hindrance),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Wanted(u64),
    BelowMinimum,
    AboveMaximum,
    /// The most that was wanted during the delay.
    Unneeded(u64),
    NodeHasNoRoom,
    LoweringNotSeen,
    LoweringNotEnforced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// Given once for each change.
    ChangedByOther,
    WantsMoreThanMaximum(u64),
    /// The database finds itself under this higher limit.
    OutsideContainer(u64),
}

/// Times are measured from any fixed moment.
#[derive(Debug)]
pub struct Policy {
    rules: Rules,
    /// The asked limit at the last look, and since when it has been that.
    known: Option<(u64, Duration)>,
    /// Our last resize, which may have been made even if no answer came.
    proposed: Option<u64>,
    last_look: Duration,
    hold_off_until: Duration,
    no_lowering_until: Duration,
    /// The most that a raise may ask for, and until when.
    ceiling: (u64, Duration),
    /// Since when memory has gone unneeded, and the most that was wanted meanwhile.
    unneeded: Option<(Duration, u64)>,
}

impl Policy {
    /// `changed_by_other` is how long ago someone else set the present limit, if anyone did.
    pub fn new(rules: Rules, now: Duration, changed_by_other: Option<Duration>) -> Self {
        let hold_off = changed_by_other.map(|age| rules.hold_off.saturating_sub(age));
        Self {
            rules,
            known: None,
            proposed: None,
            last_look: now,
            hold_off_until: now + hold_off.unwrap_or_default(),
            no_lowering_until: now,
            ceiling: (u64::MAX, now),
            unneeded: None,
        }
    }

    /// `demand` is `None` while the database does not answer.
    pub fn decide(&mut self, now: Duration, limits: Limits, demand: Option<Demand>) -> Verdict {
        let verdict = self.weigh(now, limits, demand);
        if let Verdict::Resize(limit, _) = verdict {
            self.proposed = Some(limit);
        }
        verdict
    }

    /// The API server has refused a resize, as it does past a quota. (Rule 5)
    pub fn refused(&mut self, now: Duration, from: u64, to: u64) {
        self.proposed = None;
        if to > from {
            self.ceiling = (halfway(from, to), now + RETRY_INTERVAL);
        } else {
            self.no_lowering_until = now + RETRY_INTERVAL;
        }
    }

    fn weigh(&mut self, now: Duration, limits: Limits, demand: Option<Demand>) -> Verdict {
        // Only a look that again finds memory unneeded puts this back.
        let mut unneeded = self.unneeded.take().filter(|_| now - self.last_look <= LONGEST_GAP);
        self.last_look = now;

        let (known, mut since) = *self.known.get_or_insert((limits.asked, now));
        if known != limits.asked {
            (self.known, since, unneeded) = (Some((limits.asked, now)), now, None);
            // Rule 7.
            if self.proposed.take() != Some(limits.asked) {
                self.hold_off_until = now + self.rules.hold_off;
                return Verdict::Hindered(Hindrance::ChangedByOther);
            }
        } else if since == now && now < self.hold_off_until {
            return Verdict::Hindered(Hindrance::ChangedByOther);
        }
        let Some(enforced) = limits.enforced.filter(|_| now >= self.hold_off_until) else {
            return Verdict::Stay;
        };
        let retreat = match limits.asked.cmp(&enforced) {
            Ordering::Less => {
                self.give_up_lowering(now, now - since, limits.asked, enforced, demand)
            }
            Ordering::Equal => None,
            Ordering::Greater => self.ask_for_less(now, now - since, limits, enforced),
        };
        if let Some(retreat) = retreat {
            return retreat;
        }
        if let Some(raise) = self.raise(now, limits.asked, demand) {
            return raise;
        }
        let Some(demand) = demand else { return Verdict::Stay };
        if limits.asked >= enforced && self.is_worth_lowering(limits.asked, self.fit(demand.wanted))
        {
            let (since, peak) = unneeded.unwrap_or((now, 0));
            self.unneeded = demand.can_give.then_some((since, peak.max(demand.wanted)));
            return self.lower(now, limits.asked, demand);
        }
        if is_worth_raising(self.rules.max, demand.wanted) {
            return Verdict::Hindered(Hindrance::WantsMoreThanMaximum(demand.wanted));
        }
        Verdict::Stay
    }

    /// Rule 6.
    fn give_up_lowering(
        &mut self,
        now: Duration,
        waited: Duration,
        asked: u64,
        enforced: u64,
        demand: Option<Demand>,
    ) -> Option<Verdict> {
        let is_unseen = demand.is_some_and(|demand| demand.limit > asked);
        let (patience, why) = match is_unseen {
            true => (LIMIT_FILE_PATIENCE, Why::LoweringNotSeen),
            false => (LOWERING_PATIENCE, Why::LoweringNotEnforced),
        };
        if waited < patience {
            return None;
        }
        self.no_lowering_until = now + LOWERING_PATIENCE;
        Some(Verdict::Resize(enforced, why))
    }

    /// Rule 4.
    fn ask_for_less(
        &mut self,
        now: Duration,
        waited: Duration,
        Limits { asked, pending, .. }: Limits,
        enforced: u64,
    ) -> Option<Verdict> {
        let half = Some(halfway(enforced, asked)).filter(|&half| is_worth_raising(enforced, half));
        let less = match pending? {
            Pending::Infeasible if waited >= INFEASIBLE_PATIENCE => half.unwrap_or(enforced),
            // The smallest step is left for the kubelet to take when it can.
            Pending::Deferred if waited >= DEFERRED_PATIENCE => half?,
            _ => return None,
        };
        self.ceiling = (less, now + RETRY_INTERVAL);
        Some(Verdict::Resize(less, Why::NodeHasNoRoom))
    }

    /// Rule 1.
    fn raise(&self, now: Duration, asked: u64, demand: Option<Demand>) -> Option<Verdict> {
        let wanted = demand.map_or(0, |demand| demand.wanted);
        let (ceiling, until) = self.ceiling;
        let target = self.fit(wanted).min(if now < until { ceiling } else { u64::MAX });
        let why = if wanted < self.rules.min { Why::BelowMinimum } else { Why::Wanted(wanted) };
        let is_below_minimum = asked < self.rules.min && asked < target;
        (is_below_minimum || is_worth_raising(asked, target))
            .then_some(Verdict::Resize(target, why))
    }

    /// Rules 2 and 3.
    fn lower(&self, now: Duration, asked: u64, demand: Demand) -> Verdict {
        let is_due = |&(since, _): &(Duration, u64)| {
            now - since >= self.rules.delay && now >= self.no_lowering_until
        };
        let Some((_, peak)) = self.unneeded.filter(is_due) else { return Verdict::Stay };
        let target = self.fit(peak).max(round_up(demand.pool.saturating_add(GRAIN)));
        if demand.limit > asked {
            Verdict::Hindered(Hindrance::OutsideContainer(demand.limit))
        } else if !self.is_worth_lowering(asked, target) {
            Verdict::Stay
        } else if peak > self.rules.max {
            Verdict::Resize(target, Why::AboveMaximum)
        } else {
            Verdict::Resize(target, Why::Unneeded(peak))
        }
    }

    fn fit(&self, wanted: u64) -> u64 {
        round_up(wanted).clamp(self.rules.min, self.rules.max)
    }

    fn is_worth_lowering(&self, from: u64, to: u64) -> bool {
        to < from && (from - to >= from / 10 || from > self.rules.max)
    }
}

fn is_worth_raising(from: u64, to: u64) -> bool {
    to.saturating_sub(from) > from / 32
}

fn round_up(bytes: u64) -> u64 {
    bytes.div_ceil(GRAIN).saturating_mul(GRAIN)
}

fn halfway(from: u64, to: u64) -> u64 {
    (from.midpoint(to) / GRAIN * GRAIN).max(from)
}

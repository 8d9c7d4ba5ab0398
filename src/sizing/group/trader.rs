//! A member's own curve, and when it gives memory to another. Plain sizes are bytes.

use std::time::Duration;

use super::allotment::{Allotment, GroupView};
use super::bid::Bid;
use super::curve::Curve;
use crate::sizing::demand::Demand;
use crate::sizing::headroom::{GRAIN, round_down};
use crate::sizing::policy::{Decision, Observation};
use crate::sizing::reason::Rule;

/// All members' traffic fades alike, however light it is, so that their curves can be compared.
const HALF_LIFE_SECONDS: f64 = 3.0;
/// If the rate of references falls to this share for two looks, the load has left and is forgotten.
const COLLAPSE: f64 = 0.2;
/// A curve leaves out fewer reads a second than this.
const NEGLIGIBLE_READS: f64 = 0.01;

/// A member gives memory up once it has been outbid for some time. That time doubles, within these
/// bounds, whenever it wins memory back within `REGRET`, and halves after each `CALM` since.
const SHORTEST_PATIENCE: Duration = Duration::from_millis(900);
const LONGEST_PATIENCE: Duration = Duration::from_secs(8);
const REGRET: Duration = Duration::from_secs(10);
const CALM: Duration = Duration::from_secs(60);
/// A new working set shows itself in steps. For this long after one, the next needs no patience.
const FOLLOW_UP: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub struct Trader {
    demand: Demand,
    /// Of the last look alone.
    latest: Demand,
    sampling: u32,
    outbid_since: Option<Duration>,
    /// When it last shrank, unless it has grown since.
    shrank_at: Option<Duration>,
    /// How often the patience has doubled, as of `regretted_at`.
    regrets: u32,
    regretted_at: Duration,
}

impl Trader {
    pub fn observe(&mut self, Observation { traffic, elapsed, .. }: &Observation) {
        self.sampling = traffic.sampling;
        self.demand.fade(0.5_f64.powf(elapsed.as_secs_f64() / HALF_LIFE_SECONDS));
        self.demand.add(traffic, *elapsed);
        let mut last_two = std::mem::take(&mut self.latest);
        last_two.add(traffic, *elapsed);
        self.latest.add(traffic, *elapsed);
        if rate(&last_two) < COLLAPSE * rate(&self.demand) {
            self.demand = last_two;
        }
    }

    pub fn bid(&self, size: u64, min: u64, max: u64, is_paused: bool) -> Bid {
        Bid {
            size,
            min,
            max,
            is_paused,
            references_per_second: rate(&self.demand),
            sample_weight: f64::from(self.sampling) / seconds(&self.demand),
            curve: self.curve(),
        }
    }

    /// A reuse distance stands for a bin, an eighth of it wide. The reads fall across that bin.
    fn curve(&self) -> Curve {
        let (mut points, mut reads) = (Vec::<(u64, f64)>::new(), 0.0);
        for (distance, count) in self.demand.reuses().rev() {
            let saved = count / seconds(&self.demand);
            if saved < NEGLIGIBLE_READS {
                continue;
            }
            let end = (distance + distance / 16).max(1).next_multiple_of(GRAIN);
            let start = round_down(distance - distance / 16).min(end - GRAIN);
            // From the largest size down. A bin that overlaps the last one begins where that did.
            if points.last().is_none_or(|&(last, _)| end < last) {
                points.push((end, reads));
            }
            reads += saved;
            points.pop_if(|(last, _)| *last <= start);
            points.push((start, reads));
        }
        points.reverse();
        Curve::new(points).unwrap_or_else(Curve::level)
    }

    /// The shrink for a member that has been outbid for long enough. It goes all the way to the plain
    /// share: at the cautious one, the next noise would tip the balance again.
    pub fn give(
        &mut self,
        now: Duration,
        group: &GroupView,
        allotment: &Allotment,
    ) -> Option<Decision> {
        let Allotment { bid, share, .. } = allotment;
        if *share >= bid.size.min(bid.max) {
            self.outbid_since = None;
            return None;
        }
        let since = *self.outbid_since.get_or_insert(now);
        let is_follow_up = self.shrank_at.is_some_and(|at| now < at + FOLLOW_UP);
        if now < since + self.patience(now) && !is_follow_up {
            return None;
        }
        let target = round_down(group.plain_share(allotment).min(*share)).max(bid.min);
        let cost = bid.curve.reads_at(target) - bid.curve.reads_at(bid.size);
        (target < bid.size).then(|| Decision::new(target, Rule::Outbid { cost }))
    }

    pub fn note_resize(&mut self, now: Duration, from: u64, to: u64) {
        if to > from && self.shrank_at.is_some_and(|at| now < at + REGRET) {
            (self.regrets, self.regretted_at) = (self.regrets_left(now).min(3) + 1, now);
        }
        (self.shrank_at, self.outbid_since) = ((to < from).then_some(now), None);
    }

    fn patience(&self, now: Duration) -> Duration {
        (SHORTEST_PATIENCE * (1 << self.regrets_left(now))).min(LONGEST_PATIENCE)
    }

    fn regrets_left(&self, now: Duration) -> u32 {
        self.regrets.saturating_sub((now - self.regretted_at).div_duration_f64(CALM) as u32)
    }
}

fn seconds(demand: &Demand) -> f64 {
    demand.seconds.max(1e-3)
}

fn rate(demand: &Demand) -> f64 {
    demand.references / seconds(demand)
}

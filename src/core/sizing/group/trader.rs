//! A member's own curve, and when it gives memory to another. Plain sizes are bytes.

use std::time::Duration;

use super::allotment::{Allotment, GroupView};
use super::bid::Bid;
use super::curve::Curve;
use crate::sizing::demand::{Demand, bin_of};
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

    /// Has a point at the end of each bin of distances, and at its start if there is a gap before it.
    fn curve(&self) -> Curve {
        let (mut sizes, seconds) = (Vec::new(), seconds(&self.demand));
        let reuses = self.demand.reuses().filter(|(_, count)| count / seconds >= NEGLIGIBLE_READS);
        for bin in reuses.map(|(distance, _)| bin_of(distance)) {
            let start = round_down(bin.start);
            if sizes.last().is_none_or(|&last| last < start) {
                sizes.push(start);
            }
            sizes.push(bin.end.next_multiple_of(GRAIN));
        }
        if sizes.is_empty() {
            return Curve::level();
        }
        Curve::through(sizes.into_iter(), |size| self.demand.missed_at(size) / seconds)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::cache::Traffic;
    use crate::sizing::model::MB;

    #[test]
    fn a_few_distant_reuses_do_not_move_the_end_of_the_working_set() {
        for reuses in [vec![(48 * MB, 6000)], vec![(48 * MB, 6000), (51 * MB, 1)]] {
            let traffic = Traffic { sampling: 1, references: 10_000, reuses, ..Traffic::default() };
            let mut trader = Trader::default();
            let elapsed = Duration::from_secs(1);
            trader.observe(&Observation { traffic, elapsed, ..Observation::default() });
            let reads_at = |megabytes| trader.curve().reads_at(megabytes * MB);
            assert!(reads_at(44) >= 6000.0 && reads_at(52) < 1.0);
            assert!((2900.0..3100.0).contains(&reads_at(48)), "{}", reads_at(48));
        }
    }
}

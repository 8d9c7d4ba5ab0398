//! A member's own curve, and when it gives memory to another. Plain sizes are bytes.

use std::time::Duration;

use super::allotment::{Allotment, GroupView};
use super::bid::Bid;
use super::curve::Curve;
use crate::sizing::demand::Demand;
use crate::sizing::headroom::{GRAIN, round_down};
use crate::sizing::observation::Observation;
use crate::sizing::policy::Decision;
use crate::sizing::present_load::PresentLoad;
use crate::sizing::reason::Rule;

/// All members' traffic fades alike, however light it is, so that their curves can be compared.
const HALF_LIFE_SECONDS: f64 = 3.0;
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
    load: PresentLoad,
    outbid_since: Option<Duration>,
    /// When it last shrank, unless it has grown since.
    shrank_at: Option<Duration>,
    /// How often the patience has doubled, as of `regretted_at`.
    regrets: u32,
    regretted_at: Duration,
}

impl Trader {
    pub fn observe(&mut self, look: &Demand) {
        self.load.observe_keeping(look, 0.5_f64.powf(look.seconds / HALF_LIFE_SECONDS));
    }

    pub fn bid(&self, seen: &Observation, min: u64, max: u64, is_paused: bool) -> Bid {
        let demand = self.load.demand();
        let rates = demand.per_second();
        Bid {
            size: seen.size,
            min,
            max,
            is_paused,
            references_per_second: rates.references,
            sample_weight: demand.rate_of(seen.workload.traffic.sampling.into()),
            read_seconds: read_seconds(&rates, seen),
            curve: curve(&rates),
        }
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
        let cost = (bid.curve.reads_at(target) - bid.curve.reads_at(bid.size)) * bid.read_seconds;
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

/// Has a point at the end of each bin of distances, and at its start if there is a gap before it.
fn curve(rates: &Demand) -> Curve {
    let (mut sizes, reads) = (Vec::new(), rates.reads());
    for [start, end] in reads.bins_with(NEGLIGIBLE_READS) {
        if sizes.last().is_none_or(|&last| last < round_down(start)) {
            sizes.push(round_down(start));
        }
        sizes.push(end.next_multiple_of(GRAIN));
    }
    if sizes.is_empty() {
        Curve::level()
    } else {
        Curve::through(sizes.into_iter(), |it| reads.at(it))
    }
}

/// Memory that moves between members leaves the kernel's cache as it is. So a read that it serves anyway
/// is worth only a copy.
fn read_seconds(rates: &Demand, seen: &Observation) -> f64 {
    let prices = seen.prices();
    let [less, more] =
        [seen.size / 2, seen.size * 2].map(|it| rates.misses(it, seen.kernel_cache()));
    let price = match less.reads - more.reads {
        saved if saved < NEGLIGIBLE_READS => prices.of_read(),
        saved => (prices.of(less) - prices.of(more)) / saved,
    };
    prices.seconds(price)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::cache::Traffic;
    use crate::sizing::model::MB;

    #[test]
    fn a_few_distant_reuses_do_not_move_the_end_of_the_working_set() {
        for reuses in [vec![(50 * MB, 6000)], vec![(50 * MB, 6000), (54 * MB, 1)]] {
            let traffic = Traffic { sampling: 1, references: 10_000, reuses, ..Traffic::default() };
            let curve = curve(&Demand::of(&traffic.into(), Duration::from_secs(1)));
            let reads_at = |megabytes| curve.reads_at(megabytes * MB);
            assert!(reads_at(48) >= 6000.0 && reads_at(52) <= 1.0);
            assert!((2900.0..3100.0).contains(&reads_at(50)), "{}", reads_at(50));
        }
    }
}

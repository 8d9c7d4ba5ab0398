//! The group's budget, and one member's share of it. Plain sizes are bytes.

use std::time::Duration;

use super::bid::{Bid, Estimate};
use super::curve::Curve;
use super::division::{divide, total_reads};
use crate::sizing::headroom::{Headroom, round_down};
use crate::sizing::policy::Decision;
use crate::sizing::reason::Rule;

/// The group as one member sees it.
#[derive(Clone, Debug, Default)]
pub struct GroupView {
    /// In an order that all members agree on, in which this one comes after `place` of them.
    pub others: Vec<Bid>,
    pub place: usize,
    /// What the others hold, or have said that they are about to.
    pub held_by_others: u64,
    /// The part of that which has no memory yet. It is a look old, and they may have taken it since.
    pub unbacked_by_others: u64,
    /// The budget that the members' settings come to.
    pub agreed_budget: Option<u64>,
    /// The least `autosize_max_percent` among the members. It bounds their sum if no budget is set.
    pub max_percent: Option<u64>,
    /// Under the limits that hold for every member.
    pub shared_headroom: Headroom,
    /// Under this member's other limits.
    pub own_headroom: Headroom,
}

/// What the members may hold together at this moment.
#[derive(Clone, Copy, Debug)]
pub struct GroupBudget {
    pub bytes: u64,
    /// The shortage that has lowered it.
    shortage: Option<Rule>,
}

/// What the division gives to one member.
#[derive(Clone, Debug)]
pub struct Allotment {
    pub bid: Bid,
    pub budget: GroupBudget,
    pub share: u64,
    /// The most that it can hold until others have shrunk.
    pub vacant: u64,
    /// Why a shrink to the share must not wait.
    urgency: Option<Rule>,
}

impl GroupView {
    /// For a member of `size`, of which `unbacked` has no memory yet. `stalled` is the length of stalls
    /// that call for a shrink.
    pub fn budget(&self, size: u64, unbacked: u64, stalled: Option<Duration>) -> GroupBudget {
        let total = self.total(size);
        // Memory that may be counted twice holds back a grow, but is no shortage by itself.
        let headroom = self.shared_headroom.less(self.unbacked_by_others);
        let shortage = self.shared_headroom.shortage(total).and(headroom.shortage(total));
        let (under_limits, shortage) = match (shortage, stalled) {
            (Some(short), _) => (short.relieved_at, Some(Rule::NearLimit(short.reading))),
            (None, Some(stalled)) => {
                let backed = total.saturating_sub(unbacked + self.unbacked_by_others);
                (backed - backed / 8, Some(Rule::Stalls { stalled }))
            }
            // Memory that comes free a little at a time must not be taken a little at a time.
            (None, None) => match headroom.affordable(total) {
                affordable if affordable >= total + total / 32 => (affordable, None),
                _ => (total, None),
            },
        };
        let share = self.max_percent.map(|percent| self.shared_headroom.share(percent));
        let bytes = under_limits.min(self.agreed_budget.or(share).unwrap_or(u64::MAX));
        GroupBudget { bytes, shortage }
    }

    /// The most that this member could ever be given.
    pub fn reach(&self, budget: &GroupBudget) -> u64 {
        let least = |bid: &Bid| if bid.is_paused { bid.size } else { bid.min.min(bid.size) };
        budget.bytes.saturating_sub(self.others.iter().map(least).sum())
    }

    pub fn allot(&self, bid: Bid, budget: GroupBudget) -> Allotment {
        let (bids, ranges) = self.bids_and_ranges(&bid, &budget);
        let is_over = self.total(bid.size) > budget.bytes;
        let is_one_below_minimum = bids.iter().zip(&ranges).any(|(bid, range)| bid.size < range.0);
        let urgency = budget
            .shortage
            .or(is_over.then_some(Rule::OverBudget { budget_bytes: budget.bytes }))
            .or(is_one_below_minimum.then_some(Rule::MakingRoom));

        let curves = priced(&bids, &ranges, Estimate::Cautious);
        let mut sizes = divide(&curves, budget.bytes);
        // The search may stop short of the best, and must not make a good division worse.
        let present: Vec<_> = bids.iter().map(|bid| bid.size).collect();
        if urgency.is_none() && total_reads(&curves, &present) <= total_reads(&curves, &sizes) {
            sizes = present;
        }
        let vacant = budget.bytes.saturating_sub(self.held_by_others);
        Allotment { share: sizes[self.place], bid, budget, vacant, urgency }
    }

    /// The member's share if the present sizes and the noise are disregarded.
    pub fn plain_share(&self, Allotment { bid, budget, .. }: &Allotment) -> u64 {
        let (bids, ranges) = self.bids_and_ranges(bid, budget);
        divide(&priced(&bids, &ranges, Estimate::Plain), budget.bytes)[self.place]
    }

    fn total(&self, size: u64) -> u64 {
        size + self.others.iter().map(|bid| bid.size).sum::<u64>()
    }

    /// All bids, and the sizes that each may be given.
    fn bids_and_ranges<'a>(
        &'a self,
        own: &'a Bid,
        budget: &GroupBudget,
    ) -> (Vec<&'a Bid>, Vec<(u64, u64)>) {
        let mut bids: Vec<_> = self.others.iter().collect();
        bids.insert(self.place, own);
        let is_pinned = |bid: &Bid| bid.is_paused && budget.shortage.is_none();
        let held_minimum =
            |bid: &Bid| if is_pinned(bid) { bid.size } else { bid.min.min(bid.size) };
        // A member gets up to its minimum only if that fits, so that a huge one squeezes nobody.
        let mut spare = budget.bytes.saturating_sub(bids.iter().map(|bid| held_minimum(bid)).sum());
        let range = |bid: &&Bid| {
            let mut low = held_minimum(bid);
            let lacking = bid.min.min(bid.max).saturating_sub(low);
            if lacking <= spare {
                (low, spare) = (low + lacking, spare - lacking);
            }
            (low, if is_pinned(bid) { low } else { bid.max.max(low) })
        };
        let ranges = bids.iter().map(range).collect();
        (bids, ranges)
    }
}

fn priced(bids: &[&Bid], ranges: &[(u64, u64)], estimate: Estimate) -> Vec<Curve> {
    bids.iter().zip(ranges).map(|(bid, &range)| bid.priced(range, estimate)).collect()
}

impl Allotment {
    /// The shrink that cannot wait, if this member is among those who lose least by one.
    pub fn relief(&self) -> Option<Decision> {
        let rule = self.urgency.filter(|_| self.share < self.bid.size)?;
        Some(Decision::new(round_down(self.share), rule))
    }

    /// As much of `growth` as the share allows and the others have left free.
    pub fn take(&self, growth: Decision) -> Option<Decision> {
        let target_bytes = match self.share.min(self.vacant) {
            allowed if allowed >= growth.target_bytes => growth.target_bytes,
            allowed => round_down(allowed),
        };
        (target_bytes > self.bid.size).then_some(Decision { target_bytes, ..growth })
    }
}

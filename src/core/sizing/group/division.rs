//! Divides a budget so that the members make the fewest reads in all. Plain sizes are bytes.
//!
//! Giving each next megabyte to whoever gains most fails at a cliff, where no megabyte gains anything
//! until the last. So each curve is replaced by its convex hull, which spreads a cliff's gain over the
//! way to it. For hulls the greedy division is the best, and it leaves at most one member between two
//! corners of its hull. If that member's real curve is worse there, the search tries it with less, and
//! with more: branch and bound.

use super::curve::Curve;

/// The search ends when no branch can save more than this share of the reads.
const TOLERANCE: f64 = 1e-4;
/// It also ends after this much work, in branches times members, but tries at least so many branches.
const MOST_WORK: usize = 1200;
const FEWEST_BRANCHES: usize = 8;

/// One size for each curve, within that curve's range. No member gets memory that saves it nothing.
/// The sum is within `budget`, unless the lower ends of the ranges alone exceed it.
pub fn divide(curves: &[Curve], budget: u64) -> Vec<u64> {
    let ranges: Vec<_> = curves.iter().map(Curve::range).collect();
    let mut edges: Vec<_> = (curves.iter().zip(&ranges).enumerate())
        .flat_map(|(member, (curve, &range))| hull(member, curve, range))
        .collect();
    sort(&mut edges);
    let Some(root) = Branch::solve(curves, budget, ranges.clone(), edges) else {
        return ranges.into_iter().map(|(least, _)| least).collect();
    };

    let mut best = (root.reads, root.sizes.clone());
    let mut open = vec![root];
    for _ in 0..(MOST_WORK / curves.len().max(1)).max(FEWEST_BRANCHES) {
        open.retain(|branch| branch.bound < best.0 - TOLERANCE * best.0.abs() - 1e-9);
        open.sort_by(|left, right| right.bound.total_cmp(&left.bound));
        let Some(branch) = open.pop() else { break };
        for child in branch.split(curves, budget) {
            if child.reads < best.0 {
                best = (child.reads, child.sizes.clone());
            }
            open.push(child);
        }
    }
    best.1
}

pub fn total_reads(curves: &[Curve], sizes: &[u64]) -> f64 {
    curves.iter().zip(sizes).map(|(curve, &size)| curve.reads_at(size)).sum()
}

/// A straight part of one member's hull.
#[derive(Clone, Copy)]
struct Edge {
    member: usize,
    bytes: u64,
    saved_per_byte: f64,
}

/// Steepest first. Ties go by the order of the members, so that all of them agree.
fn sort(edges: &mut [Edge]) {
    edges.sort_by(|left, right| {
        right.saved_per_byte.total_cmp(&left.saved_per_byte).then(left.member.cmp(&right.member))
    });
}

/// The falling edges of the lower convex hull of a part of a curve.
fn hull(member: usize, curve: &Curve, (low, high): (u64, u64)) -> Vec<Edge> {
    let edge = |from: (u64, f64), to: (u64, f64)| {
        let bytes = to.0 - from.0;
        Edge { member, bytes, saved_per_byte: (from.1 - to.1) / bytes as f64 }
    };
    let mut corners = vec![(low, curve.reads_at(low))];
    for point in curve.between(low, high).chain((high > low).then(|| (high, curve.reads_at(high))))
    {
        while let [.., before, last] = corners[..]
            && edge(before, last).saved_per_byte <= edge(last, point).saved_per_byte
        {
            corners.pop();
        }
        corners.push(point);
    }
    let edges = corners.windows(2).map(|pair| edge(pair[0], pair[1]));
    edges.take_while(|edge| edge.saved_per_byte > 0.0).collect()
}

/// The greedy division of the hulls, with each member kept to a range.
struct Branch {
    ranges: Vec<(u64, u64)>,
    edges: Vec<Edge>,
    sizes: Vec<u64>,
    /// On the real curves.
    reads: f64,
    /// On the hulls. No division within these ranges makes fewer.
    bound: f64,
    /// The member for which the budget ran out along an edge.
    halfway: Option<usize>,
}

impl Branch {
    /// `None` if the ranges do not fit.
    fn solve(
        curves: &[Curve],
        budget: u64,
        ranges: Vec<(u64, u64)>,
        edges: Vec<Edge>,
    ) -> Option<Self> {
        let mut sizes: Vec<_> = ranges.iter().map(|range| range.0).collect();
        let mut left = budget.checked_sub(sizes.iter().sum())?;
        let (mut bound, mut halfway) = (total_reads(curves, &sizes), None);
        for edge in &edges {
            let taken = edge.bytes.min(left);
            sizes[edge.member] += taken;
            left -= taken;
            bound -= taken as f64 * edge.saved_per_byte;
            if taken < edge.bytes {
                halfway = (taken > 0).then_some(edge.member);
                break;
            }
        }
        Some(Self { reads: total_reads(curves, &sizes), ranges, edges, sizes, bound, halfway })
    }

    /// The halfway member with at most its present size, and with at least that.
    fn split(&self, curves: &[Curve], budget: u64) -> Vec<Self> {
        let Some(member) = self.halfway else { return Vec::new() };
        let ((low, high), size) = (self.ranges[member], self.sizes[member]);
        let child = |range| {
            let (mut ranges, mut edges) = (self.ranges.clone(), self.edges.clone());
            ranges[member] = range;
            edges.retain(|edge| edge.member != member);
            edges.extend(hull(member, &curves[member], range));
            sort(&mut edges);
            Self::solve(curves, budget, ranges, edges)
        };
        [(low, size), (size, high)].into_iter().filter_map(child).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn curve(points: &[(u64, f64)]) -> Curve {
        Curve::new(points.to_vec()).unwrap()
    }

    /// Tries every whole size, by dynamic programming.
    fn fewest_reads(curves: &[Curve], budget: u64) -> f64 {
        let with_member = |fewest: Vec<f64>, curve: &Curve| {
            let (low, high) = curve.range();
            let within = |budget: u64| {
                let reads = |size| fewest[(budget - size) as usize] + curve.reads_at(size);
                (low..=high.min(budget)).map(reads).fold(f64::INFINITY, f64::min)
            };
            (0..=budget).map(within).collect()
        };
        curves.iter().fold(vec![0.0; budget as usize + 1], with_member)[budget as usize]
    }

    /// Slopes, level stretches and cliffs, in any order.
    fn any_curve() -> impl Strategy<Value = Curve> {
        let fall = prop_oneof![Just(0.0), 0.0..50.0, 0.0..1000.0];
        let stretches = prop::collection::vec((prop_oneof![Just(1), 1..30_u64], fall), 0..8);
        (0..10_u64, stretches).prop_map(|(least, stretches)| {
            let mut points = vec![(least, 10.0 + stretches.iter().map(|it| it.1).sum::<f64>())];
            for (length, fall) in stretches {
                let (size, reads) = points[points.len() - 1];
                points.push((size + length, reads - fall));
            }
            curve(&points)
        })
    }

    #[test]
    fn a_cliff_gets_all_that_it_needs_or_nothing() {
        let curves =
            [curve(&[(10, 1000.0), (79, 1000.0), (80, 0.0)]), curve(&[(10, 500.0), (110, 0.0)])];
        assert_eq!(divide(&curves, 100), [80, 20]);
        assert_eq!(divide(&curves, 89), [10, 79]);
        assert_eq!(divide(&curves, 500), [80, 110]);
    }

    proptest! {
        #[test]
        fn every_size_is_in_range_and_the_sum_within_the_budget(
            curves in prop::collection::vec(any_curve(), 0..40),
            budget in 0..2000_u64,
        ) {
            let sizes = divide(&curves, budget);
            let least: u64 = curves.iter().map(|curve| curve.range().0).sum();
            prop_assert!(sizes.iter().sum::<u64>() <= budget.max(least));
            for (curve, size) in curves.iter().zip(sizes) {
                prop_assert!((curve.range().0..=curve.range().1).contains(&size));
            }
        }

        #[test]
        fn no_other_division_makes_fewer_reads(
            curves in prop::collection::vec(any_curve(), 1..7),
            spare in 0..200_u64,
        ) {
            let budget = spare + curves.iter().map(|curve| curve.range().0).sum::<u64>();
            let reads = total_reads(&curves, &divide(&curves, budget));
            prop_assert!(reads <= 1.001 * fewest_reads(&curves, budget));
        }

        #[test]
        fn with_memory_to_spare_each_gets_what_saves_it_reads_and_no_more(
            curves in prop::collection::vec(any_curve(), 1..7),
        ) {
            for (curve, size) in curves.iter().zip(divide(&curves, u64::MAX)) {
                let fewest = curve.reads_at(u64::MAX);
                prop_assert!(curve.reads_at(size) <= fewest + 1e-9);
                prop_assert!(size == curve.range().0 || curve.reads_at(size - 1) > fewest);
            }
        }
    }
}

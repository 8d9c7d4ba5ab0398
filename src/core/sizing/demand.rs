//! Traffic summed over time, and the size that it calls for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::cache::Traffic;

/// Sizes are in bytes, and counts are of references.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub seconds: f64,
    pub references: f64,
    first_uses: f64,
    /// By reuse distance.
    reuses: BTreeMap<u64, f64>,
}

/// The distances that one reuse distance stands for. The bin is an eighth of it wide.
pub fn bin_of(distance: u64) -> Range<u64> {
    distance - distance / 16..distance.saturating_add(distance / 16)
}

impl Demand {
    pub fn add(&mut self, traffic: &Traffic, elapsed: Duration) {
        self.seconds += elapsed.as_secs_f64();
        self.references += traffic.references as f64;
        self.first_uses += traffic.first_uses as f64;
        for &(distance, count) in &traffic.reuses {
            *self.reuses.entry(distance).or_default() += count as f64;
        }
    }

    pub fn fade(&mut self, kept: f64) {
        let sums = [&mut self.seconds, &mut self.references, &mut self.first_uses];
        sums.into_iter().chain(self.reuses.values_mut()).for_each(|sum| *sum *= kept);
    }

    /// The reads that a pool of size `to` would have been spared, beside one of size `from`.
    pub fn saved(&self, from: u64, to: u64) -> f64 {
        self.reuses.range(..=to).filter(|(distance, _)| **distance > from).map(|(_, n)| n).sum()
    }

    /// The reuses that miss in a pool of `size`, if those of each bin are spread evenly across it.
    pub fn missed_at(&self, size: u64) -> f64 {
        let share_above = |bin: Range<u64>| {
            let above = bin.end.saturating_sub(size.max(bin.start));
            above as f64 / (bin.end - bin.start).max(1) as f64
        };
        self.reuses().map(|(distance, count)| count * share_above(bin_of(distance))).sum()
    }

    /// Each reuse distance with its number of references, shortest first.
    pub fn reuses(&self) -> impl DoubleEndedIterator<Item = (u64, f64)> {
        self.reuses.iter().map(|(&distance, &count)| (distance, count))
    }

    /// The smallest size that makes at most `tolerated` more reads than the size `largest`.
    pub fn working_set(&self, tolerated: f64, largest: u64) -> u64 {
        let mut reads = 0.0;
        let too_many = self.reuses.range(..=largest).rev().find(|(_, count)| {
            reads += **count;
            reads > tolerated
        });
        too_many.map_or(0, |(&distance, _)| distance)
    }

    /// How large a working set will prove to be, of which `seen` has come round again so far. If a
    /// third of the references to it are to new pages, a third of it is yet to come. Reuses at a
    /// much shorter distance are to another, hotter set.
    pub fn extrapolate(&self, seen: u64) -> u64 {
        let reuses = self.saved(seen / 16, u64::MAX).max(1.0);
        (seen as f64 * (1.0 + self.first_uses / reuses)) as u64
    }
}

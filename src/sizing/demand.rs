//! Traffic summed over time, and the size that it calls for.

use std::collections::BTreeMap;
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

//! How many references would miss, for every size of cache.

use std::array;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Distances are binned in these, whatever a cache's own pages are.
pub const UNIT_BYTES: u64 = 8192;
/// The edges of the bins of every distance that a `u32` can count.
const EDGES: usize = 241;

/// There are eight bins to each doubling of a distance.
#[inline]
pub fn bin_of(distance: u32) -> usize {
    match distance.checked_ilog2() {
        Some(log @ 3..) => ((log - 3) * 8 + (distance >> (log - 3))) as usize,
        _ => distance as usize,
    }
}

/// The least distance in a bin.
pub fn start_of(bin: usize) -> u64 {
    if bin < 16 { bin as u64 } else { (8 + bin as u64 % 8) << (bin / 8 - 1) }
}

fn bin_of_bytes(bytes: u64) -> usize {
    bin_of(u32::try_from(bytes / UNIT_BYTES).unwrap_or(u32::MAX))
}

fn edge_bytes(edge: usize) -> u64 {
    start_of(edge) * UNIT_BYTES
}

/// The sizes at which the bins begin, from `least` up.
pub fn edges_from(least: u64) -> impl Iterator<Item = u64> {
    (bin_of_bytes(least)..EDGES).map(edge_bytes).filter(move |&edge| edge >= least)
}

/// Sizes are bytes. The counts never rise with the size.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct MissCounts([f64; EDGES]);

impl Default for MissCounts {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

impl MissCounts {
    /// From reuse distances, each with its number of references.
    pub fn of(reuses: &[(u64, u64)]) -> Self {
        let mut counts = [0.0; EDGES];
        reuses.iter().for_each(|&(distance, count)| counts[bin_of_bytes(distance)] += count as f64);
        (1..EDGES).rev().for_each(|edge| counts[edge - 1] += counts[edge]);
        Self(counts)
    }

    pub fn from_fn(misses_at: impl Fn(u64) -> f64) -> Self {
        Self(array::from_fn(|edge| misses_at(edge_bytes(edge))))
    }

    /// Replaces each count by `combine` of it and the other's.
    pub fn merge(&mut self, other: &Self, combine: impl Fn(f64, f64) -> f64) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, &other)| *own = combine(*own, other));
    }

    /// The distances in a bin are taken to be spread evenly across it.
    pub fn at(&self, size: u64) -> f64 {
        let bin = bin_of_bytes(size);
        let (start, end) = (edge_bytes(bin), edge_bytes(bin + 1));
        let passed = (size.min(end) - start) as f64 / (end - start) as f64;
        self.0[bin] + (self.0[bin + 1] - self.0[bin]) * passed
    }

    /// The misses that a cache of size `to` is spared, beside one of size `from`.
    pub fn saved(&self, from: u64, to: u64) -> f64 {
        (self.at(from) - self.at(to)).max(0.0)
    }

    /// The middle of the last bin that a cache must hold, if it is to have at most `tolerated` more misses
    /// than one of size `largest`. Zero if there is none.
    pub fn working_set(&self, tolerated: f64, largest: u64) -> u64 {
        let most = self.at(largest) + tolerated;
        match self.0.partition_point(|&misses| misses > most) {
            0 => 0,
            edge => edge_bytes(edge - 1).midpoint(edge_bytes(edge)).min(largest),
        }
    }

    /// The start and the end of each bin that has at least so many references.
    pub fn bins_with(&self, fewest: f64) -> impl Iterator<Item = [u64; 2]> {
        let bins = (0..EDGES - 1).filter(move |&bin| self.0[bin] - self.0[bin + 1] >= fewest);
        bins.map(|bin| [bin, bin + 1].map(edge_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::model::MB;

    #[test]
    fn the_misses_fall_across_the_bin_of_each_distance() {
        let counts = MissCounts::of(&[(50 * MB, 600), (4 * MB, 300), (u64::MAX, 1)]);
        assert_eq!([0, 48, 50, 52].map(|size| counts.at(size * MB)), [901.0, 601.0, 301.0, 1.0]);
        assert_eq!(counts.at(u64::MAX), 0.0);
        let working_set = |tolerated, largest_mb| counts.working_set(tolerated, largest_mb * MB);
        assert_eq!([working_set(0.0, 100), working_set(900.0, 100)], [50 * MB, 0]);
        assert_eq!([working_set(0.0, 40), working_set(600.0, 100)], [4 * MB + MB / 4; 2]);
    }
}

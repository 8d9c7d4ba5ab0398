//! Counts of what the sampler has seen, and the curve that follows from them.

use std::time::Duration;

use elasticbuf_core::reuse::{self, bin_of, start_of};
use elasticbuf_core::sizing::{Traffic, Workload};

use super::FOLLOWED;
use crate::size::Size;

const BINS: usize = reuse::bins(8 * FOLLOWED as usize);

/// Fewer reloads than this hardly correct the curve.
const CREDIBLE_RELOADS: f64 = 32.0;

/// Samples by their distance, which counts followed pages.
#[derive(Clone, Copy)]
pub struct Distances([f64; BINS]);

impl Default for Distances {
    fn default() -> Self {
        Self([0.0; BINS])
    }
}

impl Distances {
    pub fn count(&mut self, distance: u32) {
        self.0[bin_of(distance).min(BINS - 1)] += 1.0;
    }

    fn add(&mut self, other: &Self, weight: f64) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count * weight);
    }

    fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// Those that a least-recently-used cache of `size` would miss.
    fn beyond(&self, size: Size, sampling: u32) -> f64 {
        let held = f64::from(size.0) / f64::from(sampling);
        let too_far = self.0.iter().enumerate().map(|(bin, count)| {
            let (start, end) = (start_of(bin) as f64, start_of(bin + 1) as f64);
            count * ((end - held) / (end - start)).clamp(0.0, 1.0)
        });
        too_far.sum()
    }

    fn scaled(&self, sampling: u32) -> Vec<(u64, u64)> {
        reuse::reuses(&self.0, sampling, sampling.into())
    }
}

/// [`Workload`] explains the distances.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    // Of all pages, as the backends counted them.
    pub references: f64,
    pub reads: f64,
    pub busy_seconds: f64,
    // Of the followed pages.
    pub first_uses: f64,
    /// Pages that came into the pool.
    pub loads: f64,
    /// Those of them that had to take another's place.
    pub evictions: f64,
    /// Known pages that came back into a full pool, and how many their reuse distances foretold.
    reloads: f64,
    foretold_reloads: f64,
    pub reuses: Distances,
    pub rewrites: Distances,
    pub ring_scans: Distances,
    pub ring_reuses: Distances,
}

impl Counts {
    /// For the counts of one poll, in which a pool of `size` had no free buffer.
    pub fn note_full(&mut self, size: Size, sampling: u32) {
        self.evictions = self.loads;
        self.reloads = (self.loads - self.first_uses).max(0.0);
        self.foretold_reloads = self.reuses.beyond(size, sampling);
    }

    pub fn add(&mut self, other: &Self, weight: f64) {
        self.references += other.references * weight;
        self.reads += other.reads * weight;
        self.busy_seconds += other.busy_seconds * weight;
        self.first_uses += other.first_uses * weight;
        self.loads += other.loads * weight;
        self.evictions += other.evictions * weight;
        self.reloads += other.reloads * weight;
        self.foretold_reloads += other.foretold_reloads * weight;
        self.reuses.add(&other.reuses, weight);
        self.rewrites.add(&other.rewrites, weight);
        self.ring_scans.add(&other.ring_scans, weight);
        self.ring_reuses.add(&other.ring_reuses, weight);
    }

    pub fn samples(&self) -> f64 {
        self.first_uses + self.reuses.total() + self.ring_reuses.total()
    }

    /// A backend reports only as its transaction ends, and recovery never does.
    fn references(&self, sampling: u32) -> f64 {
        self.references.max(self.samples() * f64::from(sampling))
    }

    /// The sweep keeps much-used pages better than such a cache does. It is taken to do as well at other
    /// sizes. Reads that nothing accounts for were a passing scan's, and count as missed at every size.
    pub fn miss_ratio(&self, size: Size, sampling: u32) -> f64 {
        let weight = f64::from(sampling);
        let correction =
            (self.reloads + CREDIBLE_RELOADS) / (self.foretold_reloads + CREDIBLE_RELOADS);
        let reloads = self.reuses.beyond(size, sampling) * correction.clamp(0.5, 1.0);
        let unseen_reads = (self.reads - (self.loads + self.ring_reuses.total()) * weight).max(0.0);
        let sampled = self.first_uses + reloads + self.ring_scans.beyond(size, sampling);
        ((sampled * weight + unseen_reads) / self.references(sampling).max(1.0)).min(1.0)
    }

    pub fn workload(&self, sampling: u32) -> Workload {
        let scaled = |followed: f64| (followed * f64::from(sampling)) as u64;
        let mut traffic = Traffic::default();
        traffic.sampling = sampling;
        traffic.references = self.references(sampling) as u64;
        traffic.reads = (self.reads as u64).max(scaled(self.loads));
        traffic.first_uses = scaled(self.first_uses);
        traffic.reuses = self.reuses.scaled(sampling);
        Workload {
            traffic,
            rewrites: self.rewrites.scaled(sampling),
            ring_scans: self.ring_scans.scaled(sampling),
            ring_reuses: self.ring_reuses.scaled(sampling),
            busy: Duration::from_secs_f64(self.busy_seconds.max(0.0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_falls_at_the_reuse_distance_to_what_no_size_saves() {
        let mut counts = Counts { references: 16_000.0, first_uses: 50.0, ..Counts::default() };
        (0..400).for_each(|_| counts.reuses.count(1000));
        (counts.loads, counts.reads) = (450.0, 450.0 * 16.0 + 1600.0);
        let ratios = [14_000, 18_000].map(|buffers| counts.miss_ratio(Size(buffers), 16));
        assert_eq!(ratios, [0.55, 0.15]);
    }

    #[test]
    fn a_pool_that_reads_less_than_its_distances_foretell_is_believed() {
        let mut counts = Counts { references: 160_000.0, loads: 3000.0, ..Counts::default() };
        (0..4000).for_each(|_| counts.reuses.count(1000));
        counts.note_full(Size(8000), 16);
        assert!((counts.miss_ratio(Size(8000), 16) - 0.3).abs() < 0.005);
    }
}

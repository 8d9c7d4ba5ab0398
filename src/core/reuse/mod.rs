//! Reuse distances, from which a host estimates the miss ratio at every size.
//!
//! As in SHARDS, only a fixed share of the pages, chosen by hash, is followed. The number of distinct
//! such pages between two uses of one, scaled up by that share, is its reuse distance: the size of
//! the smallest least-recently-used cache in which the second use would have been a hit.

mod stack;

use std::time::Duration;

use zerocopy::FromZeros;

pub use self::stack::{Place, Stack};
use crate::settings::BLOCK_BYTES;
pub use crate::sizing::{bin_of, start_of};

/// At most one page in this many is followed, which bounds the cost.
const DENSEST_SAMPLING: u32 = 16;

/// Old traffic counts half as much after this long, as long as enough samples are left.
pub const HALF_LIFE: Duration = Duration::from_secs(3);
const FEWEST_SAMPLES: f64 = 4096.0;

/// One page in this many is followed, so that `followed` pages stand for `horizon`. A power of two.
pub fn sampling(horizon: u32, followed: u32) -> u32 {
    horizon.div_ceil(followed).next_power_of_two().max(DENSEST_SAMPLING)
}

/// Exactly one page of each aligned run of `sampling`, chosen by the run's hash. A range of a file
/// then gets its true share, where the luck of each page's own hash could add a third.
///
/// `hash` hashes a block of the same file.
#[inline]
pub fn is_followed(block: u32, sampling: u32, hash: impl FnOnce(u32) -> u64) -> bool {
    followed_near(block, sampling, hash) == block
}

/// The one that is followed in the run of `block`.
#[inline]
pub fn followed_near(block: u32, sampling: u32, hash: impl FnOnce(u32) -> u64) -> u32 {
    let mask = sampling - 1;
    block & !mask | (hash(block | mask) >> 40) as u32 & mask
}

/// How much of their weight so many samples keep when `elapsed` passes.
pub fn weight_kept(samples: f64, elapsed: Duration) -> f64 {
    0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE)).max(FEWEST_SAMPLES / samples).min(1.0)
}

/// Enough bins for the distances among `followed` pages.
pub const fn bins(followed: usize) -> usize {
    8 * followed.ilog2() as usize
}

/// The `reuses` of a [`Traffic`](crate::sizing::Traffic), from the samples in each bin. Each sample
/// stands for `weight` references.
pub fn reuses(samples: &[f64], sampling: u32, weight: f64) -> Vec<(u64, u64)> {
    let middle = |bin| u64::from(sampling) * BLOCK_BYTES * (start_of(bin) + start_of(bin + 1)) / 2;
    let reuses =
        samples.iter().enumerate().map(|(bin, count)| (middle(bin), (count * weight) as u64));
    reuses.filter(|&(_, count)| count > 0).collect()
}

/// The longest reuse distance that a page has had since it was last changed. A pool that is smaller
/// than that has had to write it.
#[derive(Clone, Copy, Default, FromZeros)]
pub struct SinceChange {
    has_changed: bool,
    longest: u32,
}

impl SinceChange {
    pub fn note_reuse(&mut self, distance: u32) {
        self.longest = self.longest.max(distance);
    }

    /// Returns that distance, unless this is the page's first change.
    pub fn note_change(&mut self) -> Option<u32> {
        let before = std::mem::replace(self, Self { has_changed: true, longest: 0 });
        before.has_changed.then_some(before.longest)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn one_page_of_each_run_is_followed(block: u32, horizon in 16..u32::MAX) {
            let (sampling, hasher) = (sampling(horizon, 1 << 17), RandomState::new());
            let run = block & !(sampling - 1)..=block | (sampling - 1);
            let followed = run.filter(|&block| is_followed(block, sampling, |it| hasher.hash_one(it)));
            prop_assert_eq!(followed.count(), 1);
        }

        #[test]
        fn a_distance_lies_in_its_bin(bits in 0..=1_u32 << 17, shift in 0..17_u32) {
            let (distance, bin) = (bits >> shift, bin_of(bits >> shift));
            let range = start_of(bin)..start_of(bin + 1);
            prop_assert!(bin < bins(1 << 17) && range.contains(&distance.into()));
        }
    }
}

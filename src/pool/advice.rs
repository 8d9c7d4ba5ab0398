//! The miss ratio at every size, estimated from the live stream of references.
//!
//! As in SHARDS, only pages whose hash falls in a fixed share are followed. The number of distinct
//! such pages between two uses of one, scaled up by that share, is its reuse distance: the size of
//! the smallest least-recently-used cache in which the second use would have been a hit.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use zerocopy::FromZeros;

use super::PageId;
use super::frame::Tick;
use super::geometry::Frames;
use super::table::hash;
use crate::ipc::Mutex;

/// The most pages followed at once, in sets of `WAYS`; a full set forgets its oldest.
const SETS: usize = 1 << 14;
const WAYS: usize = 8;

/// At most one page in this many is followed, which bounds the cost.
const DENSEST_SAMPLING: u32 = 16;

/// The order of last use is kept only coarsely, as so many cohorts of at least `COHORT_PAGES`.
const COHORTS: usize = 256;
const COHORT_PAGES: u32 = 4;

/// Eight bins to each doubling of the distance. The last is for pages never seen before.
const BINS: usize = 8 * 32;

/// Old traffic counts half as much after this long, as long as enough samples are left.
const HALF_LIFE: Duration = Duration::from_secs(3);
const FEWEST_SAMPLES: u64 = 4096;

#[derive(Clone, Copy, FromZeros)]
struct Sample {
    page: u64,
    /// Zero in an empty entry.
    used_at: u64,
}

/// The followed pages that were last used at `since` or later, and before the next cohort began.
#[derive(Clone, Copy, FromZeros)]
struct Cohort {
    since: u64,
    pages: u32,
}

/// The recency order of the followed pages. All zeroes is empty, so it costs nothing until used.
#[derive(FromZeros)]
pub struct Stack {
    clock: u64,
    len: usize,
    /// Oldest first.
    cohorts: [Cohort; COHORTS],
    sets: [[Sample; WAYS]; SETS],
}

impl Stack {
    /// Moves a page to the top, and returns how many were above it.
    fn promote(&mut self, id: PageId) -> Option<u32> {
        self.clock += 1;
        let set = &mut self.sets[hash(id) as usize % SETS];
        let known = set.iter().position(|sample| sample.used_at != 0 && sample.page == id.bits());
        let way = known.or_else(|| (0..WAYS).min_by_key(|&way| set[way].used_at)).unwrap_or(0);
        let previous =
            std::mem::replace(&mut set[way], Sample { page: id.bits(), used_at: self.clock });
        let depth = (previous.used_at != 0).then(|| self.leave(previous.used_at));
        self.join();
        depth.filter(|_| known.is_some())
    }

    fn leave(&mut self, used_at: u64) -> u32 {
        let cohorts = &mut self.cohorts[..self.len];
        let own = cohorts.partition_point(|cohort| cohort.since <= used_at) - 1;
        cohorts[own].pages -= 1;
        cohorts[own].pages / 2 + cohorts[own + 1..].iter().map(|cohort| cohort.pages).sum::<u32>()
    }

    fn join(&mut self) {
        if self.len == 0 || self.cohorts[self.len - 1].pages >= COHORT_PAGES {
            if self.len == COHORTS {
                self.merge();
            }
            self.cohorts[self.len] = Cohort { since: self.clock, pages: 0 };
            self.len += 1;
        }
        self.cohorts[self.len - 1].pages += 1;
    }

    /// Joins neighbours that are small beside their depth, so that every distance stays right to
    /// within a few percent. Loosens that until there is room to go on for a while.
    fn merge(&mut self) {
        for fineness in (0..=6).rev() {
            let mut below_top: u32 =
                self.cohorts[..self.len].iter().map(|cohort| cohort.pages).sum();
            let mut kept = 0;
            for index in 0..self.len {
                let cohort = self.cohorts[index];
                below_top -= cohort.pages;
                match self.cohorts[..kept].last_mut() {
                    Some(older)
                        if cohort.pages == 0
                            || older.pages + cohort.pages <= below_top >> fineness =>
                    {
                        older.pages += cohort.pages
                    }
                    _ => {
                        self.cohorts[kept] = cohort;
                        kept += 1;
                    }
                }
            }
            self.len = kept;
            if kept <= COHORTS - 32 {
                return;
            }
        }
    }
}

/// The distances seen lately. Written under the stack's lock, and read without it.
pub struct Histogram {
    bins: [AtomicU64; BINS],
    /// Samples dropped because the stack was locked.
    dropped: AtomicU64,
    /// The ticks that the bins cover, less the pool's clock; the sum wraps.
    ticks_offset: AtomicU64,
    /// When it last faded, in milliseconds since `born`.
    faded_at: AtomicU64,
    born: Instant,
    /// One page in this many is followed. A power of two.
    sampling: u32,
}

fn bin_of(distance: u32) -> usize {
    match distance.checked_ilog2() {
        Some(log @ 3..) => ((log - 3) * 8 + (distance >> (log - 3))) as usize,
        _ => distance as usize,
    }
}

/// The least distance in a bin.
fn start_of(bin: usize) -> u64 {
    if bin < 16 { bin as u64 } else { (8 + bin as u64 % 8) << (bin / 8 - 1) }
}

impl Histogram {
    /// Samples sparsely enough to see distances of up to `horizon`.
    pub fn new(horizon: Frames) -> Self {
        Self {
            bins: array::from_fn(|_| AtomicU64::new(0)),
            dropped: AtomicU64::new(0),
            ticks_offset: AtomicU64::new(0),
            faded_at: AtomicU64::new(0),
            born: Instant::now(),
            sampling: horizon
                .0
                .div_ceil((SETS * WAYS * 3 / 4) as u32)
                .next_power_of_two()
                .max(DENSEST_SAMPLING),
        }
    }

    #[inline]
    pub fn follows(&self, id: PageId) -> bool {
        (hash(id) >> 40) as u32 & (self.sampling - 1) == 0
    }

    /// Notes a use of a followed page. Never waits. A page that is being created is put on the
    /// stack but not counted, since no size of pool would have had to read it.
    #[cold]
    pub fn record(&self, stack: &Mutex<Stack>, id: PageId, counted: bool, now: Tick) {
        let Some(mut stack) = stack.try_lock() else {
            self.dropped.fetch_add(counted.into(), Relaxed);
            return;
        };
        let bin = stack.promote(id).map_or(BINS - 1, bin_of);
        self.bins[bin].fetch_add(counted.into(), Relaxed);
        if stack.clock.is_multiple_of(256) {
            self.fade(now);
        }
    }

    fn ticks(&self, now: Tick) -> u32 {
        now.0.wrapping_add(self.ticks_offset.load(Relaxed) as u32)
    }

    fn fade(&self, now: Tick) {
        let millis = self.born.elapsed().as_millis() as u64;
        let half_lives = millis.saturating_sub(self.faded_at.load(Relaxed)) as f64
            / HALF_LIFE.as_millis() as f64;
        if half_lives < 0.25 {
            return;
        }
        let samples: u64 = self.bins.iter().map(|bin| bin.load(Relaxed)).sum();
        let kept = 0.5_f64.powf(half_lives).max(FEWEST_SAMPLES as f64 / samples as f64).min(1.0);
        // Rounding errors are carried from bin to bin, so that they add up to less than one sample.
        let mut carry = 0.0;
        for count in self.bins.iter().chain([&self.dropped]) {
            let faded = count.load(Relaxed) as f64 * kept + carry;
            carry = faded.fract();
            count.store(faded as u64, Relaxed);
        }
        let ticks = (f64::from(self.ticks(now)) * kept).round() as u32;
        self.ticks_offset.store(ticks.wrapping_sub(now.0).into(), Relaxed);
        self.faded_at.store(millis, Relaxed);
    }

    /// Misses are scaled up from the sample, but references are counted in full. Otherwise the
    /// curve would hang on whether a few very hot pages happen to be followed.
    pub fn curve(&self, now: Tick) -> MissCurve {
        let bins = self.bins.each_ref().map(|bin| bin.load(Relaxed) as f64);
        let samples: f64 = bins.iter().sum();
        let references = f64::from(self.ticks(now)) * Tick::ACCESSES as f64;
        let weight =
            f64::from(self.sampling) * (1.0 + self.dropped.load(Relaxed) as f64 / samples.max(1.0));
        MissCurve {
            shares: bins.map(|count| count * weight / references.max(1.0)).to_vec(),
            sampling: self.sampling,
            samples: samples as u64,
        }
    }
}

/// An estimate of the miss ratio at every size of a pool, for recent traffic. Bulk accesses are
/// left out of it.
#[derive(Clone, Debug)]
pub struct MissCurve {
    /// Each bin's share of all references.
    shares: Vec<f64>,
    sampling: u32,
    samples: u64,
}

impl MissCurve {
    /// The share of references, from 0 to 1, that a pool of this size would read from its store.
    pub fn miss_ratio(&self, size: Frames) -> f64 {
        let depth = f64::from(size.0) / f64::from(self.sampling);
        let beyond = |bin: usize| {
            let (start, end) = (start_of(bin) as f64, start_of(bin + 1) as f64);
            ((end - depth) / (end - start)).clamp(0.0, 1.0)
        };
        self.shares.iter().enumerate().map(|(bin, share)| share * beyond(bin)).sum::<f64>().min(1.0)
    }

    /// How many sampled references the estimate rests on. Below a few hundred it is a guess.
    pub fn samples(&self) -> u64 {
        self.samples
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn distances_are_within_a_few_percent_of_the_exact_ones() {
        let (mut stack, mut exact) = (Stack::new_box_zeroed().unwrap(), Vec::new());
        for step in 0..30_000_u32 {
            let id = PageId {
                file: 0,
                block: hash(PageId { file: 1, block: step }) as u32 % (1 << (step % 13)),
            };
            let position = exact.iter().rposition(|&other| other == id);
            let depth = position.map(|position| (exact.len() - 1 - position) as u32);
            position.map(|position| exact.remove(position));
            exact.push(id);
            match (stack.promote(id), depth) {
                (Some(estimate), Some(depth)) => assert!(
                    estimate.abs_diff(depth) <= COHORT_PAGES + depth / 12,
                    "{estimate} for {depth}"
                ),
                (estimate, depth) => assert_eq!(estimate, depth),
            }
        }
    }

    proptest! {
        #[test]
        fn a_distance_lies_in_its_bin(bits: u32, shift in 0..32_u32) {
            let (distance, bin) = (bits >> shift, bin_of(bits >> shift));
            prop_assert!(bin < BINS - 1 && (start_of(bin)..start_of(bin + 1)).contains(&distance.into()));
        }
    }
}

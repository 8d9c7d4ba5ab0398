//! Counts of what the sampler has seen, and the curve that follows from them.

use std::array;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use elasticbuf_core::reuse::{self, HALF_LIFE, bin_of, start_of};
use elasticbuf_core::sizing::Workload;

use super::miniature::{MODELS, slots_of};
use super::{SETS, WAYS};
use crate::pool::geometry::Frames;
use crate::pool::page::{PageId, hash};
use crate::sizing::Traffic;

/// The first counters are bins of distance, eight to each doubling. The rest follow.
const BINS: usize = reuse::bins(SETS * WAYS);
const FIRST_USES: usize = BINS;
const SCAN_READS: usize = BINS + 1;
const TAKEN: usize = BINS + 2;
/// Samples lost because the sampler was locked.
const DROPPED: usize = BINS + 3;
/// All references, followed or not. The pool keeps the total.
const REFERENCES: usize = BINS + 4;
const MODEL_MISSES: usize = BINS + 5;
/// Bins again, of the longest distance between two changes of a page.
const REWRITES: usize = MODEL_MISSES + MODELS;
const COUNTERS: usize = REWRITES + BINS;

#[derive(Clone, Copy)]
pub enum Event {
    /// `depth` is `None` at a page's first use. `missed` has a bit for each model.
    Use { depth: Option<u32>, missed: u16 },
    /// A passing scan read a page from the store.
    ScanRead,
}

/// Written under the sampler's lock, and read without it.
pub struct Histogram {
    totals: [AtomicU64; COUNTERS],
    /// How much of each total has faded away, as the bits of an `f64`.
    faded: [AtomicU64; COUNTERS],
    /// In milliseconds since `born`.
    faded_at: AtomicU64,
    born: Instant,
    /// One page in this many is followed. A power of two.
    sampling: u32,
}

impl Histogram {
    /// Samples sparsely enough to see distances of up to `horizon`.
    pub fn new(horizon: Frames) -> Self {
        Self {
            totals: array::from_fn(|_| AtomicU64::new(0)),
            faded: array::from_fn(|_| AtomicU64::new(0)),
            faded_at: AtomicU64::new(0),
            born: Instant::now(),
            sampling: reuse::sampling(horizon.0, (SETS * WAYS * 3 / 4) as u32),
        }
    }

    #[inline]
    pub fn follows(&self, id: PageId) -> bool {
        reuse::is_followed(id.block, self.sampling, |block| hash(PageId { block, ..id }))
    }

    pub(super) fn sampling(&self) -> u32 {
        self.sampling
    }

    pub(super) fn age(&self) -> Duration {
        self.born.elapsed()
    }

    pub(super) fn count_dropped(&self) {
        self.totals[DROPPED].fetch_add(1, Relaxed);
    }

    /// `None` is a sample that no size would have missed.
    pub(super) fn count(&self, event: Option<Event>) {
        let add = |counter, amount| self.add(counter, amount);
        add(TAKEN, 1);
        match event {
            Some(Event::Use { depth, missed }) => {
                add(depth.map_or(FIRST_USES, bin_of), 1);
                (0..MODELS).for_each(|model| add(MODEL_MISSES + model, missed >> model & 1));
            }
            Some(Event::ScanRead) => add(SCAN_READS, 1),
            None => {}
        }
    }

    pub(super) fn count_rewrite(&self, depth: u32) {
        self.add(REWRITES + bin_of(depth), 1);
    }

    fn add(&self, counter: usize, amount: u16) {
        let total = &self.totals[counter];
        total.store(total.load(Relaxed) + u64::from(amount), Relaxed);
    }

    pub(super) fn fade(&self, references: impl FnOnce() -> u64) {
        let millis = self.age().as_millis() as u64;
        let elapsed = Duration::from_millis(millis.saturating_sub(self.faded_at.load(Relaxed)));
        if elapsed < HALF_LIFE / 4 {
            return;
        }
        let SampleCounts { counts, .. } = self.recent(references());
        let kept = reuse::weight_kept(counts[TAKEN], elapsed);
        for (faded, count) in self.faded.iter().zip(counts) {
            let more = f64::from_bits(faded.load(Relaxed)) + count * (1.0 - kept);
            faded.store(more.to_bits(), Relaxed);
        }
        self.faded_at.store(millis, Relaxed);
    }

    pub fn tally(&self, references: u64) -> SampleCounts {
        let mut counts = self.totals.each_ref().map(|total| total.load(Relaxed) as f64);
        counts[REFERENCES] = references as f64;
        SampleCounts { counts, sampling: self.sampling }
    }

    fn recent(&self, references: u64) -> SampleCounts {
        let faded = self.faded.each_ref().map(|faded| f64::from_bits(faded.load(Relaxed)));
        self.tally(references).less(&faded)
    }

    /// Misses are scaled up from the sample, but references are counted in full. Otherwise the
    /// curve would hang on whether a few very hot pages happen to be followed.
    pub fn curve(&self, references: u64) -> MissCurve {
        let recent = self.recent(references);
        let counts = &recent.counts;
        let (bins, first_uses) = (&counts[..BINS], counts[FIRST_USES]);
        let lru_misses = |bin: usize| first_uses + bins[bin..].iter().sum::<f64>();

        // What the policy saves is known at the models' sizes, each of which is the start of a bin.
        let mut savings = vec![(0.0, 0.0)];
        savings.extend((0..MODELS).map(|model| {
            let slots = slots_of(model) as u32;
            (f64::from(slots), lru_misses(bin_of(slots)) - counts[MODEL_MISSES + model])
        }));
        savings.push((slots_of(MODELS) as f64, 0.0));

        let share = recent.weight() / counts[REFERENCES].max(1.0);
        let mut least = 1.0_f64;
        let point = |bin: usize| {
            let depth = start_of(bin) as f64;
            let misses = (lru_misses(bin) - interpolate(&savings, depth)).max(first_uses);
            least = least.min((misses + counts[SCAN_READS]) * share);
            (depth * f64::from(self.sampling), least)
        };
        MissCurve { points: (0..=BINS).map(point).collect(), samples: counts[TAKEN] as u64 }
    }
}

/// Along straight lines between points in order, and level after the last.
fn interpolate(points: &[(f64, f64)], x: f64) -> f64 {
    let next = points.partition_point(|point| point.0 <= x);
    let (x0, y0) = points[next - 1];
    points.get(next).map_or(y0, |(x1, y1)| y0 + (y1 - y0) * (x - x0) / (x1 - x0))
}

/// A copy of the counters.
#[derive(Clone)]
pub struct SampleCounts {
    counts: [f64; COUNTERS],
    sampling: u32,
}

impl SampleCounts {
    fn less(&self, earlier: &[f64; COUNTERS]) -> Self {
        let counts = array::from_fn(|index| (self.counts[index] - earlier[index]).max(0.0));
        Self { counts, ..*self }
    }

    /// How many references a sample stands for.
    fn weight(&self) -> f64 {
        f64::from(self.sampling) * (1.0 + self.counts[DROPPED] / self.counts[TAKEN].max(1.0))
    }

    pub fn since(&self, earlier: &Self) -> Workload {
        let between = self.less(&earlier.counts);
        let mut traffic = Traffic::default();
        traffic.sampling = self.sampling;
        traffic.references = between.counts[REFERENCES] as u64;
        traffic.first_uses = (between.counts[FIRST_USES] * between.weight()) as u64;
        traffic.reuses = reuse::reuses(&between.counts[..BINS], self.sampling, between.weight());
        let rewrites = reuse::reuses(&between.counts[REWRITES..], self.sampling, between.weight());
        Workload { rewrites, ..traffic.into() }
    }
}

/// An estimate of the miss ratio at every size of a pool, for recent traffic. What a passing scan
/// had to read counts as missed at every size.
#[derive(Clone, Debug)]
pub struct MissCurve {
    /// Frames, from zero up, and the miss ratio with that many.
    points: Vec<(f64, f64)>,
    samples: u64,
}

impl MissCurve {
    /// The share of references, from 0 to 1, that a pool of this size would read from its store.
    /// It never rises with the size.
    pub fn miss_ratio(&self, size: Frames) -> f64 {
        interpolate(&self.points, size.0.into())
    }

    /// How many sampled references the estimate rests on. Below a few hundred it is a guess.
    pub fn samples(&self) -> u64 {
        self.samples
    }
}

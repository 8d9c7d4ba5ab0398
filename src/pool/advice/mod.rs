//! The miss ratio at every size, estimated from the live stream of references.
//!
//! The reuse distances of the followed pages give the misses of a least-recently-used cache. The pool's
//! own policy often does better, and scale models of it say by how much.

mod histogram;
mod miniature;
mod scan;

use elasticbuf_core::reuse::{Place, SinceChange, Stack};
use zerocopy::FromZeros;

use self::histogram::Event;
pub use self::histogram::{Histogram, MissCurve, SampleCounts};
use self::miniature::{Miniatures, Residence};
pub use self::scan::ScanDetector;
use self::scan::{Pattern, Repeats};
use super::page::{Access, PageId, hash};
use crate::ipc::Mutex;

/// The most pages followed at once, in sets of `WAYS`; a full set forgets its oldest.
const SETS: usize = 1 << 14;
const WAYS: usize = 8;

/// The histogram is given the chance to fade once in so many samples.
const SAMPLES_PER_FADE: u64 = 256;

/// How the pool came by a page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReferenceKind {
    Hit,
    Read,
    /// No size of pool would have had to read it.
    Creation,
}

/// All zeroes is empty, so it costs nothing until it is used.
#[derive(FromZeros)]
pub struct Sampler {
    taken: u64,
    stack: Stack,
    miniatures: Miniatures,
    /// The complement of each followed page's id. The other tables are in the same order.
    tags: [u64; SETS * WAYS],
    places: [Place; SETS * WAYS],
    residences: [Residence; SETS * WAYS],
    repeats: [Repeats; SETS * WAYS],
    since_change: [SinceChange; SETS * WAYS],
}

impl Sampler {
    /// The index of a page in the tables.
    fn entry(&mut self, id: PageId) -> usize {
        let first = hash(id) as usize % SETS * WAYS;
        let set = first..first + WAYS;
        if let Some(known) = set.clone().find(|&entry| self.tags[entry] == !id.bits()) {
            return known;
        }
        let oldest = set.min_by_key(|&entry| (self.places[entry], self.tags[entry] != 0));
        let entry = oldest.unwrap_or(first);
        self.stack.remove(self.places[entry]);
        self.tags[entry] = !id.bits();
        self.places[entry].zero();
        self.residences[entry].zero();
        self.repeats[entry].zero();
        self.since_change[entry].zero();
        entry
    }
}

/// Notes a use of a followed page. Never waits.
#[cold]
pub fn record(
    histogram: &Histogram,
    sampler: &Mutex<Sampler>,
    references: impl FnOnce() -> u64,
    scans: &ScanDetector,
    id: PageId,
    access: Access,
    reference: ReferenceKind,
) {
    let pattern = match (reference, access) {
        (ReferenceKind::Creation, Access::Bulk) => return,
        (ReferenceKind::Creation, _) => Pattern::Scattered,
        _ => scans.classify(id, access, histogram.sampling()),
    };
    if pattern == Pattern::ScanLingers {
        return;
    }
    let Some(mut sampler) = sampler.try_lock() else { return histogram.count_dropped() };
    let sampler = &mut *sampler;
    let entry = sampler.entry(id);
    let scans = (pattern == Pattern::Scan).then(|| sampler.repeats[entry].note(histogram.age()));

    // A passing scan is kept out of the models, as the policy keeps it from the pages in real use.
    // So is the first distance of one that has become a habit, which reaches back to before it.
    let mut event = (reference == ReferenceKind::Read).then_some(Event::ScanRead);
    if scans.is_none_or(|scans| scans >= Repeats::HABIT) {
        let depth = sampler.stack.promote(&mut sampler.places[entry]);
        let missed = sampler.miniatures.touch(&mut sampler.residences, entry);
        if reference != ReferenceKind::Creation && scans != Some(Repeats::HABIT) {
            event = Some(Event::Use { depth, missed });
            depth.into_iter().for_each(|depth| sampler.since_change[entry].note_reuse(depth));
        }
    }
    histogram.count(event);
    sampler.taken += 1;
    if sampler.taken.is_multiple_of(SAMPLES_PER_FADE) {
        histogram.fade(references);
    }
}

/// Notes that a followed page, whose use has been recorded, is about to be changed. Never waits.
#[cold]
pub fn record_change(histogram: &Histogram, sampler: &Mutex<Sampler>, id: PageId) {
    if let Some(mut sampler) = sampler.try_lock() {
        let entry = sampler.entry(id);
        let longest = sampler.since_change[entry].note_change();
        longest.into_iter().for_each(|depth| histogram.count_rewrite(depth));
    }
}

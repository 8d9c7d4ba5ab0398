//! The line that a shrink draws between the pages that stay and those that go, as its helpers see it.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::frame::{Descriptor, Tick};
use super::geometry::{FrameId, Frames};
use super::layout::Layout;
use super::page::PAGE_SIZE;
use crate::resize::SLICE_BYTES;

pub const SLICE_FRAMES: u32 = (SLICE_BYTES / PAGE_SIZE as u64) as u32;

/// A page in the tail has to be this much warmer than the one it displaces, to be worth its copy.
const TAIL_HANDICAP: u32 = 2;

/// So many significant bits of a coldness count, after the first. Pages within 3% may tie.
const PRECISION: u32 = 5;

/// A free frame is colder than any page.
pub const FREE: usize = grade_of(u32::MAX) + 1;

/// Rises with the coldness.
pub const fn grade_of(coldness: u32) -> usize {
    let shift = (coldness | 1 << PRECISION).ilog2() - PRECISION;
    ((shift << PRECISION) + (coldness >> shift)) as usize
}

/// The cutoff between the frames that keep their pages and those that lose them. It is advice: the
/// pool goes on changing, and a page that is used after the ranking counts as warm.
#[derive(Clone, Copy)]
pub struct Ranking {
    pub target: Frames,
    pub ranked_at: Tick,
    /// Among frames of one grade the higher ones lose, which saves moves.
    pub first_loser: (usize, FrameId),
}

impl Ranking {
    pub fn loses(&self, frame: FrameId, descriptor: &Descriptor) -> bool {
        (self.grade(frame, descriptor), frame) >= self.first_loser
    }

    pub fn grade(&self, frame: FrameId, descriptor: &Descriptor) -> usize {
        let handicap = if self.target.contains(frame) { 1 } else { TAIL_HANDICAP };
        match descriptor.page() {
            Some(_) => {
                grade_of(descriptor.heat().coldness(self.ranked_at).saturating_mul(handicap))
            }
            None => FREE,
        }
    }
}

/// A ranking's cutoff, where other participants can read it.
#[derive(Default)]
#[repr(C)]
struct SharedRanking {
    ranked_at: AtomicU32,
    grade: AtomicU32,
    frame: AtomicU32,
}

impl SharedRanking {
    fn store(&self, Ranking { ranked_at, first_loser: (grade, frame), .. }: Ranking) {
        self.ranked_at.store(ranked_at.0, Relaxed);
        self.grade.store(grade as u32, Relaxed);
        self.frame.store(frame.0, Relaxed);
    }

    fn load(&self, target: Frames) -> Ranking {
        let [ranked_at, grade, frame] =
            [&self.ranked_at, &self.grade, &self.frame].map(|part| part.load(Relaxed));
        Ranking {
            target,
            ranked_at: Tick(ranked_at),
            first_loser: (grade as usize, FrameId(frame)),
        }
    }
}

/// What the resizer and its helpers share. Like the ranking it is advice: at worst, a helper that is
/// late writes some pages that stay.
#[derive(Default)]
#[repr(C)]
pub struct LoserWrites {
    ranking: SharedRanking,
    /// Helpers go up the tail from this frame, while the resizer comes down. Zero if none is wanted.
    next: AtomicU32,
    /// The pages written since the resizer last took the count.
    written: AtomicU64,
}

impl LoserWrites {
    /// The last resizer may have died, and a helper may have finished a write after it gave up.
    pub fn reset(&self) {
        self.next.store(0, Release);
        self.written.store(0, Relaxed);
    }

    pub fn ask_for_help(&self, ranking: Ranking) -> HelpWanted<'_> {
        self.ranking.store(ranking);
        self.next.store(ranking.target.0, Release);
        HelpWanted(self)
    }

    pub fn wants_help(&self, layout: Layout) -> bool {
        tail_of(layout).contains(&self.next.load(Acquire))
    }

    pub fn is_asked_for(&self) -> bool {
        self.next.load(Acquire) != 0
    }

    pub fn count(&self, pages: usize) {
        self.written.fetch_add(pages as u64, Relaxed);
    }

    pub fn take_count(&self) -> u64 {
        self.written.swap(0, Relaxed)
    }

    pub fn take_slice(&self, layout: Layout) -> Option<(Ranking, Range<u32>)> {
        let tail = tail_of(layout);
        let end = |start: u32| tail.end.min(start.saturating_add(SLICE_FRAMES));
        let advance = |start| tail.contains(&start).then(|| end(start));
        let start = self.next.fetch_update(AcqRel, Acquire, advance).ok()?;
        Some((self.ranking.load(layout.allocatable), start..end(start)))
    }
}

fn tail_of(layout: Layout) -> Range<u32> {
    layout.allocatable.0..layout.live.0
}

/// Helpers are given work until this is dropped.
pub struct HelpWanted<'a>(&'a LoserWrites);

impl Drop for HelpWanted<'_> {
    fn drop(&mut self) {
        self.0.next.store(0, Release);
    }
}

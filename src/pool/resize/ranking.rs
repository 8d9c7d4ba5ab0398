//! Which pages a shrink keeps: the warmest of the whole pool, wherever they lie.
//!
//! The frames are counted by coldness, on a logarithmic scale. That finds the cutoff between winners
//! and losers in a few kilobytes, whatever the size of the pool.

use super::{PoolResize, Result, slices};
use crate::pool::cutoff::{FREE, Ranking};
use crate::pool::frame::Descriptor;
use crate::pool::geometry::{FrameId, Frames};
use crate::pool::store::PageStore;
use crate::resize::{Driver, Phase};

/// How many frames have each grade.
struct Census([u32; FREE + 1]);

impl Census {
    /// The warmest grade among the `losers` coldest frames, and how many of that grade they include.
    fn cutoff(&self, mut losers: u32) -> (usize, u32) {
        let mut grade = FREE;
        while losers > self.0[grade] {
            losers -= self.0[grade];
            grade -= 1;
        }
        (grade, losers)
    }
}

impl Ranking {
    /// Ranks the frames below `end`, of which `target` are to keep their pages. Also returns how many
    /// losers are dirty.
    pub(super) fn new<S: PageStore>(
        driver: &mut Driver<PoolResize<'_, S>>,
        end: Frames,
        target: Frames,
    ) -> Result<(Self, Frames), S> {
        let (ranked_at, first_loser) = (driver.subject.handle.me.now(), (FREE, FrameId(0)));
        let (mut ranking, mut dirty_losers) = (Self { target, ranked_at, first_loser }, Frames(0));
        driver.phase(Phase::Ranking, 2 * end.bytes(), |driver| {
            let mut census = Census([0; FREE + 1]);
            visit(driver, end, |frame, descriptor| {
                census.0[ranking.grade(frame, descriptor)] += 1
            })?;
            let (cutoff, mut ties) = census.cutoff(end.0 - target.0);
            ranking.first_loser = (cutoff, FrameId(end.0));
            visit(driver, end, |frame, descriptor| {
                let grade = ranking.grade(frame, descriptor);
                let loses_a_tie = grade == cutoff && ties > 0;
                if loses_a_tie {
                    (ties, ranking.first_loser.1) = (ties - 1, frame);
                }
                if (grade > cutoff || loses_a_tie) && descriptor.io().is_dirty() {
                    dirty_losers.0 += 1;
                }
            })
        })?;
        Ok((ranking, dirty_losers))
    }
}

/// Reads the descriptors below `end`, from high to low.
fn visit<S: PageStore>(
    driver: &mut Driver<PoolResize<'_, S>>,
    end: Frames,
    mut read: impl FnMut(FrameId, &Descriptor),
) -> Result<(), S> {
    let me = &driver.subject.handle.me;
    slices(0..end.0).rev().try_for_each(|slice| {
        let active = me.enter();
        slice.clone().rev().map(FrameId).for_each(|frame| read(frame, active.descriptor(frame)));
        drop(active);
        driver.advance(Frames(slice.len() as u32).bytes())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pool::cutoff::grade_of;

    fn coldness() -> impl Strategy<Value = u32> {
        (any::<u32>(), 0..32_u32).prop_map(|(bits, shift)| bits >> shift)
    }

    proptest! {
        #[test]
        fn grades_keep_the_order_and_tie_only_near_equals(a in coldness(), b in coldness()) {
            let (warmer, colder) = (a.min(b), a.max(b));
            prop_assert!(grade_of(warmer) <= grade_of(colder) && grade_of(colder) < FREE);
            prop_assert!(grade_of(warmer) < grade_of(colder) || colder - warmer <= warmer / 32);
        }

        #[test]
        fn the_cutoff_leaves_exactly_the_coldest(
            mut grades in prop::collection::vec(prop_oneof![0..4_usize, 0..=FREE], 1..80),
            cut: prop::sample::Index,
        ) {
            let mut census = Census([0; FREE + 1]);
            grades.iter().for_each(|&grade| census.0[grade] += 1);
            grades.sort_unstable();
            let losers = &grades[cut.index(grades.len())..];
            let ties = losers.iter().filter(|&&grade| grade == losers[0]).count() as u32;
            prop_assert_eq!(census.cutoff(losers.len() as u32), (losers[0], ties));
        }
    }
}

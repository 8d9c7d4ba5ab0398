//! Emptying the tail of the pool, keeping the warmest pages of the whole of it.
//!
//! The frames are ranked once. The coldest, as many as are to go, lose their pages; each warmer
//! page in the tail moves into the frame of a loser at the front.

use std::ops::Range;

use super::{LOCK_WAIT, Outcome, Phase, ResizeError, Resizer, SLICE_FRAMES};
use crate::ipc::LockMode;
use crate::pool::frame::{Descriptor, Tick};
use crate::pool::geometry::{FrameId, Frames};
use crate::pool::guard::Pin;
use crate::pool::participant::Active;
use crate::pool::table::{self, Blocked, Partition};
use crate::pool::{PageId, PageStore, replacement};

/// A free frame is colder than any page.
const FREE: u32 = u32::MAX;

/// A page in the tail has to be this much warmer than the one it displaces, to be worth its copy.
const TAIL_HANDICAP: u32 = 2;

/// The outcome of the ranking. It is advice: the pool goes on changing, and each frame is looked at
/// again under its lock.
struct Plan {
    /// Frames ranked at or above this lose their pages.
    cutoff: u64,
    /// For each frame of the tail, whether its page is to be kept.
    keep: Vec<bool>,
    /// Losing frames at the front, with the coldest last.
    vacancies: Vec<FrameId>,
}

/// Among equally cold frames the higher ones lose, which saves moves.
fn rank(coldness: u32, frame: FrameId) -> u64 {
    u64::from(coldness) << 32 | u64::from(frame.0)
}

impl Plan {
    fn new(mut ranks: Vec<u64>, target: Frames) -> Self {
        let mut keep = vec![false; ranks.len() - target.0 as usize];
        let (winners, &mut cutoff, _) = ranks.select_nth_unstable(target.0 as usize);
        for tail in winners.iter().filter_map(|&rank| (rank as u32).checked_sub(target.0)) {
            keep[tail as usize] = true;
        }
        ranks.retain(|&rank| rank >= cutoff && (rank as u32) < target.0);
        ranks.sort_unstable();
        Self {
            cutoff,
            keep,
            vacancies: ranks.into_iter().map(|rank| FrameId(rank as u32)).collect(),
        }
    }
}

fn coldness(descriptor: &Descriptor, now: Tick, handicap: u32) -> u32 {
    match descriptor.page() {
        Some(_) => descriptor.heat().coldness(now).saturating_mul(handicap).min(FREE - 1),
        None => FREE,
    }
}

struct Drain {
    plan: Plan,
    target: Frames,
    ranked_at: Tick,
}

impl Drain {
    /// Whether a page has been used since the ranking, and would have won on that showing.
    fn has_warmed(&self, descriptor: &Descriptor) -> bool {
        let coldness = coldness(descriptor, self.ranked_at, 1);
        descriptor.heat().used_since(self.ranked_at) && u64::from(coldness) < self.plan.cutoff >> 32
    }
}

impl<'a, S: PageStore> Resizer<'a, S> {
    pub(super) fn drain(&mut self, target: Frames) -> Outcome<S> {
        let size = self.backed;
        let (mut drain, dirty) = self.phase(Phase::Ranking, 0, |this| Ok(this.rank(target)))?;
        self.phase(Phase::Writing, Frames(dirty.len() as u32).bytes(), |this| {
            dirty.chunks(SLICE_FRAMES as usize).try_for_each(|slice| {
                this.progress.pages_written +=
                    this.handle.write_unless_busy(slice).map_err(ResizeError::Store)? as u64;
                this.advance(slice.len() as u32)
            })
        })?;
        self.phase(Phase::Moving, size.bytes() - target.bytes(), |this| {
            let mut end = size.0;
            while end > target.0 {
                let start = end.saturating_sub(SLICE_FRAMES).max(target.0);
                for frame in this.occupied(start..end) {
                    this.persist(|this| this.empty(&mut drain, frame))?;
                }
                this.advance(end - start)?;
                end = start;
            }
            Ok(())
        })
    }

    /// Also returns the dirty losers, sorted.
    fn rank(&self, target: Frames) -> (Drain, Vec<PageId>) {
        let me = &self.handle.me;
        let now = me.now();
        let rank_of = |frame, descriptor: &Descriptor| {
            let handicap = if target.contains(frame) { 1 } else { TAIL_HANDICAP };
            rank(coldness(descriptor, now, handicap), frame)
        };
        let mut ranks = Vec::with_capacity(self.backed.0 as usize);
        me.scan(|frame, descriptor| Some(rank_of(frame, descriptor)), |rank| ranks.push(rank));
        let plan = Plan::new(ranks, target);

        let mut dirty = Vec::new();
        let loses = |frame, descriptor: &Descriptor| rank_of(frame, descriptor) >= plan.cutoff;
        me.scan(
            |frame, descriptor| {
                descriptor.page().filter(|_| descriptor.io().is_dirty() && loses(frame, descriptor))
            },
            |id| dirty.push(id),
        );
        dirty.sort_unstable();
        (Drain { plan, target, ranked_at: now }, dirty)
    }

    /// Those of some frames of the tail that have a page or may yet get one, from high to low. Since
    /// the barrier only a frame that was claimed before it can get one, and that frame is locked
    /// until it has. So the lock is read first.
    fn occupied(&self, frames: Range<u32>) -> Vec<FrameId> {
        let active = self.handle.me.enter();
        let is_occupied = |&frame: &FrameId| {
            let descriptor = active.descriptor(frame);
            descriptor.lock.is_exclusive()
                || descriptor.page().inspect(|&id| table::expect(&active, id)).is_some()
        };
        frames.rev().map(FrameId).filter(is_occupied).collect()
    }

    /// Moves or evicts whatever is in a frame of the tail.
    fn empty(&mut self, drain: &mut Drain, frame: FrameId) -> Outcome<S, Result<(), Blocked>> {
        let active = self.handle.me.enter();
        let descriptor = active.descriptor(frame);
        let keep =
            drain.plan.keep[(frame.0 - drain.target.0) as usize] || drain.has_warmed(descriptor);
        // The destination comes first: freeing it may take a write, which a warm page must not wait for.
        let mut destination =
            if keep && descriptor.page().is_some() { self.vacancy(&active, drain)? } else { None };
        let outcome = match (pin_idle(&active, frame), &mut destination) {
            (Err(blocked), _) => Err(blocked),
            (Ok(source), None) => self.evict(&active, &source)?,
            (Ok(source), Some(destination)) => self.relocate(&active, &source, destination),
        };
        drain.plan.vacancies.extend(
            destination.filter(|pin| pin.descriptor().page().is_none()).map(|pin| pin.frame()),
        );
        Ok(outcome)
    }

    fn relocate(
        &mut self,
        active: &Active<'a>,
        source: &Pin<'a>,
        destination: &mut Pin<'a>,
    ) -> Result<(), Blocked> {
        let Some(id) = source.descriptor().page() else { return Ok(()) };
        destination.page_mut().copy_from_slice(&source.page()[..]);
        Partition::of_within(active, id, Some(LOCK_WAIT))?.relocate(id, source, destination);
        self.progress.pages_moved += 1;
        Ok(())
    }

    /// Frees a frame at the front: the coldest of the losers, or else the clock's choice. `None` if
    /// all are in use, in which case the page that wanted it is evicted rather than waited with.
    fn vacancy(&mut self, active: &Active<'a>, drain: &mut Drain) -> Outcome<S, Option<Pin<'a>>> {
        while let Some(frame) = drain.plan.vacancies.pop() {
            let usable = |pin: &Pin<'_>| {
                pin.descriptor().io().writer().is_none() && !drain.has_warmed(pin.descriptor())
            };
            if let Some(pin) = Pin::try_new(active, frame, LockMode::Exclusive).filter(usable)
                && self.evict(active, &pin)?.is_ok()
            {
                return Ok(Some(pin));
            }
        }
        let Some(pin) = replacement::take_victim(active, false) else { return Ok(None) };
        Ok(self.evict(active, &pin)?.ok().map(|()| pin))
    }

    fn evict(&mut self, active: &Active<'a>, pin: &Pin<'a>) -> Outcome<S, Result<(), Blocked>> {
        let Some(id) = pin.descriptor().page() else { return Ok(Ok(())) };
        self.progress.pages_written +=
            u64::from(self.handle.write_victim(pin, id).map_err(ResizeError::Store)?);
        Ok(Partition::of_within(active, id, Some(LOCK_WAIT)).map(|partition| {
            partition.remove(id, pin);
            active.0.record().evictions.add(1);
            self.progress.pages_evicted += 1;
        }))
    }
}

/// Pins a frame exclusively, with no write in flight. While this waits the frame is closed to new
/// readers, which is how a page that is never free of them, such as an index root, gets moved.
fn pin_idle<'a>(active: &Active<'a>, frame: FrameId) -> Result<Pin<'a>, Blocked> {
    let core = &active.0.core;
    let pin = Pin::try_new(active, frame, LockMode::Exclusive)
        .or_else(|| Pin::wait(active, frame, LockMode::Exclusive, LOCK_WAIT));
    let pin = pin.ok_or_else(|| Blocked { pid: core.holder_of(frame) })?;
    match pin.descriptor().io().writer() {
        Some(seat) => Err(Blocked { pid: core.roster.pid(seat) }),
        None => Ok(pin),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_warmest_pages_stay_and_each_mover_has_a_vacancy(coldness in prop::collection::vec(0..20_u32, 17..80), cut in 1..64_usize) {
            let target = coldness.len().saturating_sub(cut).max(16);
            let ranks = coldness.iter().zip(0..).map(|(&coldness, frame)| rank(coldness, FrameId(frame))).collect();
            let plan = Plan::new(ranks, Frames(target as u32));

            prop_assert_eq!(plan.keep.iter().filter(|&&keep| keep).count(), plan.vacancies.len());
            let stays = |frame: usize| frame.checked_sub(target).map_or(!plan.vacancies.contains(&FrameId(frame as u32)), |tail| plan.keep[tail]);
            let (kept, lost): (Vec<_>, Vec<_>) = (0..coldness.len()).partition(|&frame| stays(frame));
            prop_assert!(kept.iter().map(|&frame| coldness[frame]).max() <= lost.iter().map(|&frame| coldness[frame]).min());
        }
    }

    #[test]
    fn equally_warm_pages_do_not_move() {
        let plan = Plan::new((0..64).map(|frame| rank(5, FrameId(frame))).collect(), Frames(16));
        assert!(plan.vacancies.is_empty());
    }
}

//! The order of the steps of a resize, and of those that undo it. No system call and no shared
//! memory, so that it can be simulated. `design/resize.md` gives the argument for each step.

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::layout::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeStep {
    /// Back the segments with memory up to this size.
    Allocate(u64),
    /// Publish a layout, and wait until every active participant has absorbed it.
    Barrier(Layout),
    /// Publish a layout that is safe to use beside the one before it.
    Publish(Layout),
    /// Split or merge buckets until the lookup table suits this size.
    Rehash(u64),
    /// Empty and retire every frame beyond this size. Their pages' memory may go at once.
    Drain(u64),
    /// Back the retired frames that this layout gives out and return them to use. Then publish it.
    Restore(Layout),
    /// Give back all the memory beyond this size.
    Release(u64),
}

/// Where a resize is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResizeGoal {
    pub size: u64,
    /// How much of the size is to have memory.
    pub backed: u64,
}

impl ResizeGoal {
    pub fn upfront(size: u64) -> Self {
        Self { size, backed: size }
    }

    /// Backs no more than `old` does.
    pub fn on_demand(old: Layout, size: u64) -> Self {
        Self { size, backed: size.min(old.live) }
    }

    /// Keeps the size, and backs up to `step` more of it.
    pub fn further(old: Layout, step: u64) -> Self {
        Self { size: old.size, backed: old.size.min((old.live / step + 1) * step) }
    }
}

/// How far into the memory a participant can get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No further than the layout that it has absorbed, as in an array.
    OwnLayout,
    /// Wherever others have left a link, as in the pool's lookup table.
    SharedLinks,
}

/// Hands out steps one at a time. The tentative ones may fail or be cancelled, and each comes with
/// the steps that then undo the resize. Once they are all done the resize has happened, and the rest
/// only tidy up.
#[derive(Debug, Default)]
pub struct Protocol {
    tentative: VecDeque<(ResizeStep, Vec<ResizeStep>)>,
    rest: VecDeque<ResizeStep>,
    /// For the step last handed out, if that is tentative.
    undo: Option<Vec<ResizeStep>>,
}

impl Protocol {
    /// `permits` says how many participants may hold pins at once in so much memory.
    pub fn new(
        mut old: Layout,
        goal: ResizeGoal,
        permits: impl Fn(u64) -> u32,
        reach: Reach,
    ) -> Self {
        let (mut protocol, size) = (Self::default(), goal.backed);
        let new = Layout { size: goal.size, ..Layout::at_rest(size, permits(size)) };
        // An earlier shrink could not get its memory back when it was undone.
        let is_fenced = old.allocatable < old.live;
        let allocatable = old.live.min(size);
        if allocatable > old.allocatable {
            // This much stands, even if the rest of the resize fails.
            old = Layout { allocatable, permits: permits(allocatable), ..old };
            protocol.tentative.push_back((ResizeStep::Restore(old), vec![]));
        }
        match size.cmp(&old.live) {
            Ordering::Less => protocol.shrink(old, new),
            Ordering::Greater => protocol.grow(old, size, reach),
            Ordering::Equal => {
                protocol.rest.extend([ResizeStep::Rehash(size), ResizeStep::Release(size)])
            }
        }
        protocol.rest.push_back(ResizeStep::Publish(new));
        if is_fenced {
            // That shrink may also have left a frame at the front without memory.
            protocol.rest.push_back(ResizeStep::Restore(new));
        }
        protocol
    }

    /// Puts right what a resizer left when it stopped at any step: a grow is undone, and a shrink is
    /// finished if it had got as far as its last barrier. A fence stays for the next resize to lift.
    pub fn recovery(old: Layout) -> Self {
        let steps = [
            ResizeStep::Rehash(old.live),
            ResizeStep::Barrier(old),
            ResizeStep::Release(old.live),
            ResizeStep::Restore(Layout { mapped: old.live, ..old }),
        ];
        Self { tentative: steps.map(|step| (step, vec![])).into(), ..Self::default() }
    }

    fn grow(&mut self, old: Layout, size: u64, reach: Reach) {
        let undo = vec![ResizeStep::Publish(old), ResizeStep::Release(old.live)];
        self.tentative.push_back((ResizeStep::Allocate(size), undo.clone()));
        if reach == Reach::SharedLinks {
            // Nothing may lead anyone to the new memory until everyone has it mapped.
            self.tentative.push_back((ResizeStep::Barrier(Layout { mapped: size, ..old }), undo));
        }
        self.rest.push_back(ResizeStep::Rehash(size));
    }

    fn shrink(&mut self, old: Layout, new: Layout) {
        let (from, to) = (old.live, new.live);
        // A dead resizer may have left fewer still. To raise them would let an undo lower them unseen.
        let gated = Layout { permits: new.permits.min(old.permits), ..old };
        if gated != old {
            self.tentative.push_back((ResizeStep::Barrier(gated), vec![ResizeStep::Publish(old)]));
        }
        // Nobody is waited for before memory goes back. One who has yet to see the fence may still
        // take a frame of the tail, but not once it has been retired.
        let fenced = Layout { allocatable: to, ..gated };
        let emptied = Layout { size: new.size, live: to, ..fenced };
        let steps = [
            ResizeStep::Publish(fenced),
            ResizeStep::Drain(to),
            ResizeStep::Rehash(to),
            ResizeStep::Barrier(emptied),
        ];
        // If the memory cannot be had again, the fence stays.
        let undo =
            vec![ResizeStep::Publish(fenced), ResizeStep::Restore(old), ResizeStep::Rehash(from)];
        self.tentative.extend(steps.map(|step| (step, undo.clone())));
        // The tail is shut after this: threads share one mapping, and once the memory is gone there
        // are no page table entries left for each process to change.
        self.rest.push_back(ResizeStep::Release(to));
    }

    /// The next step, and whether it is tentative.
    pub fn advance(&mut self) -> Option<(ResizeStep, bool)> {
        let (step, undo) = self.tentative.pop_front().unzip();
        self.undo = undo;
        Some((step.or_else(|| self.rest.pop_front())?, self.undo.is_some()))
    }

    /// The step just handed out failed, perhaps halfway.
    pub fn fail(&mut self) {
        let undo = self.undo.take().expect("only a tentative step fails a resize");
        *self = Self { rest: undo.into(), ..Self::default() };
    }
}

//! The order of the steps of a resize, and of those that undo it. No system call and no shared
//! memory, so that it can be simulated. `design/resize.md` gives the argument for each step.

use std::collections::VecDeque;

use super::layout::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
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
    tentative: VecDeque<(Step, Vec<Step>)>,
    rest: VecDeque<Step>,
    /// For the step last handed out, if that is tentative.
    undo: Option<Vec<Step>>,
}

impl Protocol {
    pub fn new(old: Layout, new: Layout, reach: Reach) -> Self {
        let mut protocol = Self::default();
        let staying = Layout { allocatable: old.live.min(new.live), ..old };
        if staying.allocatable > old.allocatable {
            // An earlier shrink could not get its memory back when it was undone.
            protocol.tentative.push_back((Step::Restore(staying), vec![]));
        }
        if new.live < old.live {
            protocol.shrink(old, new);
        } else if new.live > old.live {
            protocol.grow(old, staying, new, reach);
        } else {
            protocol.rest.extend([Step::Rehash(new.live), Step::Release(new.live)]);
        }
        protocol.rest.push_back(Step::Publish(new));
        protocol
    }

    fn grow(&mut self, old: Layout, staying: Layout, new: Layout, reach: Reach) {
        let undo = vec![Step::Publish(old), Step::Release(old.live)];
        self.tentative.push_back((Step::Allocate(new.live), undo.clone()));
        if reach == Reach::SharedLinks {
            // Nothing may lead anyone to the new memory until everyone has it mapped.
            self.tentative.push_back((Step::Barrier(Layout { mapped: new.live, ..staying }), undo));
        }
        self.rest.push_back(Step::Rehash(new.live));
    }

    fn shrink(&mut self, old: Layout, new: Layout) {
        let (from, to) = (old.live, new.live);
        let gated = Layout { permits: new.permits.min(old.permits), ..old };
        if gated != old {
            self.tentative.push_back((Step::Barrier(gated), vec![Step::Publish(old)]));
        }
        // Nobody is waited for before memory goes back. One who has yet to see the fence may still
        // take a frame of the tail, but not once it has been retired.
        let fenced = Layout { allocatable: to, ..gated };
        let emptied = Layout { live: to, ..fenced };
        let steps =
            [Step::Publish(fenced), Step::Drain(to), Step::Rehash(to), Step::Barrier(emptied)];
        // If the memory cannot be had again, the fence stays.
        let undo = vec![Step::Publish(fenced), Step::Restore(old), Step::Rehash(from)];
        self.tentative.extend(steps.map(|step| (step, undo.clone())));
        // The tail is shut after this: threads share one mapping, and once the memory is gone there
        // are no page table entries left for each process to change.
        self.rest.push_back(Step::Release(to));
    }

    /// The next step, and whether it is tentative.
    pub fn advance(&mut self) -> Option<(Step, bool)> {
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

//! The order of the steps of a resize, and of those that undo it. No system call and no shared
//! memory, so that it can be simulated. `design/resize.md` gives the argument for each step.

use crate::pool::geometry::Frames;
use crate::pool::layout::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Back the segments with memory up to this size.
    Allocate(Frames),
    /// Publish a layout, and wait until every active participant has absorbed it.
    Barrier(Layout),
    /// Publish a layout that is safe to use beside the one before it.
    Publish(Layout),
    /// Split or merge buckets until the lookup table suits this size.
    Rehash(Frames),
    /// Empty every frame beyond this size.
    Drain(Frames),
    /// Give back the memory beyond this size.
    Release(Frames),
}

/// Hands out steps one at a time. Those in `tentative` may fail or be cancelled, which switches to
/// `undo`. Once they are all done the resize has happened, and `rest` only tidies up.
#[derive(Debug)]
pub struct Protocol {
    tentative: Vec<Step>,
    rest: Vec<Step>,
    undo: Vec<Step>,
    next: usize,
}

impl Protocol {
    pub fn new(old: Layout, new: Layout) -> Self {
        use Step::{Allocate, Barrier, Drain, Publish, Rehash, Release};
        let (from, to) = (old.live, new.live);
        let (tentative, rest, undo) = if to > from {
            // Nothing leads anyone to the new memory until everyone has it mapped.
            (
                vec![Allocate(to), Barrier(Layout { mapped: to, ..old })],
                vec![Rehash(to), Publish(new)],
                vec![Publish(old), Release(from)],
            )
        } else if to < from {
            let gated = Layout { permits: new.permits, ..old };
            let fenced = Layout { allocatable: to, ..gated };
            let emptied = Layout { live: to, ..fenced };
            let gate = (gated != old).then_some(Barrier(gated));
            let tentative = gate
                .into_iter()
                .chain([Barrier(fenced), Drain(to), Rehash(to), Barrier(emptied)])
                .collect();
            // The tail is shut last: threads share one mapping, and once the memory is gone there
            // are no page table entries left for each process to change.
            (tentative, vec![Release(to), Publish(new)], vec![Publish(old), Rehash(from)])
        } else {
            (vec![], vec![Rehash(to), Release(to)], vec![])
        };
        Self { tentative, rest, undo, next: 0 }
    }

    /// The next step, and whether it may fail.
    pub fn advance(&mut self) -> Option<(Step, bool)> {
        let step = *self.tentative.iter().chain(&self.rest).nth(self.next)?;
        self.next += 1;
        Some((step, self.next <= self.tentative.len()))
    }

    /// The step just handed out failed, perhaps halfway.
    pub fn fail(&mut self) {
        assert!((1..=self.tentative.len()).contains(&self.next), "only a tentative step fails");
        *self =
            Self { tentative: vec![], rest: std::mem::take(&mut self.undo), undo: vec![], next: 0 };
    }
}

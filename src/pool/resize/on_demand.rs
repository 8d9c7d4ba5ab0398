//! A grow that takes its memory only as the load comes to need it.
//!
//! The grow itself publishes a size and nothing more. Each step that backs some of it is then an
//! ordinary grow, so no participant ever sees a frame without memory.

use std::ops::ControlFlow;
use std::time::Duration;

use super::{Progress, ResizeError, ResizeReport};
use crate::pool::geometry::Frames;
use crate::pool::handle::Handle;
use crate::pool::store::PageStore;
use crate::resize::ResizeGoal;

impl<S: PageStore> Handle<S> {
    /// Like [`resize`](Self::resize), except that a grow only checks the memory limits and sets the
    /// size. The new frames come into use as [`back_ahead`](Self::back_ahead) gives them memory.
    pub fn resize_on_demand(
        &self,
        target: Frames,
        timeout: Duration,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<ResizeReport, ResizeError<S::Error>> {
        let demand = &self.me.control().demand.0;
        let result = self.resize_to(target, timeout, observe, |old| {
            if target.bytes() < old.live {
                demand.suspend();
            }
            // Lowering the size is never refused, even if the limits have no room for the rest.
            if target.bytes() > old.size {
                self.me.core.memory.check_room(Frames::holding(old.live), target)?;
            }
            Ok(ResizeGoal::on_demand(old, target.bytes()))
        });
        result.inspect(|_| demand.resume())
    }

    /// Backs 32 MB more of the pool's size, if less than that is free, and returns whether it did.
    /// Whoever resizes the pool should repeat this until it is false, each time that
    /// [`Pool::wait_for_demand`](crate::pool::Pool::wait_for_demand) is true.
    ///
    /// A miss that finds no free frame meanwhile waits for this, and evicts nothing. If nothing is
    /// backed for a second, misses evict as in a smaller pool, and wait no more until this next succeeds.
    ///
    /// It is a small resize, and can fail like one. The pool then goes on with the frames that it has.
    pub fn back_ahead(
        &self,
        timeout: Duration,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<bool, ResizeError<S::Error>> {
        let (core, layout) = (&self.me.core, self.me.core.layout());
        let demand = &core.control.demand.0;
        demand.note_backer();
        if !core.wants_memory(layout) {
            return Ok(false);
        }
        let goal = |old| Ok(ResizeGoal::further(old, core.backing_step.bytes()));
        let result = self.resize_to(layout.size, timeout, observe, goal);
        match result {
            Ok(_) => demand.resume(),
            Err(ResizeError::Cancelled | ResizeError::Busy { .. }) => {}
            Err(_) => demand.suspend(),
        }
        result.map(|_| true)
    }
}

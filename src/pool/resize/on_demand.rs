//! A grow that takes its memory only as the load comes to need it.
//!
//! The grow itself publishes a size and nothing more. Each step that backs some of it is then an
//! ordinary grow, so no participant ever sees a frame without memory.

use std::ops::ControlFlow;
use std::time::Duration;

use super::{Progress, ResizeError, ResizeReport};
use crate::pool::control::Core;
use crate::pool::layout::Layout;
use crate::pool::participant::Active;
use crate::pool::{Frames, Handle, PageStore};
use crate::resize::ResizeGoal;

/// More is backed when less than this is free.
const LEAD_BYTES: u64 = 32 << 20;
const STEP_BYTES: u64 = 32 << 20;

impl<S: PageStore> Handle<S> {
    /// Like [`resize`](Self::resize), except that a grow only checks the memory limits and sets the
    /// size. The new frames come into use as [`back_ahead`](Self::back_ahead) gives them memory.
    pub fn resize_on_demand(
        &self,
        target: Frames,
        timeout: Duration,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<ResizeReport, ResizeError<S::Error>> {
        self.resize_to(target, timeout, observe, |old| {
            // Lowering the size is never refused, even if the limits have no room for the rest.
            if target.bytes() > old.size {
                self.me.core.memory.check_room(Frames::holding(old.live), target)?;
            }
            Ok(ResizeGoal::on_demand(old, target.bytes()))
        })
    }

    /// Backs 32 MB more of the pool's size, if less than that is free, and returns whether it did.
    /// Whoever resizes the pool should repeat this until it is false, each time that
    /// [`Pool::wait_for_demand`](crate::pool::Pool::wait_for_demand) is true.
    ///
    /// It is a small resize, and can fail like one. The pool then goes on with the frames that it has.
    pub fn back_ahead(
        &self,
        timeout: Duration,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<bool, ResizeError<S::Error>> {
        let layout = self.me.core.layout();
        let is_wanted = wants_memory(&self.me.core, layout);
        if is_wanted {
            self.resize_to(layout.size, timeout, observe, |old| {
                Ok(ResizeGoal::further(old, STEP_BYTES))
            })?;
        }
        Ok(is_wanted)
    }
}

fn wants_memory(core: &Core, layout: Layout) -> bool {
    layout.size > layout.live
        && core.control.hands.free_frames(layout.allocatable).bytes() < LEAD_BYTES
}

/// Called by every miss. One whose signal is lost, to a resizer that was just clearing the latch, is
/// made up for by the next.
#[inline]
pub fn signal_demand(active: &Active<'_>) {
    let core = &active.0.core;
    if wants_memory(core, active.layout()) && !core.control.demand.0.is_set() {
        core.control.demand.0.set();
        core.on_demand.iter().for_each(|hook| hook.0());
    }
}

//! What the resizer publishes through the barrier.

use super::MAX_PINS;
use super::geometry::Frames;
use crate::ipc::Notice;

/// `allocatable <= live <= mapped`. All three are equal except during a resize.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Each process opens this prefix of the segments and shuts the rest.
    pub mapped: Frames,
    /// These frames may hold pages, so a scan of the pool covers them.
    pub live: Frames,
    /// These frames may be given new pages.
    pub allocatable: Frames,
    /// How many participants may hold pins at once (rule 6).
    pub permits: u32,
}

impl Layout {
    /// There are frames enough for everyone, so nobody is counted.
    pub const UNLIMITED: u32 = u32::MAX;

    /// What a participant knows before it has absorbed anything.
    pub const NONE: Self =
        Self { mapped: Frames(0), live: Frames(0), allocatable: Frames(0), permits: 0 };

    /// A pool at rest.
    pub fn steady(size: Frames, participants: usize) -> Self {
        let permits = size.0 / MAX_PINS as u32;
        let permits = if permits as usize >= participants { Self::UNLIMITED } else { permits };
        Self { mapped: size, live: size, allocatable: size, permits }
    }
}

impl From<Layout> for Notice {
    fn from(layout: Layout) -> Self {
        [layout.mapped.0, layout.live.0, layout.allocatable.0, layout.permits]
    }
}

impl From<Notice> for Layout {
    fn from([mapped, live, allocatable, permits]: Notice) -> Self {
        Self {
            mapped: Frames(mapped),
            live: Frames(live),
            allocatable: Frames(allocatable),
            permits,
        }
    }
}

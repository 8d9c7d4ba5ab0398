//! The layout that a resize publishes, in frames.

use super::MAX_PINS;
use super::geometry::Frames;
use crate::ipc::Notice;
use crate::resize;

pub type Layout = resize::Layout<Frames>;

impl Layout {
    /// What a participant knows before it has absorbed anything.
    pub const NONE: Self = Self::at_rest(Frames(0), 0);

    /// The frames that can be given pages now, or once they are backed.
    pub fn usable(self) -> Frames {
        Frames(self.allocatable.0 + (self.size.0 - self.live.0))
    }

    /// A pool at rest.
    pub fn steady(size: Frames, participants: usize) -> Self {
        let permits = size.0 / MAX_PINS as u32;
        Self::at_rest(
            size,
            if permits as usize >= participants { Self::UNLIMITED } else { permits },
        )
    }
}

impl From<Layout> for Notice {
    fn from(layout: Layout) -> Self {
        layout.map(Frames::bytes).into()
    }
}

impl From<Notice> for Layout {
    fn from(notice: Notice) -> Self {
        resize::Layout::<u64>::from(notice).map(Frames::holding)
    }
}

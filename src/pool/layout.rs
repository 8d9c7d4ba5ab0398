//! The layout that a resize publishes, in frames.

use super::geometry::Frames;
use super::page::MAX_PINS;
use crate::ipc::Bulletin;
use crate::resize;

pub type Layout = resize::Layout<Frames>;

/// What the core's layout means once it counts frames.
pub trait InFrames {
    /// What a participant knows before it has absorbed anything.
    const NONE: Layout = Layout::at_rest(Frames(0), 0);

    /// A pool at rest.
    fn steady(size: Frames, participants: usize) -> Layout {
        let permits = size.0 / MAX_PINS as u32;
        let is_room_for_all = permits as usize >= participants;
        Layout::at_rest(size, if is_room_for_all { Layout::UNLIMITED } else { permits })
    }

    fn from_bulletin(bulletin: Bulletin) -> Layout {
        resize::Layout::<u64>::from(bulletin).map(Frames::holding)
    }

    fn bulletin(self) -> Bulletin;

    /// The frames that can be given pages now, or once they are backed.
    fn usable(self) -> Frames;
}

impl InFrames for Layout {
    fn bulletin(self) -> Bulletin {
        self.map(Frames::bytes).into()
    }

    fn usable(self) -> Frames {
        Frames(self.allocatable.0 + (self.size.0 - self.live.0))
    }
}

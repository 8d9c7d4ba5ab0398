//! What a resize publishes through the barrier.

use crate::ipc::Bulletin;

/// `allocatable <= live <= mapped`. All three are equal except during a resize, and after a shrink
/// that was undone without getting its memory back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout<Size = u64> {
    /// The size that was asked for. It is more than `live` while a grow on demand has yet to back it.
    pub size: Size,
    /// Each process opens this prefix of the segments and shuts the rest.
    pub mapped: Size,
    /// This much may hold contents, so a scan covers it.
    pub live: Size,
    /// This much may be given new contents.
    pub allocatable: Size,
    /// How many participants may hold pins at once (rule 6 of `design/buffers.md`).
    pub permits: u32,
}

impl<Size: Copy> Layout<Size> {
    /// There is room for everyone's pins, so nobody is counted.
    pub const UNLIMITED: u32 = u32::MAX;

    pub const fn at_rest(size: Size, permits: u32) -> Self {
        Self { size, mapped: size, live: size, allocatable: size, permits }
    }

    /// The same layout in another unit.
    pub fn map<Other>(self, convert: impl Fn(Size) -> Other) -> Layout<Other> {
        let sizes = [self.size, self.mapped, self.live, self.allocatable];
        let [size, mapped, live, allocatable] = sizes.map(convert);
        Layout { size, mapped, live, allocatable, permits: self.permits }
    }
}

impl From<Layout> for Bulletin {
    fn from(layout: Layout) -> Self {
        [layout.size, layout.mapped, layout.live, layout.allocatable, layout.permits.into()]
    }
}

impl From<Bulletin> for Layout {
    fn from([size, mapped, live, allocatable, permits]: Bulletin) -> Self {
        Self { size, mapped, live, allocatable, permits: permits as u32 }
    }
}

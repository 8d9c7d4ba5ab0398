//! The descriptor of a frame. All zeroes is a free frame, so new memory needs no initialisation.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::geometry::{DESCRIPTOR_BYTES, FrameId, Frames};
use super::page::PageId;
use crate::ipc::RawLock;

#[repr(C, align(32))]
pub struct Descriptor {
    /// Holding it is the pin (rule 1).
    pub lock: RawLock,
    /// The next frame in the bucket. Written under the partition lock.
    pub next: FrameLink,
    /// The complement of the page id. Written under the exclusive lock and the partition lock.
    tag: AtomicU64,
    /// `DIRTY`, and above it one more than the slot of whoever is writing the page out. They share
    /// a word so that a scan never sees a page between the two. A clean page may be `UNUSED`. A free
    /// frame may be `RETIRED`, and then `UNBACKED`.
    io: AtomicU32,
    /// A hint: updates may be lost.
    heat: AtomicU32,
    /// The last two fields are not about this frame. They are cells of the replacement policy's
    /// two arrays, kept here so that those follow the pool's size. Both are hints.
    pub probation: FrameLink,
    pub ghost: AtomicU32,
}

const _: () = assert!(size_of::<Descriptor>() as u64 == DESCRIPTOR_BYTES);

const DIRTY: u32 = 1;
const RETIRED: u32 = 1 << 31;
const UNBACKED: u32 = 1 << 30;
/// The page was read ahead, and nobody has asked for it yet.
const UNUSED: u32 = 1 << 29;
const WRITER: u32 = !(DIRTY | RETIRED | UNBACKED | UNUSED);

impl Descriptor {
    #[inline]
    pub fn page(&self) -> Option<PageId> {
        let tag = self.tag.load(Acquire);
        (tag != 0).then_some(PageId { file: (!tag >> 32) as u32, block: !tag as u32 })
    }

    #[inline]
    pub fn holds(&self, id: PageId) -> bool {
        self.tag.load(Acquire) == !id.bits()
    }

    pub fn set_page(&self, id: PageId) {
        self.tag.store(!id.bits(), Release);
    }

    /// Takes on everything but the lock and the link from the frame that a page is moving out of.
    pub fn inherit(&self, source: &Self) {
        self.set_heat(source.heat());
        self.io.store(source.io.load(Relaxed), Release);
        self.tag.store(source.tag.load(Relaxed), Release);
    }

    pub fn clear(&self) {
        self.tag.store(0, Release);
        self.io.store(0, Release);
    }

    pub fn io(&self) -> Io {
        Io(self.io.load(Acquire))
    }

    /// Needs the exclusive lock.
    #[inline]
    pub fn mark_dirty(&self) {
        if !self.io().is_dirty() {
            self.take_first_use();
            self.io.fetch_or(DIRTY, AcqRel);
        }
    }

    /// For a page that has just been read ahead. Needs the exclusive lock.
    pub fn mark_unused(&self) {
        self.io.store(UNUSED, Release);
    }

    /// True once for a page that was read ahead. Needs the lock, in either mode.
    #[inline]
    pub fn take_first_use(&self) -> bool {
        self.io().0 & UNUSED != 0 && self.io.fetch_and(!UNUSED, AcqRel) & UNUSED != 0
    }

    /// Claims the write of a dirty page that nobody is writing. Needs the lock, in either mode.
    pub fn begin_write(&self, slot: usize) -> bool {
        self.io.compare_exchange(DIRTY, (slot as u32 + 1) << 1, AcqRel, Acquire).is_ok()
    }

    /// Needs no lock. The page stays dirty if the write failed or it has been changed since.
    pub fn end_write(&self, written: bool) {
        if !written {
            self.io.fetch_or(DIRTY, AcqRel);
        }
        self.io.fetch_and(DIRTY, AcqRel);
    }

    /// Keeps a free frame from being given a page (rule 9). Needs the exclusive lock.
    pub fn retire(&self) {
        self.io.store(RETIRED, Release);
    }

    /// Says that a retired frame's page has no memory.
    pub fn mark_unbacked(&self) {
        self.io.store(RETIRED | UNBACKED, Release);
    }

    /// Makes a retired frame an ordinary free one.
    pub fn reinstate(&self) {
        self.io.store(0, Release);
    }

    #[inline]
    pub fn heat(&self) -> Heat {
        Heat(self.heat.load(Relaxed))
    }

    #[inline]
    pub fn set_heat(&self, heat: Heat) {
        self.heat.store(heat.0, Relaxed);
    }
}

/// Whether the store has the latest version of a frame's page, or whether a free frame is retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Io(u32);

impl Io {
    pub fn is_dirty(self) -> bool {
        self.0 & DIRTY != 0
    }

    /// The slot of the participant that is writing the page out.
    pub fn writer(self) -> Option<usize> {
        ((self.0 & WRITER) as usize >> 1).checked_sub(1)
    }

    /// Neither dirty nor being written.
    pub fn is_stored(self) -> bool {
        self.0 & (DIRTY | WRITER) == 0
    }

    pub fn is_retired(self) -> bool {
        self.0 & RETIRED != 0
    }

    pub fn is_unbacked(self) -> bool {
        self.0 & UNBACKED != 0
    }

    /// Whether whoever has the exclusive lock may give the frame another page (rules 4 and 9).
    pub fn is_claimable(self) -> bool {
        self.0 & (WRITER | RETIRED) == 0
    }
}

/// A frame number or none, in a word that means none when zero.
#[repr(transparent)]
pub struct FrameLink(AtomicU32);

impl FrameLink {
    #[inline]
    pub fn get(&self) -> Option<FrameId> {
        self.0.load(Acquire).checked_sub(1).map(FrameId)
    }

    pub fn set(&self, frame: Option<FrameId>) {
        self.0.store(frame.map_or(0, |frame| frame.0 + 1), Release);
    }
}

/// Time as the pool counts it, in accesses, so that it stands still while the pool is idle. Only
/// the low 30 bits are used, and [`Heat::aged`] keeps any page from getting so old that they wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick(pub u32);

impl Tick {
    /// The length of a tick.
    pub const ACCESSES: u64 = 64;

    /// By how many ticks at a time a participant advances the clock, which every hit reads. Steps of
    /// up to a 64th of the pool are too short to blur which pages are worth keeping.
    pub fn step(size: Frames) -> u32 {
        1 << (size.get() / (64 * Self::ACCESSES as u32)).clamp(1, 64).ilog2()
    }
}

/// When a page was last used, and how often lately: a tick above two bits of usage count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heat(u32);

impl Heat {
    pub const MAX_USAGE: u32 = 3;
    /// An age beyond which pages need not be told apart.
    const OLD: u32 = 1 << 28;

    pub fn new(now: Tick, usage: u32) -> Self {
        Self(now.0 << 2 | usage)
    }

    /// For a page that a bulk operation brought in: older than anything in real use.
    pub fn stale(now: Tick) -> Self {
        Self::new(Tick(now.0.wrapping_sub(Self::OLD)), 0)
    }

    /// What to put in its place, if its age is on the way to wrapping.
    pub fn aged(self, now: Tick) -> Option<Self> {
        let is_too_old = self.age(now) >= 2 * Self::OLD && !self.used_since(now);
        is_too_old.then(|| Self(Self::stale(now).0 | self.usage()))
    }

    pub fn usage(self) -> u32 {
        self.0 & Self::MAX_USAGE
    }

    /// Uses within one step of the clock count once: an update that reads a page and then writes it is no
    /// evidence that the page will be wanted again.
    #[inline]
    pub fn is_from(self, now: Tick) -> bool {
        self.age(now) == 0
    }

    #[inline]
    pub fn used(self, now: Tick) -> Self {
        Self::new(now, (self.usage() + 1).min(Self::MAX_USAGE))
    }

    pub fn cooled(self) -> Self {
        Self(self.0 - self.usage().min(1))
    }

    pub fn used_since(self, then: Tick) -> bool {
        (1..1 << 27).contains(&((self.0 >> 2).wrapping_sub(then.0) & (u32::MAX >> 2)))
    }

    /// How a shrink ranks a page: its age, weighed up fourfold for each use that it lacks. Usage
    /// alone would not do, since nothing lowers it while the pool has free frames.
    pub fn coldness(self, now: Tick) -> u32 {
        let age = if self.used_since(now) { 0 } else { self.age(now) };
        (age + 1).saturating_mul(1 << (2 * (Self::MAX_USAGE - self.usage())))
    }

    #[inline]
    fn age(self, now: Tick) -> u32 {
        now.0.wrapping_sub(self.0 >> 2) & (u32::MAX >> 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coldness_orders_pages_across_a_wrap_of_the_clock() {
        for now in [5, 1 << 20, (1 << 30) + 5, u32::MAX] {
            let ago = |ticks: i32, usage| Heat::new(Tick(now.wrapping_add_signed(-ticks)), usage);
            let pages =
                [ago(-3, 3), ago(10, 3), ago(10, 0), ago(100_000, 3), Heat::stale(Tick(now))];
            assert!(
                pages.map(|heat| heat.coldness(Tick(now))).is_sorted_by(|a, b| a < b),
                "at {now}"
            );
        }
    }
}

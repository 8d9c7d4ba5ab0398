//! The pool's three resizable segments, and the only place where they are turned into references.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;

use super::config::PoolConfig;
use super::frame::{Descriptor, FrameLink};
use super::geometry::{BUCKET_BYTES, DESCRIPTOR_BYTES, FrameId, Frames, Geometry};
use super::page::Page;
use crate::shmem::{
    Backing, Footprint, GrowCheck, Growth, MemoryError, Offer, PageKind, Segment, SegmentStats,
    SmallPageCause, SmallPages,
};

const _: () = assert!(size_of::<FrameLink>() as u64 == BUCKET_BYTES);

/// Small pages go back in runs as long as a usual huge page, to keep the system calls few.
const LEAST_EXTENT_BYTES: u64 = 2 << 20;

pub struct PoolMemory {
    /// In the order of [`Geometry`].
    segments: [Segment; 3],
    grow_check: GrowCheck,
    /// Why all of it is on small pages, if it is.
    small_page_cause: Option<SmallPageCause>,
}

impl PoolMemory {
    /// Picks the kind of page, reserves the maximum size and backs the initial one.
    pub fn new(config: &PoolConfig) -> Result<Self, MemoryError> {
        let grow_check =
            GrowCheck::new(config.cgroup.as_deref(), config.files.directory(), config.names_limits);
        grow_check.warn_of_unreadable_files();
        let maximum = |backing| Geometry::of(config.max).footprint(backing);
        let offer = Offer::read(config.huge_pages, config.huge_page_size, &grow_check, maximum);
        let (memory, small_page_cause) =
            offer.choose(config.huge_pages, config.planned.bytes(), |backing| {
                Self::on(backing, config, grow_check.clone())
            })?;
        Ok(Self { small_page_cause, ..memory })
    }

    fn on(
        backing: Backing,
        config: &PoolConfig,
        grow_check: GrowCheck,
    ) -> Result<Self, MemoryError> {
        let (backings, Geometry(max)) = (Geometry::backings(backing), Geometry::of(config.max));
        let reserve = |index: usize| {
            Segment::new(Geometry::NAMES[index], max[index], backings[index], &*config.files)
        };
        let segments = [reserve(0)?, reserve(1)?, reserve(2)?];
        let memory = Self { segments, grow_check, small_page_cause: None };
        let none = Frames(0);
        if let Err(error) = memory.grow_towards(none..config.initial, none..config.initial) {
            memory.check_room(none, config.planned)?;
            return Err(error);
        }
        Ok(memory)
    }

    pub fn small_pages(&self) -> Option<SmallPages> {
        let pages = self.pages();
        let all = self.small_page_cause.map(|cause| pages.all_on_small_pages(cause));
        all.or_else(|| pages.refused_huge_pages())
    }

    pub fn page_kind(&self) -> PageKind {
        self.pages().backing().kind
    }

    fn changes(&self, from: Frames, to: Frames) -> impl Iterator<Item = (&Segment, u64, u64)> {
        let (Geometry(from), Geometry(to)) = (Geometry::of(from), Geometry::of(to));
        self.segments
            .iter()
            .enumerate()
            .map(move |(index, segment)| (segment, from[index], to[index]))
    }

    fn growth(&self, sizes: [Frames; 3]) -> Growth {
        let [start, reached, target] =
            sizes.map(|size| Geometry::of(size).footprint(self.pages().backing()));
        Growth { start, reached, target }
    }

    /// Whether the limits leave room for a grow.
    pub fn check_room(&self, from: Frames, to: Frames) -> Result<(), MemoryError> {
        self.grow_check.check(self.growth([from, from, to]))
    }

    /// Backs the next `slice` of the grow `whole`, if the limits leave room for the rest of it.
    pub fn grow_towards(
        &self,
        slice: Range<Frames>,
        whole: Range<Frames>,
    ) -> Result<(), MemoryError> {
        if slice.start == whole.start && whole.start > Frames(0) {
            self.grow_check.warn_of_unreadable_files();
        }
        let growth = self.growth([whole.start, slice.start, whole.end]);
        self.grow_check.allocate(growth, || self.grow(slice.start, slice.end))
    }

    /// After a failure the segments may differ in size; `truncate` evens them out.
    pub fn grow(&self, from: Frames, to: Frames) -> Result<(), MemoryError> {
        self.changes(from, to).try_for_each(|(segment, from, to)| segment.grow(from, to))
    }

    /// Part of the work of a `truncate` to `to` or less, and under the same rule.
    pub fn release(&self, from: Frames, to: Frames) {
        for (segment, from, to) in self.changes(from, to) {
            // The pages have mostly gone already, and punching nothing still visits every process.
            if segment.allocated_bytes() > segment.rounded(to) {
                segment.release(from, to);
            }
        }
    }

    fn pages(&self) -> &Segment {
        &self.segments[0]
    }

    /// In what unit a shrink gives pages' memory back before it has happened. hugetlb pages wait: they
    /// are set aside, so they would relieve no shortage, and someone else might take them.
    pub fn early_release_extent(&self) -> Option<Frames> {
        let Backing { kind, page } = self.pages().backing();
        (kind != PageKind::Hugetlb).then(|| Frames::holding(page.bytes().max(LEAST_EXTENT_BYTES)))
    }

    /// The frames must be retired (rule 9).
    pub fn release_pages(&self, frames: Range<u32>) {
        // An empty range may lie beyond the maximum.
        if !frames.is_empty() {
            self.pages().release(Frames(frames.end).bytes(), Frames(frames.start).bytes());
        }
    }

    /// Backs whichever of the frames have been released, if there is room for all that are `missing`.
    pub fn back_again(&self, frames: Range<u32>, missing: Frames) -> Result<(), MemoryError> {
        let size = Frames::holding(self.pages().len());
        let held = Frames(size.0 - missing.0);
        let [start, reached, target] =
            [held, held, size].map(|size| Footprint::of([(self.pages().backing(), size.bytes())]));
        self.grow_check.for_undoing().check(Growth { start, reached, target })?;
        self.pages().fill(Frames(frames.start).bytes()..Frames(frames.end).bytes())
    }

    /// Whether the limits leave room for so many pages in the kernel's page cache.
    pub fn has_room_to_cache(&self, pages: Frames) -> bool {
        pages.0 == 0 || self.grow_check.has_room_for(pages.bytes())
    }

    /// Gives this process its page tables for frames that it has mapped, and that are backed.
    pub fn map_ahead(&self, from: Frames, to: Frames) {
        self.changes(from, to).for_each(|(segment, from, to)| segment.map_ahead(from..to));
    }

    pub fn may_be_in_swap(&self) -> bool {
        self.pages().may_be_in_swap()
    }

    /// The frame must be free and exclusively locked. After an error it has no memory.
    pub fn replace_if_swapped(&self, frame: FrameId) -> Result<(), MemoryError> {
        self.pages().replace_if_swapped(Frames(frame.0).bytes()..Frames(frame.0 + 1).bytes())
    }

    /// How many descriptors fit in their segment at `size`, given its rounding.
    pub fn descriptors_kept_at(&self, size: Frames) -> Frames {
        Frames((self.segments[1].rounded(Geometry::of(size).0[1]) / DESCRIPTOR_BYTES) as u32)
    }

    /// Nobody may still hold the number of a frame or bucket beyond `to` (rule 7).
    pub fn truncate(&self, to: Frames) -> Result<(), MemoryError> {
        self.changes(to, to).try_for_each(|(segment, _, to)| segment.set_len(to))
    }

    pub fn remap(&self, from: Frames, to: Frames) -> io::Result<()> {
        self.changes(from, to).try_for_each(|(segment, from, to)| segment.remap(from, to))
    }

    /// Each segment as it is, and the length that it should have at `size`.
    pub fn stats(&self, size: Frames) -> impl Iterator<Item = (SegmentStats, u64)> {
        self.changes(size, size)
            .map(|(segment, _, bytes)| (segment.stats(), segment.rounded(bytes)))
    }

    /// The first `mapped` frames, which this process must have opened.
    pub fn window(&self, mapped: Frames) -> Window {
        let [pages, descriptors, buckets] = self.segments.each_ref().map(Segment::base);
        let bucket_count = (Geometry::of(mapped).0[2] / BUCKET_BYTES) as u32;
        Window {
            pages: pages.cast(),
            descriptors: descriptors.cast(),
            buckets: buckets.cast(),
            mapped,
            bucket_count,
        }
    }
}

/// Bounds-checked access to the part of the segments that a participant has mapped.
///
/// That the memory stays backed while a reference lives is rule 7: references last only until the
/// participant's next safe point, or for as long as it has the frame pinned.
#[derive(Clone, Copy)]
pub struct Window {
    pages: NonNull<Page>,
    descriptors: NonNull<Descriptor>,
    buckets: NonNull<FrameLink>,
    mapped: Frames,
    bucket_count: u32,
}

// SAFETY: the addresses are the same in every thread, and what they hold is atomic or locked.
unsafe impl Send for Window {}

impl Window {
    #[inline]
    pub fn descriptor<'a>(self, frame: FrameId) -> &'a Descriptor {
        assert!(self.mapped.contains(frame));
        // SAFETY: in bounds and backed (rule 7). A descriptor is all atomics, and valid when zero.
        unsafe { self.descriptors.add(frame.0 as usize).as_ref() }
    }

    #[inline]
    pub fn bucket<'a>(self, index: u32) -> &'a FrameLink {
        assert!(index < self.bucket_count);
        // SAFETY: as for a descriptor.
        unsafe { self.buckets.add(index as usize).as_ref() }
    }

    #[inline]
    pub fn page(self, frame: FrameId) -> NonNull<Page> {
        assert!(self.mapped.contains(frame));
        // SAFETY: in bounds.
        unsafe { self.pages.add(frame.0 as usize) }
    }
}

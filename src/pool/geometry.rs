//! How large each part of a pool is. Pure arithmetic.

use std::fmt;

use super::page::PAGE_SIZE;
use crate::shmem::{Backing, Footprint};
use crate::sizing::format_size;

pub const DESCRIPTOR_BYTES: u64 = 32;
pub const BUCKET_BYTES: u64 = 4;

/// The lookup table's locks. It never has fewer buckets, so a bucket splits within its partition.
pub const PARTITIONS: u32 = 128;

/// Descriptors and buckets take 0.5% of the pool, so each would waste most of a larger huge page.
const LARGEST_METADATA_PAGE_BYTES: u64 = 2 << 20;

/// A size of a pool: a number of frames, each of which holds one page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frames(pub(super) u32);

impl Frames {
    /// The smallest pool, 128 kB.
    pub const MIN: Self = Self(16);
    /// The largest pool, 8 TB.
    pub const MAX: Self = Self(1 << 30);

    /// `None` if `count` is outside [`MIN`](Self::MIN) to [`MAX`](Self::MAX).
    pub fn new(count: u32) -> Option<Self> {
        (Self::MIN.0..=Self::MAX.0).contains(&count).then_some(Self(count))
    }

    /// The whole frames that fit in `bytes`, if that is a possible size.
    pub fn from_bytes(bytes: u64) -> Option<Self> {
        Self::new((bytes / PAGE_SIZE as u64).try_into().ok()?)
    }

    /// The number of frames.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The bytes of page data that the frames hold.
    pub fn bytes(self) -> u64 {
        u64::from(self.0) * PAGE_SIZE as u64
    }

    /// For the sizes in a layout, which are whole frames, or none.
    pub(super) fn holding(bytes: u64) -> Self {
        Self((bytes / PAGE_SIZE as u64) as u32)
    }

    pub(super) fn contains(self, frame: FrameId) -> bool {
        frame.0 < self.0
    }

    /// Two buckets to a frame: a hit then reads 1.25 descriptors on average.
    pub(super) fn buckets(self) -> u32 {
        (self.0 * 2).max(PARTITIONS)
    }
}

impl fmt::Display for Frames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.bytes()))
    }
}

/// The position of a frame in the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameId(pub u32);

/// The bytes that each segment needs, before rounding: pages, descriptors and buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry(pub [u64; 3]);

impl Geometry {
    pub const NAMES: [&str; 3] = ["pages", "descriptors", "lookup"];

    /// No frames, as in a process that has not yet mapped any, take no bytes.
    pub fn of(size: Frames) -> Self {
        let buckets = if size.0 == 0 { 0 } else { size.buckets() };
        Self([
            size.bytes(),
            u64::from(size.0) * DESCRIPTOR_BYTES,
            u64::from(buckets) * BUCKET_BYTES,
        ])
    }

    /// What is behind each segment, given what is behind the pages.
    pub fn backings(pages: Backing) -> [Backing; 3] {
        let is_too_large = pages.page.bytes() > LARGEST_METADATA_PAGE_BYTES;
        let metadata = if is_too_large { Backing::small() } else { pages };
        [pages, metadata, metadata]
    }

    pub fn footprint(self, pages: Backing) -> Footprint {
        Footprint::of(Self::backings(pages).into_iter().zip(self.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shmem::{PageKind, PageSize};

    fn sizes() -> impl Strategy<Value = Frames> {
        (0..=Frames::MAX.0, 0..27_u32)
            .prop_map(|(count, shift)| Frames((count >> shift).max(Frames::MIN.0)))
    }

    #[test]
    fn only_possible_sizes_can_be_made() {
        assert_eq!(Frames::from_bytes(128 << 10), Some(Frames::MIN));
        assert_eq!(Frames::from_bytes((128 << 10) - 1), None);
        assert_eq!(Frames::from_bytes(8 << 40), Some(Frames::MAX));
        assert_eq!(Frames::from_bytes(u64::MAX), None);
    }

    #[test]
    fn metadata_stays_off_gigabyte_pages() {
        let hugetlb_bytes = |page_bytes| {
            let pages =
                Backing { kind: PageKind::Hugetlb, page: PageSize::new(page_bytes).unwrap() };
            Geometry::of(Frames(1 << 17)).footprint(pages).hugetlb_bytes()
        };
        assert_eq!(hugetlb_bytes(2 << 20), (1024 + 4 + 2) << 20);
        assert_eq!([32 << 20, 512 << 20, 1 << 30].map(hugetlb_bytes), [1 << 30; 3]);
    }

    proptest! {
        #[test]
        fn every_segment_fits_its_reservation(
            a in sizes(),
            b in prop_oneof![sizes(), Just(Frames::MAX)],
            shift in prop::sample::select(vec![12, 14, 16, 21, 25, 29, 30]),
        ) {
            let page = PageSize::new(1 << shift).unwrap();
            for (bytes, max_bytes) in Geometry::of(a.min(b)).0.into_iter().zip(Geometry::of(a.max(b)).0) {
                prop_assert!(bytes > 0 && page.round_up(bytes).unwrap() <= page.round_up(max_bytes).unwrap());
            }
        }
    }
}

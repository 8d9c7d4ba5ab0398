//! Chooses the kind of page for a segment. [`Offer::read`] asks the kernel, and the choice is pure.

use std::io;

use super::backing::{Backing, PageKind};
use super::error::MemoryError;
use super::grow_check::{Footprint, GrowCheck, Growth};
use super::page_size::PageSize;
use super::transparent::{self, SmallPageCause};
use crate::sys::memory;

/// Rounding up to a page of this size costs too little to matter, however small the segment is.
const HARMLESS_PAGE_BYTES: u64 = 2 << 20;

/// A segment that later shrinks keeps the whole of its last page. A hugetlb page was set aside anyway,
/// but a transparent one is memory that the shrink was meant to give back.
const LARGEST_TRANSPARENT_PAGE_BYTES: u64 = 32 << 20;

/// Whether to use huge pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HugePages {
    /// hugetlb pages, or fail.
    On,
    /// hugetlb pages if there are enough for the maximum size, else transparent huge pages, else
    /// small ones. It passes over pages of more than 2 MB that would add over a quarter to the size.
    #[default]
    Try,
    /// Small pages.
    Off,
}

/// The pages that a machine has for a segment.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    small: PageSize,
    transparent: Result<PageSize, SmallPageCause>,
    hugetlb: Option<PageSize>,
    /// With fewer hugetlb pages than the maximum size takes, a later grow would fail.
    hugetlb_covers_maximum: bool,
}

impl Offer {
    /// `maximum` says what the largest size would take on a backing.
    pub fn read(
        wish: HugePages,
        hugetlb_page_bytes: Option<u64>,
        grow_check: &GrowCheck,
        maximum: impl Fn(Backing) -> Footprint,
    ) -> Self {
        let hugetlb = Backing::hugetlb(hugetlb_page_bytes).ok();
        let covers = |backing| grow_check.check(Growth::from_nothing(maximum(backing))).is_ok();
        let transparent = match memory::transparent_page_bytes().and_then(PageSize::new) {
            None => Err(SmallPageCause::NotInKernel),
            // The probe takes a page, so it is made only for one that may be chosen.
            Some(page)
                if wish == HugePages::Try && page.bytes() <= LARGEST_TRANSPARENT_PAGE_BYTES =>
            {
                transparent::probe(page).map(|()| page)
            }
            Some(page) => Ok(page),
        };
        Self {
            small: Backing::small().page,
            transparent,
            hugetlb: hugetlb.map(|backing| backing.page),
            hugetlb_covers_maximum: hugetlb.is_some_and(covers),
        }
    }

    /// Calls `make` with the best backing that `wish` allows for `size_bytes`, and under `Try` with the
    /// next best while it fails. If that ends on small pages, the result says why.
    pub fn choose<T>(
        &self,
        wish: HugePages,
        size_bytes: u64,
        make: impl Fn(Backing) -> Result<T, MemoryError>,
    ) -> Result<(T, Option<SmallPageCause>), MemoryError> {
        let make = |kind, page| make(Backing { kind, page });
        let cause = match wish {
            HugePages::On => {
                let page = self.hugetlb.ok_or(MemoryError::NoHugetlb)?;
                return Ok((make(PageKind::Hugetlb, page)?, None));
            }
            HugePages::Try => match self.try_huge_pages(size_bytes, make) {
                Ok(made) => return Ok((made, None)),
                Err(cause) => cause,
            },
            HugePages::Off => SmallPageCause::TurnedOff,
        };
        Ok((make(PageKind::Small, self.small)?, Some(cause)))
    }

    fn try_huge_pages<T>(
        &self,
        size_bytes: u64,
        make: impl Fn(PageKind, PageSize) -> Result<T, MemoryError>,
    ) -> Result<T, SmallPageCause> {
        if let Some(page) = self.hugetlb
            && self.hugetlb_covers_maximum
            && suits(page, size_bytes)
            && let Ok(made) = make(PageKind::Hugetlb, page)
        {
            return Ok(made);
        }
        let page = self.transparent?;
        if page.bytes() > LARGEST_TRANSPARENT_PAGE_BYTES || !suits(page, size_bytes) {
            return Err(SmallPageCause::PageTooLarge { page_bytes: page.bytes() });
        }
        make(PageKind::Transparent, page).map_err(|error| match error {
            MemoryError::System { source, .. } if source.kind() == io::ErrorKind::Unsupported => {
                SmallPageCause::KindOfFile
            }
            _ => SmallPageCause::NoRoomToRoundUp,
        })
    }
}

fn suits(page: PageSize, size_bytes: u64) -> bool {
    page.bytes() <= HARMLESS_PAGE_BYTES
        || page.round_up(size_bytes).is_some_and(|rounded| rounded - size_bytes <= size_bytes / 4)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::shmem::error::MEMORY;

    const KB: u64 = 1 << 10;
    const MB: u64 = 1 << 20;

    /// The small page, the transparent one and the hugetlb ones: x86-64, and arm64 in its three forms.
    const MACHINES: [(u64, u64, &[u64]); 4] = [
        (4 * KB, 2 * MB, &[2 * MB, 1024 * MB]),
        (4 * KB, 2 * MB, &[64 * KB, 2 * MB, 32 * MB, 1024 * MB]),
        (16 * KB, 32 * MB, &[2 * MB, 32 * MB, 1024 * MB]),
        (64 * KB, 512 * MB, &[2 * MB, 512 * MB, 16384 * MB]),
    ];

    fn offer(small: u64, transparent: u64, hugetlb: u64, hugetlb_covers_maximum: bool) -> Offer {
        let [small, transparent, hugetlb] =
            [small, transparent, hugetlb].map(|bytes| PageSize::new(bytes).unwrap());
        Offer {
            small,
            transparent: Ok(transparent),
            hugetlb: Some(hugetlb),
            hugetlb_covers_maximum,
        }
    }

    fn offers() -> impl Strategy<Value = Offer> {
        select(&MACHINES).prop_flat_map(|(small, transparent, hugetlb)| {
            (select(hugetlb), any::<[bool; 3]>()).prop_map(move |(hugetlb, has)| {
                let all = offer(small, transparent, hugetlb, has[0]);
                let hugetlb = all.hugetlb.filter(|_| has[1]);
                let transparent =
                    if has[2] { all.transparent } else { Err(SmallPageCause::NotInKernel) };
                Offer { transparent, hugetlb, ..all }
            })
        })
    }

    /// From 128kB to 8TB, as many of each magnitude.
    fn sizes() -> impl Strategy<Value = u64> {
        (0..=1_u64 << 30, 0..27_u32).prop_map(|(frames, shift)| (frames >> shift).max(16) * 8 * KB)
    }

    /// Chooses on a machine that has `room` bytes of each kind of page.
    fn choose(
        offer: Offer,
        wish: HugePages,
        size: u64,
        room: u64,
    ) -> Result<(Backing, Option<SmallPageCause>), MemoryError> {
        offer.choose(wish, size, |backing| match backing.page.round_up(size).unwrap() {
            needed if needed > room => {
                Err(MemoryError::Exhausted { resource: MEMORY, needed, available: room })
            }
            _ => Ok(backing),
        })
    }

    #[test]
    fn try_takes_the_large_pages_of_arm64_only_where_they_fit() {
        let kind = |offer, size| choose(offer, HugePages::Try, size, u64::MAX).unwrap().0.kind;
        let with_16kb = |covers| offer(16 * KB, 32 * MB, 32 * MB, covers);
        assert_eq!(kind(with_16kb(true), 128 * MB), PageKind::Hugetlb);
        assert_eq!(kind(with_16kb(false), 128 * MB), PageKind::Transparent);
        assert_eq!(kind(with_16kb(true), 4 * MB), PageKind::Small);
        let with_64kb = |covers| offer(64 * KB, 512 * MB, 512 * MB, covers);
        assert_eq!(kind(with_64kb(true), 128 * MB), PageKind::Small);
        assert_eq!(kind(with_64kb(true), 8000 * MB), PageKind::Hugetlb);
        assert_eq!(kind(with_64kb(false), 8000 * MB), PageKind::Small);
    }

    proptest! {
        #[test]
        fn try_adds_at_most_a_quarter_or_2mb(offer in offers(), size in sizes()) {
            let (backing, _) = choose(offer, HugePages::Try, size, u64::MAX).unwrap();
            prop_assert!(backing.page.round_up(size).unwrap() - size <= (size / 4).max(2 * MB));
        }

        #[test]
        fn try_never_fails_where_small_pages_would_do(
            offer in offers(),
            size in sizes(),
            spare in sizes(),
        ) {
            let room = offer.small.round_up(size).unwrap() + spare - 128 * KB;
            let (backing, cause) = choose(offer, HugePages::Try, size, room).unwrap();
            prop_assert_eq!(backing.kind == PageKind::Small, cause.is_some());
            prop_assert!(backing.kind != PageKind::Hugetlb || offer.hugetlb_covers_maximum);
        }

        #[test]
        fn try_takes_pages_of_2mb_whenever_there_are_any(offer in offers(), size in sizes()) {
            let hugetlb = offer.hugetlb.filter(|_| offer.hugetlb_covers_maximum);
            let has_them = [hugetlb, offer.transparent.ok()].contains(&PageSize::new(2 * MB));
            let (backing, _) = choose(offer, HugePages::Try, size, u64::MAX).unwrap();
            prop_assert!(!has_them || backing.kind != PageKind::Small);
        }

        #[test]
        fn on_and_off_get_what_they_ask_for_at_any_size(offer in offers(), size in sizes()) {
            let backing = |wish| choose(offer, wish, size, u64::MAX).ok().map(|(backing, _)| backing);
            let hugetlb = offer.hugetlb.map(|page| Backing { kind: PageKind::Hugetlb, page });
            prop_assert_eq!(backing(HugePages::On), hugetlb);
            let small = Backing { kind: PageKind::Small, page: offer.small };
            prop_assert_eq!(backing(HugePages::Off), Some(small));
        }
    }
}

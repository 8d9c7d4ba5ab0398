//! Rounding to whole pages of memory.

/// The size of a page of memory: a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageSize(u64);

impl PageSize {
    pub fn new(bytes: u64) -> Option<Self> {
        bytes.is_power_of_two().then_some(Self(bytes))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }

    /// The least whole number of pages that holds `bytes`, in bytes; `None` on overflow.
    pub fn round_up(self, bytes: u64) -> Option<u64> {
        bytes.checked_next_multiple_of(self.0)
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn page_sizes() -> impl Strategy<Value = PageSize> {
        prop::sample::select(vec![
            PageSize(4 << 10),
            PageSize(64 << 10),
            PageSize(2 << 20),
            PageSize(1 << 30),
        ])
    }

    /// Sizes of every magnitude, many of them on or next to a page boundary or the overflow edge.
    fn sizes() -> impl Strategy<Value = u64> {
        prop_oneof![
            (any::<u64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift),
            (0..1024_u64, 12..31_u32, -1..=1_i64)
                .prop_map(|(n, shift, off)| (n << shift).wrapping_add_signed(off)),
            (0..1_u64 << 31).prop_map(|below| u64::MAX - below),
        ]
    }

    #[test]
    fn rounding_adds_only_the_remainder() {
        assert_eq!(PageSize(2 << 20).round_up(156_196_864), Some(157_286_400));
    }

    proptest! {
        #[test]
        fn rounding_is_aligned_tight_and_idempotent(page in page_sizes(), bytes in sizes()) {
            let last_boundary = u64::MAX - (page.0 - 1);
            let Some(rounded) = page.round_up(bytes) else {
                prop_assert!(bytes > last_boundary);
                return Ok(());
            };
            prop_assert_eq!(rounded % page.0, 0);
            prop_assert!(rounded >= bytes && rounded - bytes < page.0);
            prop_assert_eq!(page.round_up(rounded), Some(rounded));
        }

        #[test]
        fn rounding_is_monotonic(page in page_sizes(), a in sizes(), b in sizes()) {
            if let Some(larger) = page.round_up(a.max(b)) {
                prop_assert!(page.round_up(a.min(b)).is_some_and(|smaller| smaller <= larger));
            }
        }

        #[test]
        fn overflow_is_an_error(page in page_sizes(), below in 0..4095_u64) {
            prop_assert_eq!(page.round_up(u64::MAX - below), None);
        }
    }
}

//! Rounding, parsing and printing of sizes. Everything here is pure and checked.

const KB: u64 = 1 << 10;

/// Largest first, spelled as PostgreSQL spells them.
const UNITS: [(&str, u64); 5] =
    [("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", KB), ("B", 1)];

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

/// Prints a size exactly, in the largest unit that divides it: `128MB`.
pub fn format_size(bytes: u64) -> String {
    match UNITS.iter().find(|(_, unit)| bytes >= *unit && bytes.is_multiple_of(*unit)) {
        Some((name, unit)) => format!("{}{name}", bytes / unit),
        None => "0B".to_owned(),
    }
}

/// Prints a size to two or three digits: `1.4GB`.
pub fn approximate_size(bytes: u64) -> String {
    let (name, unit) = UNITS.into_iter().find(|(_, unit)| bytes >= *unit).unwrap_or(("B", 1));
    let value = bytes as f64 / unit as f64;
    let digits = format!("{value:.*}", usize::from(value < 100.0));
    format!("{}{name}", digits.trim_end_matches(".0"))
}

#[cfg(feature = "server")]
pub use parse::{BareNumber, parse_size};

#[cfg(feature = "server")]
mod parse {
    use super::{KB, UNITS};

    /// What a number without a unit means.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum BareNumber {
        /// 8 kB blocks, as in `postgresql.conf`.
        Blocks,
        Refused,
    }

    #[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
    pub enum SizeError {
        #[error("{0:?} is not a size")]
        Malformed(String),
        #[error("size {0:?} has no unit")]
        NoUnit(String),
        #[error("size {0:?} is too large")]
        TooLarge(String),
    }

    impl SizeError {
        pub fn hint(&self) -> String {
            match self {
                Self::NoUnit(number) => format!("Add a unit, as in {number}MB. The units are B, kB, MB, GB and TB."),
                _ => "Write a number and one of the units B, kB, MB, GB and TB, as in 512MB or 1.5GB.".to_owned(),
            }
        }
    }

    /// Reads `512MB`, `1.5 GB`, `2g` or `2GiB`, to the nearest byte. Units are powers of 1024.
    pub fn parse_size(text: &str, bare: BareNumber) -> Result<u64, SizeError> {
        let text = text.trim();
        let (number, unit) = text
            .split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(SizeError::Malformed(text.to_owned()));
        }
        let unit = match (unit.trim_start(), bare) {
            ("", BareNumber::Blocks) => 8 * KB,
            ("", BareNumber::Refused) => return Err(SizeError::NoUnit(text.to_owned())),
            (name, _) => unit_bytes(name).ok_or_else(|| SizeError::Malformed(text.to_owned()))?,
        };
        scale(whole, fraction, unit).ok_or_else(|| SizeError::TooLarge(text.to_owned()))
    }

    fn unit_bytes(name: &str) -> Option<u64> {
        let spells = |unit: &str| {
            let prefix = &unit[..1];
            name.eq_ignore_ascii_case(unit)
                || name.eq_ignore_ascii_case(prefix)
                || (unit != "B" && name.eq_ignore_ascii_case(&format!("{prefix}iB")))
        };
        UNITS.into_iter().find_map(|(unit, bytes)| spells(unit).then_some(bytes))
    }

    /// Integer arithmetic, because a float would misread large exact sizes.
    fn scale(whole: &str, fraction: &str, unit: u64) -> Option<u64> {
        let value =
            |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
        let fraction = &fraction[..fraction.len().min(18)];
        let denominator = 10_u128.pow(fraction.len() as u32);
        let part =
            (u128::from(value(fraction)?) * u128::from(unit) + denominator / 2) / denominator;
        value(whole)?.checked_mul(unit)?.checked_add(part.try_into().ok()?)
    }

    #[cfg(test)]
    mod tests {
        use proptest::prelude::*;

        use super::super::format_size;
        use super::*;

        #[test]
        fn sizes_read_as_people_type_them() {
            for (text, bytes) in [
                ("512MB", 512 << 20),
                (" 1.5 GB ", 3 << 29),
                ("1gb", 1 << 30),
                ("2G", 2 << 30),
                ("2GiB", 2 << 30),
                (".5kB", 512),
                ("8192B", 8192),
                ("16", 128 << 10),
            ] {
                assert_eq!(parse_size(text, BareNumber::Blocks), Ok(bytes), "{text}");
            }
        }

        #[test]
        fn bad_sizes_say_why() {
            for text in ["", "MB", ".", "-1MB", "1.2.3MB", "1XB", "1 G B", "1BiB", "１MB"] {
                assert_eq!(
                    parse_size(text, BareNumber::Blocks),
                    Err(SizeError::Malformed(text.into()))
                );
            }
            assert_eq!(
                parse_size("512", BareNumber::Refused),
                Err(SizeError::NoUnit("512".into()))
            );
            assert_eq!(
                parse_size("16777216TB", BareNumber::Refused),
                Err(SizeError::TooLarge("16777216TB".into()))
            );
        }

        proptest! {
            #[test]
            fn printing_then_parsing_gives_the_size_back(digits: u64, shift in 0..64_u32) {
                let bytes = digits << shift;
                prop_assert_eq!(parse_size(&format_size(bytes), BareNumber::Refused), Ok(bytes));
            }

            #[test]
            fn any_text_that_parses_prints_back_to_the_same_size(text in "[0-9]{0,22}\\.?[0-9]{0,22} ?[kMGTé]?i?B?") {
                if let Ok(bytes) = parse_size(&text, BareNumber::Blocks) {
                    prop_assert_eq!(parse_size(&format_size(bytes), BareNumber::Blocks), Ok(bytes));
                }
            }
        }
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

    #[test]
    fn sizes_print_in_the_largest_fitting_unit() {
        assert_eq!(
            [0, 1000, 128 << 10, 1536 << 20].map(format_size),
            ["0B", "1000B", "128kB", "1536MB"]
        );
        assert_eq!(
            [0, 2 << 30, 1434 << 20, 157_000_000].map(approximate_size),
            ["0B", "2GB", "1.4GB", "150MB"]
        );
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

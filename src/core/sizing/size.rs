//! Reading and printing sizes, in PostgreSQL's units.

const KB: u64 = 1 << 10;

/// Largest first, spelled as PostgreSQL spells them.
const UNITS: [(&str, u64); 5] =
    [("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", KB), ("B", 1)];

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

/// What a number without a unit means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BareNumber {
    /// 8 kB blocks, as in `postgresql.conf`.
    Blocks,
    /// Nothing: it is an error.
    Refused,
}

/// Why a text is not a size. Each variant holds the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SizeError {
    /// It is not a number with a known unit.
    #[error("{0:?} is not a size")]
    Malformed(String),
    /// It is a number alone.
    #[error("size {0:?} has no unit")]
    NoUnit(String),
    /// It does not fit in 64 bits.
    #[error("size {0:?} is too large")]
    TooLarge(String),
    /// It ends in `%`, but is not a number from 0 to 100.
    #[error("{0:?} is not a percentage")]
    Percentage(String),
}

impl SizeError {
    /// What to write instead, as a sentence.
    pub fn hint(&self) -> String {
        match self {
            Self::NoUnit(number) => {
                let in_blocks = parse_size(number, BareNumber::Blocks).map(|bytes| {
                    let size = format_size(bytes);
                    format!(", or write {size} if you mean 8kB blocks, as PostgreSQL would read it")
                });
                let in_blocks = in_blocks.unwrap_or_default();
                format!(
                    "Add a unit, as in {number}MB{in_blocks}. The units are B, kB, MB, GB and TB."
                )
            }
            Self::Percentage(_) => {
                "Write a share of the memory limit from 0% to 100%, as in 25%.".to_owned()
            }
            _ => "Write a number and one of the units B, kB, MB, GB and TB, as in 512MB or 1.5GB."
                .to_owned(),
        }
    }
}

/// Reads `512MB`, `1.5 GB`, `2g` or `2GiB`, to the nearest byte. Units are powers of 1024.
pub fn parse_size(text: &str, bare: BareNumber) -> Result<u64, SizeError> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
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

/// Reads the size that a resize asks for, in bytes: `2GB`, a change such as `+256MB` or `-256MB`, or a
/// share of the memory limit such as `25%`. A number without a unit counts 8 kB blocks.
pub fn resolve_size(text: &str, current_bytes: u64, limit_bytes: u64) -> Result<u64, SizeError> {
    let text = text.trim();
    let amount = |text| parse_amount(text, limit_bytes);
    Ok(match (text.strip_prefix('+'), text.strip_prefix('-')) {
        (Some(more), _) => current_bytes.saturating_add(amount(more)?),
        (_, Some(less)) => current_bytes.saturating_sub(amount(less)?),
        _ => amount(text)?,
    })
}

fn parse_amount(text: &str, limit_bytes: u64) -> Result<u64, SizeError> {
    let Some(percent) = text.strip_suffix('%') else { return parse_size(text, BareNumber::Blocks) };
    let percent = percent.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    let percent: f64 = percent.ok_or_else(|| SizeError::Percentage(text.to_owned()))?;
    // Whole megabytes, so that the size reads well.
    Ok((limit_bytes as f64 * percent / 100.0) as u64 >> 20 << 20)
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
    let value = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    let fraction = &fraction[..fraction.len().min(18)];
    let denominator = 10_u128.pow(fraction.len() as u32);
    let part = (u128::from(value(fraction)?) * u128::from(unit) + denominator / 2) / denominator;
    value(whole)?.checked_mul(unit)?.checked_add(part.try_into().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
        assert_eq!(parse_size("512", BareNumber::Refused), Err(SizeError::NoUnit("512".into())));
        assert_eq!(
            parse_size("16777216TB", BareNumber::Refused),
            Err(SizeError::TooLarge("16777216TB".into()))
        );
    }

    #[test]
    fn the_hint_for_a_bare_number_offers_both_readings() {
        let hint = parse_size("16384", BareNumber::Refused).unwrap_err().hint();
        assert!(hint.contains("as in 16384MB, or write 128MB if you mean 8kB blocks"), "{hint}");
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

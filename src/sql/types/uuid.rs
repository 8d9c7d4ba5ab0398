//! The text form of a `uuid`, whose value is its 16 bytes.

use super::hex;

pub const UUID_BYTES: usize = 16;

/// A hyphen may follow any group of four digits but the last, and braces may enclose the whole.
pub(super) fn parse(text: &str) -> Option<Vec<u8>> {
    let braced = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}'));
    let mut chars = braced.unwrap_or(text).chars().peekable();
    let mut bytes = Vec::with_capacity(UUID_BYTES);
    for position in 0..UUID_BYTES {
        chars.next_if(|&c| c == '-' && position > 0 && position % 2 == 0);
        let (high, low) = (chars.next()?.to_digit(16)?, chars.next()?.to_digit(16)?);
        bytes.push((high << 4 | low) as u8);
    }
    chars.next().is_none().then_some(bytes)
}

pub(super) fn format(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..UUID_BYTES].map(|group| hex(&bytes[group])).join("-")
}

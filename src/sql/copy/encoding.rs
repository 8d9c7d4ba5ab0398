//! The character encodings that a COPY may name.

use crate::error::{Error, Result, SqlState};
use crate::sql::types::utf8;

/// Bytes 0x80 to 0x9f of Windows-1252, which otherwise is Latin-1. NUL marks those unassigned.
const WINDOWS_1252: &str = "€\0‚ƒ„…†‡ˆ‰Š‹Œ\0Ž\0\0‘’“”•–—˜™š›œ\0žŸ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Utf8,
    Latin1,
    Win1252,
}

impl Encoding {
    pub(super) fn from_name(name: &str) -> Result<Self> {
        match name.to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            "UTF8" | "UNICODE" | "SQLASCII" => Ok(Self::Utf8),
            "LATIN1" | "ISO88591" => Ok(Self::Latin1),
            "WIN1252" | "WINDOWS1252" => Ok(Self::Win1252),
            _ => Err(Error::unsupported(format_args!("COPY encoding \"{name}\""))
                .with_hint("Use UTF8, LATIN1 or WIN1252.")),
        }
    }

    /// The character for a byte of a single-byte encoding.
    fn character(self, byte: u8) -> Option<char> {
        let c = match (self, byte) {
            (Self::Win1252, 0x80..0xa0) => WINDOWS_1252.chars().nth(usize::from(byte - 0x80))?,
            _ => char::from(byte),
        };
        (c != '\0').then_some(c)
    }

    pub(super) fn decode(self, bytes: &[u8], out: &mut String) -> Result<()> {
        if self == Self::Utf8 || bytes.is_ascii() {
            out.push_str(utf8(bytes)?);
            return Ok(());
        }
        for &byte in bytes {
            let unassigned = || untranslatable(format!("byte {byte:#04x}"), Self::Utf8);
            out.push(self.character(byte).ok_or_else(unassigned)?);
        }
        Ok(())
    }

    /// Converts the UTF-8 in `out[start..]` to this encoding.
    pub(super) fn encode(self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if self == Self::Utf8 || out[start..].is_ascii() {
            return Ok(());
        }
        for c in String::from_utf8_lossy(&out.split_off(start)).chars() {
            let mut candidates = u8::try_from(c).into_iter().chain(0x80..0xa0);
            let byte = candidates.find(|&byte| self.character(byte) == Some(c));
            out.push(byte.ok_or_else(|| untranslatable(format!("character \"{c}\""), self))?);
        }
        Ok(())
    }
}

fn untranslatable(what: String, target: Encoding) -> Error {
    let target = format!("{target:?}").to_ascii_uppercase();
    let message = format!("{what} has no equivalent in encoding \"{target}\"");
    Error::new(SqlState::UNTRANSLATABLE_CHARACTER, message)
}

//! The character encodings that a COPY may name.

use encoding_rs::WINDOWS_1252;
use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};

use crate::error::{Error, Result, SqlState};
use crate::sql::types::utf8;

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

    /// encoding_rs follows browsers, which read the five bytes that Windows-1252 leaves unassigned
    /// as the control characters of the same numbers. PostgreSQL refuses them.
    fn has(self, c: char) -> bool {
        match (self, c) {
            (_, '\0') | (Self::Win1252, '\u{80}'..'\u{a0}') => false,
            (Self::Utf8, _) | (_, ..='\u{ff}') => true,
            (Self::Latin1, _) => false,
            (Self::Win1252, _) => !WINDOWS_1252.encode(c.encode_utf8(&mut [0; 4])).2,
        }
    }

    pub(super) fn decode(self, bytes: &[u8], out: &mut String) -> Result<()> {
        let text = match self {
            Self::Latin1 if !bytes.is_ascii() => decode_latin1(bytes),
            Self::Win1252 if !bytes.is_ascii() => WINDOWS_1252.decode_without_bom_handling(bytes).0,
            _ => return utf8(bytes).map(|text| out.push_str(text)),
        };
        if let Some(c) = text.chars().find(|&c| !self.has(c)) {
            return Err(untranslatable(format!("byte {:#04x}", u32::from(c)), Self::Utf8));
        }
        out.push_str(&text);
        Ok(())
    }

    /// Converts the UTF-8 in `out[start..]` to this encoding.
    pub(super) fn encode(self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if self == Self::Utf8 || out[start..].is_ascii() {
            return Ok(());
        }
        let bytes = out.split_off(start);
        let text = utf8(&bytes)?;
        if let Some(c) = text.chars().find(|&c| !self.has(c)) {
            return Err(untranslatable(format!("character \"{c}\""), self));
        }
        let encoded = if self == Self::Latin1 {
            encode_latin1_lossy(text)
        } else {
            WINDOWS_1252.encode(text).0
        };
        out.extend_from_slice(&encoded);
        Ok(())
    }
}

fn untranslatable(what: String, target: Encoding) -> Error {
    let target = format!("{target:?}").to_ascii_uppercase();
    let message = format!("{what} has no equivalent in encoding \"{target}\"");
    Error::new(SqlState::UNTRANSLATABLE_CHARACTER, message)
}

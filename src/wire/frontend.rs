//! Messages from the client, validated in full and borrowed from their frame.

use super::connection::RETAINED_BYTES;
use super::violation;
use crate::error::{Error, Result, SqlState};

/// For messages that carry SQL or data.
const LARGE_MESSAGE_BYTES: usize = 64 << 20;
/// For all others, and for everything before authentication.
pub(super) const SMALL_MESSAGE_BYTES: usize = 10_000;

/// The largest body that an authenticated client may send under `tag`, if the tag is known.
pub(super) fn size_limit(tag: u8) -> Option<usize> {
    match tag {
        b'Q' | b'P' | b'B' | b'd' | b'F' => Some(LARGE_MESSAGE_BYTES),
        b'D' | b'E' | b'C' | b'S' | b'H' | b'X' | b'c' | b'f' => Some(SMALL_MESSAGE_BYTES),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

/// What Describe and Close name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    Statement,
    Portal,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frontend<'a> {
    Query(&'a str),
    /// Each of `parameter_types` is a big-endian oid, or zero to have the type inferred.
    Parse {
        name: &'a str,
        query: &'a str,
        parameter_types: &'a [[u8; 4]],
    },
    Bind(Bind<'a>),
    Describe(NameKind, &'a str),
    Execute {
        portal: &'a str,
        max_rows: Option<u32>,
    },
    Close(NameKind, &'a str),
    Sync,
    Flush,
    Terminate,
    CopyData(&'a [u8]),
    CopyDone,
    CopyFail(&'a str),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub result_formats: Formats<'a>,
    parameter_formats: Formats<'a>,
    parameter_count: usize,
    parameters: BodyReader<'a>,
}

impl<'a> Bind<'a> {
    fn decode(fields: &mut BodyReader<'a>) -> Result<Self> {
        let (portal, statement) = (fields.text()?, fields.text()?);
        let parameter_formats = Formats::decode(fields)?;
        let parameter_count = fields.count()?;
        if !parameter_formats.fits(parameter_count) {
            return Err(violation(format!(
                "bind message has {} parameter formats but {parameter_count} parameters",
                parameter_formats.0.len()
            )));
        }
        let parameters = fields.clone();
        for _ in 0..parameter_count {
            fields.nullable()?;
        }
        let result_formats = Formats::decode(fields)?;
        Ok(Self {
            portal,
            statement,
            result_formats,
            parameter_formats,
            parameter_count,
            parameters,
        })
    }

    /// Each parameter's format and bytes; `None` is NULL. The bytes are their type's to validate.
    pub fn parameters(
        &self,
    ) -> impl ExactSizeIterator<Item = (Format, Option<&'a [u8]>)> + use<'a> {
        let (mut fields, formats) = (self.parameters.clone(), self.parameter_formats);
        (0..self.parameter_count).map(move |index| {
            (formats.get(index), fields.nullable().expect("decode has walked the parameters"))
        })
    }
}

/// Format codes as Bind gives them: none for all text, one for all alike, or one each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Formats<'a>(&'a [[u8; 2]]);

impl<'a> Formats<'a> {
    fn decode(fields: &mut BodyReader<'a>) -> Result<Self> {
        let codes = fields.list()?;
        match codes.iter().map(|&code| i16::from_be_bytes(code)).find(|code| !matches!(code, 0 | 1))
        {
            Some(code) => Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("unsupported format code: {code}"),
            )),
            None => Ok(Self(codes)),
        }
    }

    fn fits(self, count: usize) -> bool {
        self.0.len() <= 1 || self.0.len() == count
    }

    fn get(self, index: usize) -> Format {
        match self.0.get(index).or(self.0.first()) {
            Some([0, 1]) => Format::Binary,
            _ => Format::Text,
        }
    }

    /// One format for each column of a result.
    pub fn for_columns(
        self,
        columns: usize,
    ) -> Result<impl ExactSizeIterator<Item = Format> + use<'a>> {
        if columns > 0 && !self.fits(columns) {
            return Err(violation(format!(
                "bind message has {} result formats but query has {columns} columns",
                self.0.len()
            )));
        }
        Ok((0..columns).map(move |index| self.get(index)))
    }
}

/// One whole message. The caller owns and reuses it, so a statement's text stays borrowed while
/// the connection sends rows, or receives COPY data into a second frame.
#[derive(Default)]
pub struct RawMessage {
    tag: u8,
    body: Vec<u8>,
}

impl RawMessage {
    pub(super) fn release(&mut self) {
        self.body.clear();
        self.body.shrink_to(RETAINED_BYTES);
    }

    pub(super) fn fill(&mut self, tag: u8, body: &[u8]) {
        self.tag = tag;
        self.body.extend_from_slice(body);
    }

    pub(super) fn fields(&self) -> BodyReader<'_> {
        BodyReader(&self.body)
    }

    /// Whether an error in this message makes the server skip to the next Sync.
    pub fn is_extended_query(&self) -> bool {
        matches!(self.tag, b'P' | b'B' | b'D' | b'E' | b'C' | b'H')
    }

    /// An error here leaves the stream in step, so it need only fail the statement.
    pub fn decode(&self) -> Result<Frontend<'_>> {
        let mut fields = self.fields();
        let message = match self.tag {
            b'Q' => Frontend::Query(fields.text()?),
            b'P' => Frontend::Parse {
                name: fields.text()?,
                query: fields.text()?,
                parameter_types: fields.list()?,
            },
            b'B' => Frontend::Bind(Bind::decode(&mut fields)?),
            b'D' => Frontend::Describe(fields.target()?, fields.text()?),
            b'E' => Frontend::Execute {
                portal: fields.text()?,
                max_rows: u32::try_from(fields.int()?).ok().filter(|&rows| rows > 0),
            },
            b'C' => Frontend::Close(fields.target()?, fields.text()?),
            b'S' => Frontend::Sync,
            b'H' => Frontend::Flush,
            b'X' => Frontend::Terminate,
            b'd' => Frontend::CopyData(fields.rest()),
            b'c' => Frontend::CopyDone,
            b'f' => Frontend::CopyFail(fields.text()?),
            b'F' => return Err(Error::unsupported("the fast-path function call message")),
            tag => return Err(violation(format!("invalid frontend message type {tag}"))),
        };
        fields.finish()?;
        Ok(message)
    }
}

/// The unread part of a message's body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BodyReader<'a>(pub &'a [u8]);

impl<'a> BodyReader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| violation("insufficient data left in message"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.as_chunks().0[0])
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn count(&mut self) -> Result<usize> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    fn list<const N: usize>(&mut self) -> Result<&'a [[u8; N]]> {
        let count = self.count()?;
        Ok(self.take(count * N)?.as_chunks().0)
    }

    pub fn nullable(&mut self) -> Result<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Ok(None),
            length => self.take(usize::try_from(length).unwrap_or(usize::MAX)).map(Some),
        }
    }

    pub fn text(&mut self) -> Result<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0)
            .map_err(|_| violation("invalid string in message"))?;
        self.0 = &self.0[text.count_bytes() + 1..];
        text.to_str().map_err(|cause| {
            let byte = text.to_bytes()[cause.valid_up_to()];
            Error::new(
                SqlState::CHARACTER_NOT_IN_REPERTOIRE,
                format!("invalid byte sequence for encoding \"UTF8\": {byte:#04x}"),
            )
        })
    }

    fn target(&mut self) -> Result<NameKind> {
        match self.array()? {
            [b'S'] => Ok(NameKind::Statement),
            [b'P'] => Ok(NameKind::Portal),
            [other] => Err(violation(format!("invalid message subtype {other}"))),
        }
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn finish(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(violation("invalid message format")) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two parameters, binary NULL and the text "42", and all results binary.
    const BIND: &[u8] = b"p\0s\0\0\x02\0\x01\0\0\0\x02\xff\xff\xff\xff\0\0\0\x0242\0\x01\0\x01";

    fn raw(tag: u8, body: &[u8]) -> RawMessage {
        RawMessage { tag, body: body.to_vec() }
    }

    #[test]
    fn bind_pairs_values_with_formats() {
        let raw = raw(b'B', BIND);
        let Frontend::Bind(bind) = raw.decode().unwrap() else { panic!("not a Bind") };
        assert_eq!((bind.portal, bind.statement), ("p", "s"));
        let parameters: Vec<_> = bind.parameters().collect();
        assert_eq!(parameters, [(Format::Binary, None), (Format::Text, Some(&b"42"[..]))]);
        let results: Vec<_> = bind.result_formats.for_columns(3).unwrap().collect();
        assert_eq!(results, [Format::Binary; 3]);
        assert!(bind.parameter_formats.for_columns(3).is_err());
    }

    #[test]
    fn every_truncation_of_a_bind_is_refused() {
        for length in 0..BIND.len() {
            assert!(raw(b'B', &BIND[..length]).decode().is_err(), "{length} bytes");
        }
    }

    #[test]
    fn malformed_bodies_get_postgresql_codes() {
        let cases: [(u8, &[u8], &str); 6] = [
            (b'Q', b"select 1", "08P01"),
            (b'Q', b"select 1\0x", "08P01"),
            (b'Q', b"select '\xe9'\0", "22021"),
            (b'D', b"X\0", "08P01"),
            (b'B', b"\0\0\0\x01\0\x02\0\0\0\0", "22023"),
            (b'F', b"", "0A000"),
        ];
        for (tag, body, code) in cases {
            assert_eq!(raw(tag, body).decode().unwrap_err().code.as_str(), code, "{body:?}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_bind_is_refused_or_usable(at in 0..BIND.len(), byte: u8) {
            let mut raw = raw(b'B', BIND);
            raw.body[at] = byte;
            if let Ok(Frontend::Bind(bind)) = raw.decode() {
                prop_assert_eq!(bind.parameters().count(), bind.parameter_count);
            }
        }
    }
}

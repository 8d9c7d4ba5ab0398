//! Rows: lists of nullable byte fields.
//!
//! Each field starts with its length plus one, or zero for NULL: one byte below 128, otherwise two,
//! big-endian, with the top bit set. Trailing NULLs are left out.

use std::ops::Range;
use std::rc::Rc;

/// Where one version of a row is stored: PostgreSQL's ctid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub(super) block: u32,
    pub(super) line: u16,
}

impl RowId {
    pub(super) const SIZE: usize = 6;

    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.block) << 16 | u64::from(self.line)
    }

    /// Big-endian, so that index entries with equal keys sort in the order of the heap.
    pub(super) fn to_bytes(self) -> [u8; Self::SIZE] {
        let [_, _, bytes @ ..] = self.to_bits().to_be_bytes();
        bytes
    }

    pub(super) fn from_bytes([a, b, c, d, e, f]: [u8; Self::SIZE]) -> Self {
        Self { block: u32::from_be_bytes([a, b, c, d]), line: u16::from_be_bytes([e, f]) }
    }
}

/// A private copy of one version of a row. Rows from one page of a scan share their memory.
#[derive(Clone, Debug)]
pub struct Row {
    id: RowId,
    bytes: Rc<[u8]>,
    range: Range<usize>,
}

impl Row {
    pub(super) fn copied(id: RowId, data: &[u8]) -> Self {
        Self { id, bytes: data.into(), range: 0..data.len() }
    }

    /// For a copy of a whole page: makes it the row whose data is at `range`.
    #[inline]
    pub(super) fn move_within_page(&mut self, line: u16, range: Range<usize>) {
        (self.id.line, self.range) = (line, range);
    }

    /// Appends the row and its id, so that a statement can set it aside in a temporary file.
    pub fn serialize_into(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_bytes());
        out.extend_from_slice(&self.bytes[self.range.clone()]);
    }

    pub fn deserialize(bytes: &[u8]) -> Option<Self> {
        bytes.split_first_chunk().map(|(id, data)| Self::copied(RowId::from_bytes(*id), data))
    }

    pub fn id(&self) -> RowId {
        self.id
    }

    pub(super) fn data(&self) -> &[u8] {
        &self.bytes[self.range.clone()]
    }

    /// Takes time in proportion to `index`. To read many fields, use [`fields`](Self::fields).
    #[inline]
    pub fn field(&self, index: usize) -> Option<&[u8]> {
        self.fields().nth(index).flatten()
    }

    /// The fields in order. Trailing NULLs are left out.
    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        RowFields(&self.bytes[self.range.clone()])
    }
}

/// Stops at a field that does not fit, leaving it unread.
pub struct RowFields<'a>(pub &'a [u8]);

impl<'a> Iterator for RowFields<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (count, rest) = match *self.0 {
            [short @ ..0x80, ref rest @ ..] => (short.into(), rest),
            [high, low, ref rest @ ..] => (u16::from_be_bytes([high & 0x7f, low]), rest),
            _ => return None,
        };
        let (field, rest) = rest.split_at_checked(usize::from(count).saturating_sub(1))?;
        self.0 = rest;
        Some((count != 0).then_some(field))
    }
}

#[inline]
pub fn field(data: &[u8], index: u16) -> Option<&[u8]> {
    RowFields(data).nth(index.into()).flatten()
}

/// Appends a row. A field too long for its length bytes is also far too long for a page, so the
/// caller's check of the total size refuses it.
pub fn encode<'a>(fields: impl IntoIterator<Item = Option<&'a [u8]>>, out: &mut Vec<u8>) {
    let mut end = out.len();
    for field in fields {
        let Some(field) = field else {
            out.push(0);
            continue;
        };
        match field.len() + 1 {
            count @ ..0x80 => out.push(count as u8),
            count => out.extend_from_slice(&(count as u16 | 0x8000).to_be_bytes()),
        }
        out.extend_from_slice(field);
        end = out.len();
    }
    out.truncate(end);
}

//! Changes to pages, and their form in the WAL.
//!
//! Backends and recovery both change a page through [`PageOp::apply`], so they cannot disagree.

use super::bytes::{ByteReader, push_counted};
use super::page::{PageLayout, PageType};
use super::position::Lsn;
use crate::pool::{PAGE_SIZE, Page, PageId, WriteGuard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageOp<'a> {
    /// The whole page, as [`compress`] writes it.
    Image(&'a [u8]),
    Format {
        page_type: PageType,
        level: u8,
    },
    Patch {
        offset: u16,
        bytes: &'a [u8],
    },
    Put {
        line: u16,
        item: &'a [u8],
    },
    Insert {
        line: u16,
        item: &'a [u8],
    },
    Remove {
        line: u16,
    },
    Prune {
        pairs: &'a [u8],
    },
}

impl<'a> PageOp<'a> {
    pub fn patch(offset: usize, bytes: &'a [u8]) -> Self {
        Self::Patch { offset: offset as u16, bytes }
    }

    /// Whether the result is the same whatever the page held, even if it was torn.
    pub fn replaces_page(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Format { .. })
    }

    /// `None` if the operation does not fit the page.
    pub fn apply(&self, page: &mut Page) -> Option<()> {
        match *self {
            Self::Image(image) => expand(image, page)?,
            Self::Format { page_type, level } => page.format(page_type, level),
            Self::Patch { offset, bytes } => {
                page.0.get_mut(offset.into()..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
            }
            Self::Put { line, item } => page.put_item(line, item)?,
            Self::Insert { line, item } => page.insert_item(line, item)?,
            Self::Remove { line } => page.remove_item(line)?,
            Self::Prune { pairs } => page.prune(pairs)?,
        }
        Some(())
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let (tag, argument, bytes): (u8, u16, &[u8]) = match *self {
            Self::Image(image) => (1, 0, image),
            Self::Format { page_type, level } => {
                (2, u16::from_le_bytes([page_type as u8, level]), &[])
            }
            Self::Patch { offset, bytes } => (3, offset, bytes),
            Self::Put { line, item } => (4, line, item),
            Self::Insert { line, item } => (5, line, item),
            Self::Remove { line } => (6, line, &[]),
            Self::Prune { pairs } => (7, 0, pairs),
        };
        out.push(tag);
        out.extend_from_slice(&argument.to_le_bytes());
        push_counted(out, bytes);
    }

    fn decode(reader: &mut ByteReader<'a>) -> Option<Self> {
        let (tag, argument, bytes) = (reader.u8()?, reader.u16()?, reader.counted()?);
        let [low, high] = argument.to_le_bytes();
        Some(match tag {
            1 => Self::Image(bytes),
            2 => Self::Format { page_type: PageType::from_byte(low)?, level: high },
            3 => Self::Patch { offset: argument, bytes },
            4 => Self::Put { line: argument, item: bytes },
            5 => Self::Insert { line: argument, item: bytes },
            6 => Self::Remove { line: argument },
            7 => Self::Prune { pairs: bytes },
            _ => return None,
        })
    }
}

const WORD: usize = 8;
const BITMAP_SIZE: usize = PAGE_SIZE / WORD / 8;

/// A bitmap of the 8-byte words that differ from the word before, then those words. That drops
/// free space and padding for little more than the price of a copy.
pub fn compress(page: &Page) -> Vec<u8> {
    let mut image = vec![0; BITMAP_SIZE + PAGE_SIZE];
    let (bitmap, literals) = image.split_at_mut(BITMAP_SIZE);
    let literals = literals.as_chunks_mut::<WORD>().0;
    let (mut previous, mut count) = ([0; WORD], 0);
    for (bits, words) in bitmap.iter_mut().zip(page.0.as_chunks::<WORD>().0.chunks_exact(8)) {
        for (bit, &word) in words.iter().enumerate() {
            let differs = word != previous;
            literals[count] = word;
            count += usize::from(differs);
            *bits |= u8::from(differs) << bit;
            previous = word;
        }
    }
    image.truncate(BITMAP_SIZE + count * WORD);
    image
}

fn expand(image: &[u8], page: &mut Page) -> Option<()> {
    let (bitmap, literals) = image.split_at_checked(BITMAP_SIZE)?;
    let mut literals = literals.as_chunks::<WORD>().0.iter();
    let mut current = [0; WORD];
    for (index, word) in page.0.as_chunks_mut::<WORD>().0.iter_mut().enumerate() {
        if bitmap[index / 8] >> (index % 8) & 1 == 1 {
            current = *literals.next()?;
        }
        *word = current;
    }
    Some(())
}

/// Operations on one locked page.
pub struct PageEdit<'a, 'pool> {
    pub page: &'a mut WriteGuard<'pool>,
    pub ops: &'a [PageOp<'a>],
}

impl PageEdit<'_, '_> {
    /// The first change after a checkpoint's redo point logs the whole page, because a crash may
    /// tear the copy on disk.
    pub fn encode(&self, redo: Lsn, out: &mut Vec<u8>) {
        if self.page.lsn() <= redo && !self.ops[0].replaces_page() {
            encode_image(self.page.id(), self.page, out);
        } else {
            encode(self.page.id(), self.ops, out);
        }
    }
}

pub fn encode_image(id: PageId, page: &Page, out: &mut Vec<u8>) {
    encode(id, &[PageOp::Image(&compress(page))], out);
}

fn encode(id: PageId, ops: &[PageOp<'_>], out: &mut Vec<u8>) {
    out.extend_from_slice(&id.file.to_le_bytes());
    out.extend_from_slice(&id.block.to_le_bytes());
    out.push(ops.len() as u8);
    ops.iter().for_each(|op| op.encode(out));
}

/// Reads what [`encode`] wrote. There is at least one operation.
pub fn decode<'a>(reader: &mut ByteReader<'a>) -> Option<(PageId, Vec<PageOp<'a>>)> {
    let id = PageId { file: reader.u32()?, block: reader.u32()? };
    let count = reader.u8().filter(|&count| count > 0)?;
    Some((id, (0..count).map(|_| PageOp::decode(reader)).collect::<Option<_>>()?))
}

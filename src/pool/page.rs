//! Pages, their names, and how they are used.

use std::ops::{Deref, DerefMut};

/// The size of a page, in bytes.
pub const PAGE_SIZE: usize = 8192;

/// The most guards that one [`Handle`](super::Handle) may hold at once.
pub const MAX_PINS: usize = 8;

/// The most pages that go to the store, or come from it, in one call.
pub const RUN_PAGES: usize = 32;

/// The bytes of one page, aligned for direct I/O.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
    zerocopy::KnownLayout,
)]
#[repr(C, align(4096))]
pub struct Page(pub [u8; PAGE_SIZE]);

impl Default for Page {
    fn default() -> Self {
        Self([0; PAGE_SIZE])
    }
}

impl Deref for Page {
    type Target = [u8; PAGE_SIZE];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Names a page. The pool gives the numbers no meaning, except that it writes consecutive blocks
/// of a file together. The id whose numbers are both `u32::MAX` is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageId {
    /// The file that the page belongs to.
    pub file: u32,
    /// Its position in that file.
    pub block: u32,
}

impl PageId {
    #[inline]
    pub(super) fn bits(self) -> u64 {
        u64::from(self.file) << 32 | u64::from(self.block)
    }
}

/// The low bits pick the partition and the bucket; the high half is free for other uses.
#[inline]
pub fn hash(id: PageId) -> u64 {
    let product = u128::from(id.bits() ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    let folded = (product >> 64) as u64 ^ product as u64;
    folded.wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(32)
}

/// How a page is being used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It may well be wanted again.
    #[default]
    Normal,
    /// As part of a large scan or load. Such pages fill free frames and replace each other, but
    /// leave the pages that are in real use alone.
    Bulk,
}

//! Which pages of the catalog may hold a given name or number.
//!
//! Each page has a Bloom filter in shared memory, so a look-up reads one word for each page and then
//! about one page. The filters are made at a start, and again whenever a row is added to their page.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::shmem::{Arena, Shared};
use crate::storage::crc;
use crate::storage::definition::CatalogKey;

/// A page holds up to 300 keys, and then matches another by chance about once in 200 times.
const WORDS_PER_FILTER: usize = 64;
const BITS_PER_KEY: u32 = 4;
/// A page after these, 32MB into the catalog, has no filter and is always read.
const FILTERED_PAGES: usize = 4096;

impl CatalogKey<'_> {
    /// The word of a filter that the key uses, and its bits there.
    fn place(self) -> (usize, u64) {
        let number = match self {
            Self::Name(name) => crc::of(name.as_bytes()),
            Self::Number(number) => number,
        };
        let product = u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (product ^ product >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let digit = |index: u32| (hash >> (58 - 6 * index)) % 64;
        let bits = (0..BITS_PER_KEY).fold(0, |bits, index| bits | 1 << digit(index));
        (digit(BITS_PER_KEY) as usize % WORDS_PER_FILTER, bits)
    }
}

/// The filters are stored inverted, so one that has not been made rules nothing out.
pub struct CatalogFilters(Shared<[[AtomicU64; WORDS_PER_FILTER]]>);

impl CatalogFilters {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        arena.zeroed(FILTERED_PAGES).map(Self)
    }

    /// The caller holds the page, and gives the keys of all its tuples, visible or not. A look-up
    /// meanwhile is safe, because a key that stays on the page passes the old word and the new.
    pub(super) fn rebuild<'k>(&self, block: u32, keys: impl Iterator<Item = CatalogKey<'k>>) {
        let Some(filter) = self.0.get(block as usize) else { return };
        let mut words = [0; WORDS_PER_FILTER];
        keys.map(CatalogKey::place).for_each(|(word, bits)| words[word] |= bits);
        filter.iter().zip(words).for_each(|(stored, word)| stored.store(!word, SeqCst));
    }

    /// Those of the first `blocks` pages that may hold `key`. The caller has taken its snapshot.
    pub(super) fn candidates(&self, key: CatalogKey<'_>, blocks: u32) -> impl Iterator<Item = u32> {
        let (word, bits) = key.place();
        let passes = move |filter: &[AtomicU64; _]| filter[word].load(SeqCst) & bits == 0;
        (0..blocks).filter(move |&block| self.0.get(block as usize).is_none_or(passes))
    }
}

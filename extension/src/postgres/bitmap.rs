//! A bit for each buffer, in shared memory.

use std::ffi::CStr;
use std::iter;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Buffer, shmem};

/// Any process may read it, and one at a time writes.
#[derive(Clone, Copy)]
pub(super) struct Bitmap {
    words: &'static [AtomicU64],
    bits: u32,
}

impl Bitmap {
    pub fn shared_bytes() -> usize {
        Buffer::count().div_ceil(64) as usize * size_of::<AtomicU64>()
    }

    /// With every bit clear.
    pub fn create(name: &CStr) -> Self {
        let bits = Buffer::count();
        let words = shmem::create_slice(name, bits.div_ceil(64) as usize, AtomicU64::default);
        Self { words, bits }
    }

    /// False beyond the last buffer.
    pub fn get(self, index: u32) -> bool {
        index < self.bits && self.words[index as usize / 64].load(Relaxed) >> (index % 64) & 1 != 0
    }

    /// There is one writer, so a load and a store do.
    pub fn set(self, index: u32, value: bool) {
        let (word, bit) = (&self.words[index as usize / 64], 1 << (index % 64));
        let before = word.load(Relaxed);
        word.store(if value { before | bit } else { before & !bit }, Relaxed);
    }

    /// The runs of bits that have the given value, from `next` on.
    pub fn runs(self, mut next: u32, value: bool) -> impl Iterator<Item = Range<u32>> {
        iter::from_fn(move || {
            let start = self.find(next, value)?;
            next = self.find(start + 1, !value).unwrap_or(self.bits);
            Some(start..next)
        })
    }

    /// The first bit at or after `from` that has the given value.
    fn find(self, from: u32, value: bool) -> Option<u32> {
        let mut mask = u64::MAX << (from % 64);
        let found = (from / 64..self.words.len() as u32).find_map(|index| {
            let word = self.words[index as usize].load(Relaxed);
            let matches = mask & if value { word } else { !word };
            mask = u64::MAX;
            (matches != 0).then(|| index * 64 + matches.trailing_zeros())
        });
        found.filter(|&index| index < self.bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cross_words_and_end_with_the_last_buffer() {
        let words = Vec::from([1 << 63 | 1, u64::MAX, 0b10].map(AtomicU64::new)).leak();
        let bitmap = Bitmap { words, bits: 140 };
        assert_eq!(Vec::from_iter(bitmap.runs(0, true)), [0..1, 63..128, 129..130]);
        assert_eq!(Vec::from_iter(bitmap.runs(5, false)), [5..63, 128..129, 130..140]);
    }
}

//! A set of keys that numbers them in the order of their arrival.
//!
//! The keys lie end to end in one allocation, so that neither growing nor dropping the table
//! visits them: that could hold up a cancel for seconds.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

#[derive(Default)]
pub struct KeyTable {
    /// The hash and the number of each key.
    entries: HashTable<(u64, usize)>,
    hasher: DefaultHashBuilder,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyTable {
    /// About what a key costs beyond its bytes, with the hash table two thirds full.
    pub const BYTES_PER_KEY: usize = 34;

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn memory_size(&self) -> usize {
        self.bytes.len() + self.len() * Self::BYTES_PER_KEY
    }

    pub fn key(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number]]
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let hash = self.hasher.hash_one(key);
        let entry = self.entries.find(hash, |entry| entry.0 == hash && self.key(entry.1) == key);
        entry.map(|entry| entry.1)
    }

    /// Adds a key that is not there yet, and returns its number.
    pub fn add(&mut self, key: &[u8]) -> usize {
        let (hash, number) = (self.hasher.hash_one(key), self.len());
        self.entries.insert_unique(hash, (hash, number), |entry| entry.0);
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
        number
    }
}

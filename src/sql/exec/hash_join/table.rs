//! The build rows of a hash join that are in memory, chained by key.

use crate::sql::exec::spill::{KeyTable, KeyedRecord};

#[derive(Default)]
pub struct JoinTable {
    keys: KeyTable,
    /// By the number of their key.
    chains: Vec<Chain>,
    rows: Vec<BuildRow>,
    payloads: Vec<u8>,
    unmatched: usize,
}

struct Chain {
    first: Option<usize>,
    last: usize,
}

struct BuildRow {
    payload_end: usize,
    next: Option<usize>,
    matched: bool,
}

impl JoinTable {
    /// What a row with a key of its own costs beyond its bytes.
    pub const BYTES_PER_ROW: usize =
        KeyTable::BYTES_PER_KEY + size_of::<Chain>() + size_of::<BuildRow>();

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn memory_size(&self) -> usize {
        let links = size_of_val(&self.chains[..]) + size_of_val(&self.rows[..]);
        self.keys.memory_size() + links + self.payloads.len()
    }

    pub fn insert(&mut self, KeyedRecord { key, payload }: KeyedRecord) {
        let row = self.rows.len();
        self.payloads.extend_from_slice(payload);
        self.rows.push(BuildRow { payload_end: self.payloads.len(), next: None, matched: false });
        self.unmatched += 1;
        match self.keys.find(key) {
            Some(chain) => {
                let before = std::mem::replace(&mut self.chains[chain].last, row);
                self.rows[before].next = Some(row);
            }
            None => {
                self.keys.add(key);
                self.chains.push(Chain { first: Some(row), last: row });
            }
        }
    }

    /// The first row with `key`. Matched rows at the head of its chain are dropped from the chain
    /// if `skip_matched`, so that many equal probes do not each walk over all of them.
    pub fn first_with(&mut self, key: &[u8], skip_matched: bool) -> Option<usize> {
        let first = &mut self.chains[self.keys.find(key)?].first;
        while let Some(row) = first.filter(|&row| skip_matched && self.rows[row].matched) {
            *first = self.rows[row].next;
        }
        *first
    }

    /// The next row with the same key.
    pub fn next_after(&self, row: usize) -> Option<usize> {
        self.rows[row].next
    }

    pub fn payload(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |before| self.rows[before].payload_end);
        &self.payloads[start..self.rows[row].payload_end]
    }

    pub fn is_matched(&self, row: usize) -> bool {
        self.rows[row].matched
    }

    pub fn mark_matched(&mut self, row: usize) {
        self.unmatched -= usize::from(!std::mem::replace(&mut self.rows[row].matched, true));
    }

    pub fn all_matched(&self) -> bool {
        self.unmatched == 0
    }

    pub fn records(&self) -> impl Iterator<Item = KeyedRecord<'_>> {
        self.chains.iter().enumerate().flat_map(move |(number, chain)| {
            let rows = std::iter::successors(chain.first, |&row| self.next_after(row));
            rows.map(move |row| KeyedRecord {
                key: self.keys.key(number),
                payload: self.payload(row),
            })
        })
    }
}

//! An external merge sort of records by their keys. Equal keys keep the order of their arrival.
//!
//! Records gather until they are sorted into a **run**. Runs stay in memory while they fit.
//! A run is small whatever `work_mem` is, because its sort cannot be cancelled.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::{BLOCK_SIZE, KeyedRecord, Tape, TapeReader};
use crate::error::Result;
use crate::sql::exec::Executor;

const MAX_RUN_BYTES: usize = 4 << 20;
/// A bounded sort makes a run after this many records at the least.
const MIN_BOUNDED_RUN: usize = 1024;
const MAX_RUNS_PER_MERGE: usize = 512;

pub struct RecordSorter {
    memory_limit: usize,
    /// Whether to keep only the first record of each key.
    unique: bool,
    /// How many records will be read.
    bound: usize,
    /// Once `bound` records are known that are not above this key, no later one from it on counts.
    cutoff: Option<Vec<u8>>,
    unsorted: UnsortedRun,
    runs: Vec<Tape>,
    /// What the runs hold in memory, and their records wherever they are.
    run_bytes: usize,
    run_records: usize,
    /// The bytes of the longest record.
    widest: usize,
}

#[derive(Default)]
struct UnsortedRun {
    bytes: Vec<u8>,
    items: Vec<RunEntry>,
}

struct RunEntry {
    prefix: u64,
    start: usize,
    key_end: usize,
    end: usize,
}

/// The first bytes of a key, which settle most comparisons without a visit to the rest.
fn prefix_of(key: &[u8]) -> u64 {
    let (mut prefix, length) = ([0; 8], key.len().min(8));
    prefix[..length].copy_from_slice(&key[..length]);
    u64::from_be_bytes(prefix)
}

impl RecordSorter {
    pub fn new(executor: &Executor) -> Self {
        let (cutoff, unsorted, runs, run_bytes, run_records, widest) = Default::default();
        let (memory_limit, unique, bound) = (executor.work_memory, false, usize::MAX);
        Self { memory_limit, unique, bound, cutoff, unsorted, runs, run_bytes, run_records, widest }
    }

    pub fn unique(executor: &Executor) -> Self {
        Self { unique: true, ..Self::new(executor) }
    }

    pub fn bounded(executor: &Executor, bound: usize) -> Self {
        Self { bound: bound.max(1), ..Self::new(executor) }
    }

    /// False if a record with this key cannot be among those that will be read.
    pub fn wants(&self, key: &[u8]) -> bool {
        self.cutoff.as_deref().is_none_or(|cutoff| key < cutoff)
    }

    pub fn push(
        &mut self,
        executor: &Executor,
        KeyedRecord { key, payload }: KeyedRecord,
    ) -> Result<()> {
        let UnsortedRun { bytes, items } = &mut self.unsorted;
        let start = bytes.len();
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(payload);
        let (key_end, end) = (start + key.len(), bytes.len());
        self.widest = self.widest.max(end - start);
        items.push(RunEntry { prefix: prefix_of(key), start, key_end, end });
        let size = bytes.len() + items.len() * size_of::<RunEntry>();
        let is_full = size >= MAX_RUN_BYTES.min(self.memory_limit / 2)
            || items.len() >= self.bound.max(MIN_BOUNDED_RUN);
        if !is_full {
            return Ok(());
        }
        self.end_run(executor)?;
        if self.run_records / 2 >= self.bound {
            self.merge_down_to(executor, 1)?;
        }
        if self.run_bytes > self.memory_limit / 2 {
            let mut in_memory = self.runs.iter_mut().filter(|run| run.memory_size() > 0);
            in_memory.try_for_each(|run| run.spill(executor))?;
            self.run_bytes = 0;
        }
        Ok(())
    }

    fn end_run(&mut self, executor: &Executor) -> Result<()> {
        let UnsortedRun { bytes, items } = &mut self.unsorted;
        let key = |item: &RunEntry| &bytes[item.start..item.key_end];
        items.sort_unstable_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| key(a).cmp(key(b)).then(a.start.cmp(&b.start)))
        });
        if self.unique {
            items.dedup_by(|later, earlier| key(later) == key(earlier));
        }
        let mut run = Tape::new(usize::MAX);
        for item in items.drain(..).take(self.bound) {
            run.push(
                executor,
                KeyedRecord { key: key(&item), payload: &bytes[item.key_end..item.end] },
            )?;
        }
        bytes.clear();
        self.add_run(run);
        Ok(())
    }

    fn add_run(&mut self, run: Tape) {
        self.run_bytes += run.memory_size();
        self.run_records += run.records();
        self.runs.push(run);
    }

    /// How many runs can be read at once. Each holds a block and a whole record in memory.
    fn merge_order(&self) -> usize {
        (self.memory_limit / (BLOCK_SIZE + self.widest.max(BLOCK_SIZE)))
            .clamp(2, MAX_RUNS_PER_MERGE)
    }

    /// Merges neighbouring runs, pass after pass, until at most `count` are left.
    fn merge_down_to(&mut self, executor: &Executor, count: usize) -> Result<()> {
        while self.runs.len() > count {
            let mut runs = std::mem::take(&mut self.runs).into_iter();
            (self.run_bytes, self.run_records) = (0, 0);
            while runs.len() > 0 {
                let group = runs.by_ref().take(self.merge_order()).collect();
                let mut input = SortedRecords::new(executor, group, self.unique)?;
                let mut merged = Tape::new((self.memory_limit / 2).saturating_sub(self.run_bytes));
                while merged.records() < self.bound && input.advance(executor)? {
                    merged.push(executor, input.record())?;
                }
                if merged.records() == self.bound && self.wants(input.record().key) {
                    self.cutoff = Some(input.record().key.to_vec());
                }
                if merged.memory_size() < merged.bytes() || self.run_bytes > self.memory_limit / 2 {
                    merged.spill(executor)?;
                }
                self.add_run(merged);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, executor: &Executor) -> Result<SortedRecords> {
        self.end_run(executor)?;
        self.unsorted = UnsortedRun::default();
        self.merge_down_to(executor, self.merge_order())?;
        SortedRecords::new(executor, self.runs, self.unique)
    }
}

/// The merge of some runs.
pub struct SortedRecords {
    /// The runs that have records left. The top one is at the current record.
    heads: BinaryHeap<Box<Head>>,
    started: bool,
    /// The current key, if later records with the same key are to be skipped.
    unique_key: Option<Vec<u8>>,
}

struct Head {
    prefix: u64,
    run: usize,
    reader: TapeReader,
}

impl Head {
    fn advance(&mut self, executor: &Executor) -> Result<bool> {
        let found = self.reader.advance(executor)?;
        self.prefix = prefix_of(self.reader.record().key);
        Ok(found)
    }
}

impl SortedRecords {
    fn new(executor: &Executor, runs: Vec<Tape>, unique: bool) -> Result<Self> {
        let mut heads = BinaryHeap::with_capacity(runs.len());
        for (run, tape) in runs.into_iter().enumerate() {
            let mut head = Box::new(Head { prefix: 0, run, reader: tape.into_reader(executor)? });
            if head.advance(executor)? {
                heads.push(head);
            }
        }
        Ok(Self { heads, started: false, unique_key: unique.then(Vec::new) })
    }

    /// Moves to the next record. Returns false if there is none.
    pub fn advance(&mut self, executor: &Executor) -> Result<bool> {
        loop {
            let is_first = !std::mem::replace(&mut self.started, true);
            if !is_first
                && let Some(mut top) = self.heads.peek_mut()
                && !top.advance(executor)?
            {
                PeekMut::pop(top);
            }
            let Some(top) = self.heads.peek() else { return Ok(false) };
            let Some(previous) = &mut self.unique_key else { return Ok(true) };
            if is_first || previous != top.reader.record().key {
                top.reader.record().key.clone_into(previous);
                return Ok(true);
            }
        }
    }

    /// The record that [`Self::advance`] has found.
    pub fn record(&self) -> KeyedRecord<'_> {
        self.heads.peek().expect("there is a current record").reader.record()
    }
}

/// Reversed, so that the heap has the least on top.
impl Ord for Head {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_key = || other.reader.record().key.cmp(self.reader.record().key);
        other.prefix.cmp(&self.prefix).then_with(by_key).then(other.run.cmp(&self.run))
    }
}

impl PartialOrd for Head {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head {}

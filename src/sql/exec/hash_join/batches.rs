//! Divides both inputs of a hash join by the hash of their keys, so that each batch can be joined
//! by itself.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use super::table::JoinTable;
use crate::error::Result;
use crate::sql::exec::Executor;
use crate::sql::exec::spill::{BLOCK_SIZE, KeyedRecord, Tape};

const MAX_BATCHES_PER_SPLIT: usize = 64;

pub struct Batch {
    pub build: Tape,
    pub probe: Tape,
    /// The hash of the first build row.
    first_hash: Option<u64>,
    /// If not, no split can make the batch smaller.
    has_several_keys: bool,
}

/// Batches that are being written.
pub struct Split {
    /// Each split has a new seed, or a batch's rows would all stay together.
    hasher: DefaultHashBuilder,
    batches: Vec<Batch>,
}

impl Split {
    pub fn new(executor: &Executor) -> Self {
        // Each batch buffers up to two blocks.
        let count = (executor.work_memory / (2 * BLOCK_SIZE)).clamp(4, MAX_BATCHES_PER_SPLIT);
        let batch = |_| {
            let (build, probe) = (Tape::new(0), Tape::new(0));
            Batch { build, probe, first_hash: None, has_several_keys: false }
        };
        Self { hasher: DefaultHashBuilder::default(), batches: (0..count).map(batch).collect() }
    }

    fn batch_of(&mut self, key: &[u8]) -> (&mut Batch, u64) {
        let (hash, count) = (self.hasher.hash_one(key), self.batches.len() as u64);
        (&mut self.batches[((hash >> 32) % count) as usize], hash)
    }

    pub fn push_build(&mut self, executor: &Executor, record: KeyedRecord) -> Result<()> {
        let (batch, hash) = self.batch_of(record.key);
        batch.has_several_keys |= *batch.first_hash.get_or_insert(hash) != hash;
        batch.build.push(executor, record)
    }

    /// Follows the last build row.
    pub fn end_build(&mut self, executor: &Executor) -> Result<()> {
        self.batches.iter_mut().try_for_each(|batch| batch.build.spill(executor))
    }

    pub fn push_probe(&mut self, executor: &Executor, record: KeyedRecord) -> Result<()> {
        self.batch_of(record.key).0.probe.push(executor, record)
    }

    pub fn finish(mut self, executor: &Executor) -> Result<Vec<Batch>> {
        self.batches.iter_mut().try_for_each(|batch| batch.probe.spill(executor))?;
        Ok(self.batches)
    }
}

impl Batch {
    pub fn should_split(&self, executor: &Executor) -> bool {
        let table_size = self.build.bytes() + self.build.records() * JoinTable::BYTES_PER_ROW;
        table_size > executor.work_memory && self.has_several_keys && self.probe.records() > 0
    }

    pub fn split(self, executor: &Executor) -> Result<Vec<Batch>> {
        let mut split = Split::new(executor);
        let mut build = self.build.into_reader(executor)?;
        while build.advance(executor)? {
            split.push_build(executor, build.record())?;
        }
        drop(build);
        split.end_build(executor)?;
        let mut probe = self.probe.into_reader(executor)?;
        while probe.advance(executor)? {
            split.push_probe(executor, probe.record())?;
        }
        split.finish(executor)
    }
}

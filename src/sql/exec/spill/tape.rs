//! A sequence of records that is written once and then read in order.

use std::ops::Range;

use super::file::{BLOCK_SIZE, Block};
use crate::error::{Error, Result, SqlState};
use crate::sql::exec::Executor;

/// Each record starts with the lengths of its key and its payload.
const HEADER_SIZE: usize = 2 * size_of::<u32>();

#[derive(Clone, Copy)]
pub struct KeyedRecord<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

pub struct Tape {
    blocks: Vec<Block>,
    /// What follows the blocks.
    tail: Vec<u8>,
    /// The tape stays in memory until it is longer than this.
    memory_limit: usize,
    records: usize,
    bytes: usize,
}

impl Tape {
    pub fn new(memory_limit: usize) -> Self {
        Self { blocks: Vec::new(), tail: Vec::new(), memory_limit, records: 0, bytes: 0 }
    }

    pub fn records(&self) -> usize {
        self.records
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn memory_size(&self) -> usize {
        self.tail.len()
    }

    pub fn push(
        &mut self,
        executor: &Executor,
        KeyedRecord { key, payload }: KeyedRecord,
    ) -> Result<()> {
        for part in [key, payload] {
            let length = u32::try_from(part.len()).map_err(|_| {
                Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "a row is too large to be kept")
            })?;
            self.tail.extend_from_slice(&length.to_ne_bytes());
        }
        self.tail.extend_from_slice(key);
        self.tail.extend_from_slice(payload);
        self.records += 1;
        self.bytes += HEADER_SIZE + key.len() + payload.len();
        if self.tail.len() > self.memory_limit.max(BLOCK_SIZE) {
            self.write_out(executor, self.tail.len() / BLOCK_SIZE * BLOCK_SIZE)?;
            self.tail.shrink_to(2 * BLOCK_SIZE);
        }
        Ok(())
    }

    /// Moves all of the tape to the file.
    pub fn spill(&mut self, executor: &Executor) -> Result<()> {
        self.write_out(executor, self.tail.len())?;
        self.tail = Vec::new();
        Ok(())
    }

    fn write_out(&mut self, executor: &Executor, length: usize) -> Result<()> {
        let space = &executor.session()?.spill_space;
        for bytes in self.tail[..length].chunks(BLOCK_SIZE) {
            executor.check_interrupts()?;
            self.blocks.push(space.write(executor.storage, bytes)?);
        }
        self.tail.drain(..length);
        self.memory_limit = 0;
        Ok(())
    }

    pub fn into_reader(mut self, executor: &Executor) -> Result<TapeReader> {
        if !self.blocks.is_empty() {
            self.spill(executor)?;
        }
        let (blocks, buffer) = (self.blocks, self.tail);
        Ok(TapeReader { blocks, next_block: 0, buffer, key: 0..0, payload: 0..0 })
    }
}

pub struct TapeReader {
    blocks: Vec<Block>,
    next_block: usize,
    /// All of a tape that has no blocks. Otherwise the current record and some of what follows.
    buffer: Vec<u8>,
    key: Range<usize>,
    payload: Range<usize>,
}

impl TapeReader {
    /// Moves to the next record. Returns false if there is none.
    pub fn advance(&mut self, executor: &Executor) -> Result<bool> {
        executor.check_interrupts()?;
        while !self.parse_next() {
            let Some(block) = self.blocks.get(self.next_block) else { return Ok(false) };
            self.buffer.drain(..self.payload.end);
            (self.key, self.payload) = (0..0, 0..0);
            executor.session()?.spill_space.read(block, &mut self.buffer)?;
            self.next_block += 1;
        }
        Ok(true)
    }

    /// False if the buffer does not hold all of the next record.
    fn parse_next(&mut self) -> bool {
        let start = self.payload.end + HEADER_SIZE;
        let Some(header) = self.buffer.get(self.payload.end..start) else { return false };
        let length = |at: usize| u32::from_ne_bytes(header.as_chunks().0[at]) as usize;
        let (middle, end) = (start + length(0), start + length(0) + length(1));
        if end > self.buffer.len() {
            return false;
        }
        (self.key, self.payload) = (start..middle, middle..end);
        true
    }

    pub fn record(&self) -> KeyedRecord<'_> {
        KeyedRecord {
            key: &self.buffer[self.key.clone()],
            payload: &self.buffer[self.payload.clone()],
        }
    }

    pub fn is_at_last(&self) -> bool {
        self.next_block == self.blocks.len() && self.payload.end == self.buffer.len()
    }

    pub fn rewind(&mut self) {
        if !self.blocks.is_empty() {
            self.buffer.clear();
        }
        (self.next_block, self.key, self.payload) = (0, 0..0, 0..0);
    }
}

//! Result rows that wait to be sent.

use super::{KeyedRecord, Tape, TapeReader, push_item, take_item};
use crate::error::Result;
use crate::sql::exec::Executor;
use crate::sql::types::Value;

pub struct RowQueue {
    tape: Tape,
    payload: Vec<u8>,
}

pub struct QueuedRows(TapeReader);

impl RowQueue {
    pub fn new(executor: &Executor) -> Self {
        Self { tape: Tape::new(executor.work_memory), payload: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.tape.records()
    }

    pub fn push(&mut self, executor: &Executor, row: &[Value]) -> Result<()> {
        self.payload.clear();
        push_item(&mut self.payload, row)?;
        self.tape.push(executor, KeyedRecord { key: &[], payload: &self.payload })
    }

    pub fn finish(self, executor: &Executor) -> Result<QueuedRows> {
        self.tape.into_reader(executor).map(QueuedRows)
    }
}

impl QueuedRows {
    pub fn next(&mut self, executor: &Executor) -> Result<Option<Vec<Value>>> {
        self.0.advance(executor)?.then(|| take_item(&mut self.0.record().payload)).transpose()
    }
}

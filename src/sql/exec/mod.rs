//! Runs plans.
//!
//! Rows are pulled one at a time, and all the state of a query is owned rather than borrowed, so
//! a portal can stop after any row and go on later. No page stays pinned between rows.

mod eval;
mod group;
mod join;
mod modify;
mod parallel;
mod scan;
mod select;
mod worker_host;
mod write;

use std::collections::HashSet;
use std::rc::Rc;

pub use parallel::run_task;
pub use select::Rows;
pub use write::{Inserter, RowBuffer, describe_duplicate};

use super::Session;
use super::plan::Plan;
use super::types::Value;
use crate::error::{Error, Result, SqlState};
use crate::sizing::format_size;
use crate::storage::Snapshot;

pub struct Executor<'a> {
    pub session: &'a Session,
    pub frame: Frame,
}

/// The variables of one execution.
#[derive(Default)]
pub struct Frame {
    slots: Vec<Value>,
    parameters: Vec<Value>,
    memos: Vec<Option<Memo>>,
    /// Absent if no table is read, so that `pg_sleep` or a resize does not hold back vacuum.
    snapshot: Option<Snapshot>,
    /// The bytes held for sorting, hashing and buffering.
    memory: usize,
}

/// Something worked out once per execution.
enum Memo {
    Value(Value),
    /// The results of the subquery of an IN.
    Set(HashSet<Value>),
    /// The fetched columns of a system view.
    Rows(Rc<scan::Stored>),
}

impl Frame {
    /// The plan's tables must be locked already, or the snapshot could predate a TRUNCATE.
    pub fn new(session: &Session, plan: &Plan, parameters: Vec<Value>) -> Self {
        Self {
            slots: vec![Value::Null; plan.slots],
            parameters,
            memos: std::iter::repeat_with(|| None).take(plan.memos).collect(),
            snapshot: (!plan.tables.is_empty()).then(|| session.storage().snapshot()),
            memory: 0,
        }
    }
}

/// The memory that a row takes when kept in a list or a hash table.
fn row_size(row: &[Value]) -> usize {
    const BOOKKEEPING: usize = 48;
    BOOKKEEPING + row.iter().map(Value::memory_size).sum::<usize>()
}

impl Executor<'_> {
    /// Counts `bytes` against the statement's allowance. `purpose` completes "out of memory for".
    fn charge(&mut self, bytes: usize, purpose: &str) -> Result<()> {
        self.frame.memory += bytes;
        let limit = self.session.host().work_memory();
        if self.frame.memory <= limit {
            return Ok(());
        }
        let limit = format_size(limit as u64);
        Err(Error::new(SqlState::OUT_OF_MEMORY, format!("out of memory for {purpose}"))
            .with_detail(format!("The statement needs more than work_mem, which is {limit}."))
            .with_hint(
                "Raise work_mem with SET, or narrow the query with WHERE, LIMIT or an index.",
            ))
    }
}

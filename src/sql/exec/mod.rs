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
mod write;

use std::collections::HashSet;
use std::rc::Rc;

pub use parallel::run_task;
pub use select::Rows;
pub use write::{Inserter, RowBuffer, describe_duplicate};

use super::plan::Plan;
use super::types::{Context, Value};
use super::{Interruptible, Session};
use crate::error::{Error, Result, SqlState};
use crate::sizing::format_size;
use crate::storage::{Snapshot, StorageHandle};

/// Runs one plan, in a backend or in a parallel worker.
pub struct Executor<'a> {
    process: &'a dyn Interruptible,
    storage: &'a StorageHandle,
    context: &'a dyn Context,
    /// `None` in a parallel worker.
    session: Option<&'a Session>,
    /// The most that `frame.memory` may reach.
    work_memory: usize,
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
            snapshot: (!plan.tables.is_empty()).then(|| session.storage().transaction().snapshot()),
            memory: 0,
        }
    }
}

/// The memory that a row takes when kept in a list or a hash table.
fn row_size(row: &[Value]) -> usize {
    const BOOKKEEPING: usize = 48;
    BOOKKEEPING + row.iter().map(Value::memory_size).sum::<usize>()
}

impl<'a> Executor<'a> {
    pub fn new(session: &'a Session, frame: Frame) -> Self {
        Self {
            process: session.host(),
            storage: session.storage(),
            context: session,
            session: Some(session),
            work_memory: session.host().work_memory(),
            frame,
        }
    }

    /// For the parts of a plan that are never given to a parallel worker.
    fn session(&self) -> Result<&'a Session> {
        self.session.ok_or_else(|| Error::unsupported("use of the session in a parallel worker"))
    }

    fn check_interrupts(&self) -> Result<()> {
        self.process.check_interrupts()
    }

    /// Counts `bytes` against the statement's allowance. `purpose` completes "out of memory for".
    fn charge(&mut self, bytes: usize, purpose: &str) -> Result<()> {
        self.frame.memory += bytes;
        if self.frame.memory <= self.work_memory {
            return Ok(());
        }
        let limit = format_size(self.work_memory as u64);
        Err(Error::new(SqlState::OUT_OF_MEMORY, format!("out of memory for {purpose}"))
            .with_detail(format!("The statement needs more than work_mem, which is {limit}."))
            .with_hint(
                "Raise work_mem with SET, or narrow the query with WHERE, LIMIT or an index.",
            ))
    }
}

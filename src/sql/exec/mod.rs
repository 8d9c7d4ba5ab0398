//! Runs plans.
//!
//! Rows are pulled one at a time, and all the state of a query is owned rather than borrowed, so
//! a portal can stop after any row and go on later. No page stays pinned between rows.

mod aggregate;
mod distinct;
mod eval;
mod foreign_keys;
mod group_table;
mod hash_join;
mod index_scan;
mod instrument;
mod modify;
mod nested_loop;
mod operator;
mod parallel;
mod reference;
mod scan;
mod select;
mod sort;
mod sorted_aggregate;
mod spill;
mod streaming;
mod subquery;
mod upsert;
mod write;

use std::rc::Rc;

pub use instrument::{Instruments, Measures};
pub use parallel::run_task;
pub use reference::Reference;
pub use select::Rows;
pub use spill::{QueuedRows, RowQueue, SpillSpace};
pub use write::{Inserter, RowBuffer, describe_duplicate};

use super::plan::{BoundTarget, Plan, Root};
use super::types::{Context, Value};
use super::{Interruptible, Session};
use crate::error::{Error, Result};
use crate::storage::{Row, Snapshot, StorageHandle};

/// Runs one plan, in a backend or in a parallel worker.
pub struct Executor<'a> {
    process: &'a dyn Interruptible,
    storage: &'a StorageHandle,
    context: &'a dyn Context,
    /// `None` in a parallel worker.
    session: Option<&'a Session>,
    /// The bytes that one sort or hash table may hold before it spills.
    work_memory: usize,
    pub state: ExecState,
}

/// The variables of one execution.
#[derive(Default)]
pub struct ExecState {
    registers: Vec<Value>,
    parameters: Vec<Value>,
    memos: Vec<Option<Memo>>,
    /// Absent if no table is read, so that `pg_sleep` or a resize does not hold back vacuum.
    snapshot: Option<Snapshot>,
    /// The current row of the table that the statement updates, deletes from or locks.
    target: Option<Row>,
    /// Present under EXPLAIN ANALYZE.
    pub instruments: Option<Box<Instruments>>,
}

/// Something worked out once per execution.
enum Memo {
    Value(Value),
    Set(Box<subquery::ValueSet>),
    /// The fetched columns of a system view.
    Rows(Rc<scan::StoredRows>),
}

fn empty_memos(count: usize) -> Vec<Option<Memo>> {
    std::iter::repeat_with(|| None).take(count).collect()
}

impl<'a> Executor<'a> {
    pub fn new(session: &'a Session, state: ExecState) -> Self {
        Self {
            process: &*session.server,
            storage: &session.storage,
            context: session,
            session: Some(session),
            work_memory: session.server.work_memory(),
            state,
        }
    }

    /// The plan's tables must be locked already, or the snapshot could predate a TRUNCATE.
    pub fn for_plan(session: &'a Session, plan: &Plan, parameters: Vec<Value>) -> Result<Self> {
        if !matches!(&plan.root, Root::Select(select) if !select.for_update) {
            session.block.require_writable(plan.root.command())?;
        }
        session.spill_space.begin_statement();
        let transaction = session.storage.transaction();
        // Under REPEATABLE READ any query, even of no table, settles what the transaction sees.
        let needs_snapshot =
            !plan.tables.is_empty() || transaction.is_repeatable_read() && !plan.defers_snapshot;
        let state = ExecState {
            registers: vec![Value::Null; plan.registers],
            parameters,
            memos: empty_memos(plan.memos),
            snapshot: needs_snapshot.then(|| transaction.snapshot()),
            ..ExecState::default()
        };
        Ok(Self::new(session, state))
    }

    /// Evaluates the checks and defaults of a table.
    pub fn for_target(session: &'a Session, target: &BoundTarget) -> Self {
        let (registers, memos) = (vec![Value::Null; target.registers], empty_memos(target.memos));
        Self::new(session, ExecState { registers, memos, ..ExecState::default() })
    }

    /// For the parts of a plan that are never given to a parallel worker.
    fn session(&self) -> Result<&'a Session> {
        self.session.ok_or_else(|| Error::unsupported("use of the session in a parallel worker"))
    }

    fn check_interrupts(&self) -> Result<()> {
        self.process.check_interrupts()
    }

    fn snapshot(&mut self) -> &Snapshot {
        self.state.snapshot.get_or_insert_with(|| self.storage.transaction().snapshot())
    }
}

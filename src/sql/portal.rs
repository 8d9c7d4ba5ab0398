//! Portals: statements with their parameters, run at once or a few rows at a time.

use std::fmt;
use std::rc::Rc;

use super::command::run_command;
use super::exec::{ExecState, Executor, QueuedRows, RowQueue, Rows};
use super::explain::explain;
use super::interface::Client;
use super::plan::{Plan, Root};
use super::syntax::{ast, locate};
use super::types::Value;
use super::{Epoch, Prepared, Session};
use crate::error::{Error, Result, SqlState};
use crate::storage::TableId;

pub struct Portal {
    prepared: Rc<Prepared>,
    /// When it was bound, or once it has begun to run, when it took its locks and its snapshot.
    epoch: Epoch,
    state: PortalState,
}

enum PortalState {
    Ready(Vec<Value>),
    Suspended(Box<SuspendedRead>),
    /// The statement has run, and these rows are still to be sent.
    Buffered(Unsent, Tag),
    Done,
}

impl PortalState {
    fn drained(tag: Tag) -> Self {
        Self::Buffered(Unsent::Listed(Default::default()), tag)
    }
}

enum Unsent {
    Listed(std::vec::IntoIter<Vec<Value>>),
    /// Those of RETURNING, which may be too many for memory.
    Queued(QueuedRows),
}

/// A SELECT that has stopped part way.
struct SuspendedRead {
    plan: Rc<Plan>,
    state: ExecState,
    rows: Rows,
    /// Keeps the session from dropping them.
    _tables: Rc<[TableId]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Complete(Tag),
    Suspended,
}

/// What CommandComplete says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    command: &'static str,
    rows: Option<u64>,
}

impl Tag {
    pub(super) fn plain(command: &'static str) -> Self {
        Self { command, rows: None }
    }

    pub(super) fn counted(command: &'static str, rows: u64) -> Self {
        Self { command, rows: Some(rows) }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.command)?;
        match self.rows {
            Some(rows) if self.command == "INSERT" => write!(f, " 0 {rows}"),
            Some(rows) => write!(f, " {rows}"),
            None => Ok(()),
        }
    }
}

impl Portal {
    pub fn new(session: &Session, prepared: &Rc<Prepared>, parameters: Vec<Value>) -> Result<Self> {
        session.block.enter(&prepared.statement)?;
        if parameters.len() < prepared.parameter_types().len() {
            let message = format!("there is no parameter ${}", prepared.parameter_types().len());
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
        }
        Ok(Self {
            prepared: prepared.clone(),
            epoch: session.block.epoch(),
            state: PortalState::Ready(parameters),
        })
    }

    pub fn prepared(&self) -> &Rc<Prepared> {
        &self.prepared
    }

    /// It exists for as long as this [is live](super::transaction::TransactionBlock::is_live).
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Runs until it ends or has sent `max_rows` rows. Zero means no limit.
    pub fn execute(
        &mut self,
        session: &Session,
        max_rows: u64,
        client: &mut dyn Client,
    ) -> Result<Outcome> {
        session.block.enter(&self.prepared.statement)?;
        if !session.block.is_live(self.epoch) {
            return Err(Error::new(SqlState::INVALID_CURSOR_NAME, "portal does not exist")
                .with_detail("It ended with its transaction, or with a rollback to a savepoint."));
        }
        session.block.start_statement(&self.prepared.statement);
        let max_rows = if max_rows == 0 { u64::MAX } else { max_rows };
        let (outcome, state) = match std::mem::replace(&mut self.state, PortalState::Done) {
            PortalState::Ready(parameters) => {
                self.epoch = session.block.epoch();
                start(session, &self.prepared, parameters, max_rows, client)?
            }
            PortalState::Suspended(suspended) => {
                let SuspendedRead { plan, state, rows, _tables } = *suspended;
                stream(session, &plan, Executor::new(session, state), rows, max_rows, client)?
            }
            PortalState::Buffered(rows, tag) => {
                send_buffered(session, rows, tag, max_rows, client)?
            }
            PortalState::Done => {
                let message = "portal cannot be run";
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .with_detail("It has run already."));
            }
        };
        self.state = state;
        Ok(outcome)
    }
}

fn start(
    session: &Session,
    prepared: &Prepared,
    parameters: Vec<Value>,
    max_rows: u64,
    client: &mut dyn Client,
) -> Result<(Outcome, PortalState)> {
    let (tag, rows) = match &prepared.statement.body {
        ast::Statement::Query(query) => {
            let plan = prepared.current_plan(session, query)?;
            let mut executor = Executor::for_plan(session, &plan, parameters)?;
            if let Root::Select(select) = &plan.root {
                let rows = Rows::open(&mut executor, select)?;
                return stream(session, &plan, executor, rows, max_rows, client);
            }
            let mut returned = RowQueue::new(&executor);
            let count = executor.modify(&plan.root, &mut returned)?;
            (Tag::counted(plan.root.command(), count), Unsent::Queued(returned.finish(&executor)?))
        }
        ast::Statement::Explain(query, options) => {
            let lines =
                explain(session, &*prepared.current_plan(session, query)?, *options, parameters)?;
            let rows: Vec<_> = lines.into_iter().map(|line| vec![line.into()]).collect();
            (Tag::plain("EXPLAIN"), Unsent::Listed(rows.into_iter()))
        }
        _ => {
            let mut rows = Vec::new();
            let tag = run_command(session, &prepared.statement, client, &mut rows)
                .map_err(|error| locate(error, &prepared.statement.text))?;
            (tag, Unsent::Listed(rows.into_iter()))
        }
    };
    match prepared.columns() {
        Some(_) => send_buffered(session, rows, tag, max_rows, client),
        None => Ok((Outcome::Complete(tag), PortalState::Done)),
    }
}

fn stream(
    session: &Session,
    plan: &Rc<Plan>,
    mut executor: Executor,
    mut rows: Rows,
    max_rows: u64,
    client: &mut dyn Client,
) -> Result<(Outcome, PortalState)> {
    let Root::Select(select) = &plan.root else { unreachable!("only a SELECT streams") };
    for sent in 0..max_rows {
        let Some(row) = rows.next(&mut executor, select)? else {
            let tag = Tag::counted("SELECT", sent);
            return Ok((Outcome::Complete(tag), PortalState::drained(tag)));
        };
        client.row(row)?;
    }
    let tables = plan.tables.iter().map(|(relation, _)| relation.table.id).collect();
    session.block.suspend_read(&tables);
    let read = SuspendedRead { plan: plan.clone(), state: executor.state, rows, _tables: tables };
    Ok((Outcome::Suspended, PortalState::Suspended(Box::new(read))))
}

fn send_buffered(
    session: &Session,
    mut rows: Unsent,
    tag: Tag,
    max_rows: u64,
    client: &mut dyn Client,
) -> Result<(Outcome, PortalState)> {
    let executor = Executor::new(session, ExecState::default());
    for sent in 0..max_rows {
        let row = match &mut rows {
            Unsent::Listed(rows) => rows.next(),
            Unsent::Queued(rows) => rows.next(&executor)?,
        };
        let Some(row) = row else {
            let outcome = Outcome::Complete(Tag { rows: tag.rows.and(Some(sent)), ..tag });
            return Ok((outcome, PortalState::drained(tag)));
        };
        client.row(&row)?;
    }
    Ok((Outcome::Suspended, PortalState::Buffered(rows, tag)))
}

//! Portals: statements with their parameters, run at once or a few rows at a time.

use std::fmt;
use std::rc::Rc;

use super::exec::{ExecState, Executor, QueuedRows, RowQueue, Rows};
use super::interface::Client;
use super::plan::{Plan, Root};
use super::relation::Relation;
use super::syntax::{ast, locate};
use super::types::Value;
use super::{Epoch, Prepared, Session};
use crate::error::{Error, Result, SqlState};

pub struct Portal {
    prepared: Rc<Prepared>,
    /// When it was bound, or once it has begun to run, when it took its locks and its snapshot.
    epoch: Epoch,
    state: PortalState,
}

enum PortalState {
    Ready(Vec<Value>),
    /// A SELECT that has stopped part way.
    Suspended(Box<(Rc<SuspendedRead>, ExecState, Rows)>),
    /// The statement has run, and these rows are still to be sent.
    Buffered(Unsent, Tag),
    Done,
}

enum Unsent {
    Listed(std::vec::IntoIter<Vec<Value>>),
    /// Those of RETURNING, which may be too many for memory.
    Queued(QueuedRows),
}

/// Lives as long as a SELECT is suspended, to keep its session from dropping its tables.
pub struct SuspendedRead(Rc<Plan>);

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
    pub fn prepared(&self) -> &Rc<Prepared> {
        &self.prepared
    }

    /// It exists for as long as this [is live](Session::is_live).
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }
}

impl Session {
    pub fn bind(&self, prepared: &Rc<Prepared>, parameters: Vec<Value>) -> Result<Portal> {
        self.enter(&prepared.statement)?;
        if parameters.len() < prepared.parameter_types().len() {
            let message = format!("there is no parameter ${}", prepared.parameter_types().len());
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, message));
        }
        Ok(Portal {
            prepared: prepared.clone(),
            epoch: self.epoch(),
            state: PortalState::Ready(parameters),
        })
    }

    /// Runs a portal until it ends or has sent `max_rows` rows. Zero means no limit.
    pub fn execute(
        &self,
        portal: &mut Portal,
        max_rows: u64,
        client: &mut dyn Client,
    ) -> Result<Outcome> {
        self.enter(&portal.prepared.statement)?;
        if !self.is_live(portal.epoch) {
            return Err(Error::new(SqlState::INVALID_CURSOR_NAME, "portal does not exist")
                .with_detail("It ended with its transaction, or with a rollback to a savepoint."));
        }
        self.start_statement(&portal.prepared.statement);
        let max_rows = if max_rows == 0 { u64::MAX } else { max_rows };
        let (outcome, state) = match std::mem::replace(&mut portal.state, PortalState::Done) {
            PortalState::Ready(parameters) => {
                portal.epoch = self.epoch();
                self.start(&portal.prepared, parameters, max_rows, client)?
            }
            PortalState::Suspended(suspended) => {
                let (reading, state, rows) = *suspended;
                self.stream(&reading.0, Executor::new(self, state), rows, max_rows, client)?
            }
            PortalState::Buffered(rows, tag) => self.send_buffered(rows, tag, max_rows, client)?,
            PortalState::Done => {
                let message = "portal cannot be run";
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .with_detail("It has run already."));
            }
        };
        portal.state = state;
        Ok(outcome)
    }

    fn start(
        &self,
        prepared: &Prepared,
        parameters: Vec<Value>,
        max_rows: u64,
        client: &mut dyn Client,
    ) -> Result<(Outcome, PortalState)> {
        let (tag, rows) = match &prepared.statement.body {
            ast::Statement::Query(query) => {
                let plan = self.current_plan(prepared, query)?;
                let mut executor = self.executor(&plan, parameters)?;
                if let Root::Select(select) = &plan.root {
                    let rows = Rows::open(&mut executor, select)?;
                    return self.stream(&plan, executor, rows, max_rows, client);
                }
                let mut returned = RowQueue::new(&executor);
                let count = executor.modify(&plan.root, &mut returned)?;
                (
                    Tag::counted(plan.root.command(), count),
                    Unsent::Queued(returned.finish(&executor)?),
                )
            }
            ast::Statement::Explain(query, options) => {
                let lines =
                    self.explain(&*self.current_plan(prepared, query)?, *options, parameters)?;
                let rows: Vec<_> = lines.into_iter().map(|line| vec![line.into()]).collect();
                (Tag::plain("EXPLAIN"), Unsent::Listed(rows.into_iter()))
            }
            _ => {
                let mut rows = Vec::new();
                let tag = self
                    .run_command(&prepared.statement, client, &mut rows)
                    .map_err(|error| locate(error, &prepared.statement.text))?;
                (tag, Unsent::Listed(rows.into_iter()))
            }
        };
        match prepared.columns() {
            Some(_) => self.send_buffered(rows, tag, max_rows, client),
            None => Ok((Outcome::Complete(tag), PortalState::Done)),
        }
    }

    pub(super) fn executor(&self, plan: &Plan, parameters: Vec<Value>) -> Result<Executor<'_>> {
        if !matches!(&plan.root, Root::Select(select) if !select.for_update) {
            self.require_writable(plan.root.command())?;
        }
        self.spill_space.begin_statement();
        Ok(Executor::new(self, ExecState::new(self, plan, parameters)))
    }

    fn stream(
        &self,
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
                return Ok((
                    Outcome::Complete(tag),
                    PortalState::Buffered(Unsent::Listed(Default::default()), tag),
                ));
            };
            client.row(row)?;
        }
        let reading = Rc::new(SuspendedRead(plan.clone()));
        let mut suspended = self.suspended.borrow_mut();
        suspended.retain(|reading| reading.strong_count() > 0);
        suspended.push(Rc::downgrade(&reading));
        Ok((Outcome::Suspended, PortalState::Suspended(Box::new((reading, executor.state, rows)))))
    }

    /// A session's own locks do not stop it, so this must.
    pub(super) fn require_unread(&self, relation: &Relation, command: &str) -> Result<()> {
        let reads = |reading: Rc<SuspendedRead>| {
            reading.0.tables.iter().any(|(r, _)| r.table.id == relation.table.id)
        };
        if !self.suspended.borrow().iter().filter_map(|reading| reading.upgrade()).any(reads) {
            return Ok(());
        }
        let message = format!(
            "cannot {command} \"{}\" because it is being used by active queries in this session",
            relation.name()
        );
        Err(Error::new(SqlState::OBJECT_IN_USE, message))
    }

    fn send_buffered(
        &self,
        mut rows: Unsent,
        tag: Tag,
        max_rows: u64,
        client: &mut dyn Client,
    ) -> Result<(Outcome, PortalState)> {
        let executor = Executor::new(self, ExecState::default());
        for sent in 0..max_rows {
            let row = match &mut rows {
                Unsent::Listed(rows) => rows.next(),
                Unsent::Queued(rows) => rows.next(&executor)?,
            };
            let Some(row) = row else {
                let outcome = Outcome::Complete(Tag { rows: tag.rows.and(Some(sent)), ..tag });
                return Ok((
                    outcome,
                    PortalState::Buffered(Unsent::Listed(Default::default()), tag),
                ));
            };
            client.row(&row)?;
        }
        Ok((Outcome::Suspended, PortalState::Buffered(rows, tag)))
    }
}

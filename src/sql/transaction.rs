//! A session's transaction: its state, its modes and its savepoints. `design/sql.md` has a table of
//! the states.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::time::SystemTime;

use super::Server;
use super::relation::Relation;
use super::roles::SessionRole;
use super::syntax::ParsedStatement;
use super::syntax::ast::{IsolationLevel, TransactionCommand, TransactionModes};
use super::types::timestamp_from;
use crate::error::{Error, Result, SqlState};
use crate::storage::{StorageHandle, TableId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum BlockState {
    #[default]
    Idle,
    /// In a transaction that the next [`TransactionBlock::sync`] ends.
    Implicit,
    /// After BEGIN.
    Open,
    /// After an error in a block with a savepoint. The work since the last savepoint is undone.
    FailedAfterSavepoint,
    /// After an error in a block without one. Its work is undone and its locks are released already.
    Failed,
}

/// What ReadyForQuery tells the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockStatus {
    Idle,
    InTransaction,
    Failed,
}

/// A stretch of a session's life. A new one begins at each savepoint, rollback and commit, so the
/// locks that were taken in the current one are still held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

struct Savepoint {
    name: String,
    /// The first epoch after it.
    epoch: Epoch,
    read_only: bool,
    /// From [`Server::mark_settings`](super::Server::mark_settings).
    settings: usize,
}

pub struct TransactionBlock {
    storage: Rc<StorageHandle>,
    server: Rc<dyn Server>,
    role: Rc<SessionRole>,
    state: Cell<BlockState>,
    pub(super) start: Cell<i64>,
    pub(super) statement_start: Cell<i64>,
    epoch: Cell<Epoch>,
    current: RefCell<Current>,
}

/// What ends with the transaction.
#[derive(Default)]
struct Current {
    read_only: bool,
    /// It has run a statement that may read or write a table, so its isolation level is settled.
    has_queried: bool,
    /// The number of statements that it has begun to execute.
    statements: u64,
    first_epoch: Epoch,
    /// Outermost first.
    savepoints: Vec<Savepoint>,
    /// The epochs that rollbacks to savepoints have undone, in order.
    undone: Vec<Range<Epoch>>,
    /// The tables of each query that it has left half read.
    suspended: Vec<Weak<[TableId]>>,
}

impl TransactionBlock {
    pub fn new(storage: Rc<StorageHandle>, server: Rc<dyn Server>, role: Rc<SessionRole>) -> Self {
        let (state, start, statement_start, epoch, current) = Default::default();
        Self { storage, server, role, state, start, statement_start, epoch, current }
    }

    fn begin_epoch(&self) -> Epoch {
        self.epoch.update(|Epoch(number)| Epoch(number + 1));
        self.epoch.get()
    }

    /// The depth of the newest savepoint of that name.
    fn depth_of(&self, name: &str) -> Result<usize> {
        let savepoints = &self.current.borrow().savepoints;
        savepoints.iter().rposition(|known| known.name == name).ok_or_else(|| {
            let message = format!("savepoint \"{name}\" does not exist");
            Error::new(SqlState::INVALID_SAVEPOINT_SPECIFICATION, message)
        })
    }

    /// Commits, unless a transaction block is open.
    pub fn sync(&self) -> Result<()> {
        if self.state.get() == BlockState::Implicit { self.commit() } else { Ok(()) }
    }

    /// Rolls back after an error, as far as the last savepoint. A block then refuses all but its
    /// end or a rollback to a savepoint.
    pub fn fail(&self) {
        let in_block = self.status() != BlockStatus::Idle;
        let innermost = self.current.borrow().savepoints.len().checked_sub(1);
        if innermost.is_some_and(|depth| self.roll_back_to(depth).is_ok()) {
            return self.state.set(BlockState::FailedAfterSavepoint);
        }
        self.roll_back();
        if in_block {
            self.state.set(BlockState::Failed);
        }
    }

    /// Rolls back whatever the client left open.
    pub fn close(&self) {
        if !matches!(self.state.get(), BlockState::Idle | BlockState::Failed) {
            self.roll_back();
        }
    }

    pub fn status(&self) -> BlockStatus {
        match self.state.get() {
            BlockState::Idle | BlockState::Implicit => BlockStatus::Idle,
            BlockState::Open => BlockStatus::InTransaction,
            BlockState::FailedAfterSavepoint | BlockState::Failed => BlockStatus::Failed,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch.get()
    }

    /// Whether `epoch` is part of the running transaction, and has not been rolled back.
    pub fn is_live(&self, epoch: Epoch) -> bool {
        let Current { undone, first_epoch, .. } = &*self.current.borrow();
        let next = undone.get(undone.partition_point(|range| range.end <= epoch));
        epoch >= *first_epoch && next.is_none_or(|range| range.start > epoch)
    }

    /// Makes sure of a transaction in which `statement` can be prepared, bound or executed.
    pub fn enter(&self, statement: &ParsedStatement) -> Result<()> {
        self.role.forget();
        let transaction = self.storage.transaction();
        transaction.set_lock_timeout(self.server.lock_timeout());
        if self.state.get() == BlockState::Idle {
            self.state.set(BlockState::Implicit);
            self.start.set(timestamp_from(SystemTime::now()));
            let defaults = self.server.transaction_defaults();
            transaction.set_repeatable_read(defaults.repeatable_read);
            self.current.borrow_mut().read_only = defaults.read_only;
        } else if self.status() == BlockStatus::Failed && !statement.runs_after_failure() {
            return Err(Error::new(
                SqlState::IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block",
            ));
        }
        Ok(())
    }

    pub fn start_statement(&self, statement: &ParsedStatement) {
        let mut current = self.current.borrow_mut();
        current.has_queried |= statement.may_use_tables();
        current.statements += 1;
        let now = || timestamp_from(SystemTime::now());
        self.statement_start.set(if current.statements == 1 { self.start.get() } else { now() });
    }

    pub fn commit(&self) -> Result<()> {
        let committed = self.storage.transaction().commit(self.server.synchronous_commit());
        self.end_transaction(committed.is_ok());
        committed
    }

    fn roll_back(&self) {
        self.storage.transaction().abort();
        self.end_transaction(false);
    }

    fn end_transaction(&self, committed: bool) {
        // A block that failed without a savepoint ended for the server then.
        if !matches!(self.state.take(), BlockState::Idle | BlockState::Failed) {
            self.server.end_transaction(committed);
        }
        self.current.replace(Current { first_epoch: self.begin_epoch(), ..Current::default() });
    }

    /// Returns the command's tag.
    pub fn control(&self, command: &TransactionCommand, in_batch: bool) -> Result<&'static str> {
        let status = self.status();
        let require_block =
            |name| if status == BlockStatus::Idle { Err(only_in_blocks(name)) } else { Ok(()) };
        match command {
            TransactionCommand::Begin { tag, modes } => {
                if self.state.replace(BlockState::Open) == BlockState::Open {
                    let message = "there is already a transaction in progress";
                    self.server.warn(SqlState::ACTIVE_SQL_TRANSACTION, message);
                }
                self.set_modes(*modes).map(|()| *tag)
            }
            TransactionCommand::Set(modes) => {
                self.warn_outside_block("SET TRANSACTION", in_batch);
                self.set_modes(*modes).map(|()| "SET")
            }
            TransactionCommand::Commit | TransactionCommand::Rollback => {
                if status == BlockStatus::Idle {
                    let message = "there is no transaction in progress";
                    self.server.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, message);
                }
                if *command == TransactionCommand::Commit && status != BlockStatus::Failed {
                    return self.commit().map(|()| "COMMIT");
                }
                self.roll_back();
                Ok("ROLLBACK")
            }
            TransactionCommand::Savepoint(name) => {
                require_block("SAVEPOINT")?;
                self.storage.transaction().make_savepoint();
                let (epoch, settings) = (self.begin_epoch(), self.server.mark_settings());
                let Current { savepoints, read_only, .. } = &mut *self.current.borrow_mut();
                savepoints.push(Savepoint {
                    name: name.clone(),
                    epoch,
                    read_only: *read_only,
                    settings,
                });
                Ok("SAVEPOINT")
            }
            TransactionCommand::Release(name) => {
                require_block("RELEASE SAVEPOINT")?;
                let depth = self.depth_of(name)?;
                self.storage.transaction().release_savepoint(depth);
                let Current { savepoints, read_only, .. } = &mut *self.current.borrow_mut();
                *read_only = savepoints[depth].read_only;
                savepoints.truncate(depth);
                Ok("RELEASE")
            }
            TransactionCommand::RollbackTo(name) => {
                require_block("ROLLBACK TO SAVEPOINT")?;
                self.roll_back_to(self.depth_of(name)?)?;
                self.state.set(BlockState::Open);
                Ok("ROLLBACK")
            }
        }
    }

    /// If this fails, the savepoints are forgotten, so that [`fail`](Self::fail) undoes everything.
    fn roll_back_to(&self, depth: usize) -> Result<()> {
        let Current { savepoints, undone, read_only, .. } = &mut *self.current.borrow_mut();
        let rolled_back = self.storage.transaction().roll_back_to_savepoint(depth);
        rolled_back.inspect_err(|_| savepoints.clear())?;
        savepoints.truncate(depth + 1);
        let Savepoint { epoch, settings, .. } = savepoints[depth];
        let earlier = undone.partition_point(|range| range.start < epoch);
        undone.truncate(earlier);
        undone.push(epoch..self.begin_epoch());
        *read_only = savepoints[depth].read_only;
        self.server.roll_back_settings(settings);
        Ok(())
    }

    pub fn set_modes(&self, modes: TransactionModes) -> Result<()> {
        let (transaction, mut current) = (self.storage.transaction(), self.current.borrow_mut());
        let repeatable = modes.isolation.map(|level| level == IsolationLevel::RepeatableRead);
        if let Some(repeatable) = repeatable.filter(|&new| new != transaction.is_repeatable_read())
        {
            let refuse = |when| {
                let message = format!("SET TRANSACTION ISOLATION LEVEL must {when}");
                Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))
            };
            if current.has_queried {
                return refuse("be called before any query");
            } else if !current.savepoints.is_empty() {
                return refuse("not be called in a subtransaction");
            }
            transaction.set_repeatable_read(repeatable);
        }
        if current.read_only
            && modes.read_only == Some(false)
            && (current.has_queried || !current.savepoints.is_empty())
        {
            let message = "transaction read-write mode must be set before any query or savepoint";
            return Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        }
        current.read_only = modes.read_only.unwrap_or(current.read_only);
        Ok(())
    }

    pub fn warn_outside_block(&self, command: &str, in_batch: bool) {
        if self.state.get() == BlockState::Implicit && !in_batch {
            let warning = only_in_blocks(command);
            self.server.warn(warning.code, &warning.message);
        }
    }

    /// For a command that no rollback could undo.
    pub fn require_own_transaction(&self, command: &str, in_batch: bool) -> Result<()> {
        let is_alone = !in_batch && self.current.borrow().statements == 1;
        if self.state.get() == BlockState::Implicit && is_alone {
            return Ok(());
        }
        let message = format!("{command} cannot run inside a transaction block");
        Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))
    }

    /// Keeps the session from dropping `tables` for as long as they are held.
    pub fn suspend_read(&self, tables: &Rc<[TableId]>) {
        let suspended = &mut self.current.borrow_mut().suspended;
        suspended.retain(|tables| tables.strong_count() > 0);
        suspended.push(Rc::downgrade(tables));
    }

    /// A session's own locks do not stop it, so this must.
    pub fn require_unread(&self, relation: &Relation, command: &str) -> Result<()> {
        let reads = |tables: Rc<[TableId]>| tables.contains(&relation.table.id);
        if !self.current.borrow().suspended.iter().filter_map(Weak::upgrade).any(reads) {
            return Ok(());
        }
        let message = format!(
            "cannot {command} \"{}\" because it is being used by active queries in this session",
            relation.name()
        );
        Err(Error::new(SqlState::OBJECT_IN_USE, message))
    }

    pub fn is_read_only(&self) -> bool {
        self.current.borrow().read_only
    }

    pub fn require_writable(&self, command: &str) -> Result<()> {
        if !self.is_read_only() {
            return Ok(());
        }
        let message = format!("cannot execute {command} in a read-only transaction");
        Err(Error::new(SqlState::READ_ONLY_SQL_TRANSACTION, message))
    }
}

fn only_in_blocks(command: &str) -> Error {
    let message = format!("{command} can only be used in transaction blocks");
    Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message)
}

//! A session's transaction: its state, its modes and its savepoints. `design/sql.md` has a table of
//! the states.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::SystemTime;

use super::Session;
use super::syntax::ParsedStatement;
use super::syntax::ast::{IsolationLevel, TransactionCommand, TransactionModes};
use super::types::timestamp_from;
use crate::error::{Error, Result, SqlState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum BlockState {
    #[default]
    Idle,
    /// In a transaction that the next [`Session::sync`] ends.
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

#[derive(Default)]
pub struct TransactionBlock {
    state: Cell<BlockState>,
    read_only: Cell<bool>,
    /// It has run a statement that may read or write a table, so its isolation level is settled.
    has_queried: Cell<bool>,
    /// The number of statements that it has begun to execute.
    statements: Cell<u64>,
    pub(super) start: Cell<i64>,
    pub(super) statement_start: Cell<i64>,
    epoch: Cell<Epoch>,
    first_epoch: Cell<Epoch>,
    /// Outermost first.
    savepoints: RefCell<Vec<Savepoint>>,
    /// The epochs that rollbacks to savepoints have undone, in order.
    undone: RefCell<Vec<Range<Epoch>>>,
}

impl TransactionBlock {
    fn begin_epoch(&self) -> Epoch {
        self.epoch.update(|Epoch(number)| Epoch(number + 1));
        self.epoch.get()
    }

    /// The depth of the newest savepoint of that name.
    fn depth_of(&self, name: &str) -> Result<usize> {
        self.savepoints.borrow().iter().rposition(|known| known.name == name).ok_or_else(|| {
            let message = format!("savepoint \"{name}\" does not exist");
            Error::new(SqlState::INVALID_SAVEPOINT_SPECIFICATION, message)
        })
    }
}

fn only_in_blocks(command: &str) -> Error {
    let message = format!("{command} can only be used in transaction blocks");
    Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message)
}

impl Session {
    /// Commits, unless a transaction block is open.
    pub fn sync(&self) -> Result<()> {
        if self.block.state.get() == BlockState::Implicit { self.commit() } else { Ok(()) }
    }

    /// Rolls back after an error, as far as the last savepoint. A block then refuses all but its
    /// end or a rollback to a savepoint.
    pub fn fail(&self) {
        let in_block = self.status() != BlockStatus::Idle;
        let innermost = self.block.savepoints.borrow().len().checked_sub(1);
        if innermost.is_some_and(|depth| self.roll_back_to(depth).is_ok()) {
            return self.block.state.set(BlockState::FailedAfterSavepoint);
        }
        self.roll_back();
        if in_block {
            self.block.state.set(BlockState::Failed);
        }
    }

    /// Rolls back whatever the client left open.
    pub fn close(&self) {
        if !matches!(self.block.state.get(), BlockState::Idle | BlockState::Failed) {
            self.roll_back();
        }
    }

    pub fn status(&self) -> BlockStatus {
        match self.block.state.get() {
            BlockState::Idle | BlockState::Implicit => BlockStatus::Idle,
            BlockState::Open => BlockStatus::InTransaction,
            BlockState::FailedAfterSavepoint | BlockState::Failed => BlockStatus::Failed,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.block.epoch.get()
    }

    /// Whether `epoch` is part of the running transaction, and has not been rolled back.
    pub fn is_live(&self, epoch: Epoch) -> bool {
        let undone = self.block.undone.borrow();
        let next = undone.get(undone.partition_point(|range| range.end <= epoch));
        epoch >= self.block.first_epoch.get() && next.is_none_or(|range| range.start > epoch)
    }

    /// Makes sure of a transaction in which `statement` can be prepared, bound or executed.
    pub(super) fn enter(&self, statement: &ParsedStatement) -> Result<()> {
        self.forget_caller();
        let transaction = self.storage().transaction();
        transaction.set_lock_timeout(self.server().lock_timeout());
        if self.block.state.get() == BlockState::Idle {
            self.block.state.set(BlockState::Implicit);
            self.block.start.set(timestamp_from(SystemTime::now()));
            transaction.set_repeatable_read(self.server().defaults_to_repeatable_read());
        } else if self.status() == BlockStatus::Failed && !statement.runs_after_failure() {
            return Err(Error::new(
                SqlState::IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block",
            ));
        }
        Ok(())
    }

    pub(super) fn start_statement(&self, statement: &ParsedStatement) {
        let block = &self.block;
        block.has_queried.update(|before| before || statement.may_use_tables());
        let is_first = block.statements.replace(block.statements.get() + 1) == 0;
        let now = || timestamp_from(SystemTime::now());
        block.statement_start.set(if is_first { block.start.get() } else { now() });
    }

    pub(super) fn commit(&self) -> Result<()> {
        let committed = self.storage().transaction().commit(self.server().synchronous_commit());
        self.end_transaction(committed.is_ok());
        committed
    }

    fn roll_back(&self) {
        self.storage().transaction().abort();
        self.end_transaction(false);
    }

    fn end_transaction(&self, committed: bool) {
        let block = &self.block;
        // A block that failed without a savepoint ended for the server then.
        if !matches!(block.state.take(), BlockState::Idle | BlockState::Failed) {
            self.server().end_transaction(committed);
        }
        block.read_only.set(false);
        block.has_queried.set(false);
        block.statements.set(0);
        block.first_epoch.set(block.begin_epoch());
        block.savepoints.take();
        block.undone.take();
        self.suspended.borrow_mut().clear();
    }

    /// Returns the command's tag.
    pub(super) fn control(
        &self,
        command: &TransactionCommand,
        in_batch: bool,
    ) -> Result<&'static str> {
        let (block, status) = (&self.block, self.status());
        let require_block =
            |name| if status == BlockStatus::Idle { Err(only_in_blocks(name)) } else { Ok(()) };
        match command {
            TransactionCommand::Begin { tag, modes } => {
                if block.state.replace(BlockState::Open) == BlockState::Open {
                    let message = "there is already a transaction in progress";
                    self.warn(SqlState::ACTIVE_SQL_TRANSACTION, message);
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
                    self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, message);
                }
                if *command == TransactionCommand::Commit && status != BlockStatus::Failed {
                    return self.commit().map(|()| "COMMIT");
                }
                self.roll_back();
                Ok("ROLLBACK")
            }
            TransactionCommand::Savepoint(name) => {
                require_block("SAVEPOINT")?;
                self.storage().transaction().make_savepoint();
                block.savepoints.borrow_mut().push(Savepoint {
                    name: name.clone(),
                    epoch: block.begin_epoch(),
                    read_only: block.read_only.get(),
                    settings: self.server().mark_settings(),
                });
                Ok("SAVEPOINT")
            }
            TransactionCommand::Release(name) => {
                require_block("RELEASE SAVEPOINT")?;
                let depth = block.depth_of(name)?;
                self.storage().transaction().release_savepoint(depth);
                let mut savepoints = block.savepoints.borrow_mut();
                block.read_only.set(savepoints[depth].read_only);
                savepoints.truncate(depth);
                Ok("RELEASE")
            }
            TransactionCommand::RollbackTo(name) => {
                require_block("ROLLBACK TO SAVEPOINT")?;
                self.roll_back_to(block.depth_of(name)?)?;
                block.state.set(BlockState::Open);
                Ok("ROLLBACK")
            }
        }
    }

    /// If this fails, the savepoints are forgotten, so that [`fail`](Self::fail) undoes everything.
    fn roll_back_to(&self, depth: usize) -> Result<()> {
        let (mut savepoints, mut undone) =
            (self.block.savepoints.borrow_mut(), self.block.undone.borrow_mut());
        let rolled_back = self.storage().transaction().roll_back_to_savepoint(depth);
        rolled_back.inspect_err(|_| savepoints.clear())?;
        savepoints.truncate(depth + 1);
        let Savepoint { epoch, read_only, settings, .. } = savepoints[depth];
        let earlier = undone.partition_point(|range| range.start < epoch);
        undone.truncate(earlier);
        undone.push(epoch..self.block.begin_epoch());
        self.block.read_only.set(read_only);
        self.server().roll_back_settings(settings);
        Ok(())
    }

    pub(super) fn set_modes(&self, modes: TransactionModes) -> Result<()> {
        let (block, transaction) = (&self.block, self.storage().transaction());
        let repeatable = modes.isolation.map(|level| level == IsolationLevel::RepeatableRead);
        if let Some(repeatable) = repeatable.filter(|&new| new != transaction.is_repeatable_read())
        {
            let refuse = |when| {
                let message = format!("SET TRANSACTION ISOLATION LEVEL must {when}");
                Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))
            };
            if block.has_queried.get() {
                return refuse("be called before any query");
            } else if !block.savepoints.borrow().is_empty() {
                return refuse("not be called in a subtransaction");
            }
            transaction.set_repeatable_read(repeatable);
        }
        block.read_only.update(|old| modes.read_only.unwrap_or(old));
        Ok(())
    }

    pub(super) fn warn_outside_block(&self, command: &str, in_batch: bool) {
        if self.block.state.get() == BlockState::Implicit && !in_batch {
            let warning = only_in_blocks(command);
            self.warn(warning.code, &warning.message);
        }
    }

    /// For a command that no rollback could undo.
    pub(super) fn require_own_transaction(&self, command: &str, in_batch: bool) -> Result<()> {
        let block = &self.block;
        if block.state.get() == BlockState::Implicit && !in_batch && block.statements.get() == 1 {
            return Ok(());
        }
        let message = format!("{command} cannot run inside a transaction block");
        Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.block.read_only.get()
    }

    pub(super) fn require_writable(&self, command: &str) -> Result<()> {
        if !self.is_read_only() {
            return Ok(());
        }
        let message = format!("cannot execute {command} in a read-only transaction");
        Err(Error::new(SqlState::READ_ONLY_SQL_TRANSACTION, message))
    }
}

//! A session: who is connected, and the state of its transaction.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::SystemTime;

use super::exec::SpillSpace;
use super::host::{Host, HostFunction, HostView, Severity};
use super::pg_catalog;
use super::planner::StatisticsCache;
use super::portal::Reading;
use super::relation::Relation;
use super::roles::{Role, Roles};
use super::syntax::ast::Transaction;
use super::syntax::{self, Statement};
use super::types::{Context, RelationNames, TimeZone, timestamp_from};
use crate::error::{Error, Result, SqlState};
use crate::storage::{StorageHandle, Table, TableLockMode};

pub struct Session {
    storage: Rc<StorageHandle>,
    host: Rc<dyn Host>,
    /// The role as it was at login.
    role: Role,
    /// The role as it is now, once this statement has looked.
    caller: RefCell<Option<Rc<Role>>>,
    state: Cell<State>,
    read_only: Cell<bool>,
    /// The number of statements that this transaction has begun to execute.
    statements: Cell<u64>,
    transaction_number: Cell<u64>,
    transaction_start: Cell<i64>,
    statement_start: Cell<i64>,
    pub(super) recent_relations: RefCell<VecDeque<Rc<Relation>>>,
    /// The queries that this transaction has left half read.
    pub(super) suspended: RefCell<Vec<Weak<Reading>>>,
    pub(super) statistics: StatisticsCache,
    pub(super) spill_space: SpillSpace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Idle,
    /// In a transaction that the next [`Session::sync`] ends.
    Implicit,
    /// After BEGIN.
    Block,
    /// After an error in a block. Its work is undone and its locks are released already.
    Failed,
}

/// What ReadyForQuery tells the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Idle,
    InTransaction,
    Failed,
}

impl Session {
    pub fn new(storage: Rc<StorageHandle>, host: Rc<dyn Host>, role: Role) -> Self {
        Self {
            storage,
            host,
            role,
            caller: RefCell::default(),
            state: Cell::new(State::Idle),
            read_only: Cell::default(),
            statements: Cell::default(),
            transaction_number: Cell::default(),
            transaction_start: Cell::default(),
            statement_start: Cell::default(),
            recent_relations: RefCell::default(),
            suspended: RefCell::default(),
            statistics: StatisticsCache::default(),
            spill_space: SpillSpace::default(),
        }
    }

    pub fn parse(&self, text: &str) -> Result<Vec<Statement>> {
        syntax::parse(text, &|| self.host.check_interrupts())
    }

    /// Commits, unless a transaction block is open.
    pub fn sync(&self) -> Result<()> {
        if self.state.get() == State::Implicit { self.commit() } else { Ok(()) }
    }

    /// Rolls back after an error. A block then refuses all but its end.
    pub fn fail(&self) {
        let in_block = matches!(self.state.get(), State::Block | State::Failed);
        self.roll_back();
        if in_block {
            self.state.set(State::Failed);
        }
    }

    /// Rolls back whatever the client left open.
    pub fn close(&self) {
        if matches!(self.state.get(), State::Implicit | State::Block) {
            self.roll_back();
        }
    }

    pub fn status(&self) -> Status {
        match self.state.get() {
            State::Idle | State::Implicit => Status::Idle,
            State::Block => Status::InTransaction,
            State::Failed => Status::Failed,
        }
    }

    /// Changes when a transaction ends, and its portals with it.
    pub fn transaction_number(&self) -> u64 {
        self.transaction_number.get()
    }

    pub fn context(&self) -> &dyn Context {
        self
    }

    pub(super) fn storage(&self) -> &StorageHandle {
        &self.storage
    }

    pub(super) fn host(&self) -> &dyn Host {
        &*self.host
    }

    pub(super) fn host_view(&self, name: &str) -> Option<HostView> {
        Rc::clone(&self.host).view(name)
    }

    pub(super) fn host_functions(&self, name: &str) -> Vec<HostFunction> {
        Rc::clone(&self.host).functions(name)
    }

    pub(super) fn role_oid(&self) -> u32 {
        self.role.oid
    }

    pub(super) fn roles(&self) -> Result<Vec<Role>> {
        Roles::open(&self.storage, TableLockMode::Read)?.all()
    }

    /// The session's role as the catalog has it now, so that ALTER ROLE and DROP ROLE reach open
    /// sessions. A role that works on its own tables never needs this.
    pub(super) fn caller(&self) -> Result<Rc<Role>> {
        if let Some(caller) = &*self.caller.borrow() {
            return Ok(caller.clone());
        }
        let dropped = || Role { superuser: false, can_login: false, ..self.role.clone() };
        let current = match self.role.oid {
            // It cannot lose its rights. Not reading a page for it keeps the monitoring views
            // within reach when the pool or the disk is in trouble.
            super::roles::FIRST_SUPERUSER => self.role.clone(),
            oid => {
                let roles = Roles::open(&self.storage, TableLockMode::Read)?;
                roles.find(|role| role.oid == oid)?.unwrap_or_else(dropped)
            }
        };
        Ok(self.caller.borrow_mut().insert(Rc::new(current)).clone())
    }

    /// `action` completes "permission denied to".
    pub(super) fn require_superuser(&self, action: &str) -> Result<()> {
        if self.caller()?.superuser {
            return Ok(());
        }
        Err(Error::needs_superuser(format_args!("to {action}")))
    }

    pub(super) fn notice(&self, code: SqlState, message: impl Into<String>) {
        self.host.notice(Severity::Notice, Error::new(code, message));
    }

    pub(super) fn warn(&self, code: SqlState, message: impl Into<String>) {
        self.host.notice(Severity::Warning, Error::new(code, message));
    }

    /// Makes sure of a transaction in which `statement` can be prepared, bound or executed.
    pub(super) fn enter(&self, statement: &Statement) -> Result<()> {
        self.caller.take();
        match self.state.get() {
            State::Idle => {
                self.state.set(State::Implicit);
                self.transaction_start.set(timestamp_from(SystemTime::now()));
                Ok(())
            }
            State::Failed if !statement.ends_transaction() => Err(Error::new(
                SqlState::IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn start_statement(&self) {
        let is_first = self.statements.replace(self.statements.get() + 1) == 0;
        let now = || timestamp_from(SystemTime::now());
        self.statement_start.set(if is_first { self.transaction_start.get() } else { now() });
    }

    pub(super) fn commit(&self) -> Result<()> {
        let committed = self.storage.transaction().commit(self.host.synchronous_commit());
        self.end_transaction(committed.is_ok());
        committed
    }

    fn roll_back(&self) {
        self.storage.transaction().abort();
        self.end_transaction(false);
    }

    fn end_transaction(&self, committed: bool) {
        // A failed block ended for the host when it failed.
        if matches!(self.state.replace(State::Idle), State::Implicit | State::Block) {
            self.host.end_transaction(committed);
        }
        self.read_only.set(false);
        self.statements.set(0);
        self.transaction_number.set(self.transaction_number.get() + 1);
        self.suspended.borrow_mut().clear();
    }

    /// Runs BEGIN, COMMIT, ROLLBACK or SET TRANSACTION, and returns its tag.
    pub(super) fn control(&self, command: Transaction, in_batch: bool) -> Result<&'static str> {
        let state = self.state.get();
        match command {
            Transaction::Begin { tag, read_only } => {
                if self.state.replace(State::Block) == State::Block {
                    let message = "there is already a transaction in progress";
                    self.warn(SqlState::ACTIVE_SQL_TRANSACTION, message);
                }
                self.read_only.set(read_only.unwrap_or(self.read_only.get()));
                Ok(tag)
            }
            Transaction::Set { read_only } => {
                self.warn_outside_block("SET TRANSACTION", in_batch);
                self.read_only.set(read_only.unwrap_or(self.read_only.get()));
                Ok("SET")
            }
            Transaction::Commit | Transaction::Rollback => {
                if state == State::Implicit {
                    self.warn(
                        SqlState::NO_ACTIVE_SQL_TRANSACTION,
                        "there is no transaction in progress",
                    );
                }
                if command == Transaction::Commit && state != State::Failed {
                    return self.commit().map(|()| "COMMIT");
                }
                self.roll_back();
                Ok("ROLLBACK")
            }
        }
    }

    pub(super) fn warn_outside_block(&self, command: &str, in_batch: bool) {
        if self.state.get() == State::Implicit && !in_batch {
            let message = format!("{command} can only be used in transaction blocks");
            self.warn(SqlState::NO_ACTIVE_SQL_TRANSACTION, message);
        }
    }

    /// For a command that no rollback could undo.
    pub(super) fn require_own_transaction(&self, command: &str, in_batch: bool) -> Result<()> {
        if self.state.get() == State::Implicit && !in_batch && self.statements.get() == 1 {
            return Ok(());
        }
        let message = format!("{command} cannot run inside a transaction block");
        Err(Error::new(SqlState::ACTIVE_SQL_TRANSACTION, message))
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.read_only.get()
    }

    pub(super) fn require_writable(&self, command: &str) -> Result<()> {
        if !self.read_only.get() {
            return Ok(());
        }
        let message = format!("cannot execute {command} in a read-only transaction");
        Err(Error::new(SqlState::READ_ONLY_SQL_TRANSACTION, message))
    }
}

impl Context for Session {
    fn check_interrupts(&self) -> Result<()> {
        self.host.check_interrupts()
    }

    fn time_zone(&self) -> TimeZone {
        self.host.time_zone()
    }

    fn transaction_start(&self) -> i64 {
        self.transaction_start.get()
    }

    fn statement_start(&self) -> i64 {
        self.statement_start.get()
    }

    fn user(&self) -> String {
        self.role.name.clone()
    }

    fn relation_names(&self) -> Option<&dyn RelationNames> {
        Some(self)
    }
}

impl RelationNames for Session {
    fn relation_oid(&self, name: &str) -> Result<Option<u32>> {
        if let Some(oid) = pg_catalog::builtin_oid(self, name) {
            return Ok(Some(oid));
        }
        let tables = self.storage.catalog().tables()?;
        Ok(oids_and_names(&tables).find(|known| known.1 == name).map(|known| known.0))
    }

    fn relation_name(&self, oid: u32) -> Option<String> {
        if let Some(name) = pg_catalog::builtin_name(self, oid) {
            return Some(name.to_owned());
        }
        let tables = self.storage.catalog().tables().ok()?;
        oids_and_names(&tables).find(|known| known.0 == oid).map(|known| known.1.to_owned())
    }
}

/// Those of the tables and of their indexes.
fn oids_and_names(tables: &[Rc<Table>]) -> impl Iterator<Item = (u32, &str)> {
    tables.iter().flat_map(|table| {
        let indexes = table.indexes.iter().map(|index| (index.id, index.name.as_str()));
        indexes.chain([(table.id, table.name.as_str())])
    })
}

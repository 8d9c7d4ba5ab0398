//! A session: who is connected, and what it keeps between statements.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::exec::SpillSpace;
use super::interface::{NoticeLevel, Server, ServerFunction, ServerView};
use super::pg_catalog;
use super::planner::StatisticsCache;
use super::portal::SuspendedRead;
use super::relation::Relation;
use super::roles::{Role, Roles};
use super::sequence::SequenceHistory;
use super::syntax::{self, ParsedStatement};
use super::transaction::TransactionBlock;
use super::types::{Context, RelationNames, TimeZone};
use crate::error::{Error, Result, SqlState};
use crate::storage::{StorageHandle, Table, TableLockMode};

pub struct Session {
    storage: Rc<StorageHandle>,
    server: Rc<dyn Server>,
    /// The role as it was at login.
    role: Role,
    /// The role as it is now, once this statement has looked.
    caller: RefCell<Option<Rc<Role>>>,
    pub(super) block: TransactionBlock,
    pub(super) recent_relations: RefCell<VecDeque<Rc<Relation>>>,
    /// The queries that this transaction has left half read.
    pub(super) suspended: RefCell<Vec<Weak<SuspendedRead>>>,
    pub(super) statistics: StatisticsCache,
    pub(super) spill_space: SpillSpace,
    pub(super) sequence_history: SequenceHistory,
}

impl Session {
    pub fn new(storage: Rc<StorageHandle>, server: Rc<dyn Server>, role: Role) -> Self {
        Self {
            storage,
            server,
            role,
            caller: RefCell::default(),
            block: TransactionBlock::default(),
            recent_relations: RefCell::default(),
            suspended: RefCell::default(),
            statistics: StatisticsCache::default(),
            spill_space: SpillSpace::default(),
            sequence_history: SequenceHistory::default(),
        }
    }

    pub fn parse(&self, text: &str) -> Result<Vec<ParsedStatement>> {
        syntax::parse(text, &|| self.server.check_interrupts())
    }

    pub fn context(&self) -> &dyn Context {
        self
    }

    pub(super) fn storage(&self) -> &StorageHandle {
        &self.storage
    }

    pub(super) fn server(&self) -> &dyn Server {
        &*self.server
    }

    pub(super) fn server_view(&self, name: &str) -> Option<ServerView> {
        Rc::clone(&self.server).view(name)
    }

    pub(super) fn server_functions(&self, name: &str) -> Vec<ServerFunction> {
        Rc::clone(&self.server).functions(name)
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

    pub(super) fn forget_caller(&self) {
        self.caller.take();
    }

    /// `action` completes "permission denied to".
    pub(super) fn require_superuser(&self, action: &str) -> Result<()> {
        if self.caller()?.superuser {
            return Ok(());
        }
        Err(Error::needs_superuser(format_args!("to {action}")))
    }

    pub(super) fn notice(&self, code: SqlState, message: impl Into<String>) {
        self.server.notice(NoticeLevel::Notice, Error::new(code, message));
    }

    pub(super) fn warn(&self, code: SqlState, message: impl Into<String>) {
        self.server.notice(NoticeLevel::Warning, Error::new(code, message));
    }
}

impl Context for Session {
    fn check_interrupts(&self) -> Result<()> {
        self.server.check_interrupts()
    }

    fn time_zone(&self) -> TimeZone {
        self.server.time_zone()
    }

    fn transaction_start(&self) -> i64 {
        self.block.start.get()
    }

    fn statement_start(&self) -> i64 {
        self.block.statement_start.get()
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
        let Some(table) = self.storage.catalog().table_with_name(name)? else { return Ok(None) };
        Ok(oids_and_names(&table).find(|known| known.1 == name).map(|known| known.0))
    }

    fn relation_name(&self, oid: u32) -> Option<String> {
        if let Some(name) = pg_catalog::builtin_name(self, oid) {
            return Some(name.to_owned());
        }
        let table = self.storage.catalog().table_with_id(oid).ok()??;
        oids_and_names(&table).find(|known| known.0 == oid).map(|known| known.1.to_owned())
    }
}

/// Those of the table and of its indexes.
fn oids_and_names(table: &Table) -> impl Iterator<Item = (u32, &str)> {
    let indexes = table.indexes.iter().map(|index| (index.id, index.name.as_str()));
    indexes.chain([(table.id, table.name.as_str())])
}

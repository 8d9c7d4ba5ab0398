//! A session: the parts that one client keeps between statements.

use std::rc::Rc;

use super::exec::SpillSpace;
use super::interface::Server;
use super::planner::StatisticsCache;
use super::relation::Relations;
use super::roles::{Role, SessionRole};
use super::sequence::SequenceHistory;
use super::syntax::{self, ParsedStatement};
use super::transaction::TransactionBlock;
use super::types::{Context, Formats, RelationNames, TimeZone};
use crate::error::Result;
use crate::storage::StorageHandle;

/// No part knows the session. Code that needs only some of them is passed those.
pub struct Session {
    pub(super) storage: Rc<StorageHandle>,
    pub(super) server: Rc<dyn Server>,
    pub(super) role: Rc<SessionRole>,
    pub block: TransactionBlock,
    pub(super) relations: Relations,
    pub(super) statistics: StatisticsCache,
    pub(super) spill_space: SpillSpace,
    pub(super) sequence_history: SequenceHistory,
}

impl Session {
    pub fn new(storage: Rc<StorageHandle>, server: Rc<dyn Server>, role: Role) -> Self {
        let role = Rc::new(SessionRole::new(storage.clone(), role));
        let block = TransactionBlock::new(storage.clone(), server.clone(), role.clone());
        let relations = Relations::new(storage.clone(), server.clone(), role.clone());
        let (statistics, spill_space, sequence_history) = Default::default();
        Self { storage, server, role, block, relations, statistics, spill_space, sequence_history }
    }

    pub fn parse(&self, text: &str) -> Result<Vec<ParsedStatement>> {
        syntax::parse(text, &|| self.server.check_interrupts())
    }
}

impl Context for Session {
    fn check_interrupts(&self) -> Result<()> {
        self.server.check_interrupts()
    }

    fn time_zone(&self) -> TimeZone {
        self.server.time_zone()
    }

    fn formats(&self) -> Formats {
        self.server.formats()
    }

    fn transaction_start(&self) -> i64 {
        self.block.start.get()
    }

    fn statement_start(&self) -> i64 {
        self.block.statement_start.get()
    }

    fn user(&self) -> String {
        self.role.name().to_owned()
    }

    fn relation_names(&self) -> Option<&dyn RelationNames> {
        Some(&self.relations)
    }
}

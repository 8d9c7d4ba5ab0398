//! Transaction control: blocks, their modes, and savepoints.

use super::ast::{IsolationLevel, TransactionCommand, TransactionModes};
use super::parser::Parser;
use crate::error::Result;

impl Parser<'_> {
    pub fn transaction(&mut self) -> Result<TransactionCommand> {
        let word = self.advance();
        match word {
            "savepoint" => return self.identifier().map(TransactionCommand::Savepoint),
            "release" => return self.savepoint_name().map(TransactionCommand::Release),
            "start" => self.expect("transaction")?,
            _ => drop(self.eat("work") || self.eat("transaction")),
        }
        if matches!(word, "begin" | "start") {
            let tag = if word == "begin" { "BEGIN" } else { "START TRANSACTION" };
            return Ok(TransactionCommand::Begin { tag, modes: self.transaction_modes()? });
        }
        if word == "rollback" && self.eat("to") {
            return self.savepoint_name().map(TransactionCommand::RollbackTo);
        }
        self.eat_all(&["and", "no", "chain"]);
        self.refuse("and", "AND CHAIN")?;
        self.refuse("prepared", "two-phase commit")?;
        Ok(if matches!(word, "commit" | "end") {
            TransactionCommand::Commit
        } else {
            TransactionCommand::Rollback
        })
    }

    /// The word SAVEPOINT before it is optional, and may be the name itself.
    fn savepoint_name(&mut self) -> Result<String> {
        if self.eat("savepoint") && self.at_statement_end() {
            return Ok("savepoint".to_owned());
        }
        self.identifier()
    }

    pub fn transaction_modes(&mut self) -> Result<TransactionModes> {
        let mut modes = TransactionModes::default();
        while !self.at_statement_end() {
            if self.eat_all(&["isolation", "level"]) {
                modes.isolation = Some(self.isolation_level()?);
            } else if self.eat_all(&["read", "only"]) {
                modes.read_only = Some(true);
            } else if self.eat_all(&["read", "write"]) {
                modes.read_only = Some(false);
            } else if !self.eat_all(&["not", "deferrable"]) {
                self.refuse_words("a transaction with", &["deferrable", "snapshot"])?;
                return Err(self.unexpected());
            }
            self.eat(",");
        }
        Ok(modes)
    }

    fn isolation_level(&mut self) -> Result<IsolationLevel> {
        self.refuse("serializable", "isolation level SERIALIZABLE")?;
        if self.eat_all(&["repeatable", "read"]) {
            return Ok(IsolationLevel::RepeatableRead);
        }
        self.expect("read")?;
        // PostgreSQL too runs READ UNCOMMITTED as READ COMMITTED.
        if !self.eat("uncommitted") {
            self.expect("committed")?;
        }
        Ok(IsolationLevel::ReadCommitted)
    }
}

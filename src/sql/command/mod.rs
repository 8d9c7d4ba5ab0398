//! The statements that have no plan.

mod comment;
mod constraint;
mod copy;
mod ddl;
mod drop;
mod role;
mod sequence;
mod table;

use super::Session;
use super::interface::{Client, Shown};
use super::portal::Tag;
use super::relation::Use;
use super::syntax::ParsedStatement;
use super::syntax::ast::{self, Discard, Setting};
use super::types::Value;
use crate::error::{Error, Result, SqlState};

/// The one setting that is the session's state and not the server's.
const READ_ONLY: &str = "transaction_read_only";

/// PostgreSQL's extensions whose functions and views are always there.
const BUILT_IN_EXTENSIONS: [&str; 3] = ["pg_buffercache", "pg_prewarm", "pg_elasticbuf"];

/// Scripts create an extension before they use it, with or without IF NOT EXISTS, so both succeed.
fn require_built_in(extension: &str) -> Result<()> {
    if BUILT_IN_EXTENSIONS.contains(&extension) {
        return Ok(());
    }
    Err(Error::unsupported(format_args!("extension \"{extension}\""))
        .with_hint(format!("These are built in: {}.", BUILT_IN_EXTENSIONS.join(", "))))
}

impl Session {
    /// What SHOW returns goes to `rows`.
    pub(super) fn run_command(
        &self,
        statement: &ParsedStatement,
        client: &mut dyn Client,
        rows: &mut Vec<Vec<Value>>,
    ) -> Result<Tag> {
        let in_batch = statement.in_batch;
        let tag = match &statement.body {
            ast::Statement::Copy(copy) => {
                return Ok(Tag::counted("COPY", self.copy(copy, client)?));
            }
            ast::Statement::Transaction(command) => self.control(command, in_batch)?,
            ast::Statement::Ddl(ddl) => return self.define(ddl),
            ast::Statement::Role(change) => self.change_role(change)?,
            ast::Statement::Setting(setting) => self.change_setting(setting, in_batch)?,
            ast::Statement::Show(Some(name)) => {
                rows.push(vec![self.show(name)?.value.into()]);
                "SHOW"
            }
            ast::Statement::Show(None) => {
                let row =
                    |shown: Shown| [shown.name, shown.value, shown.description].map(Value::from);
                let all = self.server().show_all(&*self.caller()?);
                rows.extend(all.into_iter().map(|shown| row(shown).to_vec()));
                "SHOW"
            }
            ast::Statement::Vacuum { tables, reclaim: true } => {
                self.require_own_transaction("VACUUM", in_batch)?;
                self.statistics.clear();
                self.vacuum(tables).map(|()| "VACUUM")?
            }
            // The planner samples a table again when it next needs to.
            ast::Statement::Vacuum { tables, reclaim: false } => {
                tables.iter().try_for_each(|name| self.open_relation(name, Use::Read).map(drop))?;
                self.statistics.clear();
                "ANALYZE"
            }
            ast::Statement::Checkpoint => {
                self.require_superuser("execute CHECKPOINT command")?;
                self.storage().checkpoints().request().map(|()| "CHECKPOINT")?
            }
            ast::Statement::Deallocate(name) => {
                client.deallocate(name.as_deref())?;
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            ast::Statement::Discard(what) => self.discard(*what, in_batch, client)?,
            ast::Statement::CreateExtension(name) => {
                require_built_in(name).map(|()| "CREATE EXTENSION")?
            }
            ast::Statement::DropExtension(name) => {
                require_built_in(name)?;
                let message = format!("extension \"{name}\" is built in, and stays");
                self.notice(SqlState::SUCCESSFUL_COMPLETION, message);
                "DROP EXTENSION"
            }
            ast::Statement::Query(_) | ast::Statement::Explain(..) => {
                unreachable!("these are planned")
            }
        };
        Ok(Tag::plain(tag))
    }

    fn discard(
        &self,
        what: Discard,
        in_batch: bool,
        client: &mut dyn Client,
    ) -> Result<&'static str> {
        Ok(match what {
            Discard::All => {
                self.require_own_transaction("DISCARD ALL", in_batch)?;
                client.deallocate(None)?;
                self.server().reset_all();
                self.sequence_history.clear();
                // An error later in a pipeline must not bring the last client's settings back.
                self.commit().map(|()| "DISCARD ALL")?
            }
            // A plan is checked against the catalog before each use.
            Discard::Plans => "DISCARD PLANS",
            Discard::Sequences => {
                self.sequence_history.clear();
                "DISCARD SEQUENCES"
            }
            Discard::Temporary => "DISCARD TEMP",
        })
    }

    pub(super) fn show(&self, name: &str) -> Result<Shown> {
        if name != READ_ONLY {
            return self.server().show(name, &*self.caller()?);
        }
        let value = if self.is_read_only() { "on" } else { "off" }.to_owned();
        Ok(Shown { name: name.to_owned(), value, description: String::new() })
    }

    fn change_setting(&self, setting: &Setting, in_batch: bool) -> Result<&'static str> {
        let server = self.server();
        match setting {
            Setting::Set { name, .. } if name == READ_ONLY => {
                Err(Error::unsupported("SET transaction_read_only")
                    .with_hint("Use SET TRANSACTION."))
            }
            Setting::Set { name, value: Some(value), .. } if name == "transaction_isolation" => {
                let levels =
                    [ast::IsolationLevel::ReadCommitted, ast::IsolationLevel::RepeatableRead];
                let isolation = levels.into_iter().find(|l| l.name().eq_ignore_ascii_case(value));
                if isolation.is_none() {
                    let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
                    return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                        .with_hint("Available values: read committed, repeatable read."));
                }
                self.set_modes(ast::TransactionModes { isolation, read_only: None }).map(|()| "SET")
            }
            Setting::Set { name, value, local } => {
                if *local {
                    self.warn_outside_block("SET LOCAL", in_batch);
                }
                server.set(name, value.as_deref(), *local, &*self.caller()?).map(|()| "SET")
            }
            Setting::Reset(Some(name)) => {
                server.set(name, None, false, &*self.caller()?).map(|()| "RESET")
            }
            Setting::Reset(None) => {
                server.reset_all();
                Ok("RESET")
            }
            Setting::AlterSystem { name, value } => {
                self.require_own_transaction("ALTER SYSTEM", in_batch)?;
                self.require_superuser("execute ALTER SYSTEM")?;
                server.alter_system(name.as_deref(), value.as_deref())?;
                self.commit().map(|()| "ALTER SYSTEM")
            }
        }
    }

    /// Each table gets a transaction of its own, so that only one is locked at a time.
    fn vacuum(&self, names: &[ast::Name]) -> Result<()> {
        let storage = self.storage();
        let mut ids = Vec::new();
        for name in names {
            match self.open_relation(name, Use::Read) {
                Ok(relation) => ids.push(relation.table.id),
                Err(error) if error.code == SqlState::INSUFFICIENT_PRIVILEGE => {
                    let message =
                        format!("permission denied to vacuum \"{}\", skipping it", name.name);
                    self.warn(SqlState::WARNING, message);
                }
                Err(error) => return Err(error),
            }
        }
        if names.is_empty() {
            let relations = self.relations()?;
            let allowed = relations.iter().filter(|r| self.check_access(r, Use::Vacuum).is_ok());
            ids.extend(allowed.map(|relation| relation.table.id));
        }
        for id in ids {
            storage.transaction().commit(false)?;
            if let Some(table) = storage.catalog().open_table_by_id(id, Use::Vacuum.lock_mode())? {
                storage.vacuum().run(&table)?;
            }
        }
        self.commit()
    }
}

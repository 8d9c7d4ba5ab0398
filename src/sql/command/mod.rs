//! The statements that have no plan.

mod comment;
mod constraint;
mod copy;
mod ddl;
mod drop;
mod role;
mod sequence;
mod table;

use self::ddl::define;
use self::role::change_role;
use super::Session;
use super::interface::{Client, Shown};
use super::portal::Tag;
use super::relation::Use;
use super::syntax::ParsedStatement;
use super::syntax::ast::{self, Discard, Setting};
use super::types::{Context, Type, Value};
use crate::error::{Error, Result, SqlState};

/// These two settings are the transaction's state and not the server's.
const ISOLATION: &str = "transaction_isolation";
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

/// What SHOW returns goes to `rows`.
pub fn run_command(
    session: &Session,
    statement: &ParsedStatement,
    client: &mut dyn Client,
    rows: &mut Vec<Vec<Value>>,
) -> Result<Tag> {
    let in_batch = statement.in_batch;
    let tag = match &statement.body {
        ast::Statement::Copy(copy) => {
            return Ok(Tag::counted("COPY", copy::copy(session, copy, client)?));
        }
        ast::Statement::Transaction(command) => session.block.control(command, in_batch)?,
        ast::Statement::Ddl(ddl) => return define(session, ddl),
        ast::Statement::Role(change) => change_role(session, change)?,
        ast::Statement::Setting(setting) => change_setting(session, setting, in_batch)?,
        ast::Statement::Show(Some(name)) => {
            rows.push(vec![show(session, name)?.value.into()]);
            "SHOW"
        }
        ast::Statement::Show(None) => {
            let row = |shown: Shown| [shown.name, shown.value, shown.description].map(Value::from);
            let all = session.server.show_all(&*session.role.current()?);
            rows.extend(all.into_iter().map(|shown| row(shown).to_vec()));
            "SHOW"
        }
        ast::Statement::Vacuum { tables, reclaim: true } => {
            session.block.require_own_transaction("VACUUM", in_batch)?;
            session.statistics.clear();
            vacuum(session, tables).map(|()| "VACUUM")?
        }
        // The planner samples a table again when it next needs to.
        ast::Statement::Vacuum { tables, reclaim: false } => {
            tables.iter().try_for_each(|name| session.relations.open(name, Use::Read).map(drop))?;
            session.statistics.clear();
            "ANALYZE"
        }
        ast::Statement::Checkpoint => {
            session.role.require_superuser("execute CHECKPOINT command")?;
            session.storage.checkpoints().request().map(|()| "CHECKPOINT")?
        }
        ast::Statement::Deallocate(name) => {
            client.deallocate(name.as_deref())?;
            if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
        }
        ast::Statement::Discard(what) => discard(session, *what, in_batch, client)?,
        ast::Statement::CreateExtension(name) => {
            require_built_in(name).map(|()| "CREATE EXTENSION")?
        }
        ast::Statement::DropExtension(name) => {
            require_built_in(name)?;
            let message = format!("extension \"{name}\" is built in, and stays");
            session.server.inform(message);
            "DROP EXTENSION"
        }
        ast::Statement::Query(_) | ast::Statement::Explain(..) => {
            unreachable!("these are planned")
        }
    };
    Ok(Tag::plain(tag))
}

fn discard(
    session: &Session,
    what: Discard,
    in_batch: bool,
    client: &mut dyn Client,
) -> Result<&'static str> {
    Ok(match what {
        Discard::All => {
            session.block.require_own_transaction("DISCARD ALL", in_batch)?;
            client.deallocate(None)?;
            session.server.reset_all();
            session.sequence_history.clear();
            // An error later in a pipeline must not bring the last client's settings back.
            session.block.commit().map(|()| "DISCARD ALL")?
        }
        // A plan is checked against the catalog before each use.
        Discard::Plans => "DISCARD PLANS",
        Discard::Sequences => {
            session.sequence_history.clear();
            "DISCARD SEQUENCES"
        }
        Discard::Temporary => "DISCARD TEMP",
    })
}

pub fn show(session: &Session, name: &str) -> Result<Shown> {
    if name != READ_ONLY {
        return session.server.show(name, &*session.role.current()?);
    }
    let value = if session.block.is_read_only() { "on" } else { "off" }.to_owned();
    Ok(Shown { name: name.to_owned(), value, description: String::new() })
}

/// What setting [`READ_ONLY`] or [`ISOLATION`] to `value` asks for.
fn modes_of(name: &str, value: &str, cx: &dyn Context) -> Result<ast::TransactionModes> {
    use ast::IsolationLevel::{ReadCommitted, RepeatableRead};
    let (mut modes, word) = (ast::TransactionModes::default(), value.to_ascii_lowercase());
    match (name, word.as_str()) {
        (ISOLATION, "read committed" | "read uncommitted") => modes.isolation = Some(ReadCommitted),
        (ISOLATION, "repeatable read") => modes.isolation = Some(RepeatableRead),
        (ISOLATION, "serializable") => {
            return Err(Error::unsupported("isolation level SERIALIZABLE"));
        }
        (READ_ONLY, _) if let Ok(on) = Type::Bool.parse(value, cx) => {
            modes.read_only = on.as_bool()
        }
        _ => {
            let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
    }
    Ok(modes)
}

fn change_setting(session: &Session, setting: &Setting, in_batch: bool) -> Result<&'static str> {
    let server = &*session.server;
    match setting {
        Setting::Set { name, value: Some(value), .. } if name == READ_ONLY || name == ISOLATION => {
            let modes = modes_of(name, value, session)?;
            session.block.set_modes(modes).map(|()| "SET")
        }
        Setting::DefaultModes(ast::TransactionModes { isolation, read_only }) => {
            let (caller, isolation) =
                (session.role.current()?, isolation.map(|level| level.name()));
            let read_only = read_only.map(|on| if on { "on" } else { "off" });
            for (name, value) in [(ISOLATION, isolation), (READ_ONLY, read_only)] {
                if value.is_some() {
                    server.set(&format!("default_{name}"), value, false, &caller)?;
                }
            }
            Ok("SET")
        }
        Setting::Set { name, value, local } => {
            if *local {
                session.block.warn_outside_block("SET LOCAL", in_batch);
            }
            server.set(name, value.as_deref(), *local, &*session.role.current()?).map(|()| "SET")
        }
        Setting::Reset(Some(name)) => {
            server.set(name, None, false, &*session.role.current()?).map(|()| "RESET")
        }
        Setting::Reset(None) => {
            server.reset_all();
            Ok("RESET")
        }
        Setting::AlterSystem { name, value } => {
            session.block.require_own_transaction("ALTER SYSTEM", in_batch)?;
            session.role.require_superuser("execute ALTER SYSTEM")?;
            server.alter_system(name.as_deref(), value.as_deref())?;
            session.block.commit().map(|()| "ALTER SYSTEM")
        }
    }
}

/// Each table gets a transaction of its own, so that only one is locked at a time.
fn vacuum(session: &Session, names: &[ast::Name]) -> Result<()> {
    let relations = &session.relations;
    let storage = &session.storage;
    let mut ids = Vec::new();
    for name in names {
        match relations.open(name, Use::Read) {
            Ok(relation) => ids.push(relation.table.id),
            Err(error) if error.code == SqlState::INSUFFICIENT_PRIVILEGE => {
                let message = format!("permission denied to vacuum \"{}\", skipping it", name.name);
                session.server.warn(SqlState::WARNING, message);
            }
            Err(error) => return Err(error),
        }
    }
    if names.is_empty() {
        let all = relations.all()?;
        let allowed = all.iter().filter(|r| relations.check_access(r, Use::Vacuum).is_ok());
        ids.extend(allowed.map(|relation| relation.table.id));
    }
    for id in ids {
        storage.transaction().commit(false)?;
        if let Some(table) = storage.catalog().open_table_by_id(id, Use::Vacuum.lock_mode())? {
            storage.vacuum().run(&table)?;
        }
    }
    session.block.commit()
}

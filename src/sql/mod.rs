//! Parsing, planning and executing SQL.
//!
//! Text goes through `syntax`, `bind` and `planner` to a `plan`, which `exec` runs; statements without a plan go to
//! `command`. `design/sql.md` has the reasons, and `docs/server/sql.md` the language.

mod bind;
mod command;
pub mod copy;
mod dump;
mod exec;
mod explain;
pub mod functions;
mod interface;
mod pg_catalog;
mod plan;
mod planner;
mod portal;
mod prepared;
mod relation;
mod roles;
mod search_path;
mod sequence;
mod session;
mod syntax;
#[cfg(test)]
mod tests;
mod transaction;
pub mod types;
mod upgrade;

pub use exec::run_task;
pub use interface::{
    Client, ColumnDefs, Interruptible, NoticeLevel, Returns, RowSink, Server, ServerFunction,
    ServerView, Shown, TransactionDefaults, Workers,
};
pub use plan::Column;
pub use portal::{Outcome, Portal};
pub use prepared::Prepared;
pub use relation::{check_access, is_user_table};
pub use roles::{Role, bootstrap, find_role, set_verifier};
pub use search_path::SearchPath;
pub use session::Session;
pub use transaction::{BlockStatus, Epoch};
pub use upgrade::upgrade;

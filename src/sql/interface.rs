//! What the SQL layer needs from the process that it runs in.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use super::roles::Role;
use super::search_path::SearchPath;
use super::types::{Formats, TimeZone, Type, Value};
pub use crate::error::NoticeLevel;
use crate::error::{Error, Result, SqlState};

/// The name and type of each column of a system view or function.
pub type ColumnDefs = &'static [(&'static str, Type)];

/// A system view whose rows the server supplies.
pub struct ServerView {
    pub name: &'static str,
    pub columns: ColumnDefs,
    pub rows: Box<ViewBody>,
}

type ViewBody = dyn Fn(&Role, RowSink) -> Result<()>;

impl fmt::Debug for ServerView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// One overload of a function that the server implements.
///
/// It is called once per evaluation, never ahead of time, and a NULL argument gives NULL without
/// a call.
pub struct ServerFunction {
    pub name: &'static str,
    pub args: &'static [Type],
    pub result: Returns,
    pub superuser_only: bool,
    pub body: Box<FunctionBody>,
}

/// For [`Returns::Row`], the result is an array of one value for each column. For
/// [`Returns::Rows`] it holds one row after another.
type FunctionBody = dyn Fn(&Role, &[Value]) -> Result<Value>;

impl fmt::Debug for ServerFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.name, self.args)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Returns {
    Value(Type),
    /// One row. Such a function belongs in FROM.
    Row(ColumnDefs),
    /// Any number of rows. Such a function can only be in FROM.
    Rows(ColumnDefs),
}

/// A setting as SHOW prints it.
#[derive(Debug)]
pub struct Shown {
    /// In its usual letter case, such as `TimeZone`.
    pub name: String,
    pub value: String,
    pub description: String,
}

/// How a transaction runs unless it says otherwise.
#[derive(Default)]
pub struct TransactionDefaults {
    pub repeatable_read: bool,
    pub read_only: bool,
}

/// Takes the rows of a view one at a time. An error ends the scan.
pub type RowSink<'a> = &'a mut dyn FnMut(&[Value]) -> Result<()>;

/// A process that runs plans: a backend or a parallel worker.
pub trait Interruptible {
    /// Fails if the statement was cancelled or the process must exit. Called about once per row,
    /// with no page pinned.
    fn check_interrupts(&self) -> Result<()>;
}

/// The server, as a session sees it.
pub trait Server: Interruptible {
    fn notice(&self, severity: NoticeLevel, report: Error);

    fn show(&self, name: &str, caller: &Role) -> Result<Shown>;

    /// Leaves out what `caller` may not see.
    fn show_all(&self, caller: &Role) -> Vec<Shown>;

    /// SET, or RESET if `value` is `None`. A `local` change lasts until the transaction ends.
    fn set(&self, name: &str, value: Option<&str>, local: bool, caller: &Role) -> Result<()>;

    fn reset_all(&self);

    /// Keeps or undoes the transaction's SETs.
    fn end_transaction(&self, committed: bool);

    /// Notes how the settings stand at a savepoint.
    fn mark_settings(&self) -> usize;

    /// Undoes the SETs since that mark, which stays valid.
    fn roll_back_settings(&self, mark: usize);

    fn transaction_defaults(&self) -> TransactionDefaults;

    fn lock_timeout(&self) -> Option<Duration>;

    /// ALTER SYSTEM SET, RESET (no value) or RESET ALL (no name), by a superuser.
    fn alter_system(&self, name: Option<&str>, value: Option<&str>) -> Result<()>;

    fn synchronous_commit(&self) -> bool;

    fn search_path(&self) -> SearchPath;

    fn time_zone(&self) -> TimeZone;

    fn formats(&self) -> Formats;

    /// The bytes that each sort or hash table may hold before it spills.
    fn work_memory(&self) -> usize;

    /// The most workers that one aggregation may ask for.
    fn max_parallel_workers(&self) -> u32;

    /// Has up to `count` other processes pass `task` to [`run_task`](super::run_task). They may
    /// come late or never.
    fn start_workers(&self, count: u32, task: &[u8]) -> Option<Box<dyn Workers + '_>>;

    /// The verifier to store for a password, which may already be one.
    fn hash_password(&self, password: &str) -> Result<String>;

    /// The names of all system views, in the order of their oids.
    fn view_names(&self) -> Vec<&'static str>;

    fn view(self: Rc<Self>, name: &str) -> Option<ServerView>;

    /// The overloads of the function `name`.
    fn functions(self: Rc<Self>, name: &str) -> Vec<ServerFunction>;
}

impl dyn Server + '_ {
    pub fn inform(&self, message: impl Into<String>) {
        self.notice(NoticeLevel::Notice, Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }

    /// What IF EXISTS and IF NOT EXISTS do: turn an error into a notice.
    pub fn skip_or_fail(&self, skip: bool, error: Error) -> Result<()> {
        if !skip {
            return Err(error);
        }
        let exists = error.code == SqlState::DUPLICATE_TABLE;
        let code = if exists { error.code } else { SqlState::SUCCESSFUL_COMPLETION };
        self.notice(NoticeLevel::Notice, Error::new(code, format!("{error}, skipping")));
        Ok(())
    }

    pub fn warn(&self, code: SqlState, message: impl Into<String>) {
        self.notice(NoticeLevel::Warning, Error::new(code, message));
    }
}

/// The workers on one task, as their leader sees them. None reads the table once this is dropped.
pub trait Workers {
    /// A number that no other process on the task gets, counting from zero. `None` if the task has
    /// been given up.
    fn claim_portion(&self) -> Option<u64>;

    /// Waits for the workers, and passes the result of each to `take`. False if one is missing.
    fn gather(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool>;
}

/// The other end of a statement. No page is pinned during any of these calls.
pub trait Client {
    /// A result row, with the types of [`Prepared::columns`](super::Prepared::columns).
    fn row(&mut self, values: &[Value]) -> Result<()>;

    fn begin_copy_in(&mut self, columns: usize) -> Result<()>;

    /// The next piece of COPY data, cut anywhere, or `None` after the last.
    fn copy_in(&mut self) -> Result<Option<&[u8]>>;

    fn begin_copy_out(&mut self, columns: usize) -> Result<()>;

    /// One line of COPY data.
    fn copy_out(&mut self, line: &[u8]) -> Result<()>;

    fn end_copy_out(&mut self) -> Result<()>;

    /// Forgets a named prepared statement, or all of them.
    fn deallocate(&mut self, name: Option<&str>) -> Result<()>;
}

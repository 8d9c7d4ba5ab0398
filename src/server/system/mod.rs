//! The system views, and the SQL functions that act on the server rather than on values.
//!
//! Each file has one topic, and lists its `VIEWS` and `FUNCTIONS` together with their code. Adding
//! one means adding an entry there, and a row to `docs/server/README.md`.

mod archiver;
mod buffers;
#[cfg(feature = "faults")]
mod faults;
mod monitoring;
mod processes;
mod resizes;
mod settings;
mod tables;

pub use self::settings::{describe_settings, show_setting};
use super::child::Child;
use super::instance::Instance;
use super::resize::ServerHost;
use crate::error::{Error, Result, SqlState};
use crate::sql::types::{Type, Value};
use crate::sql::{ColumnDefs, Returns, Role, RowSink, Server};
use crate::storage::StorageHandle;

const VIEWS: &[&[SystemView]] = &[
    archiver::VIEWS,
    buffers::VIEWS,
    monitoring::VIEWS,
    processes::VIEWS,
    settings::VIEWS,
    tables::VIEWS,
];

const FUNCTIONS: &[&[SystemFunction]] = &[
    archiver::FUNCTIONS,
    buffers::FUNCTIONS,
    #[cfg(feature = "faults")]
    faults::FUNCTIONS,
    monitoring::FUNCTIONS,
    processes::FUNCTIONS,
    resizes::FUNCTIONS,
    settings::FUNCTIONS,
];

/// PostgreSQL's oid for the database `postgres`.
const DATABASE_OID: u32 = 5;

pub fn views() -> impl Iterator<Item = &'static SystemView> {
    VIEWS.iter().copied().flatten()
}

pub fn functions() -> impl Iterator<Item = &'static SystemFunction> {
    FUNCTIONS.iter().copied().flatten()
}

/// The session that reads a view or calls a function.
pub struct Caller<'a> {
    pub role: &'a Role,
    pub server: &'a dyn Server,
    pub child: &'a Child,
    pub instance: &'a Instance,
    pub storage: &'a StorageHandle,
}

impl Caller<'_> {
    fn host(&self) -> ServerHost<'_> {
        ServerHost { child: self.child, pool: &self.instance.pool, mailbox: &self.instance.mailbox }
    }
}

pub struct SystemView {
    pub name: &'static str,
    pub columns: ColumnDefs,
    superuser_only: bool,
    rows: fn(&Caller, RowSink) -> Result<()>,
}

const fn view(
    name: &'static str,
    columns: ColumnDefs,
    rows: fn(&Caller, RowSink) -> Result<()>,
) -> SystemView {
    SystemView { name, columns, superuser_only: false, rows }
}

impl SystemView {
    const fn superuser_only(self) -> Self {
        Self { superuser_only: true, ..self }
    }

    pub fn read(&self, caller: &Caller, sink: RowSink) -> Result<()> {
        if self.superuser_only && !caller.role.superuser {
            let message = format!("permission denied for view {}", self.name);
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        (self.rows)(caller, sink)
    }
}

/// One overload of a function. The SQL layer checks `superuser_only`, and passes no NULL.
pub struct SystemFunction {
    pub name: &'static str,
    pub args: &'static [Type],
    pub result: Returns,
    pub superuser_only: bool,
    body: SystemFunctionBody,
}

type SystemFunctionBody = fn(&Caller, Arguments) -> Result<Value>;

const fn function(
    name: &'static str,
    args: &'static [Type],
    result: Type,
    body: SystemFunctionBody,
) -> SystemFunction {
    SystemFunction { name, args, result: Returns::Value(result), superuser_only: false, body }
}

/// A function that returns one row, as an array.
const fn row_function(
    name: &'static str,
    columns: ColumnDefs,
    body: SystemFunctionBody,
) -> SystemFunction {
    SystemFunction { name, args: &[], result: Returns::Row(columns), superuser_only: false, body }
}

/// A function that returns rows, one after another in an array.
const fn rows_function(
    name: &'static str,
    columns: ColumnDefs,
    body: SystemFunctionBody,
) -> SystemFunction {
    SystemFunction { result: Returns::Rows(columns), ..row_function(name, columns, body) }
}

impl SystemFunction {
    const fn superuser_only(self) -> Self {
        Self { superuser_only: true, ..self }
    }

    pub fn call(&self, caller: &Caller, values: &[Value]) -> Result<Value> {
        (self.body)(caller, Arguments { values, types: self.args })
    }
}

#[derive(Clone, Copy)]
struct Arguments<'a> {
    values: &'a [Value],
    types: &'static [Type],
}

impl<'a> Arguments<'a> {
    fn get<T>(self, index: usize, read: impl Fn(&'a Value) -> Option<T>) -> Result<T> {
        let value = &self.values[index];
        read(value).ok_or_else(|| value.mismatch(self.types[index]))
    }

    /// An argument that only some overloads have.
    fn optional<T>(self, index: usize, read: fn(Self, usize) -> Result<T>) -> Result<Option<T>> {
        (index < self.values.len()).then(|| read(self, index)).transpose()
    }

    fn bool(self, index: usize) -> Result<bool> {
        self.get(index, Value::as_bool)
    }

    fn int(self, index: usize) -> Result<i64> {
        self.get(index, Value::as_int)
    }

    fn float(self, index: usize) -> Result<f64> {
        self.get(index, Value::as_float)
    }

    fn text(self, index: usize) -> Result<&'a str> {
        self.get(index, Value::as_str)
    }
}

/// The result of a function of type `void`.
fn void((): ()) -> Value {
    "".into()
}

fn bigint(count: u64) -> Value {
    Value::Int(i64::try_from(count).unwrap_or(i64::MAX))
}

//! As much of PostgreSQL's system catalog as psql's listings and pgbench read.
//!
//! Nothing here is stored: each scan derives its rows from the tables, roles and views that exist.

mod functions;
mod tables;

pub use functions::{CatalogFunction, functions};

use super::Session;
use super::host::ColumnDefs;
use super::types::Value;
use crate::error::Result;

/// Catalog tables and system views are numbered from here, which is below every stored table.
const FIRST_BUILTIN_OID: u32 = 12_000;

#[derive(Debug)]
pub struct CatalogTable {
    pub name: &'static str,
    pub columns: ColumnDefs,
    pub rows: fn(&Session) -> Result<Vec<Vec<Value>>>,
}

pub fn find(name: &str) -> Option<&'static CatalogTable> {
    tables::ALL.iter().find(|table| table.name == name)
}

/// The oid and name of every relation that has no storage.
fn builtins(session: &Session) -> impl Iterator<Item = (u32, &'static str)> {
    let views = session.host().view_names();
    (FIRST_BUILTIN_OID..).zip(tables::ALL.iter().map(|table| table.name).chain(views))
}

pub fn builtin_oid(session: &Session, name: &str) -> Option<u32> {
    builtins(session).find(|builtin| builtin.1 == name).map(|builtin| builtin.0)
}

pub fn builtin_name(session: &Session, oid: u32) -> Option<&'static str> {
    builtins(session).find(|builtin| builtin.0 == oid).map(|builtin| builtin.1)
}

//! As much of PostgreSQL's system catalog as psql, pgbench and drivers read.
//!
//! Nothing here is stored: each scan derives its rows from the tables, roles and views that exist.
//! Fixed objects have the oids that PostgreSQL gives them.

/// A catalog table with one row for each item of `$items`. Each column has a type and a value.
macro_rules! catalog_table {
    ($name:ident, |$relations:pat_param| for $item:pat in $items:expr, {
        $($column:ident: $ty:expr => $value:expr,)+
    }) => {
        CatalogTable {
            name: stringify!($name),
            columns: &[$((stringify!($column), $ty)),+],
            rows: |$relations, sink| {
                $items.into_iter().try_for_each(|$item| sink(&[$(Value::from($value)),+]))
            },
        }
    };
}

mod absent;
mod constraints;
mod database;
mod functions;
mod relations;

pub use functions::{CatalogFunction, functions};

use super::interface::{ColumnDefs, RowSink, Server};
use super::relation::Relations;
use crate::error::Result;

/// Catalog tables and system views are numbered from here, which is below every stored table.
const FIRST_BUILTIN_OID: u32 = 12_000;

#[derive(Debug)]
pub struct CatalogTable {
    pub name: &'static str,
    pub columns: ColumnDefs,
    pub rows: fn(&Relations, RowSink) -> Result<()>,
}

fn tables() -> impl Iterator<Item = &'static CatalogTable> {
    [
        relations::TABLES,
        constraints::TABLES,
        database::TABLES,
        absent::TABLES,
        &[super::dump::TABLE],
    ]
    .into_iter()
    .flatten()
}

pub fn find(name: &str) -> Option<&'static CatalogTable> {
    tables().find(|table| table.name == name)
}

/// The oid and name of every relation that has no storage.
fn builtins(server: &dyn Server) -> impl Iterator<Item = (u32, &'static str)> {
    let views = server.view_names();
    (FIRST_BUILTIN_OID..).zip(tables().map(|table| table.name).chain(views))
}

pub fn builtin_oid(server: &dyn Server, name: &str) -> Option<u32> {
    builtins(server).find(|builtin| builtin.1 == name).map(|builtin| builtin.0)
}

pub fn builtin_name(server: &dyn Server, oid: u32) -> Option<&'static str> {
    builtins(server).find(|builtin| builtin.0 == oid).map(|builtin| builtin.1)
}

//! How often the pages of each table and index were found in the pool.

use std::rc::Rc;

use super::{Caller, SystemView, bigint, view};
use crate::error::Result;
use crate::sql::types::Type::{Int8, Name, Oid};
use crate::sql::types::Value::{self, Null};
use crate::sql::{self, ColumnDefs, RowSink};
use crate::storage::{FileId, Index, Table};

pub const VIEWS: &[SystemView] = &[
    view("pg_statio_user_tables", TABLES, tables),
    view("pg_statio_user_indexes", INDEXES, indexes),
];

const TABLES: ColumnDefs = &[
    ("relid", Oid),
    ("schemaname", Name),
    ("relname", Name),
    ("heap_blks_read", Int8),
    ("heap_blks_hit", Int8),
    ("idx_blks_read", Int8),
    ("idx_blks_hit", Int8),
    ("toast_blks_read", Int8),
    ("toast_blks_hit", Int8),
    ("tidx_blks_read", Int8),
    ("tidx_blks_hit", Int8),
];

const INDEXES: ColumnDefs = &[
    ("relid", Oid),
    ("indexrelid", Oid),
    ("schemaname", Name),
    ("relname", Name),
    ("indexrelname", Name),
    ("idx_blks_read", Int8),
    ("idx_blks_hit", Int8),
];

fn tables(caller: &Caller, sink: RowSink) -> Result<()> {
    user_tables(caller)?.try_for_each(|table| {
        let names = [table.id.into(), "public".into(), table.name.as_str().into()];
        let heap = reads_and_hits(caller, [table.file()]);
        let indexes = reads_and_hits(caller, table.indexes.iter().map(Index::file));
        sink(&[&names[..], &heap, &indexes, &[Null, Null, Null, Null]].concat())
    })
}

fn indexes(caller: &Caller, sink: RowSink) -> Result<()> {
    for table in user_tables(caller)? {
        for index in &table.indexes {
            let ids = [table.id, index.id].map(Value::from);
            let names = ["public", &table.name, &index.name].map(Value::from);
            sink(&[&ids[..], &names, &reads_and_hits(caller, [index.file()])].concat())?;
        }
    }
    Ok(())
}

fn user_tables(caller: &Caller) -> Result<impl Iterator<Item = Rc<Table>>> {
    Ok(caller.storage.catalog().tables()?.into_iter().filter(|table| sql::is_user_table(table)))
}

/// NULL if there is no file.
fn reads_and_hits(caller: &Caller, files: impl IntoIterator<Item = FileId>) -> [Value; 2] {
    let counts = files.into_iter().map(|file| caller.storage.buffers().reads_and_hits(file));
    let total = counts.reduce(|a, b| [a[0] + b[0], a[1] + b[1]]);
    total.map_or([Null, Null], |total| total.map(bigint))
}

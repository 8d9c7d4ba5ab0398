//! `pg_settings`.

use crate::error::Result;
use crate::server::backend::Backend;
use crate::sql::types::Type::{Bool, Int4, Text, TextArray};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, Role, RowSink};

pub const COLUMNS: ColumnDefs = &[
    ("name", Text),
    ("setting", Text),
    ("unit", Text),
    ("short_desc", Text),
    ("context", Text),
    ("vartype", Text),
    ("source", Text),
    ("min_val", Text),
    ("max_val", Text),
    ("enumvals", TextArray),
    ("boot_val", Text),
    ("reset_val", Text),
    ("sourcefile", Text),
    ("sourceline", Int4),
    ("pending_restart", Bool),
];

pub fn rows(backend: &Backend, caller: &Role, sink: RowSink) -> Result<()> {
    let array = |choices: &[&str]| Value::Array(choices.iter().copied().map(Value::from).collect());
    backend.describe_settings(caller).into_iter().try_for_each(|row| {
        sink(&[
            row.name.into(),
            row.setting.into(),
            row.unit.into(),
            row.short_desc.into(),
            row.context.into(),
            row.vartype.into(),
            row.source.into(),
            row.min_val.into(),
            row.max_val.into(),
            row.enumvals.map_or(Value::Null, array),
            row.boot_val.into(),
            row.reset_val.into(),
            row.sourcefile.filter(|_| caller.superuser).into(),
            row.sourceline.filter(|_| caller.superuser).into(),
            row.pending_restart.into(),
        ])
    })
}

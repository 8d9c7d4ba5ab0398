//! The WAL archive, and backups.

use super::{Arguments, Caller, SystemFunction, SystemView, bigint, function, row_function, view};
use crate::error::{Error, Result};
use crate::server::archive::{ArchiverStats, Attempts};
use crate::server::directory::server_identity;
use crate::sql::types::Type::{self, Int8, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[SystemView] = &[view("pg_stat_archiver", COLUMNS, rows)];

pub const FUNCTIONS: &[SystemFunction] = &[
    function("pg_switch_wal", &[], Text, |caller, _| {
        Ok(caller.storage.wal().switch_segment()?.to_string().into())
    })
    .superuser_only(),
    row_function(
        "pg_hold_for_backup",
        &[("data_directory", Text), ("identity", Text)],
        hold_for_backup,
    )
    .superuser_only(),
];

fn hold_for_backup(caller: &Caller, _: Arguments) -> Result<Value> {
    let dir = std::path::absolute(caller.child.settings().data_directory())
        .map_err(|cause| Error::io("find the data directory", &cause))?;
    caller.storage.wal().hold_for_backup();
    let row = [dir.display().to_string(), server_identity(&dir)];
    Ok(Value::Array(row.into_iter().map(Value::from).collect()))
}

const COLUMNS: ColumnDefs = &[
    ("archived_count", Int8),
    ("last_archived_wal", Text),
    ("last_archived_time", Type::TIMESTAMPTZ),
    ("failed_count", Int8),
    ("last_failed_wal", Text),
    ("last_failed_time", Type::TIMESTAMPTZ),
    ("stats_reset", Type::TIMESTAMPTZ),
];

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
    let ArchiverStats { archived, failed, since } = *caller.instance.archiver.lock();
    let columns = |Attempts { count, last }| {
        let name = last.map(|(segment, _)| segment.to_string());
        [bigint(count), name.into(), last.map(|(_, time)| time).into()]
    };
    sink(&[&columns(archived)[..], &columns(failed), &[since.into()]].concat())
}

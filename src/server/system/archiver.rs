//! The WAL archive.

use super::{Caller, SystemFunction, View, bigint, function, view};
use crate::error::Result;
use crate::server::archive::{Statistics, Tally};
use crate::sql::types::Type::{self, Int8, Text};
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[View] = &[view("pg_stat_archiver", COLUMNS, rows)];

pub const FUNCTIONS: &[SystemFunction] = &[function("pg_switch_wal", &[], Text, |caller, _| {
    Ok(caller.storage.wal().switch_segment()?.to_string().into())
})
.superuser_only()];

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
    let Statistics { archived, failed, since } = *caller.instance.archiver.lock();
    let columns = |Tally { count, last }| {
        let name = last.map(|(segment, _)| segment.to_string());
        [bigint(count), name.into(), last.map(|(_, time)| time).into()]
    };
    sink(&[&columns(archived)[..], &columns(failed), &[since.into()]].concat())
}

//! `pg_stat_archiver`.

use super::bigint;
use crate::error::Result;
use crate::server::archive::{Statistics, Tally};
use crate::server::instance::Instance;
use crate::sql::types::Type::{self, Int8, Text};
use crate::sql::{ColumnDefs, RowSink};

pub const COLUMNS: ColumnDefs = &[
    ("archived_count", Int8),
    ("last_archived_wal", Text),
    ("last_archived_time", Type::TIMESTAMPTZ),
    ("failed_count", Int8),
    ("last_failed_wal", Text),
    ("last_failed_time", Type::TIMESTAMPTZ),
    ("stats_reset", Type::TIMESTAMPTZ),
];

pub fn rows(instance: &Instance, sink: RowSink) -> Result<()> {
    let Statistics { archived, failed, since } = *instance.archiver.lock();
    let columns = |Tally { count, last }| {
        let name = last.map(|(segment, _)| segment.to_string());
        [bigint(count), name.into(), last.map(|(_, time)| time).into()]
    };
    sink(&[&columns(archived)[..], &columns(failed), &[since.into()]].concat())
}

//! What is in the pool.

use super::{
    Arguments, Caller, DATABASE_OID, SystemFunction, SystemView, bigint, function, row_function,
    rows_function, view,
};
use crate::error::{Error, Result, SqlState};
use crate::pool::BufferInfo;
use crate::sql::types::Type::{Bool, Float8, Int2, Int4, Int8, Oid, RegClass, Text};
use crate::sql::types::Value;
use crate::sql::{self, ColumnDefs, RowSink};
use crate::storage::{Table, TableLockMode};

pub const VIEWS: &[SystemView] = &[
    // It shows which parts of other roles' tables are in use.
    view("pg_buffercache", CACHE, cache).superuser_only(),
];

pub const FUNCTIONS: &[SystemFunction] = &[
    function("pg_prewarm", &[RegClass], Int8, |caller, args| {
        Ok(prewarm(caller, args.int(0)?)?.into())
    }),
    function("pg_prewarm", &[RegClass, Text], Int8, |caller, args| match args.text(1)? {
        "buffer" => Ok(prewarm(caller, args.int(0)?)?.into()),
        mode @ ("read" | "prefetch") => {
            Err(Error::unsupported(format_args!("prewarm type {mode}"))
                .with_hint("Use buffer, which reads the pages into the pool."))
        }
        _ => Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "invalid prewarm type")),
    }),
    row_function("pg_buffercache_summary", SUMMARY, summary).superuser_only(),
    rows_function("pg_buffercache_usage_counts", USAGE_COUNTS, usage_counts).superuser_only(),
    function("pg_check_buffers", &[], Bool, check_buffers).superuser_only(),
];

/// PostgreSQL's oid for the tablespace `pg_default`.
const TABLESPACE_OID: u32 = 1663;

const CACHE: ColumnDefs = &[
    ("bufferid", Int4),
    ("relfilenode", Oid),
    ("reltablespace", Oid),
    ("reldatabase", Oid),
    ("relforknumber", Int2),
    ("relblocknumber", Int8),
    ("isdirty", Bool),
    ("usagecount", Int2),
    ("pinning_backends", Int4),
];

fn cache(caller: &Caller, sink: RowSink) -> Result<()> {
    let mut result = Ok(());
    caller.storage.pool().buffers(|buffer| {
        if result.is_ok() {
            result = caller.server.check_interrupts().and_then(|()| sink(&cache_row(buffer)));
        }
    });
    result
}

fn cache_row(buffer: BufferInfo) -> [Value; CACHE.len()] {
    let number = Value::from(buffer.frame + 1);
    let Some(page) = buffer.page else {
        let mut row = [const { Value::Null }; CACHE.len()];
        row[0] = number;
        return row;
    };
    [
        number,
        page.file.into(),
        TABLESPACE_OID.into(),
        DATABASE_OID.into(),
        Value::Int(0),
        page.block.into(),
        buffer.dirty.into(),
        buffer.usage.into(),
        buffer.pins.into(),
    ]
}

const SUMMARY: ColumnDefs = &[
    ("buffers_used", Int4),
    ("buffers_unused", Int4),
    ("buffers_dirty", Int4),
    ("buffers_pinned", Int4),
    ("usagecount_avg", Float8),
];

fn summary(caller: &Caller, _: Arguments) -> Result<Value> {
    let [mut used, mut unused, mut dirty, mut pinned, mut usage] = [0; 5];
    caller.storage.pool().buffers(|buffer| {
        if buffer.page.is_none() {
            unused += 1;
            return;
        }
        used += 1;
        dirty += u64::from(buffer.dirty);
        pinned += u64::from(buffer.pins > 0);
        usage += u64::from(buffer.usage);
    });
    let average = (used > 0).then(|| usage as f64 / used as f64);
    let counts = [used, unused, dirty, pinned].map(bigint);
    Ok(Value::Array(counts.into_iter().chain([average.into()]).collect()))
}

const USAGE_COUNTS: ColumnDefs =
    &[("usage_count", Int4), ("buffers", Int4), ("dirty", Int4), ("pinned", Int4)];

/// A row for each of PostgreSQL's usage counts, 0 to 5, although those above 3 never occur.
fn usage_counts(caller: &Caller, _: Arguments) -> Result<Value> {
    let mut rows: [_; 6] = std::array::from_fn(|usage| [usage as u64, 0, 0, 0]);
    caller.storage.pool().buffers(|buffer| {
        let [_, buffers, dirty, pinned] = &mut rows[buffer.usage as usize];
        *buffers += 1;
        *dirty += u64::from(buffer.dirty);
        *pinned += u64::from(buffer.pins > 0);
    });
    Ok(Value::Array(rows.into_iter().flatten().map(bigint).collect()))
}

fn prewarm(caller: &Caller, relation: i64) -> Result<i64> {
    let storage = caller.storage;
    let file_in = |table: &Table| {
        table.files().find_map(|(file, id)| (i64::from(id) == relation).then_some(file))
    };
    let listed = storage.catalog().table_with_id(u32::try_from(relation).unwrap_or(0))?;
    // The file may have been replaced or dropped before the lock was had.
    let locked =
        listed.map(|table| storage.catalog().open_table_by_id(table.id, TableLockMode::Read));
    let locked = locked.transpose()?.flatten();
    let Some((table, file)) = locked.and_then(|table| file_in(&table).map(|file| (table, file)))
    else {
        let message = format!("relation with OID {relation} is not a table or an index");
        return Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
    };
    sql::check_access(&table, caller.role)?;
    Ok(storage.buffers().prewarm(file)? as i64)
}

fn check_buffers(caller: &Caller, _: Arguments) -> Result<Value> {
    caller.storage.pool().audit().map(|()| true.into()).map_err(|broken| {
        Error::new(SqlState::DATA_CORRUPTED, format!("the buffer pool is inconsistent: {broken}"))
    })
}

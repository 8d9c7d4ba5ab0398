//! `pg_buffercache` and `pg_shmem_segments`.

use super::{DATABASE_OID, bigint};
use crate::error::Result;
use crate::pool::{BufferInfo, PageKind};
use crate::server::backend::Backend;
use crate::server::instance::Instance;
use crate::sql::types::Type::{Bool, Int2, Int4, Int8, Oid, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, Host, RowSink};
use crate::sys::memory;

/// PostgreSQL's oid for the tablespace `pg_default`.
const TABLESPACE_OID: u32 = 1663;

pub const CACHE: ColumnDefs = &[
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

pub fn cache(backend: &Backend, sink: RowSink) -> Result<()> {
    let mut result = Ok(());
    backend.storage.pool().buffers(|buffer| {
        if result.is_ok() {
            result = backend.check_interrupts().and_then(|()| sink(&cache_row(buffer)));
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

pub const SEGMENTS: ColumnDefs = &[
    ("name", Text),
    ("size", Int8),
    ("reserved_size", Int8),
    ("resident_size", Int8),
    ("page_size", Int8),
];

pub fn segments(instance: &Instance, sink: RowSink) -> Result<()> {
    instance.shared_segments().try_for_each(|segment| {
        sink(&[
            segment.name.into(),
            bigint(segment.size),
            bigint(segment.reserved_size),
            bigint(segment.resident_size),
            bigint(segment.page_size),
        ])
    })
}

/// What the kernel holds for all segments: in ordinary memory, and in hugetlb pages.
pub fn resident_bytes(instance: &Instance) -> (u64, u64) {
    let on_hugetlb = instance.pool.page_kind() == PageKind::Hugetlb;
    instance.shared_segments().fold((0, 0), |(ordinary, hugetlb), segment| {
        if on_hugetlb && segment.page_size > memory::small_page_bytes() {
            (ordinary, hugetlb + segment.resident_size)
        } else {
            (ordinary + segment.resident_size, hugetlb)
        }
    })
}

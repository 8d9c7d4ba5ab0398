//! `pg_stat_activity`, `pg_stat_database` and `pg_stat_memory`.

use std::sync::atomic::Ordering::Relaxed;

use super::{DATABASE_OID, bigint, buffers};
use crate::error::Result;
use crate::runtime::procfs::ProcessMemory;
use crate::server::activity::Kind;
use crate::server::child::Child;
use crate::server::instance::Instance;
use crate::server::site::POSTGRES;
use crate::sql::types::Type::{self, Int4, Int8, Name, Oid, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, Role, RowSink};

pub const ACTIVITY: ColumnDefs = &[
    ("datid", Oid),
    ("datname", Name),
    ("pid", Int4),
    ("usesysid", Oid),
    ("usename", Name),
    ("application_name", Text),
    ("client_addr", Text),
    ("client_port", Int4),
    ("backend_start", Type::TIMESTAMPTZ),
    ("xact_start", Type::TIMESTAMPTZ),
    ("query_start", Type::TIMESTAMPTZ),
    ("state_change", Type::TIMESTAMPTZ),
    ("state", Text),
    ("query", Text),
    ("backend_type", Text),
];

pub fn activity(instance: &Instance, caller: &Role, sink: RowSink) -> Result<()> {
    let time = |micros| if micros == 0 { Value::Null } else { Value::Timestamp(micros) };
    instance.activity.sightings().try_for_each(|process| {
        let is_client = process.kind == Kind::Client;
        let is_open = is_client && (caller.superuser || process.role == caller.oid);
        let of_client = |value: Value| if is_client { value } else { Value::Null };
        let private = |value: Value| if is_open { value } else { Value::Null };
        let query = if is_client && !is_open { "<insufficient privilege>" } else { &process.query };
        sink(&[
            of_client(DATABASE_OID.into()),
            of_client(POSTGRES.into()),
            process.pid.into(),
            of_client(process.role.into()),
            of_client(process.user.as_str().into()),
            if is_client { process.application.as_str() } else { "" }.into(),
            private(process.address.map(|address| address.ip().to_string()).into()),
            private(process.address.map_or(-1, |address| i32::from(address.port())).into()),
            time(process.started),
            private(time(process.transaction_started)),
            private(time(process.query_started)),
            private(time(process.state_changed)),
            private(process.state.name().into()),
            query.into(),
            process.kind.name().into(),
        ])
    })
}

pub const DATABASE: ColumnDefs = &[
    ("datid", Oid),
    ("datname", Name),
    ("numbackends", Int4),
    ("xact_commit", Int8),
    ("xact_rollback", Int8),
    ("blks_read", Int8),
    ("blks_hit", Int8),
];

pub fn database(instance: &Instance, sink: RowSink) -> Result<()> {
    let (commits, rollbacks) = instance.activity.transactions();
    let pool = instance.pool.stats();
    sink(&[
        DATABASE_OID.into(),
        POSTGRES.into(),
        instance.counters.sessions.load(Relaxed).into(),
        bigint(commits),
        bigint(rollbacks),
        bigint(pool.reads),
        bigint(pool.hits),
    ])
}

pub const MEMORY: ColumnDefs = &[
    ("pid", Int4),
    ("backend_type", Text),
    ("rss_anon", Int8),
    ("rss_file", Int8),
    ("rss_shmem", Int8),
    ("pss_anon", Int8),
    ("page_tables", Int8),
    ("hugetlb", Int8),
    ("overhead", Int8),
];

pub fn memory(child: &Child, sink: RowSink) -> Result<()> {
    let mut emit = |pid: Option<u32>, kind: &str, memory: ProcessMemory| {
        sink(&[
            pid.into(),
            kind.into(),
            bigint(memory.rss_anon),
            bigint(memory.rss_file),
            bigint(memory.rss_shmem),
            bigint(memory.pss_anon),
            bigint(memory.page_tables),
            bigint(memory.hugetlb),
            bigint(memory.pss_anon + memory.page_tables),
        ])
    };
    let (rss_shmem, hugetlb) = buffers::resident_bytes(&child.instance);
    let mut total = ProcessMemory { rss_shmem, hugetlb, ..ProcessMemory::default() };
    let children =
        child.instance.activity.sightings().map(|process| (process.pid, process.kind.name()));
    for (pid, kind) in [(child.site.postmaster, "postmaster")].into_iter().chain(children) {
        let Some(memory) = ProcessMemory::of(pid) else { continue };
        total.rss_anon += memory.rss_anon;
        // Every process maps the same program.
        total.rss_file = total.rss_file.max(memory.rss_file);
        total.pss_anon += memory.pss_anon;
        total.page_tables += memory.page_tables;
        emit(Some(pid), kind, memory)?;
    }
    emit(None, "total", total)
}

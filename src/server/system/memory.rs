//! What each process costs in memory.

use super::{Caller, SystemView, bigint, view};
use crate::error::Result;
use crate::pool::PageKind;
use crate::runtime::procfs::ProcessMemory;
use crate::server::instance::Instance;
use crate::sql::types::Type::{Int4, Int8, Text};
use crate::sql::{ColumnDefs, RowSink};
use crate::sys::memory;

pub const VIEWS: &[SystemView] = &[view("pg_stat_memory", COLUMNS, rows)];

const COLUMNS: ColumnDefs = &[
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

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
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
    let (rss_shmem, hugetlb) = resident_bytes(caller.instance);
    let mut total = ProcessMemory { rss_shmem, hugetlb, ..ProcessMemory::default() };
    let children =
        caller.instance.activity.snapshots().map(|process| (process.pid, process.kind.name()));
    for (pid, kind) in [(caller.child.postmaster_pid, "postmaster")].into_iter().chain(children) {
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

/// What the kernel holds for all segments: in ordinary memory, and in hugetlb pages.
fn resident_bytes(instance: &Instance) -> (u64, u64) {
    let on_hugetlb = instance.pool.page_kind() == PageKind::Hugetlb;
    instance.shared_segments().fold((0, 0), |(ordinary, hugetlb), segment| {
        if on_hugetlb && segment.page_size > memory::small_page_bytes() {
            (ordinary, hugetlb + segment.resident_size)
        } else {
            (ordinary + segment.resident_size, hugetlb)
        }
    })
}

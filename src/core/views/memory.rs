//! What each process costs in memory.

use procfs::process::Process;

use super::ColumnType::{Int4, Int8, Text};
use super::{Row, View};
use crate::shmem::SegmentStats;
use crate::sys::memory::small_page_bytes;

pub const MEMORY: View = View {
    name: "pg_stat_memory",
    columns: &[
        ("pid", Int4),
        ("backend_type", Text),
        ("rss_anon", Int8),
        ("rss_file", Int8),
        ("rss_shmem", Int8),
        ("pss_anon", Int8),
        ("page_tables", Int8),
        ("hugetlb", Int8),
        ("overhead", Int8),
    ],
};

/// What the kernel holds for all segments, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedMemory {
    pub ordinary: u64,
    pub hugetlb: u64,
}

impl SharedMemory {
    /// With `huge_is_hugetlb`, a segment whose pages are not small is on hugetlb pages. Without it, such
    /// a segment is on transparent ones.
    pub fn of(segments: impl IntoIterator<Item = SegmentStats>, huge_is_hugetlb: bool) -> Self {
        let mut sum = Self::default();
        for segment in segments {
            let is_hugetlb = huge_is_hugetlb && segment.page_size > small_page_bytes();
            *if is_hugetlb { &mut sum.hugetlb } else { &mut sum.ordinary } += segment.resident_size;
        }
        sum
    }
}

/// A row for the postmaster, one for each of its `children`, given by pid and type, and the total.
pub fn memory<'a>(
    postmaster_pid: u32,
    children: impl IntoIterator<Item = (u32, &'a str)>,
    shared: SharedMemory,
) -> Vec<Row> {
    let mut total =
        ProcessMemory { rss_shmem: shared.ordinary, hugetlb: shared.hugetlb, ..Default::default() };
    let mut rows = Vec::new();
    for (pid, kind) in [(postmaster_pid, "postmaster")].into_iter().chain(children) {
        let Some(memory) = ProcessMemory::of(pid) else { continue };
        total.rss_anon += memory.rss_anon;
        // Every process maps the same program.
        total.rss_file = total.rss_file.max(memory.rss_file);
        total.pss_anon += memory.pss_anon;
        total.page_tables += memory.page_tables;
        rows.push(memory.row(Some(pid), kind));
    }
    rows.push(total.row(None, "total"));
    rows
}

/// The row of one process, for a host that adds them up itself. `None` if it has ended.
pub fn process_memory(pid: u32, kind: &str) -> Option<Row> {
    Some(ProcessMemory::of(pid)?.row(Some(pid), kind))
}

/// In bytes.
#[derive(Default)]
struct ProcessMemory {
    rss_anon: u64,
    rss_file: u64,
    rss_shmem: u64,
    /// Anonymous memory, each page divided among the processes that share it.
    pss_anon: u64,
    page_tables: u64,
    hugetlb: u64,
}

impl ProcessMemory {
    /// `None` if the process has ended.
    fn of(pid: u32) -> Option<Self> {
        const KILOBYTE: u64 = 1024;
        let process = Process::new(pid.cast_signed()).ok()?;
        let status = process.status().ok()?;
        let rollup = process.smaps_rollup().ok();
        let pss_anon = rollup.and_then(|rollup| {
            rollup.memory_map_rollup.iter().next()?.extension.map.get("Pss_Anon").copied()
        });
        let rss_anon = status.rssanon? * KILOBYTE;
        Some(Self {
            rss_anon,
            rss_file: status.rssfile? * KILOBYTE,
            rss_shmem: status.rssshmem? * KILOBYTE,
            // Where the kernel does not say, the undivided figure is an upper bound.
            pss_anon: pss_anon.unwrap_or(rss_anon),
            page_tables: status.vmpte? * KILOBYTE,
            hugetlb: status.hugetlbpages.unwrap_or(0) * KILOBYTE,
        })
    }

    fn row(&self, pid: Option<u32>, kind: &str) -> Row {
        MEMORY.row([
            pid.into(),
            kind.into(),
            self.rss_anon.into(),
            self.rss_file.into(),
            self.rss_shmem.into(),
            self.pss_anon.into(),
            self.page_tables.into(),
            self.hugetlb.into(),
            (self.pss_anon + self.page_tables).into(),
        ])
    }
}

//! What the kernel says about pages of memory: their sizes, and how many hugetlb pages are left.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

pub fn small_page_bytes() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |bytes| bytes as u64)
}

/// The size of a transparent huge page, if the kernel has them.
pub fn transparent_page_bytes() -> Option<u64> {
    read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size".as_ref())
}

pub fn default_hugetlb_page_bytes() -> Option<u64> {
    meminfo_bytes(&fs::read_to_string("/proc/meminfo").ok()?, "Hugepagesize:")
}

/// How much a new hugetlb allocation could get, or `None` if there are no pages of this size.
/// A cgroup may allow less; only a real allocation shows that.
pub fn hugetlb_available_bytes(page_bytes: u64) -> Option<u64> {
    let directory =
        PathBuf::from(format!("/sys/kernel/mm/hugepages/hugepages-{}kB", page_bytes / 1024));
    let pages = |name: &str| read_number(&directory.join(name));
    let free = pages("free_hugepages")?.saturating_sub(pages("resv_hugepages")?);
    let surplus = pages("nr_overcommit_hugepages")?.saturating_sub(pages("surplus_hugepages")?);
    Some(free.saturating_add(surplus).saturating_mul(page_bytes))
}

/// `RLIMIT_FSIZE`, which also applies to memory files.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(u64::MAX, |(soft, _)| soft)
}

pub fn read_number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub fn meminfo_bytes(meminfo: &str, name: &str) -> Option<u64> {
    field(meminfo, name)?.checked_mul(1024)
}

/// The number after `name` in a file of lines such as `name 123`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

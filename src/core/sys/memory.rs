//! What the kernel says about pages of memory: their sizes, and which are in swap.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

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

/// Every size of hugetlb page that the kernel has, in bytes.
pub fn hugetlb_page_sizes() -> Vec<u64> {
    let size = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<u64>().ok()?.checked_mul(1024)
    };
    fs::read_dir("/sys/kernel/mm/hugepages")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(size)
        .collect()
}

/// How much of what this process has mapped at `addresses` is in swap.
pub fn swapped_bytes(addresses: Range<usize>) -> u64 {
    // Reading smaps walks the page tables, so it is left alone while nothing at all is in swap.
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    if field(&meminfo, "SwapFree:") == field(&meminfo, "SwapTotal:") {
        return 0;
    }
    let Ok(smaps) = fs::File::open("/proc/self/smaps") else { return 0 };
    let (mut start, mut sum) = (0, 0);
    for line in BufReader::new(smaps).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // Each mapping begins with its addresses, and they ascend.
        match line.split_once('-').and_then(|(first, _)| usize::from_str_radix(first, 16).ok()) {
            Some(next) if next >= addresses.end => break,
            Some(next) => start = next,
            None if start >= addresses.start => sum += meminfo_bytes(&line, "Swap:").unwrap_or(0),
            None => {}
        }
    }
    sum
}

/// Whether the kernel refuses memory beyond `CommitLimit`, as it does under `vm.overcommit_memory = 2`.
pub fn is_commit_limit_enforced() -> bool {
    read_number("/proc/sys/vm/overcommit_memory".as_ref()) == Some(2)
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

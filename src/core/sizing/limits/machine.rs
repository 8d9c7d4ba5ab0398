//! The limits that hold for the whole machine.

use std::fs;
use std::path::{Path, PathBuf};

use super::{LimitSource, MemoryLimit};
use crate::sys::memory::{
    default_hugetlb_page_bytes, is_commit_limit_enforced, meminfo_bytes, read_number,
};

/// The machine's memory, and then `CommitLimit` if it is enforced.
pub fn memory_limits() -> Vec<MemoryLimit> {
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    physical_memory(&meminfo).into_iter().chain(commit_limit(&meminfo)).collect()
}

fn physical_memory(meminfo: &str) -> Option<MemoryLimit> {
    let limit_bytes = meminfo_bytes(meminfo, "MemTotal:")?;
    let used_bytes = limit_bytes.saturating_sub(meminfo_bytes(meminfo, "MemAvailable:")?);
    Some(MemoryLimit { source: LimitSource::Machine, origin: None, limit_bytes, used_bytes })
}

fn commit_limit(meminfo: &str) -> Option<MemoryLimit> {
    if !is_commit_limit_enforced() {
        return None;
    }
    let parameter = |name: &str| read_number(&Path::new("/proc/sys/vm").join(name));
    // The kernel refuses a process this far below the limit. The user's reserve grows with the
    // process's address space, and a reservation for a pool's maximum makes that large.
    let reserves =
        ["admin_reserve_kbytes", "user_reserve_kbytes"].into_iter().filter_map(parameter);
    Some(MemoryLimit {
        source: LimitSource::CommitLimit,
        origin: None,
        limit_bytes: meminfo_bytes(meminfo, "CommitLimit:")?,
        used_bytes: meminfo_bytes(meminfo, "Committed_AS:")? + reserves.sum::<u64>() * 1024,
    })
}

/// `None` if the kernel has no pages of this size.
pub fn hugetlb_limit(page_bytes: u64) -> Option<MemoryLimit> {
    let directory =
        PathBuf::from(format!("/sys/kernel/mm/hugepages/hugepages-{}kB", page_bytes / 1024));
    let bytes = |name: &str| Some(read_number(&directory.join(name))?.saturating_mul(page_bytes));
    let present = bytes("nr_hugepages")?;
    let free = bytes("free_hugepages")?.saturating_sub(bytes("resv_hugepages")?);
    // Surplus pages are made on demand, out of ordinary memory.
    let surplus = bytes("nr_overcommit_hugepages")?.saturating_sub(bytes("surplus_hugepages")?);
    let origin = match default_hugetlb_page_bytes() {
        default if default != Some(page_bytes) => {
            Some(directory.join("nr_hugepages").display().to_string())
        }
        _ if surplus > 0 => Some("vm.nr_hugepages and vm.nr_overcommit_hugepages".to_owned()),
        _ => None,
    };
    Some(MemoryLimit {
        source: LimitSource::HugetlbPool,
        origin,
        limit_bytes: present.saturating_add(surplus),
        used_bytes: present.saturating_sub(free),
    })
}

//! What the kernel says about memory: page sizes, limits and how much is left.
//!
//! An ordinary memfd has no size limit, and running out of memory while filling one calls the OOM
//! killer instead of returning an error. So the caller has to ask first.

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

/// The least of the machine's memory and the limits of a cgroup, by default this process's own.
pub fn memory_limit(cgroup: Option<&Path>) -> u64 {
    Gauge::new(cgroup).read().limit_bytes
}

/// One look at the tightest of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub limit_bytes: u64,
    /// What could still be allocated. File cache counts as free, since the kernel can drop it.
    pub available_bytes: u64,
    /// How far use is over a limit, as it can be when `memory.high` has been lowered.
    pub excess_bytes: u64,
}

impl Reading {
    const UNLIMITED: Self =
        Self { limit_bytes: u64::MAX, available_bytes: u64::MAX, excess_bytes: 0 };

    fn tighter(self, other: Self) -> Self {
        Self {
            limit_bytes: self.limit_bytes.min(other.limit_bytes),
            available_bytes: self.available_bytes.min(other.available_bytes),
            excess_bytes: self.excess_bytes.max(other.excess_bytes),
        }
    }
}

/// Reads the machine's memory, and that of a cgroup (v1 or v2) and all its ancestors.
#[derive(Clone, Debug)]
pub struct Gauge {
    cgroups: Vec<PathBuf>,
}

impl Gauge {
    /// Watches the given cgroup directory, or else this process's own.
    pub fn new(cgroup: Option<&Path>) -> Self {
        let leaves = cgroup.map_or_else(own_cgroups, |directory| vec![directory.to_owned()]);
        let has_controller = |directory: &&Path| {
            ["memory.current", "memory.usage_in_bytes"]
                .iter()
                .any(|name| directory.join(name).exists())
        };
        let ancestors = leaves.iter().flat_map(|leaf| leaf.ancestors());
        Self { cgroups: ancestors.filter(has_controller).map(Path::to_owned).collect() }
    }

    #[cfg(feature = "server")]
    pub fn has_cgroup(&self) -> bool {
        !self.cgroups.is_empty()
    }

    pub fn read(&self) -> Reading {
        let machine = read_machine().unwrap_or(Reading::UNLIMITED);
        let cgroups =
            self.cgroups.iter().filter_map(|directory| read_cgroup(directory, machine.limit_bytes));
        cgroups.fold(machine, Reading::tighter)
    }
}

fn read_machine() -> Option<Reading> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    Some(Reading {
        limit_bytes: meminfo_bytes(&meminfo, "MemTotal:")?,
        available_bytes: meminfo_bytes(&meminfo, "MemAvailable:")?,
        excess_bytes: 0,
    })
}

/// `None` if the cgroup sets no limit below the machine's.
fn read_cgroup(directory: &Path, machine_bytes: u64) -> Option<Reading> {
    let number = |name: &str| read_number(&directory.join(name));
    let limits =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(number);
    let limit_bytes = limits.min().filter(|&limit| limit < machine_bytes)?;
    let charged = number("memory.current").or_else(|| number("memory.usage_in_bytes"))?;

    // Not the `file` or `cache` total: that includes shared memory, which cannot be dropped.
    let stat = fs::read_to_string(directory.join("memory.stat")).unwrap_or_default();
    let subtree = |name: &str| {
        field(&stat, &format!("total_{name}")).or_else(|| field(&stat, name)).unwrap_or(0)
    };
    let used =
        charged.saturating_sub(subtree("active_file")).saturating_sub(subtree("inactive_file"));
    Some(Reading {
        limit_bytes,
        available_bytes: limit_bytes.saturating_sub(used),
        excess_bytes: used.saturating_sub(limit_bytes),
    })
}

/// Where this process's memory cgroup would be. Inside a container the leaf may not exist, because
/// the mount starts at the container's own cgroup; that is then found as an ancestor.
pub(super) fn own_cgroups() -> Vec<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let directory = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        match controllers {
            "" => Some(format!("/sys/fs/cgroup{path}")),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Some(format!("/sys/fs/cgroup/memory{path}"))
            }
            _ => None,
        }
    };
    membership.lines().filter_map(directory).map(PathBuf::from).collect()
}

fn read_number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn meminfo_bytes(meminfo: &str, name: &str) -> Option<u64> {
    field(meminfo, name)?.checked_mul(1024)
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroup(directory: &Path, files: &[(&str, &str)]) {
        fs::create_dir_all(directory).unwrap();
        for (name, text) in files {
            fs::write(directory.join(name), text).unwrap();
        }
    }

    #[test]
    fn file_cache_counts_as_free_but_shared_memory_does_not() {
        let root = tempfile::tempdir().unwrap();
        let stat = "file 700\nshmem 400\ninactive_file 200\nactive_file 100\n";
        let files = [
            ("memory.max", "max\n"),
            ("memory.high", "1000\n"),
            ("memory.current", "900\n"),
            ("memory.stat", stat),
        ];
        cgroup(root.path(), &files);
        assert_eq!(
            Gauge::new(Some(root.path())).read(),
            Reading { limit_bytes: 1000, available_bytes: 400, excess_bytes: 0 }
        );
    }

    #[test]
    fn a_full_ancestor_limits_a_roomy_leaf() {
        let root = tempfile::tempdir().unwrap();
        let leaf = root.path().join("leaf");
        let stat = "inactive_file 0\ntotal_inactive_file 50\n";
        cgroup(
            root.path(),
            &[
                ("memory.limit_in_bytes", "5000"),
                ("memory.usage_in_bytes", "4900"),
                ("memory.stat", stat),
            ],
        );
        cgroup(&leaf, &[("memory.limit_in_bytes", "2000"), ("memory.usage_in_bytes", "100")]);
        assert_eq!(
            Gauge::new(Some(&leaf)).read(),
            Reading { limit_bytes: 2000, available_bytes: 150, excess_bytes: 0 }
        );
    }
}

//! How much memory a process may use, and how much of that is left.
//!
//! An ordinary memfd has no size limit, and running out of memory while filling one calls the OOM
//! killer instead of returning an error. So whoever allocates has to ask first.

use std::fs;
use std::path::{Path, PathBuf};

use crate::sys::memory::{field, meminfo_bytes, read_number};

/// One look at the tightest of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReading {
    /// The least of the machine's memory and the limits of the cgroups.
    pub limit_bytes: u64,
    /// What could still be allocated. File cache counts as free, since the kernel can drop it.
    pub available_bytes: u64,
    /// How far use is over a limit, as it can be when `memory.high` has been lowered.
    pub excess_bytes: u64,
}

impl MemoryReading {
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
pub struct MemoryLimits {
    cgroups: Vec<PathBuf>,
}

impl MemoryLimits {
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

    pub(super) fn has_cgroup(&self) -> bool {
        !self.cgroups.is_empty()
    }

    /// Looks at the limits and the use as they are now.
    pub fn read(&self) -> MemoryReading {
        let machine = read_machine().unwrap_or(MemoryReading::UNLIMITED);
        let cgroups =
            self.cgroups.iter().filter_map(|directory| read_cgroup(directory, machine.limit_bytes));
        cgroups.fold(machine, MemoryReading::tighter)
    }
}

fn read_machine() -> Option<MemoryReading> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    Some(MemoryReading {
        limit_bytes: meminfo_bytes(&meminfo, "MemTotal:")?,
        available_bytes: meminfo_bytes(&meminfo, "MemAvailable:")?,
        excess_bytes: 0,
    })
}

/// `None` if the cgroup sets no limit below the machine's.
fn read_cgroup(directory: &Path, machine_bytes: u64) -> Option<MemoryReading> {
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
    Some(MemoryReading {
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
            MemoryLimits::new(Some(root.path())).read(),
            MemoryReading { limit_bytes: 1000, available_bytes: 400, excess_bytes: 0 }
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
            MemoryLimits::new(Some(&leaf)).read(),
            MemoryReading { limit_bytes: 2000, available_bytes: 150, excess_bytes: 0 }
        );
    }
}

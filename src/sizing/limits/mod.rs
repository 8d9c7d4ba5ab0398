//! How much memory a process may use, and how much of that is left.
//!
//! An ordinary memfd has no size limit, and running out of memory while filling one calls the OOM
//! killer instead of returning an error. So whoever allocates has to ask first.

mod cgroup;
mod machine;
mod mounts;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

use self::cgroup::Cgroup;
use self::mounts::Mounts;
use super::approximate_size;

/// What sets a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitSource {
    /// The memory that the machine has.
    Machine,
    /// `CommitLimit`, which the kernel enforces under `vm.overcommit_memory = 2`.
    CommitLimit,
    /// A cgroup's `memory.max`, or one of the limits of cgroup v1. Past it the kernel kills.
    CgroupMax,
    /// A cgroup's `memory.high`. Past it the kernel throttles.
    CgroupHigh,
    /// The hugetlb pages that the administrator has set aside.
    HugetlbPool,
    /// A cgroup's limit on hugetlb pages.
    CgroupHugetlb,
    /// The size of the file system that holds the shared memory.
    FileSystem,
}

impl LimitSource {
    /// Whether it limits hugetlb pages and nothing else.
    pub(crate) fn is_hugetlb(self) -> bool {
        matches!(self, Self::HugetlbPool | Self::CgroupHugetlb)
    }
}

impl fmt::Display for LimitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Machine => "the machine's memory",
            Self::CommitLimit => "CommitLimit (vm.overcommit_memory = 2)",
            Self::CgroupMax => "the cgroup's memory limit",
            Self::CgroupHigh => "the cgroup's memory.high",
            Self::HugetlbPool => "vm.nr_hugepages",
            Self::CgroupHugetlb => "the cgroup's hugetlb limit",
            Self::FileSystem => "the size of the file system",
        })
    }
}

/// One limit, and how much of it is in use. It prints as `300MB from /sys/fs/cgroup/db/memory.max`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// What sets it.
    pub source: LimitSource,
    /// Where it was read, if its source does not say it all.
    pub origin: Option<String>,
    /// The limit.
    pub limit_bytes: u64,
    /// What counts against it, apart from file cache, which the kernel can drop.
    pub used_bytes: u64,
}

impl MemoryLimit {
    /// What could still be allocated.
    pub fn available_bytes(&self) -> u64 {
        self.limit_bytes.saturating_sub(self.used_bytes)
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from ", approximate_size(self.limit_bytes))?;
        match &self.origin {
            Some(origin) => f.write_str(origin),
            None => self.source.fmt(f),
        }
    }
}

/// One look at the tightest of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReading {
    /// The least of the limits.
    pub limit_bytes: u64,
    /// What sets that one.
    pub source: LimitSource,
    /// What could still be allocated. File cache counts as free, since the kernel can drop it.
    pub available_bytes: u64,
    /// How far use is over a limit, as it can be when `memory.high` has been lowered.
    pub excess_bytes: u64,
}

impl MemoryReading {
    const UNLIMITED: Self = Self {
        limit_bytes: u64::MAX,
        source: LimitSource::Machine,
        available_bytes: u64::MAX,
        excess_bytes: 0,
    };

    /// `None` if there are no limits.
    pub(super) fn of(limits: &[MemoryLimit]) -> Option<Self> {
        let least = limits.iter().min_by_key(|limit| limit.limit_bytes)?;
        let excess = |limit: &MemoryLimit| limit.used_bytes.saturating_sub(limit.limit_bytes);
        Some(Self {
            limit_bytes: least.limit_bytes,
            source: least.source,
            available_bytes: limits.iter().map(MemoryLimit::available_bytes).min()?,
            excess_bytes: limits.iter().map(excess).max()?,
        })
    }
}

/// Reads the limits of the machine, and those of a cgroup (v1 or v2) and all its ancestors.
#[derive(Clone, Debug)]
pub struct MemoryLimits {
    /// `None` for the process's own, which is looked up each time: a process can be moved.
    named_cgroup: Option<PathBuf>,
    mounts: Mounts,
}

impl MemoryLimits {
    /// Watches the given cgroup directory, or else this process's own.
    pub fn new(cgroup: Option<&Path>) -> Self {
        // Only a canonical path has the cgroup's ancestors for its own.
        let canonical = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Self { named_cgroup: cgroup.map(canonical), mounts: Mounts::read() }
    }

    /// Looks at the limits and the use as they are now.
    pub fn read(&self) -> MemoryReading {
        MemoryReading::of(&self.on_memory()).unwrap_or(MemoryReading::UNLIMITED)
    }

    /// Each limit on ordinary memory.
    pub fn on_memory(&self) -> Vec<MemoryLimit> {
        let mut limits = machine::memory_limits();
        let machine_bytes = limits.first().map_or(u64::MAX, |machine| machine.limit_bytes);
        for cgroup in self.cgroups("memory") {
            limits.extend(cgroup.memory_limits(machine_bytes));
        }
        limits
    }

    /// Each limit on hugetlb pages of one size, or `None` if the kernel has no such size. The cgroups'
    /// limits on memory are among them if cgroup v2 is mounted with `memory_hugetlb_accounting`.
    pub fn on_hugetlb(&self, page_bytes: u64) -> Option<Vec<MemoryLimit>> {
        let mut limits = vec![machine::hugetlb_limit(page_bytes)?];
        for cgroup in self.cgroups("hugetlb") {
            limits.extend(cgroup.hugetlb_limits(page_bytes));
        }
        if self.mounts.count_hugetlb_as_memory() {
            let cgroups = self.cgroups("memory").into_iter().filter(Cgroup::is_v2);
            limits.extend(cgroups.flat_map(|cgroup| cgroup.memory_limits(u64::MAX)));
        }
        Some(limits)
    }

    /// Logs each file that is missing or malformed, so that a limit is not kept as it should be.
    pub(crate) fn warn_of_unreadable_files(&self) {
        self.unreadable_files().iter().for_each(|problem| tracing::warn!("{problem}"));
    }

    fn unreadable_files(&self) -> Vec<String> {
        match &self.named_cgroup {
            Some(named) if !self.has_cgroup() => vec![format!(
                "\"{}\" has neither memory.max nor memory.limit_in_bytes, so it sets no memory limit",
                named.display()
            )],
            _ => self.cgroups("memory").iter().flat_map(Cgroup::unreadable_files).collect(),
        }
    }

    pub(super) fn has_cgroup(&self) -> bool {
        self.cgroups("memory").iter().any(Cgroup::has_memory_controller)
    }

    /// The directories of the watched cgroup and its ancestors, innermost first.
    pub(super) fn directories(&self, controller: &str) -> Vec<PathBuf> {
        match &self.named_cgroup {
            Some(named) => named.ancestors().map(Path::to_owned).collect(),
            None => self.mounts.own_directories(controller),
        }
    }

    fn cgroups(&self, controller: &str) -> Vec<Cgroup> {
        self.directories(controller).into_iter().map(Cgroup).collect()
    }
}

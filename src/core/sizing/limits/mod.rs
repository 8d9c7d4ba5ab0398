//! How much memory a process may use, and how much of that is left.
//!
//! An ordinary memfd has no size limit, and running out of memory while filling one calls the OOM
//! killer instead of returning an error. So whoever allocates has to ask first.

mod cgroup;
mod file;
mod machine;
mod mounts;
#[cfg(test)]
mod tests;

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use self::cgroup::Cgroup;
use self::file::LimitFile;
pub use self::file::parse as parse_limit;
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
    /// The file that was given to [`MemoryLimits::with_file`]. The kernel does not enforce it.
    File,
}

impl LimitSource {
    /// As the `limit_source` column shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Machine => "machine",
            Self::CommitLimit => "CommitLimit",
            Self::CgroupMax => "memory.max",
            Self::CgroupHigh => "memory.high",
            Self::HugetlbPool => "vm.nr_hugepages",
            Self::CgroupHugetlb => "hugetlb.max",
            Self::FileSystem => "file system",
            Self::File => "memory_limit_file",
        }
    }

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
            Self::File => "memory_limit_file",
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

    /// What a grow may take. It leaves a sixteenth of the limit, and at most 256MB, for private memory
    /// and the kernel.
    pub fn spare_bytes(&self) -> u64 {
        self.available_bytes().saturating_sub(grow_margin(self.limit_bytes))
    }
}

pub(crate) fn grow_margin(limit_bytes: u64) -> u64 {
    (limit_bytes / 16).min(256 << 20)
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
    pub(super) const UNLIMITED: Self = Self {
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

/// Logs why the limit file could not be used at the last look, if it could not.
pub fn warn_of_limit_file(limits: &MemoryLimits) {
    limits.file_problem().inspect(|problem| tracing::warn!("{problem}"));
}

/// Reads the limits of the machine, and those of a cgroup (v1 or v2) and all its ancestors.
#[derive(Clone, Debug)]
pub struct MemoryLimits {
    /// `None` for the process's own, which is looked up each time: a process can be moved.
    named_cgroup: Option<PathBuf>,
    mounts: Mounts,
    file: Option<LimitFile>,
}

/// Stands for the machine, a cgroup or a limit file. Processes that are under the same one get the
/// same number, even in different containers.
pub(super) type LimitScope = u64;

const MACHINE: LimitScope = 0;

/// A cgroup's use of memory, as the kubelet sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CgroupUsage {
    /// `memory.current`.
    pub total_bytes: u64,
    pub file_cache_bytes: u64,
}

impl MemoryLimits {
    /// Watches the given cgroup directory, or else this process's own.
    pub fn new(cgroup: Option<&Path>) -> Self {
        // Only a canonical path has the cgroup's ancestors for its own.
        let canonical = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Self { named_cgroup: cgroup.map(canonical), mounts: Mounts::read(), file: None }
    }

    /// Adds the limit that a file holds, as a number of bytes or as in `2Gi` or `512MB`. The use of
    /// the innermost cgroup counts against it. The file is read at each look. While it is missing,
    /// empty or malformed, the last limit stands, which at first is `last_bytes`.
    pub fn with_file(self, path: Option<&Path>, last_bytes: Option<u64>) -> Self {
        Self { file: path.map(|path| LimitFile::new(path, last_bytes)), ..self }
    }

    /// Looks at the limits and the use as they are now.
    pub fn read(&self) -> MemoryReading {
        MemoryReading::of(&self.on_memory()).unwrap_or(MemoryReading::UNLIMITED)
    }

    /// Each limit on ordinary memory.
    pub fn on_memory(&self) -> Vec<MemoryLimit> {
        self.scoped(|_| MACHINE).into_iter().flat_map(|(_, limits)| limits).collect()
    }

    /// The same by scope. A scope that has no limit at present is there too.
    pub(super) fn by_scope(&self) -> Vec<(LimitScope, Vec<MemoryLimit>)> {
        self.scoped(|cgroup| cgroup.metadata().map_or(MACHINE, |it| it.dev() << 40 ^ it.ino()))
    }

    fn scoped(
        &self,
        scope_of: impl Fn(&Path) -> LimitScope,
    ) -> Vec<(LimitScope, Vec<MemoryLimit>)> {
        let machine = machine::memory_limits();
        let machine_bytes = machine.first().map_or(u64::MAX, |machine| machine.limit_bytes);
        let (mut scopes, cgroups) = (vec![(MACHINE, machine)], self.cgroups("memory"));
        for cgroup in &cgroups {
            scopes.push((scope_of(&cgroup.0), cgroup.memory_limits(machine_bytes)));
        }
        if let Some(file) = &self.file {
            let cgroup = cgroups.first().map_or(MACHINE, |cgroup| scope_of(&cgroup.0));
            let usage = cgroups.iter().find_map(Cgroup::usage).unwrap_or_default();
            scopes.push((file.scope_within(cgroup), Vec::from_iter(file.limit(usage))));
        }
        scopes
    }

    /// Of the innermost cgroup that counts it.
    pub(super) fn usage(&self) -> Option<CgroupUsage> {
        self.cgroups("memory").iter().find_map(Cgroup::usage)
    }

    /// Why the limit file could not be used at the last look, as a sentence.
    pub(crate) fn file_problem(&self) -> Option<String> {
        self.file.as_ref()?.problem()
    }

    /// Why the limit file gave no limit at the last look, if it was meant to give one.
    pub(crate) fn why_file_limit_is_unknown(&self) -> Option<String> {
        self.file.as_ref()?.why_unknown()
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
            limits.extend(self.file.as_ref().and_then(|file| file.limit(self.usage()?)));
        }
        Some(limits)
    }

    pub(crate) fn unreadable_files(&self) -> Vec<String> {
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

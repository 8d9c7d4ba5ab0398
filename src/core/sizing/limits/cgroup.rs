//! The limits in one cgroup's directory, of either version.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::{fs, io};

use super::{CgroupUsage, LimitSource, MemoryLimit};
use crate::sizing::format_size;
use crate::sys::memory::{field, read_number};

/// The files that hold one limit on memory and the use that counts against it.
struct Counter {
    source: LimitSource,
    limit: &'static str,
    usage: &'static str,
    /// The line of `memory.stat` with the least such limit of this cgroup and its ancestors. A
    /// container has no other way to see a limit above its own cgroup, and under v2 it has none.
    inherited: Option<&'static str>,
}

const COUNTERS: [Counter; 4] = [
    Counter {
        source: LimitSource::CgroupMax,
        limit: "memory.max",
        usage: "memory.current",
        inherited: None,
    },
    Counter {
        source: LimitSource::CgroupHigh,
        limit: "memory.high",
        usage: "memory.current",
        inherited: None,
    },
    Counter {
        source: LimitSource::CgroupMax,
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        inherited: Some("hierarchical_memory_limit"),
    },
    Counter {
        source: LimitSource::CgroupMax,
        limit: "memory.memsw.limit_in_bytes",
        usage: "memory.memsw.usage_in_bytes",
        inherited: Some("hierarchical_memsw_limit"),
    },
];

/// The ends of the names of a limit on hugetlb pages and of its use. A page counts against the
/// limit on reservations too.
const HUGETLB_COUNTERS: [(&str, &str); 4] = [
    ("max", "current"),
    ("rsvd.max", "rsvd.current"),
    ("limit_in_bytes", "usage_in_bytes"),
    ("rsvd.limit_in_bytes", "rsvd.usage_in_bytes"),
];

pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn has_memory_controller(&self) -> bool {
        COUNTERS.iter().any(|counter| self.has(counter.limit) || self.has(counter.usage))
    }

    pub fn is_v2(&self) -> bool {
        self.has("memory.max")
    }

    /// Those below `machine_bytes`. A use that cannot be read is taken for none.
    pub fn memory_limits(&self, machine_bytes: u64) -> Vec<MemoryLimit> {
        // It is by far the dearest to read, and a cgroup that has no limit does without.
        let stat = LazyCell::new(|| self.stat());
        // The kernel drops its cached directory entries and inodes as readily as it does pages.
        let cache_bytes = || {
            file_cache_bytes(&stat).saturating_add(field(&stat, "slab_reclaimable").unwrap_or(0))
        };
        let limit = |counter: &Counter| {
            let own = self.number(counter.limit).map(|bytes| (bytes, self.path(counter.limit)));
            let inherited = counter.inherited.filter(|_| own.is_some()).and_then(|name| {
                Some((field(&stat, name)?, format!("{name} in {}", self.path("memory.stat"))))
            });
            let least = own.into_iter().chain(inherited).min_by_key(|&(bytes, _)| bytes);
            let (limit_bytes, origin) = least.filter(|&(bytes, _)| bytes < machine_bytes)?;
            let cache_bytes = cache_bytes();
            let used_bytes = self.number(counter.usage).unwrap_or(0).saturating_sub(cache_bytes);
            Some(MemoryLimit {
                source: counter.source,
                origin: Some(origin),
                limit_bytes,
                used_bytes,
            })
        };
        COUNTERS.iter().filter_map(limit).collect()
    }

    pub fn usage(&self) -> Option<CgroupUsage> {
        let total_bytes = COUNTERS.iter().find_map(|counter| self.number(counter.usage))?;
        Some(CgroupUsage { total_bytes, file_cache_bytes: file_cache_bytes(&self.stat()) })
    }

    fn stat(&self) -> String {
        fs::read_to_string(self.0.join("memory.stat")).unwrap_or_default()
    }

    pub fn hugetlb_limits(&self, page_bytes: u64) -> Vec<MemoryLimit> {
        // The kernel spells the sizes 64KB, 2MB and 1GB.
        let size = format_size(page_bytes).to_uppercase();
        let limit = |(limit, usage): (&str, &str)| {
            let [limit, usage] = [limit, usage].map(|end| format!("hugetlb.{size}.{end}"));
            Some(MemoryLimit {
                source: LimitSource::CgroupHugetlb,
                limit_bytes: self.number(&limit)?,
                used_bytes: self.number(&usage).unwrap_or(0),
                origin: Some(self.path(&limit)),
            })
        };
        HUGETLB_COUNTERS.into_iter().filter_map(limit).collect()
    }

    /// A sentence on each limit that cannot be read, and on each use that a limit lacks.
    pub fn unreadable_files(&self) -> Vec<String> {
        let problem = |counter: &Counter| match self.parse(counter.limit) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => Some(format!(
                "could not read \"{}\", so that limit is not kept: {cause}",
                self.path(counter.limit)
            )),
            Ok(u64::MAX) => None,
            Ok(_) => self.parse(counter.usage).err().map(|cause| {
                format!(
                    "could not read \"{}\", so only the pool counts against {}: {cause}",
                    self.path(counter.usage),
                    counter.limit
                )
            }),
        };
        COUNTERS.iter().filter_map(problem).collect()
    }

    fn parse(&self, name: &str) -> io::Result<u64> {
        match fs::read_to_string(self.0.join(name))?.trim() {
            "max" => Ok(u64::MAX),
            text => text.parse().map_err(|_| io::Error::other("it is not a number of bytes")),
        }
    }

    /// `None` for `max`, too.
    fn number(&self, name: &str) -> Option<u64> {
        read_number(&self.0.join(name))
    }

    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn path(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }
}

/// Not the `file` or `cache` total: that includes shared memory, which cannot be dropped.
fn file_cache_bytes(stat: &str) -> u64 {
    let subtree = |name: &str| {
        field(stat, &format!("total_{name}")).or_else(|| field(stat, name)).unwrap_or(0)
    };
    subtree("active_file").saturating_add(subtree("inactive_file"))
}

//! What autosize is told.

use std::path::PathBuf;
use std::time::Duration;

/// The share of the memory limit that is usually given to a pool of fixed size. A pool of no more than this
/// is as safe as that one, however fast other memory grows.
pub const SAFE_PERCENT: u64 = 25;

/// The settings of autosize. Any of them may change from one step to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutosizeConfig {
    pub(super) min: u64,
    pub(super) max: u64,
    /// The most of the memory limit that the cache takes, from 1 to 100.
    pub(crate) max_percent: u64,
    pub(super) shrink_delay: Duration,
    /// The cgroup whose limits and stalls count. `None` is this process's own.
    pub cgroup: Option<PathBuf>,
    /// A file that holds one more memory limit. See [`MemoryLimits::with_file`](super::MemoryLimits::with_file).
    pub limit_file: Option<PathBuf>,
    /// Where the cached data is stored. The kernel's cache of these files is dropped to get under
    /// `limit_file`. A group needs it too, because it tells its members apart by this directory.
    pub data_directory: Option<PathBuf>,
    /// The group to share memory with.
    pub group: Option<GroupConfig>,
}

impl AutosizeConfig {
    /// Autosize chooses from `min_bytes` to `max_bytes`, and gives back memory that has gone unneeded
    /// for `shrink_delay`. The cache must be able to take both sizes exactly. A minimum above the
    /// maximum is lowered to it.
    pub fn new(min_bytes: u64, max_bytes: u64, shrink_delay: Duration) -> Self {
        Self {
            min: min_bytes.min(max_bytes),
            max: max_bytes,
            max_percent: 100,
            shrink_delay,
            cgroup: None,
            limit_file: None,
            data_directory: None,
            group: None,
        }
    }
}

/// Caches on one machine that divide a budget, so that each megabyte goes where it saves the most time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupConfig {
    /// The directory that all members name. It is made if it is missing.
    pub directory: PathBuf,
    /// The most that the members hold together. `None` is what the memory limit leaves.
    pub budget_bytes: Option<u64>,
    /// What the others call this member, after its host name. A server gives its port and its `cluster_name`.
    pub name: String,
}

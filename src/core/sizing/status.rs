//! What autosize is doing, and what it would like to do.

use super::limits::{LimitSource, MemoryLimits, MemoryReading};

/// The `state` column of `pg_stat_autosize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AutosizeState {
    /// It is not running.
    Off,
    /// More memory would save little time.
    Steady,
    /// Someone has chosen a size. Only a shortage of memory changes it.
    Paused,
    /// Too little is free under a limit, or that was so within the last 5 s.
    ShortOfMemory,
    /// More memory would save time. If this lasts, a limit, the maximum or the group is in the way.
    WantingMore,
}

/// Every state.
pub const AUTOSIZE_STATES: [AutosizeState; 5] = [
    AutosizeState::Off,
    AutosizeState::Steady,
    AutosizeState::Paused,
    AutosizeState::ShortOfMemory,
    AutosizeState::WantingMore,
];

impl AutosizeState {
    /// As the `state` column shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Steady => "steady",
            Self::Paused => "paused",
            Self::ShortOfMemory => "short of memory",
            Self::WantingMore => "wanting more",
        }
    }

    /// The state that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        AUTOSIZE_STATES.into_iter().find(|state| state.name() == name)
    }
}

/// The size that the load calls for, whatever the limits are, and what it would gain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct WantedSize {
    /// Below the present size if the cache holds memory that it will give back after the shrink delay.
    pub size_bytes: u64,
    /// The share of references, from 0 to 1, that this size would turn into hits.
    pub hit_ratio_gain: f64,
    /// The same in reads a second.
    pub reads_saved_per_second: f64,
}

/// The row of `pg_stat_autosize`. It holds no pointer, so it may be kept in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AutosizeStatus {
    /// What autosize is doing.
    pub state: AutosizeState,
    /// The least of the memory limits.
    pub limit_bytes: u64,
    /// What sets that one.
    pub limit_source: LimitSource,
    /// `None` while autosize is off.
    pub wanted: Option<WantedSize>,
    /// The memory limit that the load calls for. `None` while autosize is off, and on hugetlb pages.
    pub wanted_limit_bytes: Option<u64>,
}

impl AutosizeStatus {
    /// The status of an autosize that is off, or that is on but has yet to take its first step.
    pub fn at_rest(is_on: bool, limits: &MemoryLimits) -> Self {
        let state = if is_on { AutosizeState::Steady } else { AutosizeState::Off };
        Self::before_first_step(state, limits.read())
    }

    pub(super) fn before_first_step(state: AutosizeState, least: MemoryReading) -> Self {
        let (limit_bytes, limit_source) = (least.limit_bytes, least.source);
        Self { state, limit_bytes, limit_source, wanted: None, wanted_limit_bytes: None }
    }

    /// The last limit that was read from the limit file, if no other limit is less.
    pub fn file_limit_bytes(&self) -> Option<u64> {
        (self.limit_source == LimitSource::File).then_some(self.limit_bytes)
    }
}

//! Why autosize resized the pool, for the history and the log.

use std::fmt;
use std::time::Duration;

use super::limits::MemoryReading;
use super::size::approximate_size;
use super::stalls::STALL_WINDOW;

/// Why autosize wants a resize. It prints as a clause for a log, and holds no pointer, so it may be
/// kept in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason(pub(super) Rule);

/// The rule that applied, with the figures that it went by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    BelowMinimum,
    AboveMaximum,
    AboveShare {
        percent: u64,
    },
    /// Statements may pin so many bytes.
    Pins {
        pinned: u64,
    },
    Standby,
    /// The kernel's cache would save so many reads with the memory.
    KernelCache {
        disk_reads_per_second: f64,
    },
    /// `gain` is the share of references that more memory would turn into hits.
    Misses {
        gain: f64,
        working_set_bytes: u64,
    },
    Oversized {
        working_set_bytes: u64,
        delay: Duration,
    },
    Idle {
        delay: Duration,
    },
    NearLimit(MemoryReading),
    Stalls {
        stalled: Duration,
    },
    OverBudget {
        budget_bytes: u64,
    },
    /// Another member has less than its minimum.
    MakingRoom,
    /// Another member saves more time with the memory. This one will lose so many seconds a second.
    Outbid {
        cost: f64,
    },
}

impl Reason {
    /// Whether the memory has to go back before anything else is done.
    pub(crate) fn is_shortage(self) -> bool {
        matches!(self.0, Rule::NearLimit(_) | Rule::Stalls { .. })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rule::BelowMinimum => f.write_str("the pool is below autosize_min"),
            Rule::AboveMaximum => f.write_str("the pool is above autosize_max"),
            Rule::AboveShare { percent } => {
                write!(f, "the pool is above {percent}% of the memory limit (autosize_max_percent)")
            }
            Rule::Pins { pinned } => {
                write!(f, "statements may pin {} at once", approximate_size(pinned))
            }
            Rule::Standby => f.write_str("a standby has to be ready to be promoted"),
            Rule::KernelCache { disk_reads_per_second } => write!(
                f,
                "the memory is worth more as the kernel's cache, where it saves {disk_reads_per_second:.0} reads from the disk a second"
            ),
            Rule::Misses { gain, working_set_bytes } => write!(
                f,
                "the working set is at least {}, and holding it would raise the hit ratio by {:.1} points",
                approximate_size(working_set_bytes),
                gain * 100.0
            ),
            Rule::Oversized { working_set_bytes, delay } => write!(
                f,
                "a pool of {} would have done as well for the last {} s",
                approximate_size(working_set_bytes),
                delay.as_secs()
            ),
            Rule::Idle { delay } => write!(f, "the pool has been idle for {} s", delay.as_secs()),
            Rule::NearLimit(MemoryReading { limit_bytes, available_bytes, source, .. }) => write!(
                f,
                "memory is short: {} is free under a limit of {}, from {source}",
                approximate_size(available_bytes),
                approximate_size(limit_bytes)
            ),
            Rule::Stalls { stalled } => write!(
                f,
                "memory pressure (PSI) stalled tasks for {} ms within {} s",
                stalled.as_millis(),
                STALL_WINDOW.as_secs()
            ),
            Rule::OverBudget { budget_bytes } => write!(
                f,
                "the group holds more than its budget of {}",
                approximate_size(budget_bytes)
            ),
            Rule::MakingRoom => {
                f.write_str("another member of the group is below its autosize_min")
            }
            Rule::Outbid { cost } => write!(
                f,
                "the memory saves {:.1} ms a second here, and more in another member of the group",
                cost * 1e3
            ),
        }
    }
}

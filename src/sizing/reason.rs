//! Why autosize resized the pool, for the history and the log.

use std::fmt;
use std::time::Duration;

use super::size::approximate_size;

/// Why autosize wants a resize. It prints as a clause for a log, and holds no pointer, so it may be
/// kept in shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reason(pub(super) Rule);

/// The rule that applied, with the figures that it went by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    BelowMinimum,
    AboveMaximum,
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
    NearLimit {
        limit_bytes: u64,
        available_bytes: u64,
    },
    Stalls {
        stalled: Duration,
        window: Duration,
    },
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rule::BelowMinimum => f.write_str("the pool is below autosize_min"),
            Rule::AboveMaximum => f.write_str("the pool is above autosize_max"),
            Rule::Misses { gain, working_set_bytes } => write!(
                f,
                "the working set is at least {}, and holding it would raise the hit ratio by {:.1} points",
                approximate_size(working_set_bytes),
                gain * 100.0
            ),
            Rule::Oversized { working_set_bytes, delay } => write!(
                f,
                "the working set has been at most {} for {} s",
                approximate_size(working_set_bytes),
                delay.as_secs()
            ),
            Rule::Idle { delay } => write!(f, "the pool has been idle for {} s", delay.as_secs()),
            Rule::NearLimit { limit_bytes, available_bytes } => write!(
                f,
                "memory is short: {} is free under a limit of {}",
                approximate_size(available_bytes),
                approximate_size(limit_bytes)
            ),
            Rule::Stalls { stalled, window } => write!(
                f,
                "memory pressure (PSI) stalled tasks for {} ms within {} s",
                stalled.as_millis(),
                window.as_secs()
            ),
        }
    }
}

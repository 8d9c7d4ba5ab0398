//! Why autosize resized the pool, for the history and the log.

use std::fmt;
use std::time::Duration;

use crate::shmem::approximate_size;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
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
        match *self {
            Self::BelowMinimum => f.write_str("the pool is below autosize_min"),
            Self::AboveMaximum => f.write_str("the pool is above autosize_max"),
            Self::Misses { gain, working_set_bytes } => write!(
                f,
                "the working set is at least {}, and holding it would raise the hit ratio by {:.1} points",
                approximate_size(working_set_bytes),
                gain * 100.0
            ),
            Self::Oversized { working_set_bytes, delay } => write!(
                f,
                "the working set has been at most {} for {} s",
                approximate_size(working_set_bytes),
                delay.as_secs()
            ),
            Self::Idle { delay } => write!(f, "the pool has been idle for {} s", delay.as_secs()),
            Self::NearLimit { limit_bytes, available_bytes } => write!(
                f,
                "memory is short: {} is free under a limit of {}",
                approximate_size(available_bytes),
                approximate_size(limit_bytes)
            ),
            Self::Stalls { stalled, window } => write!(
                f,
                "memory pressure (PSI) stalled tasks for {} ms within {} s",
                stalled.as_millis(),
                window.as_secs()
            ),
        }
    }
}

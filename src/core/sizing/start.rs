//! The size at which a cache can start.

use std::fs::File;

use super::config::AutosizeConfig;
use super::group::Membership;
use super::headroom::{reserve, round_down};
use super::size::{approximate_size, format_size};
use super::supply::Supply;

/// A server cannot do much with less, and no limit that it can start under is this tight.
const LEAST_BYTES: u64 = 1 << 20;
/// What a server has yet to take beside its cache: other shared memory, its processes and its code.
const PROCESS_BYTES: u64 = 32 << 20;

/// A first size that fits the memory limits and the group's budget.
///
/// Keep it for as long as the cache has memory. It tells the group that this member is alive even when
/// no [`Autosizer`](super::Autosizer) runs, as during recovery. Forked processes keep it too.
#[derive(Debug)]
pub struct StartingSize {
    bytes: u64,
    _lock: Option<File>,
}

impl StartingSize {
    /// `wanted_bytes` if that fits, or else less: even less than the minimum, if the limits leave no
    /// more. In a full group it waits up to 5 s for the others to make room for its minimum.
    pub fn choose(
        config: &AutosizeConfig,
        wanted_bytes: u64,
        hugetlb_page_bytes: Option<u64>,
    ) -> Self {
        let supply = Supply::new(config, hugetlb_page_bytes);
        let mut membership = Membership::of(config);
        let granted = membership.as_mut().map_or(wanted_bytes, |membership| {
            membership.enter(config, &supply, wanted_bytes.min(config.max))
        });
        // Read only now, since the others may have made room under a limit that they share.
        let limits = supply.read();
        // The minimum is worth a part of the reserve: up to half of all that is free.
        let last_resort = config.min.min(round_down(limits.least().available_bytes / 2));
        // The second reserve that a grow leaves is for the process itself, if it is large enough.
        let beyond_reserve = PROCESS_BYTES.saturating_sub(reserve(limits.least()));
        let headroom = limits.headroom(beyond_reserve);
        let (affordable, share) = (headroom.affordable(0), headroom.share(config.max_percent));
        let fitting = affordable.min(share).max(last_resort).min(granted);
        let bytes = wanted_bytes.min(fitting.max(LEAST_BYTES));
        if bytes < wanted_bytes {
            let ([size, wanted], least) = ([bytes, wanted_bytes].map(format_size), limits.least());
            let bound = if fitting == granted {
                "its group".to_owned()
            } else {
                let part =
                    if share < affordable { &format!("{}% of ", config.max_percent) } else { "" };
                format!(
                    "{part}the limit of {} from {}",
                    approximate_size(least.limit_bytes),
                    least.source
                )
            };
            tracing::info!(
                "autosize starts the pool at {size} instead of {wanted}, to fit {bound}"
            );
        }
        Self { bytes, _lock: membership.and_then(Membership::into_lock) }
    }

    /// The size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

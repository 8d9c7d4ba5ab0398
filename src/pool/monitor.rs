//! The pool's side of autosize.

use std::fmt;

use elasticbuf_core::sizing::Workload;

use super::advice::SampleCounts;
use super::layout::InFrames;
use super::{PageKind, Pool, Sizes};
use crate::sizing::{Cache, Traffic};

/// Reports a [`Pool`]'s size and traffic to an [`Autosizer`](crate::sizing::Autosizer).
pub struct PoolMonitor {
    pool: Pool,
    /// The sampler's totals when the traffic was last taken.
    taken: SampleCounts,
    reads_taken: u64,
}

impl PoolMonitor {
    pub(super) fn new(pool: Pool) -> Self {
        Self { taken: tally(&pool), reads_taken: pool.stats().reads, pool }
    }

    /// The traffic, and the changes that went with it.
    pub(crate) fn take_workload(&mut self) -> Workload {
        let earlier = std::mem::replace(&mut self.taken, tally(&self.pool));
        let earlier_reads = std::mem::replace(&mut self.reads_taken, self.pool.stats().reads);
        let mut workload = self.taken.since(&earlier);
        workload.traffic.reads = self.reads_taken.saturating_sub(earlier_reads);
        workload
    }
}

fn tally(Pool(core): &Pool) -> SampleCounts {
    core.histogram.tally(core.references())
}

impl Cache for PoolMonitor {
    fn size_bytes(&self) -> u64 {
        self.pool.0.layout().usable().bytes()
    }

    fn unbacked_bytes(&self) -> u64 {
        let Sizes { current, size, .. } = self.pool.sizes();
        size.bytes() - current.bytes()
    }

    fn has_unfinished_shrink(&self) -> bool {
        let Sizes { active, current, .. } = self.pool.sizes();
        active < current
    }

    fn evictions(&self) -> u64 {
        self.pool.stats().evictions
    }

    fn take_traffic(&mut self) -> Traffic {
        self.take_workload().traffic
    }

    fn hugetlb_page_bytes(&self) -> Option<u64> {
        (self.pool.page_kind() == PageKind::Hugetlb).then(|| self.pool.segments()[0].page_size)
    }
}

impl fmt::Debug for PoolMonitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PoolMonitor").field(&self.pool).finish()
    }
}

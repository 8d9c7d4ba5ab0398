//! The pool and its load, as advice and autosize see them.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use elasticbuf_core::jobs::PoolWatcher;
use elasticbuf_core::sizing::{CacheState, Workload};

use crate::advice::Counts;
use crate::instance::Instance;
use crate::postgres::process;
use crate::size::Size;

pub struct Watcher<'a> {
    instance: &'a Instance,
    /// The totals when the workload was last taken.
    taken: Counts,
}

impl<'a> Watcher<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        Self { instance, taken: Counts::default() }
    }
}

impl PoolWatcher for Watcher<'_> {
    fn state(&self) -> CacheState {
        let (memory, layout) = (self.instance.pool.memory, self.instance.pool.layout());
        CacheState {
            size_bytes: layout.allocatable.bytes(),
            unbacked_bytes: layout.allocatable.bytes().saturating_sub(memory.backed_bytes()),
            has_unfinished_shrink: layout.allocatable < layout.live,
            evictions: self.instance.advice.total().evictions as u64,
            hugetlb_page_bytes: memory.hugetlb_page_bytes(),
        }
    }

    fn is_sampling(&self) -> bool {
        self.instance.advice.is_sampling()
    }

    fn take_workload(&mut self) -> Workload {
        let advice = &self.instance.advice;
        let mut since = advice.total();
        since.add(&std::mem::replace(&mut self.taken, since), -1.0);
        since.workload(advice.sampling)
    }

    /// Buffers are first used in order, so those that have memory are the ones to choose among.
    fn page_on_disk(&self) -> Option<(PathBuf, u64)> {
        let pool = &self.instance.pool;
        let used = Size::from_bytes(pool.memory.backed_bytes()).0;
        let last = (RandomState::new().hash_one(()) as u32).checked_rem(used)?;
        let buffer = pool.buffers(Size(0), Size(last + 1)).rfind(|it| it.state().has_page())?;
        buffer.page().map(|page| (page.path(), page.offset()))
    }

    fn is_standby(&self) -> bool {
        process::is_in_recovery()
    }
}

//! The pool and its load, as advice and autosize see them.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;

use elasticbuf_core::jobs::PoolWatcher;
use elasticbuf_core::sizing::{AutosizeStatus, CacheState, LimitSource, Workload};

use crate::pool::{Pool, PoolMonitor};
use crate::runtime::process;
use crate::server::activity::ActivityTable;
use crate::storage::StorageHandle;

pub struct Watcher<'a> {
    pool: &'a Pool,
    storage: &'a StorageHandle,
    activity: &'a ActivityTable,
    monitor: PoolMonitor,
    busy_taken: Duration,
}

impl<'a> Watcher<'a> {
    pub fn new(pool: &'a Pool, storage: &'a StorageHandle, activity: &'a ActivityTable) -> Self {
        Self { pool, storage, activity, monitor: pool.monitor(), busy_taken: Duration::ZERO }
    }
}

impl PoolWatcher for Watcher<'_> {
    fn state(&self) -> CacheState {
        CacheState::of(&self.monitor)
    }

    fn take_workload(&mut self) -> Workload {
        let earlier = std::mem::replace(&mut self.busy_taken, self.activity.busy_time());
        Workload { busy: self.busy_taken.saturating_sub(earlier), ..self.monitor.take_workload() }
    }

    fn page_on_disk(&self) -> Option<(PathBuf, u64)> {
        let used = self.pool.sizes().active.get().saturating_sub(self.pool.free_frames());
        let frame = (RandomState::new().hash_one(()) as u32).checked_rem(used)?;
        self.storage.pool().buffer(frame)?.page.map(|page| self.storage.place_of(page))
    }

    /// Over `memory.high` the kernel, which finds little else to reclaim, drops the program's own code. Each
    /// page of it then costs a sleep of up to 2 s when it is next run. At a limit that kills, though, a
    /// fixed pool would give those pages to a burst, so there few are locked.
    fn prepare_for_shortages(&self, status: &AutosizeStatus) {
        static PROGRAM_LOCKED: Once = Once::new();
        let most_bytes = match status.limit_source {
            LimitSource::CgroupMax | LimitSource::File => status.limit_bytes / 256,
            _ => u64::MAX,
        };
        PROGRAM_LOCKED.call_once(|| {
            if let Err(cause) = process::lock_program_in_memory(most_bytes) {
                tracing::info!(
                    "autosize could not lock all of the program in memory, so a shrink may be slow while \
                     the cgroup is over memory.high: {cause}. Raise ulimit -l to 32MB to allow it"
                );
            }
        });
    }
}

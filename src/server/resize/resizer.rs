//! The process that resizes the pool.

use std::time::Duration;

use elasticbuf_core::jobs::{
    Failure, Host, Observer, PageCounts, PoolWatcher, ResizeOrder, Resizer, ResizerHost,
};

use super::host::ServerHost;
use super::on_demand::DemandBacker;
use super::watcher::Watcher;
use crate::error::{Error, Result};
use crate::pool::{Frames, PageKind, Progress, ResizeError};
use crate::resize::PhaseStatus;
use crate::server::activity::ActivityTable;
use crate::server::{log, pool_setup};
use crate::sizing::format_size;
use crate::storage::{Duty, StorageHandle};

pub fn run_resizer(
    host: ServerHost,
    storage: &StorageHandle,
    activity: &ActivityTable,
) -> Result<()> {
    let small_page_bytes = host.pool.small_pages().map_or(0, |small| small.bytes);
    let watcher = Watcher::new(host.pool, storage, activity);
    let mut resizer =
        Resizer::new(&host, ResizerProcess { host, storage, watcher, small_page_bytes });
    let mut backer = DemandBacker::new(host, storage);
    while !host.is_terminating() {
        let pause = resizer.step();
        if pause != Some(Duration::ZERO) {
            let pause = backer.step().into_iter().chain(pause).min();
            resizer.process.warn_of_new_small_pages();
            host.child.latch().wait(pause);
        }
    }
    resizer.stop();
    Ok(())
}

struct ResizerProcess<'a> {
    host: ServerHost<'a>,
    storage: &'a StorageHandle,
    watcher: Watcher<'a>,
    /// How much of the pool was on small pages after the last resize.
    small_page_bytes: u64,
}

impl ResizerHost for ResizerProcess<'_> {
    fn watcher(&mut self) -> &mut dyn PoolWatcher {
        &mut self.watcher
    }

    fn catch_up(&mut self) -> bool {
        self.host.child.catch_up(self.storage)
    }

    fn resize(&mut self, order: &ResizeOrder, observe: Observer) -> Result<PageCounts, Failure> {
        let (pool, target) = (self.host.pool, pool_setup::frames(order.target_bytes));
        // A shrink to less begins by waiting for every session, and some may be waiting for its memory.
        let admitting_all = pool.least_size_admitting_all();
        let mut first = PageCounts::default();
        if order.is_urgent && target < admitting_all && admitting_all < pool.sizes().active {
            first = self.resize_to(admitting_all, order, observe)?;
        }
        let rest =
            self.resize_to(target, order, &mut |status, pages| observe(status, first + pages));
        rest.map(|pages| first + pages)
    }

    fn save(&mut self, size_bytes: u64, keep_waiting: &dyn Fn() -> Result<()>) -> Result<()> {
        let size = format_size(size_bytes);
        self.host.child.settings().alter_system("shared_buffers", Some(&size), keep_waiting)
    }

    fn warn(&self, warning: &Error) {
        log::warning(warning);
    }

    fn check_room(&self, size_bytes: u64) -> Result<(), Failure> {
        Ok(self.host.pool.check_room(pool_setup::frames(size_bytes))?)
    }

    fn job_ended(&mut self) {
        self.warn_of_new_small_pages();
    }
}

impl ResizerProcess<'_> {
    fn resize_to(
        &self,
        target: Frames,
        order: &ResizeOrder,
        observe: Observer,
    ) -> Result<PageCounts, Failure> {
        let observe = |progress: &Progress| {
            let Progress { phase, bytes_done, bytes_total, waiting_for, .. } = *progress;
            let status = PhaseStatus { phase, bytes_done, bytes_total, waiting_for };
            let pages = PageCounts {
                moved: progress.pages_moved,
                written: progress.pages_written,
                evicted: progress.pages_evicted,
            };
            #[cfg(feature = "faults")]
            if order.job.cause != crate::sizing::ResizeCause::StartUp {
                // A test must see the phase in which the resize is held.
                _ = observe(status, pages);
                let must_stop = || elasticbuf_core::jobs::must_stop(&self.host, &order.job);
                crate::faults::reach(phase.name(), must_stop);
            }
            if progress.wants_help {
                self.storage.wake(Duty::Writer);
            }
            observe(status, pages)
        };
        let pool = self.storage.pool();
        let report = if order.on_demand {
            pool.resize_on_demand(target, order.timeout, observe)
        } else {
            pool.resize(target, order.timeout, observe)
        };
        report.map_err(failure).map(|report| PageCounts {
            moved: report.pages_moved,
            written: report.pages_written,
            evicted: report.pages_evicted,
        })
    }

    fn warn_of_new_small_pages(&mut self) {
        let pool = self.host.pool;
        let bytes = pool.small_pages().map_or(0, |small| small.bytes);
        if bytes > std::mem::replace(&mut self.small_page_bytes, bytes)
            && pool.page_kind() == PageKind::Transparent
            && let Some(reason) = pool_setup::small_pages_reason(pool)
        {
            tracing::warn!("{reason}");
        }
    }
}

fn failure(error: ResizeError<Error>) -> Failure {
    match error {
        ResizeError::Cancelled => Failure::Cancelled,
        ResizeError::TimedOut { .. } => Failure::TimedOut(error.to_string()),
        ResizeError::Memory(shortage) => shortage.into(),
        _ => Failure::Other(error.to_string()),
    }
}

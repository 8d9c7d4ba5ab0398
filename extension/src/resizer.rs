//! The resizer: the background worker that serves the core's jobs, samples, and backs the pool ahead.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use elasticbuf_core::error::{Error, Result, SqlState};
use elasticbuf_core::jobs::{
    Failure, Host, Observer, PageCounts, PoolWatcher, ResizeOrder, Resizer, ResizerHost, check_grow,
};
use elasticbuf_core::sizing::ResizeCause;

use crate::advice::Sampler;
use crate::instance::{Instance, grow_check};
use crate::pool::{self, OnFailure, Resize};
use crate::postgres::worker::{Transaction, Worker};
use crate::postgres::{Clock, files, guc, process, report};
use crate::settings::size_in_files::{SizeInFiles, SizeLine};
use crate::settings::{self, OWN_SIZE};
use crate::size::Size;
use crate::watcher::Watcher;

pub fn run(instance: &Instance, worker: Worker) -> ! {
    let (clock, loaded_at) = (Clock::attach(), files::reload_time());
    let watcher = Watcher::new(instance);
    let mut process =
        ResizerProcess { instance, worker, clock, watcher, loaded_at, line_at_request: None };
    instance.resizer.enter();
    process.take_over();
    let (mut resizer, pool) = (Resizer::new(instance, process), &instance.pool);
    let mut sampler = Sampler::new(worker, pool, &instance.advice);
    loop {
        if process::is_terminating() {
            resizer.stop();
        }
        take_interrupts(instance);
        let mut pauses = [resizer.step(), sampler.poll_if_due(settings::is_autosize_on()), None];
        if pool::is_backing_due(pool) {
            pool::back_ahead(pool, &grow_check());
            pauses[2] = Some(Duration::ZERO);
        }
        // A wait within PostgreSQL may have used up the wake-up that came with a signal.
        if !worker.is_signalled() {
            process::sleep(pauses.into_iter().flatten().min());
        }
    }
}

/// A cancel of the resizer is a cancel of its job.
fn take_interrupts(instance: &Instance) {
    if process::check_interrupts().is_err() {
        instance.mailbox().cancel_current(instance);
    }
}

struct ResizerProcess<'a> {
    instance: &'a Instance,
    worker: Worker,
    clock: Clock,
    watcher: Watcher<'a>,
    /// When this process, or the postmaster before it, last loaded the settings files.
    loaded_at: i64,
    /// What the files gave when the last session's request was taken.
    line_at_request: Option<SizeLine>,
}

impl<'a> ResizerProcess<'a> {
    /// Undoes the resize that an earlier resizer exited in, unless that had got to its target.
    fn take_over(&mut self) {
        let (mailbox, layout) = (self.instance.mailbox(), self.instance.pool.layout());
        let target = mailbox.current().map(|posted| posted.job().target_size_bytes);
        let target = target.filter(|&target| target == layout.live.bytes());
        let size = Size::from_bytes(target.unwrap_or(mailbox.shared_buffers.sizes().settled));
        if size != layout.live || self.instance.pool.memory.roster.turns_at_rest().is_none() {
            let resize = self.plan(size, settings::current().resize_timeout, OnFailure::Keep);
            let go_on = &mut |_, _| Ok(process::check_interrupts()?);
            if let Err(failure) = resize.run(go_on) {
                tracing::warn!("could not return shared_buffers to {size}: {failure}");
            }
        }
        self.tidy_files(false);
    }

    fn plan(&self, target: Size, timeout: Duration, on_failure: OnFailure) -> Resize<'a> {
        let Self { instance, worker, clock, .. } = *self;
        let (pool, grow_check, limits) = (&instance.pool, grow_check(), instance.limits());
        Resize {
            pool,
            worker,
            clock,
            grow_check,
            limits,
            target,
            timeout,
            on_failure,
            is_urgent: false,
        }
    }

    fn with_files<T>(&self, work: impl FnOnce(SizeInFiles, &Transaction) -> T) -> Result<T> {
        self.worker.transaction(|within| SizeInFiles::read().map(|files| work(files, within)))?
    }

    fn tidy_files(&self, is_stock_size_altered: bool) {
        let tidied = self.with_files(|files, within| files.tidy(is_stock_size_altered, within));
        tidied.err().iter().for_each(report::warn);
    }

    /// With a warning, if the files ask for a size that is out of range.
    fn size_in_files(&self) -> Result<(Size, Option<Error>)> {
        self.with_files(|files, _| files.line().nearest_size(&self.instance.limits()))?
    }
}

impl ResizerHost for ResizerProcess<'_> {
    fn watcher(&mut self) -> &mut dyn PoolWatcher {
        &mut self.watcher
    }

    /// Files with a syntax error are not loaded, and that is no reload.
    fn catch_up(&mut self) -> bool {
        self.worker.reload_if_signalled();
        if self.instance.resizer.is_stock_size_altered.swap(false, Relaxed) {
            self.tidy_files(true);
        }
        std::mem::replace(&mut self.loaded_at, files::reload_time()) != self.loaded_at
    }

    fn resize(&mut self, order: &ResizeOrder, observe: Observer) -> Result<PageCounts, Failure> {
        let (instance, target) = (self.instance, Size::from_bytes(order.target_bytes));
        if target > instance.pool.layout().live {
            check_grow(instance, instance.pool.memory.backed_bytes(), target.bytes())?;
        }
        let line = || self.with_files(|files, _| files.line()).ok();
        self.line_at_request = order.job.requested_by.and_then(|_| line());
        // Any size on the way serves autosize better than the old one.
        let is_autosize = order.job.cause == ResizeCause::Autosize;
        let on_failure = if is_autosize { OnFailure::Keep } else { OnFailure::Undo };
        let resize =
            Resize { is_urgent: order.is_urgent, ..self.plan(target, order.timeout, on_failure) };
        resize.run(&mut |status, pages| {
            // A resizer that must exit first undoes its job, as `observe` tells it to.
            if !process::is_terminating() {
                take_interrupts(instance);
            }
            observe(status, pages).continue_value().ok_or(Failure::Cancelled)
        })
    }

    fn save(&mut self, size_bytes: u64, _keep_waiting: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut has_changed = false;
        let save = |files: SizeInFiles, within: &Transaction| {
            has_changed = self.line_at_request.as_ref().is_some_and(|line| *line != files.line());
            if has_changed {
                let message = "the settings files have been given another size meanwhile";
                return Err(Error::new(SqlState::WARNING, message));
            }
            files.save(Size::from_bytes(size_bytes), within);
            Ok(())
        };
        // A cancel that came too late for the resize must not strike this instead.
        let saved = report::holding_interrupts(|| self.with_files(save)).flatten();
        let is_hidden = !has_changed && (saved.is_err() || guc::is_on_command_line(OWN_SIZE));
        let not_replaced = is_hidden.then(|| self.size_in_files().ok()).flatten();
        let not_replaced = not_replaced.map_or(0, |(size, _)| size.0);
        self.instance.resizer.size_not_replaced.store(not_replaced, Relaxed);
        saved
    }

    fn warn(&self, warning: &Error) {
        report::warn(warning);
    }

    fn size_after_reload(&mut self) -> Option<u64> {
        // Until the first reload, whatever has been edited in the files is not meant to count. After it, a
        // new resizer looks too, because the one before it may have exited before it had followed.
        (self.loaded_at != self.instance.first_loaded_at).then_some(())?;
        self.tidy_files(false);
        // The postmaster has logged a size that is malformed.
        let (size, warning) = self.size_in_files().ok()?;
        warning.iter().for_each(report::warn);
        // A resize that could not be saved stands until the files change.
        let not_replaced = &self.instance.resizer.size_not_replaced;
        (size.0 != not_replaced.load(Relaxed)).then(|| {
            not_replaced.store(0, Relaxed);
            size.bytes()
        })
    }

    fn job_ended(&mut self) {
        self.worker.report_statistics();
    }
}

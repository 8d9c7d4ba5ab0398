//! The process that resizes the pool.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Once;
use std::time::Instant;

use tracing::subscriber::{NoSubscriber, with_default};

use super::errors::{failure, out_of_use, record_failure, unsaved};
use super::mailbox::{Mailbox, PostedJob};
use super::on_demand::DemandBacker;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, PageKind, Pool, Progress, ResizeError, ResizeReport, Sizes};
use crate::runtime::process;
use crate::server::autosize::{Autosize, Next};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::settings::AUTO_FILE;
use crate::server::{log, pool_setup};
use crate::sizing::{
    Decision, InlineText, ResizeCause, ResizeJob, ResizeOutcome, ResizeRecord, format_size,
};
use crate::storage::{Duty, StorageHandle};

/// At start-up the pool doubles, or grows by this much if that is less, before clients get the
/// new frames.
const LARGEST_STEP_BYTES: u64 = 1 << 30;

pub fn run_resizer(
    child: &Child,
    storage: &StorageHandle,
    pool: &Pool,
    mailbox: &Mailbox,
) -> Result<()> {
    let small_page_bytes = Cell::new(pool.small_pages().map_or(0, |small| small.bytes));
    let resizer = ResizerProcess { child, storage, pool, mailbox, small_page_bytes };
    let mut autosize = Autosize::new(child, pool);
    let mut backer = DemandBacker::new(child, storage, pool, mailbox);
    let program_locked = Once::new();
    while check_termination().is_ok() {
        // Read first, so that a reload from before a request does not end the pause that it begins.
        let job = resizer.mailbox.current();
        if child.catch_up(storage) {
            autosize.reloaded();
        }
        if child.settings().autosize() {
            program_locked.call_once(lock_program_in_memory);
        }
        match job {
            Some(posted) if posted.job().cause == ResizeCause::Request => {
                resizer.serve_request(posted, &mut autosize);
            }
            Some(posted) => resizer.grow_at_start_up(&posted),
            None => {
                let next = autosize.next();
                mailbox.publish_autosize(autosize.status());
                match next {
                    Next::Sleep(pause) => {
                        let pause = backer.step().into_iter().chain(pause).min();
                        resizer.warn_of_new_small_pages();
                        child.latch().wait(pause);
                    }
                    Next::Resize(decision) => {
                        resizer.serve_autosize(decision);
                        autosize.resized();
                    }
                }
            }
        }
    }
    Ok(())
}

/// Over `memory.high` the kernel, which finds little else to reclaim, drops the program's own code. Each
/// page of it then costs a sleep of up to 2 s when it is next run.
fn lock_program_in_memory() {
    if let Err(cause) = process::lock_program_in_memory() {
        tracing::info!(
            "autosize could not lock all of the program in memory, so a shrink may be slow while the \
             cgroup is over memory.high: {cause}. Raise ulimit -l to 32MB to allow it"
        );
    }
}

struct ResizerProcess<'a> {
    child: &'a Child,
    storage: &'a StorageHandle,
    pool: &'a Pool,
    mailbox: &'a Mailbox,
    /// How much of the pool was on small pages after the last resize.
    small_page_bytes: Cell<u64>,
}

impl ResizerProcess<'_> {
    fn size(&self) -> Frames {
        self.pool.size()
    }

    fn serve_request(&self, mut posted: PostedJob, autosize: &mut Autosize) {
        // One of the resizer's own resizes may have ended since the job was posted.
        let old_size_bytes = self.size().bytes();
        posted.progress.job.old_size_bytes = old_size_bytes;
        let mut record = self.resize_within_limit_file(&posted);
        autosize.resized();
        if record.outcome == ResizeOutcome::Done {
            if posted.persist
                && let Err(error) = self.save(&posted)
            {
                record.message = Some(InlineText::new(&error.message));
            }
            // A reload from during the resize must not end the pause that follows it.
            self.child.catch_up(self.storage);
            autosize.pause();
            self.mailbox.publish_autosize(autosize.status());
            self.mailbox.settle(posted.target(), posted.persist);
            if let Some(start_up) = self.mailbox.start_up() {
                self.finish(ResizeRecord::new(start_up, ResizeOutcome::Superseded, old_size_bytes));
            }
        }
        self.finish(record);
    }

    fn resize_within_limit_file(&self, posted: &PostedJob) -> ResizeRecord {
        let (last, Sizes { current, size, .. }) =
            (self.mailbox.file_limit_bytes(), self.pool.sizes());
        // Lowering the size on demand takes no memory, now or later.
        let from =
            if self.is_on_demand(posted) && posted.target() <= size { size } else { current };
        let fits =
            pool_setup::check_limit_file(&self.child.settings(), last, [from, posted.target()]);
        let Err(shortage) = fits else { return self.resize(posted) };
        let mut record = self.done(posted.job());
        record_failure(&mut record, &shortage.into());
        record
    }

    fn serve_autosize(&self, Decision { target_bytes, reason, .. }: Decision) {
        let (old, timeout) = (self.size(), self.child.settings().resize_timeout());
        let job = |id| ResizeJob::new(id, ResizeCause::Autosize, old.bytes(), target_bytes);
        let Some(posted) = self.mailbox.post_own(|id| PostedJob::new(job(id), timeout)) else {
            return;
        };
        let target = posted.target();
        tracing::info!("autosize is resizing shared_buffers from {old} to {target}: {reason}");
        let mut record = self.resize(&posted);
        record.reason = Some(InlineText::new(&reason.to_string()));
        match record.outcome {
            ResizeOutcome::Done => self.mailbox.settle_by_autosize(target),
            ResizeOutcome::Cancelled if !self.must_stop(posted.job()) => {
                (record.outcome, record.message) = (ResizeOutcome::Superseded, None);
            }
            _ => {}
        }
        self.finish(record);
    }

    fn resize(&self, posted: &PostedJob) -> ResizeRecord {
        let (job, started) = (posted.job(), Instant::now());
        let mut pages = (0, 0, 0);
        let result = self.resize_pool(posted, posted.target(), |progress| {
            pages = (progress.pages_moved, progress.pages_written, progress.pages_evicted);
            let outranked = self.mailbox.report(job.id, progress);
            #[cfg(feature = "faults")]
            crate::faults::reach(progress.phase.name(), || self.must_stop(job));
            if progress.wants_help {
                self.storage.wake(Duty::Writer);
            }
            stop_if(outranked || self.must_stop(job))
        });
        let mut record = self.done(job);
        record.duration = started.elapsed();
        match result {
            Ok(report) => pages = (report.pages_moved, report.pages_written, report.pages_evicted),
            Err(error) => record_failure(&mut record, &error),
        }
        (record.pages_moved, record.pages_written, record.pages_evicted) = pages;
        record
    }

    fn is_on_demand(&self, posted: &PostedJob) -> bool {
        posted.on_demand || pool_setup::is_on_demand(&self.child.settings())
    }

    fn resize_pool(
        &self,
        posted: &PostedJob,
        to: Frames,
        observe: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<ResizeReport, ResizeError<Error>> {
        if self.is_on_demand(posted) {
            self.storage.pool().resize_on_demand(to, posted.timeout, observe)
        } else {
            self.storage.pool().resize(to, posted.timeout, observe)
        }
    }

    fn save(&self, posted: &PostedJob) -> Result<()> {
        let started = Instant::now();
        let keep_waiting = || {
            if started.elapsed() < posted.timeout && !self.must_stop(posted.job()) {
                return Ok(());
            }
            let message = format!("another process is writing {AUTO_FILE}");
            Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, message))
        };
        let size = format_size(posted.job().target_size_bytes);
        self.child.settings().alter_system("shared_buffers", Some(&size), &keep_waiting)
    }

    /// Leaves the job posted if it has to make way for a request, or if the process must exit.
    fn grow_at_start_up(&self, posted: &PostedJob) {
        let (size, target) = (self.size(), posted.target());
        if !self.is_on_demand(posted) {
            tracing::info!(
                "still allocating memory: {size} of shared_buffers = {target} is in use so far"
            );
        }
        let mut result = Ok(());
        while result.is_ok() && self.size() < target {
            // The pool would log every phase of every step.
            result = with_default(NoSubscriber::new(), || self.step(posted));
        }
        let mut record = self.done(posted.job());
        match result {
            Ok(()) => {}
            Err(ResizeError::Cancelled) if !self.mailbox.is_cancelled(posted.job()) => return,
            Err(ResizeError::Memory(for_step)) => {
                let for_rest = self.pool.check_room(target).err();
                record_failure(&mut record, &for_rest.unwrap_or(for_step).into());
            }
            Err(error) => record_failure(&mut record, &error),
        }
        self.mailbox.settle(self.size(), false);
        self.finish(record);
    }

    fn step(&self, posted: &PostedJob) -> Result<(), ResizeError<Error>> {
        let (job, from) = (posted.job(), self.size().bytes());
        let to = Frames::from_bytes(from + from.min(LARGEST_STEP_BYTES));
        let to = to.map_or(posted.target(), |to| to.min(posted.target()));
        let observe = |step: &Progress| {
            // Shown as one allocation, whatever the phase of this step.
            let mut whole = *step;
            whole.bytes_total = job.target_size_bytes - job.old_size_bytes;
            let allocated = if step.bytes_total == 0 { to.bytes() } else { from + step.bytes_done };
            whole.bytes_done = allocated - job.old_size_bytes;
            let outranked = self.mailbox.report(job.id, &whole);
            stop_if(outranked || self.must_stop(job))
        };
        self.resize_pool(posted, to, observe).map(drop)
    }

    fn must_stop(&self, job: &ResizeJob) -> bool {
        self.mailbox.is_cancelled(job) || check_termination().is_err()
    }

    fn done(&self, job: &ResizeJob) -> ResizeRecord {
        ResizeRecord::new(*job, ResizeOutcome::Done, self.size().bytes())
    }

    fn finish(&self, record: ResizeRecord) {
        let [old, new] = [record.job.old_size_bytes, record.new_size_bytes].map(format_size);
        let millis = record.duration_ms();
        let ResizeRecord { pages_moved, pages_written, pages_evicted, .. } = record;
        match (record.outcome, record.job.cause) {
            (ResizeOutcome::Done, ResizeCause::StartUp)
                if self.pool.sizes().current < self.size() =>
            {
                tracing::info!("shared_buffers = {new} takes its memory on demand");
            }
            (ResizeOutcome::Done, ResizeCause::StartUp) => {
                tracing::info!("finished allocating shared_buffers = {new} after {millis:.0} ms");
            }
            (ResizeOutcome::Done, _) => tracing::info!(
                "resized shared_buffers from {old} to {new} in {millis:.0} ms: \
                 {pages_moved} pages moved, {pages_written} written, {pages_evicted} evicted"
            ),
            _ => {}
        }
        failure(&record).or(unsaved(&record)).iter().for_each(log::warning);
        self.warn_of_new_small_pages();
        out_of_use(self.pool.sizes()).iter().for_each(log::warning);
        self.mailbox.finish(record);
    }

    fn warn_of_new_small_pages(&self) {
        let pool = self.pool;
        let bytes = pool.small_pages().map_or(0, |small| small.bytes);
        if bytes > self.small_page_bytes.replace(bytes)
            && pool.page_kind() == PageKind::Transparent
            && let Some(reason) = pool_setup::small_pages_reason(pool)
        {
            tracing::warn!("{reason}");
        }
    }
}

pub(super) fn stop_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

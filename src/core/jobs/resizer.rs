//! The resizer's side of a resize: it takes each job, has its host carry it out, and ends it.

use std::time::{Duration, Instant};

use super::autosize::{Autosize, Next};
use super::errors::{Failure, failure, out_of_use, unsaved};
use super::host::{Host, PageCounts, PoolSizes, ResizeOrder, ResizerHost, must_stop, stop_if};
use super::mailbox::PostedJob;
use super::start_up;
use crate::error::{Error, Result, SqlState};
use crate::shmem::{MemoryError, check_limit_file};
use crate::sizing::{
    Decision, InlineText, ResizeCause, ResizeJob, ResizeOutcome, ResizeRecord, format_size,
    warn_of_limit_file,
};

/// A process that is in a resize's way for so long is taken to be waiting, and not merely busy.
const BLOCKED_FOR_GOOD: Duration = Duration::from_millis(20);

pub struct Resizer<'a, P: ResizerHost> {
    host: &'a dyn Host,
    pub process: P,
    autosize: Autosize<'a>,
    /// There has been a reload, and the size in the files has not been looked at since.
    has_reloaded: bool,
}

impl<'a, P: ResizerHost> Resizer<'a, P> {
    /// Ends the job that an earlier resizer exited in, if one did. The host must first have brought
    /// the pool to rest, at the old size or at the new.
    pub fn new(host: &'a dyn Host, mut process: P) -> Self {
        let autosize = Autosize::new(host, process.watcher());
        // A reload may have come while there was no resizer.
        let mut resizer = Self { host, process, autosize, has_reloaded: true };
        while let Some(posted) = host.mailbox().abandoned() {
            let mut record = resizer.done(posted.job());
            if record.new_size_bytes != posted.job().target_size_bytes {
                record.outcome = ResizeOutcome::Cancelled;
                record.message = Some(InlineText::new("the resizer was terminated"));
            }
            resizer.conclude(&posted, record);
        }
        resizer
    }

    /// Does the next piece of work. Returns how long the process may then sleep on its latch: with
    /// `None`, until that is set. It is zero after a job.
    pub fn step(&mut self) -> Option<Duration> {
        let mailbox = self.host.mailbox();
        mailbox.expire(self.host);
        // Taken first, so that a reload from before a request does not end the pause that it begins.
        let job = mailbox.take();
        if self.catch_up() {
            self.autosize.reloaded(self.process.watcher());
        }
        if job.is_some() {
            self.autosize.stand_aside();
        }
        match job {
            Some(posted) if posted.job().cause == ResizeCause::Request => {
                self.serve_request(posted)
            }
            Some(posted) => self.grow_at_start_up(&posted),
            None if self.follow_reload() => {}
            None => match self.autosize.next(self.process.watcher()) {
                Next::Sleep(pause) => return pause,
                Next::Resize(decision) => self.serve_autosize(decision),
            },
        }
        Some(Duration::ZERO)
    }

    /// For when the process is about to exit.
    pub fn stop(&mut self) {
        self.autosize.stop();
    }

    fn catch_up(&mut self) -> bool {
        let reloaded = self.process.catch_up();
        self.has_reloaded |= reloaded;
        reloaded
    }

    /// Posts a job for the size in the files, if the host wants that and it is pending. Returns
    /// whether it did.
    fn follow_reload(&mut self) -> bool {
        if !std::mem::take(&mut self.has_reloaded) {
            return false;
        }
        let Some(in_files) = self.process.size_after_reload() else { return false };
        let (mailbox, settings) = (self.host.mailbox(), self.host.settings());
        mailbox.shared_buffers.reconfigure(mailbox.shared_buffers.sizes().configured, in_files);
        let Some(target) = mailbox.shared_buffers.sizes().pending() else { return false };
        let old = self.host.pool_sizes().size;
        let job = |id| ResizeJob::new(id, ResizeCause::Request, old, target);
        let posted =
            mailbox.submit(self.host, |id| PostedJob::new(job(id), settings.resize_timeout));
        // A session's request goes first, and may change the files.
        self.has_reloaded = posted.is_err();
        posted.is_ok()
    }

    fn serve_request(&mut self, mut posted: PostedJob) {
        // One of the resizer's own resizes may have ended since the job was posted.
        let PoolSizes { current, size, .. } = self.host.pool_sizes();
        posted.progress.job.old_size_bytes = size;
        let order = self.order(&posted);
        // Lowering the size on demand takes no memory, now or later.
        let from = if order.on_demand && order.target_bytes <= size { size } else { current };
        let record = match check_requested_grow(self.host, from, order.target_bytes) {
            Ok(()) => self.resize(&order),
            Err(refusal) => self.ended(&order.job, Err(refusal)),
        };
        self.autosize.resized(self.process.watcher());
        self.conclude(&posted, record);
    }

    fn serve_autosize(&mut self, Decision { target_bytes, reason }: Decision) {
        let (old_bytes, timeout) =
            (self.host.pool_sizes().size, self.host.settings().resize_timeout);
        let job = |id| ResizeJob::new(id, ResizeCause::Autosize, old_bytes, target_bytes);
        if let Some(posted) = self.host.mailbox().post_own(|id| PostedJob::new(job(id), timeout)) {
            let [old, target] = [old_bytes, target_bytes].map(format_size);
            tracing::info!("autosize is resizing shared_buffers from {old} to {target}: {reason}");
            let order = ResizeOrder { is_urgent: reason.is_shortage(), ..self.order(&posted) };
            let mut record = self.resize(&order);
            record.reason = Some(InlineText::new(&reason.to_string()));
            if record.outcome == ResizeOutcome::Cancelled && !must_stop(self.host, posted.job()) {
                (record.outcome, record.message) = (ResizeOutcome::Superseded, None);
                self.autosize.withdraw();
            }
            self.conclude(&posted, record);
        } else {
            self.autosize.withdraw();
        }
        self.autosize.resized(self.process.watcher());
    }

    /// Leaves the job posted if it has to make way for a request, or if the process must exit.
    fn grow_at_start_up(&mut self, posted: &PostedJob) {
        let (mailbox, order) = (self.host.mailbox(), self.order(posted));
        let result = start_up::grow(self.host, &mut self.process, order);
        if result != Err(Failure::Cancelled) || mailbox.is_cancelled(&order.job) {
            let record = self.ended(&order.job, result);
            mailbox.shared_buffers.settle_at_start_up(record.new_size_bytes);
            self.finish(record);
        }
    }

    fn order(&self, posted: &PostedJob) -> ResizeOrder {
        ResizeOrder {
            job: *posted.job(),
            target_bytes: posted.job().target_size_bytes,
            timeout: posted.timeout,
            on_demand: posted.on_demand || self.host.settings().grows_on_demand,
            is_urgent: false,
        }
    }

    fn resize(&mut self, order: &ResizeOrder) -> ResizeRecord {
        let (host, job, started) = (self.host, &order.job, Instant::now());
        let (mut pages, mut blocker, mut blocked_since) = (PageCounts::default(), None, started);
        let (claims, is_grow) = (&host.mailbox().claims, order.target_bytes > job.old_size_bytes);
        let result = self.process.resize(order, &mut |status, so_far| {
            pages = so_far;
            // The session that the shrink waits for may be waiting for the shrink.
            if status.waiting_for != blocker {
                (blocker, blocked_since) = (status.waiting_for, Instant::now());
            } else if blocker.is_some() && blocked_since.elapsed() >= BLOCKED_FOR_GOOD {
                claims.memory.grant(None);
            }
            let is_in_the_way = match is_grow {
                true => claims.memory.is_exceeded(),
                false => claims.pins.is_exceeded(),
            };
            stop_if(host.mailbox().report(job.id, status) || must_stop(host, job) || is_in_the_way)
        });
        let record = self.ended(job, result.map(|all| pages = all));
        ResizeRecord {
            duration: started.elapsed(),
            pages_moved: pages.moved,
            pages_written: pages.written,
            pages_evicted: pages.evicted,
            ..record
        }
    }

    /// Makes the size of a job that is done the one in force, and ends the job.
    fn conclude(&mut self, posted: &PostedJob, mut record: ResizeRecord) {
        let (mailbox, job) = (self.host.mailbox(), record.job);
        let is_done = record.outcome == ResizeOutcome::Done;
        // A host that resizes in steps may have had to stop between two.
        let has_moved = is_done || record.new_size_bytes != job.old_size_bytes;
        if has_moved && job.cause == ResizeCause::Autosize {
            mailbox.shared_buffers.settle_by_autosize(record.new_size_bytes);
        } else if has_moved && !is_done {
            mailbox.shared_buffers.settle(record.new_size_bytes, false);
        } else if is_done {
            if posted.persist
                && let Err(error) = self.save(posted)
            {
                record.message = Some(InlineText::new(&error.message));
            }
            if !posted.is_from_reload() {
                // A reload from during the resize must not end the pause that follows it.
                self.catch_up();
                self.autosize.pause(self.process.watcher());
            }
            mailbox.shared_buffers.settle(job.target_size_bytes, posted.persist);
            if let Some(start_up) = mailbox.start_up() {
                let outcome = ResizeOutcome::Superseded;
                self.finish(ResizeRecord::new(start_up, outcome, job.old_size_bytes));
            }
        }
        self.finish(record);
    }

    fn save(&mut self, posted: &PostedJob) -> Result<()> {
        let (host, started) = (self.host, Instant::now());
        self.process.save(posted.job().target_size_bytes, &|| {
            if started.elapsed() < posted.timeout && !must_stop(host, posted.job()) {
                return Ok(());
            }
            let message = "another process is writing postgresql.auto.conf";
            Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, message))
        })
    }

    fn done(&self, job: &ResizeJob) -> ResizeRecord {
        ResizeRecord::new(*job, ResizeOutcome::Done, self.host.pool_sizes().size)
    }

    fn ended(&self, job: &ResizeJob, result: Result<(), Failure>) -> ResizeRecord {
        let mut record = self.done(job);
        if let Err(failure) = result {
            failure.record_in(&mut record);
        }
        record
    }

    fn finish(&mut self, record: ResizeRecord) {
        let sizes = self.host.pool_sizes();
        if record.outcome == ResizeOutcome::Done {
            log_success(&record, sizes);
        }
        let trouble = failure(&record, self.host.settings().prefix).or(unsaved(&record));
        trouble.iter().chain(&out_of_use(sizes)).for_each(|warning| self.process.warn(warning));
        self.process.job_ended();
        self.host.mailbox().finish(self.host, record);
    }
}

/// Whether a grow fits under `memory_limit_file`. The host checks the limits that the kernel keeps.
pub fn check_grow(host: &dyn Host, from_bytes: u64, to_bytes: u64) -> Result<(), MemoryError> {
    let settings = host.settings();
    if to_bytes <= from_bytes || settings.memory_limit_file.is_none() {
        return Ok(());
    }
    let limits = settings.limits(host.mailbox().file_limit_bytes());
    let fits = check_limit_file(&limits, from_bytes, to_bytes);
    // Autosize gives the same warning, once.
    if !settings.autosize {
        warn_of_limit_file(&limits);
    }
    fits
}

/// A limit that cannot be read may be any, so it refuses a request. Memory already granted stays so.
fn check_requested_grow(host: &dyn Host, from_bytes: u64, to_bytes: u64) -> Result<(), Failure> {
    let settings = host.settings();
    if to_bytes > host.pool_sizes().size && settings.memory_limit_file.is_some() {
        let limits = settings.limits(host.mailbox().file_limit_bytes());
        limits.read();
        limits.why_file_limit_is_unknown().map_or(Ok(()), |cause| Err(Failure::Other(cause)))?;
    }
    Ok(check_grow(host, from_bytes, to_bytes)?)
}

fn log_success(record: &ResizeRecord, sizes: PoolSizes) {
    let [old, new] = [record.job.old_size_bytes, record.new_size_bytes].map(format_size);
    let millis = record.duration_ms();
    let ResizeRecord { pages_moved, pages_written, pages_evicted, .. } = record;
    match record.job.cause {
        ResizeCause::StartUp if sizes.current < sizes.size => {
            tracing::info!("shared_buffers = {new} takes its memory on demand");
        }
        ResizeCause::StartUp => {
            tracing::info!("finished allocating shared_buffers = {new} after {millis:.0} ms");
        }
        _ => tracing::info!(
            "resized shared_buffers from {old} to {new} in {millis:.0} ms: \
             {pages_moved} pages moved, {pages_written} written, {pages_evicted} evicted"
        ),
    }
}

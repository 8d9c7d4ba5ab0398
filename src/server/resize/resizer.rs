//! The process that resizes the pool.

use std::ops::ControlFlow;
use std::time::{Instant, SystemTime};

use tracing::subscriber::{NoSubscriber, with_default};

use super::mailbox::Mailbox;
use super::record::{Cause, Job, Message, Outcome, Pages, Record};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, Progress, ResizeError};
use crate::server::activity::Kind;
use crate::server::autosize::{Autosize, Next};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::settings::AUTO_FILE;
use crate::server::{background, log};
use crate::sizing::{Decision, format_size};
use crate::storage;

/// At start-up the pool doubles, or grows by this much if that is less, before clients get the
/// new frames.
const LARGEST_STEP_BYTES: u64 = 1 << 30;

pub fn run_resizer(child: &Child) -> Result<()> {
    let storage = background::connect(child, Kind::Resizer)?;
    let resizer = Resizer { child, mailbox: &child.instance.mailbox, storage };
    let mut autosize = Autosize::new(child);
    while check_termination().is_ok() {
        // Read first, so that a reload from before a request does not end the pause that it begins.
        let job = resizer.mailbox.current();
        if child.catch_up(&resizer.storage) {
            autosize.reloaded();
        }
        match job {
            Some(job @ Job { cause: Cause::Request { persist, .. }, .. }) => {
                if resizer.serve_request(job, persist) == Outcome::Done {
                    autosize.pause();
                }
            }
            Some(job) => resizer.grow_at_start_up(job),
            None => match autosize.next() {
                Next::Sleep(pause) => drop(child.latch().wait(pause)),
                Next::Resize(decision) => {
                    resizer.serve_autosize(decision);
                    autosize.resized();
                }
            },
        }
    }
    Ok(())
}

struct Resizer<'a> {
    child: &'a Child,
    mailbox: &'a Mailbox,
    storage: storage::Session,
}

impl Resizer<'_> {
    fn size(&self) -> Frames {
        self.child.instance.pool.size()
    }

    fn serve_request(&self, job: Job, persist: bool) -> Outcome {
        // One of the resizer's own resizes may have ended since the job was posted.
        let job = Job { old: self.size(), ..job };
        let mut record = self.resize(job);
        if record.outcome == Outcome::Done {
            if persist && let Err(error) = self.save(&job) {
                record.message = Some(Message::new(&error.message));
            }
            // A reload from during the resize must not end the pause that follows it.
            self.child.catch_up(&self.storage);
            self.mailbox.settle(job.target, persist);
            if let Some(start_up) = self.mailbox.start_up() {
                self.finish(Record { new: job.old, ..self.record(start_up, Outcome::Superseded) });
            }
        }
        self.finish(record);
        record.outcome
    }

    fn serve_autosize(&self, Decision { target_bytes, reason }: Decision) {
        let target =
            Frames::from_bytes(target_bytes).expect("a size within the range it was given");
        let (old, timeout) = (self.size(), self.child.settings().resize_timeout());
        let (cause, started) = (Cause::Autosize(reason), SystemTime::now());
        let make = |id| Job { id, cause, started, old, target, timeout, progress: None };
        let Some(job) = self.mailbox.post_own(make) else { return };
        tracing::info!("autosize is resizing shared_buffers from {old} to {target}: {reason}");
        let mut record = self.resize(job);
        match record.outcome {
            Outcome::Done => self.mailbox.settle_by_autosize(target),
            Outcome::Cancelled if !self.must_stop(&job) => {
                (record.outcome, record.message) = (Outcome::Superseded, None);
            }
            _ => {}
        }
        self.finish(record);
    }

    fn resize(&self, job: Job) -> Record {
        let started = Instant::now();
        let mut pages = Pages::default();
        let result = self.storage.pool().resize(job.target, job.timeout, |progress| {
            pages =
                Pages::new(progress.pages_moved, progress.pages_written, progress.pages_evicted);
            let outranked = self.mailbox.report(&job, *progress);
            #[cfg(feature = "faults")]
            crate::faults::reach(progress.phase.name(), || self.must_stop(&job));
            stop_if(outranked || self.must_stop(&job))
        });
        let mut record =
            Record { duration: started.elapsed(), pages, ..self.record(job, Outcome::Done) };
        match result {
            Ok(report) => {
                record.pages =
                    Pages::new(report.pages_moved, report.pages_written, report.pages_evicted);
            }
            Err(error) => record.fail(&error),
        }
        record
    }

    fn save(&self, job: &Job) -> Result<()> {
        let started = Instant::now();
        let patience = || {
            if started.elapsed() < job.timeout && !self.must_stop(job) {
                return Ok(());
            }
            let message = format!("another process is writing {AUTO_FILE}");
            Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, message))
        };
        let settings = self.child.settings();
        settings.alter_system("shared_buffers", Some(&format_size(job.target.bytes())), &patience)
    }

    /// Leaves the job posted if it has to make way for a request, or if the process must exit.
    fn grow_at_start_up(&self, job: Job) {
        let [size, target] = [self.size(), job.target].map(|size| format_size(size.bytes()));
        tracing::info!(
            "still allocating memory: {size} of shared_buffers = {target} is in use so far"
        );
        let mut result = Ok(());
        while result.is_ok() && self.size() < job.target {
            // The pool would log every phase of every step.
            result = with_default(NoSubscriber::new(), || self.step(&job));
        }
        let mut record = self.record(job, Outcome::Done);
        match result {
            Ok(()) => {}
            Err(ResizeError::Cancelled) if !self.mailbox.is_cancelled(&job) => return,
            Err(error) => record.fail(&error),
        }
        self.mailbox.settle(self.size(), false);
        self.finish(record);
    }

    fn step(&self, job: &Job) -> Result<(), ResizeError<Error>> {
        let from = self.size().bytes();
        let to = Frames::from_bytes(from + from.min(LARGEST_STEP_BYTES));
        let to = to.map_or(job.target, |to| to.min(job.target));
        let observe = |step: &Progress| {
            // Shown as one allocation, whatever the phase of this step.
            let mut whole = *step;
            whole.bytes_total = job.target.bytes() - job.old.bytes();
            let allocated = if step.bytes_total == 0 { to.bytes() } else { from + step.bytes_done };
            whole.bytes_done = allocated - job.old.bytes();
            let outranked = self.mailbox.report(job, whole);
            stop_if(outranked || self.must_stop(job))
        };
        self.storage.pool().resize(to, job.timeout, observe).map(drop)
    }

    fn must_stop(&self, job: &Job) -> bool {
        self.mailbox.is_cancelled(job) || check_termination().is_err()
    }

    fn record(&self, job: Job, outcome: Outcome) -> Record {
        let duration = job.started.elapsed().unwrap_or_default();
        Record { job, outcome, new: self.size(), duration, pages: Pages::default(), message: None }
    }

    fn finish(&self, record: Record) {
        let [old, new] = [record.job.old, record.new].map(|size| format_size(size.bytes()));
        let millis = record.duration.as_secs_f64() * 1e3;
        let Pages { moved, written, evicted } = record.pages;
        match (record.outcome, record.job.cause) {
            (Outcome::Done, Cause::StartUp) => {
                tracing::info!("finished allocating shared_buffers = {new} after {millis:.0} ms");
            }
            (Outcome::Done, _) => tracing::info!(
                "resized shared_buffers from {old} to {new} in {millis:.0} ms: \
                 {moved} pages moved, {written} written, {evicted} evicted"
            ),
            _ => {}
        }
        record.failure().or(record.unsaved()).iter().for_each(log::warning);
        self.mailbox.finish(record);
    }
}

fn stop_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

//! A session's side of a resize: it posts the job and waits.

use std::time::{Duration, Instant};

use elasticbuf::sizing::ResizeOutcome;
use pgrx::PgLogLevel;

use crate::error::{Code, Error, Result};
use crate::job::{Ending, Job, Origin, failure, stands_at, unsaved};
use crate::postgres::config;
use crate::postgres::process::{self, Peer};
use crate::settings;
use crate::shared::Shared;
use crate::size::Size;

/// How long a cancelled caller waits to learn where the resize stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// The end of a job wakes only its requester, so a session that waits also looks this often.
const POLL: Duration = Duration::from_millis(20);
/// What an interrupt raises: a cancel or a timeout, or on a standby a conflict with recovery.
const INTERRUPTS: [Code; 3] = [
    Code::ERRCODE_QUERY_CANCELED,
    Code::ERRCODE_T_R_SERIALIZATION_FAILURE,
    Code::ERRCODE_T_R_DEADLOCK_DETECTED,
];

/// A session that has the right to resize.
pub struct Requester(Shared);

impl Requester {
    pub fn new() -> Result<Self> {
        if config::may_set_size() {
            return Ok(Self(Shared::get()));
        }
        let hint = "Connect as a superuser, or have one run: \
                    GRANT ALTER SYSTEM ON PARAMETER elasticbuf.shared_buffers TO the role.";
        let message = "permission denied to resize shared_buffers";
        Err(Error::new(Code::ERRCODE_INSUFFICIENT_PRIVILEGE, message).with_hint(hint))
    }

    /// Posts a resize to the size that `text` gives, which is saved once it is done.
    pub fn start(&self, text: &str, timeout: Duration) -> Result<Job> {
        let target = settings::resolve_request(text, self.0.lasting.size())?;
        let job = self.submit(Origin::Session(Peer::current()), target, timeout)?;
        if config::size_is_on_command_line() {
            let message = "elasticbuf.shared_buffers on the command line overrides the saved size";
            Error::new(Code::ERRCODE_WARNING, message)
                .with_hint("The new size lasts until a restart, unless that is without the option.")
                .report(PgLogLevel::WARNING);
        }
        Ok(job)
    }

    /// Resizes to the size in the files. Failure is a warning and `false`.
    pub fn resize_to_configured_size(&self) -> Result<bool> {
        let origin = Origin::Files(Some(Peer::current()));
        let job = settings::configured_size()
            .and_then(|target| self.submit(origin, target, settings::resize_timeout()));
        match job.and_then(|job| self.wait(job.id(), None)) {
            Err(error) if !INTERRUPTS.contains(&error.code) => {
                error.report(PgLogLevel::WARNING);
                Ok(false)
            }
            result => result,
        }
    }

    pub fn cancel(&self, id: u64) -> bool {
        self.0.mailbox.stop(id, ResizeOutcome::Cancelled)
    }

    fn submit(&self, origin: Origin, target: Size, timeout: Duration) -> Result<Job> {
        let Shared { mailbox, bounds, .. } = self.0;
        bounds.check(target)?;
        let start = Instant::now();
        loop {
            let running = match mailbox.post(origin, target, timeout) {
                Ok(job) => {
                    mention_autosize();
                    return Ok(job);
                }
                Err(running) => running,
            };
            let is_worth_waiting = match (running.origin, origin) {
                (Origin::Autosize(_), _) => {
                    mailbox.stop(running.id(), ResizeOutcome::Superseded);
                    start.elapsed() < timeout
                }
                // A reload is doing what this request asks for.
                (Origin::Files(None), Origin::Files(_)) => true,
                _ => false,
            };
            if !is_worth_waiting {
                let (old, target) = (running.old(), running.target());
                let message = format!("a resize from {old} to {target} is already in progress");
                return Err(Error::new(Code::ERRCODE_OBJECT_IN_USE, message)
                    .with_hint("Wait for it to end, or stop it with: elasticbuf resize --cancel"));
            }
            process::wait(Some(POLL));
            process::check_interrupts()?;
        }
    }

    /// Waits for a job, which need not be this session's. False if `patience` runs out first.
    pub fn wait(&self, id: u64, patience: Option<Duration>) -> Result<bool> {
        let Shared { mailbox, lasting, .. } = self.0;
        let start = Instant::now();
        while let Some(job) = self.posted(id) {
            self.stop_if_interrupted(&job)?;
            if job.progress.job.started_at.elapsed().is_ok_and(|age| age >= job.timeout) {
                let cause = "the resizer is stopped, or max_worker_processes leaves no room for it";
                mailbox.withdraw(id, &Ending::new(ResizeOutcome::TimedOut, cause));
            }
            match patience.map_or(Some(POLL), |patience| patience.checked_sub(start.elapsed())) {
                Some(left) => process::wait(Some(left.min(POLL))),
                None => return Ok(false),
            }
        }
        let record = mailbox.record(id).ok_or_else(|| {
            let message = format!("resize {id} is neither under way nor in pg_resize_history");
            Error::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_detail(stands_at(lasting.size()))
        })?;
        unsaved(&record).into_iter().for_each(|warning| warning.report(PgLogLevel::WARNING));
        failure(&record).map_or(Ok(true), Err)
    }

    /// An interrupt stops this session's own job. It ends the statement even if it comes too late for that,
    /// so the error gives the size.
    fn stop_if_interrupted(&self, job: &Job) -> Result<()> {
        let is_own = job.origin.requester().is_some_and(|by| by.pid == Peer::current().pid);
        if is_own && process::is_terminating() {
            self.cancel(job.id());
        }
        let error = match process::check_interrupts() {
            Err(error) if is_own => error,
            result => return result,
        };
        self.cancel(job.id());
        let start = Instant::now();
        while self.posted(job.id()).is_some()
            && !process::is_terminating()
            && start.elapsed() < CANCEL_PATIENCE
        {
            process::wait(Some(POLL));
        }
        Err(error.with_detail(stands_at(self.0.lasting.size())))
    }

    fn posted(&self, id: u64) -> Option<Job> {
        self.0.mailbox.current().filter(|job| job.id() == id)
    }
}

fn mention_autosize() {
    if settings::autosize() {
        let message = "this resize pauses autosize until the next reload or restart";
        let hint = "Resume it with SELECT pg_reload_conf(), or turn elasticbuf.autosize off.";
        Error::new(Code::ERRCODE_WARNING, message).with_hint(hint).report(PgLogLevel::NOTICE);
    }
}

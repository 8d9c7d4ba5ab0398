//! A session's side of a resize: it posts the job and waits.

use std::time::{Duration, Instant};

use super::errors::{failure, out_of_use, overridden, stands_at, unsaved};
use super::host::{Host, SessionHost};
use super::mailbox::PostedJob;
use crate::error::{Error, NoticeLevel, Result, SqlState};
use crate::sizing::{ResizeCause, ResizeJob, format_size, resolve_size};

/// How long a cancelled caller waits to learn where the resize stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

/// A session that has the right to resize. Each public method is an SQL function, and takes that
/// function's arguments unchecked.
pub struct Requester<'a> {
    pub host: &'a dyn Host,
    pub session: &'a dyn SessionHost,
}

/// What a session asks for.
#[derive(Clone, Copy)]
struct Request {
    target_bytes: u64,
    timeout: Duration,
    persist: bool,
    on_demand: bool,
}

/// How a wait ends that nothing has interrupted: with the job done, with time up, or with the job's error.
type Verdict = Result<bool>;

impl Requester<'_> {
    /// `pg_resize_shared_buffers(size, wait)`: resizes, saves the size, and returns it.
    pub fn resize(&self, size: &str, wait: bool) -> Result<String> {
        let request = self.request(self.resolve(size)?)?;
        let job = self.submit(request).map_err(|running| in_progress(running.job()))?;
        if wait {
            self.wait_for(job.id, None)??;
        }
        self.mention_consequences();
        Ok(format_size(job.target_size_bytes))
    }

    /// `pg_start_resize` and `pg_start_resize_on_demand`: posts a resize, and returns its id.
    pub fn start(&self, size: &str, timeout_ms: Option<i64>, on_demand: bool) -> Result<u64> {
        let timeout = timeout_ms.map(|given| milliseconds(given, 1)).transpose()?;
        let usual = self.request(self.resolve(size)?)?;
        let request = Request { timeout: timeout.unwrap_or(usual.timeout), on_demand, ..usual };
        let job = self.submit(request).map_err(|running| in_progress(running.job()))?;
        self.mention_consequences();
        Ok(job.id)
    }

    /// `pg_resize_shared_buffers()`: resizes to the configured size. Failure is a warning and `false`.
    pub fn resize_to_configured_size(&self) -> Result<bool> {
        let verdict = match self.session.configured_bytes().and_then(|bytes| self.request(bytes)) {
            Ok(request) => self.apply(Request { persist: false, ..request })?,
            Err(error) => Err(error),
        };
        match verdict {
            Err(error) if error.code != SqlState::QUERY_CANCELED => {
                self.session.notice(NoticeLevel::Warning, error);
                Ok(false)
            }
            verdict => verdict,
        }
    }

    /// `pg_wait_for_resize`: waits for a job, which need not be this session's. False if the timeout
    /// passes first. It waits on the latch alone: the socket is not watched, so a lost client cancels
    /// nothing.
    pub fn wait(&self, id: i64, timeout_ms: Option<i64>) -> Result<bool> {
        let timeout = timeout_ms.map(|given| milliseconds(given, 0)).transpose()?;
        self.wait_for(job_id(id)?, timeout)?
    }

    /// `pg_cancel_resize`: returns whether the job had yet to end.
    pub fn cancel(&self, id: i64) -> Result<bool> {
        Ok(self.host.mailbox().cancel(self.host, job_id(id)?))
    }

    /// Reads `2GB`, `+256MB`, `-256MB` or `25%`.
    fn resolve(&self, size: &str) -> Result<u64> {
        let mailbox = self.host.mailbox();
        let limits = self.host.settings().limits(mailbox.file_limit_bytes());
        let current_bytes = mailbox.shared_buffers.sizes().settled;
        Ok(resolve_size(size, current_bytes, limits.read().limit_bytes)?)
    }

    fn request(&self, bytes: u64) -> Result<Request> {
        let settings = self.host.settings();
        let target_bytes = settings.check_size(bytes)?;
        self.session.check_resizer()?;
        Ok(Request {
            target_bytes,
            timeout: settings.resize_timeout,
            persist: true,
            on_demand: false,
        })
    }

    /// The error is the job that is in the way.
    fn submit(&self, request: Request) -> Result<ResizeJob, Box<PostedJob>> {
        let (old_bytes, pid) = (self.host.pool_sizes().size, self.session.pid());
        self.host.mailbox().submit(self.host, |id| {
            let job = ResizeJob::new(id, ResizeCause::Request, old_bytes, request.target_bytes);
            let mut posted =
                PostedJob::new(ResizeJob { requested_by: Some(pid), ..job }, request.timeout);
            (posted.persist, posted.on_demand) = (request.persist, request.on_demand);
            posted
        })
    }

    /// Carries out a request for the configured size, unless a reload is doing that already.
    fn apply(&self, request: Request) -> Result<Verdict> {
        loop {
            match self.submit(request) {
                Ok(job) => {
                    return Ok(self.wait_for(job.id, None)?.inspect(|_| self.mention_autosize()));
                }
                Err(running) if running.is_from_reload() => {
                    let verdict = self.wait_for(running.job().id, None)?;
                    if running.job().target_size_bytes == request.target_bytes {
                        return Ok(verdict);
                    }
                }
                Err(running) => return Ok(Err(in_progress(running.job()))),
            }
        }
    }

    fn mention_consequences(&self) {
        self.mention_autosize();
        if let Some(name) = self.session.size_on_command_line() {
            let warning = overridden(name, "The new size lasts until the next restart");
            self.session.notice(NoticeLevel::Warning, warning);
        }
    }

    fn mention_autosize(&self) {
        let settings = self.host.settings();
        if settings.autosize {
            let message = "this resize pauses autosize until the next reload or restart";
            let hint = format!(
                "Resume it with SELECT pg_reload_conf(), or set {}autosize = off to keep the size.",
                settings.prefix
            );
            let notice = Error::new(SqlState::WARNING, message).with_hint(hint);
            self.session.notice(NoticeLevel::Notice, notice);
        }
    }

    /// The outer error is an interrupt. It cancels the job if that is this session's own.
    fn wait_for(&self, id: u64, timeout: Option<Duration>) -> Result<Verdict> {
        let mailbox = self.host.mailbox();
        let is_own = self.is_requester_of(id);
        let check_interrupts = || {
            if is_own && self.host.is_terminating() {
                // The check may not return.
                mailbox.cancel(self.host, id);
            }
            self.session.check_interrupts().map(|()| true)
        };
        match self.sleep(id, timeout, check_interrupts) {
            Ok(true) => Ok(self.verdict(id)),
            Ok(false) => Ok(Ok(false)),
            Err(interrupt) if is_own => self.stop(id, interrupt),
            Err(interrupt) => Err(interrupt),
        }
    }

    fn stop(&self, id: u64, mut interrupt: Error) -> Result<Verdict> {
        let mailbox = self.host.mailbox();
        mailbox.cancel(self.host, id);
        // A caller that is being terminated does not wait: the resizer may be exiting too.
        self.sleep(id, Some(CANCEL_PATIENCE), || Ok(!self.host.is_terminating()))?;
        let detail = match mailbox.record(id) {
            None => "The resize has been told to stop.".to_owned(),
            Some(record) => match self.verdict(id) {
                // The size has changed, and the caller must be told so although a cancel has come.
                done @ Ok(_) if interrupt.code == SqlState::QUERY_CANCELED => return Ok(done),
                _ => stands_at(record.new_size_bytes),
            },
        };
        interrupt.detail.get_or_insert(detail);
        Err(interrupt)
    }

    /// Of a job that is no longer posted. The session gets the warnings that go with it.
    fn verdict(&self, id: u64) -> Verdict {
        let (mailbox, sizes) = (self.host.mailbox(), self.host.pool_sizes());
        let record = mailbox.record(id);
        let out_of_use = out_of_use(sizes).filter(|_| mailbox.current().is_none());
        for warning in out_of_use.into_iter().chain(record.as_ref().and_then(unsaved)) {
            self.session.notice(NoticeLevel::Warning, warning);
        }
        let record = record.ok_or_else(|| {
            let message = format!("resize {id} is neither under way nor in pg_resize_history");
            Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_detail(stands_at(sizes.size))
        })?;
        failure(&record, self.host.settings().prefix).map_or(Ok(true), Err)
    }

    fn is_requester_of(&self, id: u64) -> bool {
        let mailbox = self.host.mailbox();
        let job = mailbox.posted(id).map(|posted| *posted.job());
        let job = job.or_else(|| Some(mailbox.record(id)?.job));
        job.is_some_and(|job| job.requested_by == Some(self.session.pid()))
    }

    /// Sleeps until the job has ended, and then returns true, or until the timeout or `go_on` says no.
    fn sleep(
        &self,
        id: u64,
        timeout: Option<Duration>,
        go_on: impl Fn() -> Result<bool>,
    ) -> Result<bool> {
        let (mailbox, deadline) = (self.host.mailbox(), timeout.map(|time| Instant::now() + time));
        loop {
            mailbox.expire(self.host);
            let posted = mailbox.watch(id, self.session.slot());
            // Even if the job has ended: a cancel that is left pending would fail the statement.
            let may_go_on = go_on()?;
            let Some(posted) = posted else { return Ok(true) };
            if !may_go_on || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(false);
            }
            let end = deadline.into_iter().chain(posted.expiry()).min();
            self.session.sleep(end.map(|end| end.saturating_duration_since(Instant::now())));
        }
    }
}

fn in_progress(running: &ResizeJob) -> Error {
    let [old, target] = [running.old_size_bytes, running.target_size_bytes].map(format_size);
    let message = format!("a resize from {old} to {target} is already in progress");
    Error::new(SqlState::OBJECT_IN_USE, message)
        .with_hint("Wait for it to end, or stop it with: elasticbuf resize --cancel")
}

fn job_id(id: i64) -> Result<u64> {
    u64::try_from(id).map_err(|_| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("{id} is not the id of a resize"))
    })
}

fn milliseconds(given: i64, least: i64) -> Result<Duration> {
    if given < least {
        let message = format!("the timeout must be at least {least} ms");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
    }
    Ok(Duration::from_millis(given.unsigned_abs()))
}

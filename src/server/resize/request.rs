//! A session's side of a resize: it posts the job and waits.

use std::time::{Duration, Instant};

use super::errors::{failure, out_of_use, stands_at, unsaved};
use super::mailbox::{Mailbox, PostedJob};
use super::target::{self, Bounds};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, Pool};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::pool_setup;
use crate::server::settings::Settings;
use crate::sizing::{ResizeCause, ResizeJob, format_size};
use crate::sql::{NoticeLevel, Server};

/// How long a cancelled caller waits to learn where the resize stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

/// A session that asks for a resize.
pub struct Requester<'a> {
    pub server: &'a dyn Server,
    pub child: &'a Child,
    pub mailbox: &'a Mailbox,
    pub pool: &'a Pool,
    /// Whether its grow is to be on demand, whatever `buffer_allocation` says.
    pub on_demand: bool,
}

impl Requester<'_> {
    /// Resizes to the size that `text` gives, saves it, and returns it.
    pub fn resize(&self, text: &str, wait: bool) -> Result<String> {
        let job = self.submit(self.resolve(text)?, true, None)?;
        if wait {
            self.wait(job.id, None)?;
        }
        self.mention_consequences();
        Ok(format_size(job.target_size_bytes))
    }

    /// Posts a resize to the size that `text` gives. A `timeout` replaces `resize_timeout`.
    pub fn start(&self, text: &str, timeout: Option<Duration>) -> Result<ResizeJob> {
        self.submit(self.resolve(text)?, true, timeout).inspect(|_| self.mention_consequences())
    }

    fn resolve(&self, text: &str) -> Result<Frames> {
        let limits = pool_setup::limits(&self.child.settings(), self.mailbox.file_limit_bytes());
        let bounds = Bounds {
            current: self.mailbox.sizes().settled,
            max: self.pool.max_size(),
            memory_limit_bytes: limits.read().limit_bytes,
        };
        target::resolve(text, &bounds)
    }

    /// Resizes to the size that the last reload read. Failure is a warning and `false`.
    pub fn resize_to_configured_size(&self) -> Result<bool> {
        let target = target::within(self.mailbox.sizes().configured.bytes(), self.pool.max_size());
        let job = target.and_then(|target| self.submit(target, false, None));
        match job.and_then(|job| self.wait(job.id, None)) {
            Ok(_) => {
                self.mention_autosize();
                Ok(true)
            }
            Err(error)
                if matches!(error.code, SqlState::QUERY_CANCELED | SqlState::ADMIN_SHUTDOWN) =>
            {
                Err(error)
            }
            Err(error) => {
                self.server.notice(NoticeLevel::Warning, error);
                Ok(false)
            }
        }
    }

    fn mention_consequences(&self) {
        self.mention_autosize();
        let consequence = "The new size lasts until the next restart";
        warn_if_overridden(self.server, &self.child.settings(), "shared_buffers", consequence);
    }

    fn mention_autosize(&self) {
        if self.child.settings().autosize() {
            let message = "this resize pauses autosize until the next reload or restart";
            let hint =
                "Resume it with SELECT pg_reload_conf(), or set autosize = off to keep the size.";
            self.server.notice(
                NoticeLevel::Notice,
                Error::new(SqlState::WARNING, message).with_hint(hint),
            );
        }
    }

    fn submit(
        &self,
        target: Frames,
        persist: bool,
        timeout: Option<Duration>,
    ) -> Result<ResizeJob> {
        let timeout = timeout.unwrap_or(self.child.settings().resize_timeout());
        let submitted = self.mailbox.submit(|id| {
            let mut job =
                ResizeJob::new(id, ResizeCause::Request, self.pool.size().bytes(), target.bytes());
            job.requested_by = Some(self.child.pid);
            PostedJob { persist, on_demand: self.on_demand, ..PostedJob::new(job, timeout) }
        });
        submitted.map_err(|running| {
            let [old, target] =
                [running.old_size_bytes, running.target_size_bytes].map(format_size);
            let message = format!("a resize from {old} to {target} is already in progress");
            Error::new(SqlState::OBJECT_IN_USE, message)
                .with_hint("Wait for it to end, or stop it with: elasticbuf resize --cancel")
        })
    }

    /// Waits for a job, which need not be this session's. False if `timeout` passes first. It waits
    /// on the latch alone: the socket is not watched, so a lost client cancels nothing.
    pub fn wait(&self, id: u64, timeout: Option<Duration>) -> Result<bool> {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let interruption = match self.sleep(id, deadline, || self.server.check_interrupts()) {
            Ok(true) => None,
            Ok(false) => return Ok(false),
            Err(error) if self.is_requester_of(id) => {
                self.mailbox.cancel(id);
                // A caller that is being terminated does not wait: the resizer may be exiting too.
                let _ = self.sleep(id, Some(Instant::now() + CANCEL_PATIENCE), check_termination);
                Some(error)
            }
            Err(error) => return Err(error),
        };
        if let Some(warning) = out_of_use(self.pool.sizes())
            && self.mailbox.current().is_none()
        {
            self.server.notice(NoticeLevel::Warning, warning);
        }
        match (self.mailbox.record(id), interruption) {
            // The size has changed, and the caller must be told so even if a cancel has come since.
            (Some(record), _) if failure(&record).is_none() => {
                if let Some(warning) = unsaved(&record) {
                    self.server.notice(NoticeLevel::Warning, warning);
                }
                Ok(true)
            }
            (Some(record), Some(error)) => Err(error.with_detail(stands_at(record.new_size_bytes))),
            (Some(record), None) => failure(&record).map_or(Ok(true), Err),
            (None, Some(error)) => Err(error.with_detail("The resize has been told to stop.")),
            (None, None) => {
                let message = format!("resize {id} is neither under way nor in pg_resize_history");
                Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .with_detail(stands_at(self.pool.size().bytes())))
            }
        }
    }

    fn is_requester_of(&self, id: u64) -> bool {
        let job = self.mailbox.posted(id).or_else(|| Some(self.mailbox.record(id)?.job));
        job.is_some_and(|job| job.requested_by == Some(self.child.pid))
    }

    /// Sleeps until the job has ended, and then returns true, or until the deadline.
    fn sleep(
        &self,
        id: u64,
        deadline: Option<Instant>,
        check_interrupts: impl Fn() -> Result<()>,
    ) -> Result<bool> {
        self.mailbox.while_waiting(self.child.slot, || {
            while self.mailbox.posted(id).is_some() {
                check_interrupts()?;
                let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
                if left == Some(Duration::ZERO) {
                    return Ok(false);
                }
                self.child.latch().wait(left);
            }
            Ok(true)
        })
    }
}

/// Warns that the command line hides the value in `postgresql.auto.conf`, if it does.
pub fn warn_if_overridden(server: &dyn Server, settings: &Settings, name: &str, consequence: &str) {
    if settings.is_on_command_line(name) {
        let name = name.to_ascii_lowercase();
        let saved = if name == "shared_buffers" { "size" } else { "value" };
        let message = format!("-c {name} on the server's command line overrides the saved {saved}");
        let hint = format!("{consequence}, unless the server is started without that option.");
        server.notice(NoticeLevel::Warning, Error::new(SqlState::WARNING, message).with_hint(hint));
    }
}

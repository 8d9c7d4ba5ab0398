//! A session's side of a resize: it posts the job and waits.

use std::time::{Duration, Instant, SystemTime};

use super::mailbox::Mailbox;
use super::record::{Cause, Job, Origin, stands_at};
use super::target::{self, Bounds};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, Pool};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::settings::{Settings, Source};
use crate::sizing::{MemoryLimits, format_size};
use crate::sql::{Host, Severity};

/// How long a cancelled caller waits to learn where the resize stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

/// A session that asks for a resize.
pub struct Requester<'a> {
    pub host: &'a dyn Host,
    pub child: &'a Child,
    pub mailbox: &'a Mailbox,
    pub pool: &'a Pool,
}

impl Requester<'_> {
    /// Resizes to the size that `text` gives, saves it, and returns it.
    pub fn resize(&self, text: &str, wait: bool) -> Result<String> {
        let Self { mailbox, pool, .. } = self;
        let bounds = Bounds {
            current: mailbox.sizes().settled,
            max: pool.max_size(),
            memory_limit_bytes: MemoryLimits::new(self.child.settings().cgroup().as_deref())
                .read()
                .limit_bytes,
        };
        let job = self.submit(target::resolve(text, &bounds)?, true)?;
        if wait {
            self.wait_for(&job)?;
        }
        self.mention_autosize();
        warn_if_overridden(
            self.host,
            &self.child.settings(),
            "The new size lasts until the next restart",
        );
        Ok(format_size(job.target.bytes()))
    }

    /// Resizes to the size that the last reload read. Failure is a warning and `false`.
    pub fn resize_to_configured_size(&self) -> Result<bool> {
        let Self { mailbox, pool, .. } = self;
        let target = target::within(mailbox.sizes().configured.bytes(), pool.max_size());
        match target.and_then(|target| self.wait_for(&self.submit(target, false)?)) {
            Ok(()) => {
                self.mention_autosize();
                Ok(true)
            }
            Err(error)
                if matches!(error.code, SqlState::QUERY_CANCELED | SqlState::ADMIN_SHUTDOWN) =>
            {
                Err(error)
            }
            Err(error) => {
                self.host.notice(Severity::Warning, error);
                Ok(false)
            }
        }
    }

    fn mention_autosize(&self) {
        if self.child.settings().autosize() {
            let message = "this resize pauses autosize until the next reload or restart";
            let hint =
                "Resume it with SELECT pg_reload_conf(), or set autosize = off to keep the size.";
            self.host
                .notice(Severity::Notice, Error::new(SqlState::WARNING, message).with_hint(hint));
        }
    }

    fn submit(&self, target: Frames, persist: bool) -> Result<Job> {
        let child = self.child;
        let by = Origin { pid: child.pid, slot: child.slot };
        let timeout = child.settings().resize_timeout();
        let submitted = self.mailbox.submit(|id| Job {
            id,
            cause: Cause::Request { by, persist },
            started: SystemTime::now(),
            old: self.pool.size(),
            target,
            timeout,
            progress: None,
        });
        submitted.map_err(|running| {
            let [old, target] = [running.old, running.target].map(|size| format_size(size.bytes()));
            let message = format!("a resize from {old} to {target} is already in progress");
            Error::new(SqlState::OBJECT_IN_USE, message)
                .with_hint("Wait for it to end, or stop it with: elasticbuf resize --cancel")
        })
    }

    /// Waits on the latch alone. The socket is not watched, so a lost client cancels nothing.
    fn wait_for(&self, job: &Job) -> Result<()> {
        let Self { mailbox, pool, .. } = self;
        let mut interruption = None;
        while mailbox.is_posted(job) {
            if let Err(error) = self.host.check_interrupts() {
                mailbox.cancel(job);
                self.wait_for_cancellation(job);
                interruption = Some(error);
                break;
            }
            self.child.latch().wait(None);
        }
        match (mailbox.record(job), interruption) {
            // The size has changed, and the caller must be told so even if a cancel has come since.
            (Some(record), _) if record.failure().is_none() => {
                record
                    .unsaved()
                    .into_iter()
                    .for_each(|warning| self.host.notice(Severity::Warning, warning));
                Ok(())
            }
            (Some(record), Some(error)) => Err(error.with_detail(stands_at(record.new))),
            (Some(record), None) => record.failure().map_or(Ok(()), Err),
            (None, Some(error)) => Err(error.with_detail("The resize has been told to stop.")),
            (None, None) => {
                let message = "the outcome of the resize has already left pg_resize_history";
                Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                    .with_detail(stands_at(pool.size())))
            }
        }
    }

    /// A caller that is being terminated does not wait: the resizer may be exiting too.
    fn wait_for_cancellation(&self, job: &Job) {
        let start = Instant::now();
        while let Some(left) = CANCEL_PATIENCE.checked_sub(start.elapsed())
            && check_termination().is_ok()
            && self.mailbox.is_posted(job)
        {
            self.child.latch().wait(Some(left));
        }
    }
}

/// Warns that the command line hides the value in `postgresql.auto.conf`, if it does.
pub fn warn_if_overridden(host: &dyn Host, settings: &Settings, consequence: &str) {
    if settings.source("shared_buffers") == Ok(&Source::CommandLine) {
        let message = "-c shared_buffers on the server's command line overrides the saved size";
        let hint = format!("{consequence}, unless the server is started without that option.");
        host.notice(Severity::Warning, Error::new(SqlState::WARNING, message).with_hint(hint));
    }
}

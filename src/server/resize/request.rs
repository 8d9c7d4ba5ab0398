//! A session's side of a resize: it posts the job and waits.

use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant, SystemTime};

use super::record::{Cause, Job, Requester, stands_at};
use super::target::{self, Bounds};
use crate::error::{Error, Result, SqlState};
use crate::pool::Frames;
use crate::server::backend::Backend;
use crate::server::instance::Instance;
use crate::server::interrupts::check_termination;
use crate::server::settings::Source;
use crate::sizing::{MemoryLimits, format_size};
use crate::sql::{Host, Severity};

/// How long a cancelled caller waits to learn where the resize stopped.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

/// Resizes to the size that `text` gives, saves it, and returns it.
pub fn to_size(backend: &Backend, text: &str, wait: bool) -> Result<String> {
    let Instance { mailbox, pool, .. } = &*backend.child.instance;
    let bounds = Bounds {
        current: mailbox.sizes().settled,
        max: pool.max_size(),
        memory_limit_bytes: MemoryLimits::new(
            backend.child.site.settings.borrow().cgroup().as_deref(),
        )
        .read()
        .limit_bytes,
    };
    let job = submit(backend, target::resolve(text, &bounds)?, true)?;
    if wait {
        wait_for(backend, &job)?;
    }
    mention_autosize(backend);
    warn_if_overridden(backend, "The new size lasts until the next restart");
    Ok(format_size(job.target.bytes()))
}

/// Resizes to the size that the last reload read. Failure is a warning and `false`.
pub fn to_configured_size(backend: &Backend) -> Result<bool> {
    let Instance { mailbox, pool, .. } = &*backend.child.instance;
    let target = target::within(mailbox.sizes().configured.bytes(), pool.max_size());
    match target.and_then(|target| wait_for(backend, &submit(backend, target, false)?)) {
        Ok(()) => {
            mention_autosize(backend);
            Ok(true)
        }
        Err(error) if matches!(error.code, SqlState::QUERY_CANCELED | SqlState::ADMIN_SHUTDOWN) => {
            Err(error)
        }
        Err(error) => {
            backend.notice(Severity::Warning, error);
            Ok(false)
        }
    }
}

fn mention_autosize(backend: &Backend) {
    if backend.child.site.settings.borrow().autosize() {
        let message = "this resize pauses autosize until the next reload or restart";
        let hint =
            "Resume it with SELECT pg_reload_conf(), or set autosize = off to keep the size.";
        backend.notice(Severity::Notice, Error::new(SqlState::WARNING, message).with_hint(hint));
    }
}

/// Warns that the command line hides the value in `postgresql.auto.conf`, if it does.
pub fn warn_if_overridden(backend: &Backend, consequence: &str) {
    if backend.child.site.settings.borrow().source("shared_buffers") == Ok(&Source::CommandLine) {
        let message = "-c shared_buffers on the server's command line overrides the saved size";
        let hint = format!("{consequence}, unless the server is started without that option.");
        backend.notice(Severity::Warning, Error::new(SqlState::WARNING, message).with_hint(hint));
    }
}

/// The active, current and target numbers of frames, and the resizer's pid or zero.
pub fn status(instance: &Instance) -> [u32; 4] {
    // Read first: if there is no job now, the sizes read after it are those that the last one left.
    let job = instance.mailbox.current();
    let sizes = instance.pool.sizes();
    let pid = job.map_or(0, |_| instance.mailbox.resizer().pid.load(Acquire));
    let target = job.map_or(sizes.current, |job| job.target);
    [sizes.active.get(), sizes.current.get(), target.get(), pid]
}

fn submit(backend: &Backend, target: Frames, persist: bool) -> Result<Job> {
    let child = &backend.child;
    let by = Requester { pid: child.pid, slot: child.slot };
    let timeout = child.site.settings.borrow().resize_timeout();
    let submitted = child.instance.mailbox.submit(|id| Job {
        id,
        cause: Cause::Request { by, persist },
        started: SystemTime::now(),
        old: child.instance.pool.size(),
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
fn wait_for(backend: &Backend, job: &Job) -> Result<()> {
    let Instance { mailbox, pool, .. } = &*backend.child.instance;
    let mut interruption = None;
    while mailbox.is_posted(job) {
        if let Err(error) = backend.check_interrupts() {
            mailbox.cancel(job);
            wait_for_cancellation(backend, job);
            interruption = Some(error);
            break;
        }
        backend.child.latch().wait(None);
    }
    match (mailbox.record(job), interruption) {
        // The size has changed, and the caller must be told so even if a cancel has come since.
        (Some(record), _) if record.failure().is_none() => {
            record
                .unsaved()
                .into_iter()
                .for_each(|warning| backend.notice(Severity::Warning, warning));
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
fn wait_for_cancellation(backend: &Backend, job: &Job) {
    let start = Instant::now();
    while let Some(left) = CANCEL_PATIENCE.checked_sub(start.elapsed())
        && check_termination().is_ok()
        && backend.child.instance.mailbox.is_posted(job)
    {
        backend.child.latch().wait(Some(left));
    }
}

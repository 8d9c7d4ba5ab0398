//! A backend, as the core's requests see it.

use std::time::Duration;

use elasticbuf_core::error::{Error, NoticeLevel, Result, SqlState};
use elasticbuf_core::jobs::{Requester, SessionHost};
use pgrx::PgLogLevel;

use crate::instance::Instance;
use crate::postgres::{guc, process, report};
use crate::settings::size_in_files::SizeInFiles;
use crate::settings::{OWN_SIZE, STOCK_SIZE};
use crate::start::no_worker;

/// Runs a request, if the current role has the right to resize.
pub fn request<T>(instance: &Instance, work: impl FnOnce(Requester) -> Result<T>) -> Result<T> {
    if ![STOCK_SIZE, OWN_SIZE].into_iter().any(guc::may_alter_system) {
        return Err(Error::needs_superuser("to resize shared_buffers").with_hint(
            "Connect as a superuser, or have one run: \
             GRANT ALTER SYSTEM ON PARAMETER shared_buffers TO the role.",
        ));
    }
    work(Requester { host: instance, session: &Session(instance) })
}

struct Session<'a>(&'a Instance);

impl SessionHost for Session<'_> {
    fn pid(&self) -> u32 {
        std::process::id()
    }

    fn slot(&self) -> u32 {
        process::slot()
    }

    fn check_interrupts(&self) -> Result<()> {
        process::check_interrupts()
    }

    fn sleep(&self, timeout: Option<Duration>) {
        process::sleep(timeout);
    }

    fn notice(&self, level: NoticeLevel, notice: Error) {
        match level {
            NoticeLevel::Notice => report::report(PgLogLevel::NOTICE, &notice),
            NoticeLevel::Warning => report::warn(&notice),
        }
    }

    /// Where the command line has `shared_buffers`, a resize saves to the setting that hides it.
    fn size_on_command_line(&self) -> Option<&'static str> {
        guc::is_on_command_line(OWN_SIZE).then_some(OWN_SIZE)
    }

    fn configured_bytes(&self) -> Result<u64> {
        Ok(SizeInFiles::read()?.line().size(&self.0.limits())?.bytes())
    }

    fn check_resizer(&self) -> Result<()> {
        if process::is_single_user() {
            let message = "shared_buffers cannot be resized in single-user mode";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Give the size on the command line, with -c shared_buffers."));
        }
        if self.0.has_worker { Ok(()) } else { Err(no_worker()) }
    }
}

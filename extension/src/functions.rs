//! The SQL functions that act. `pg_elasticbuf--*.sql` declares them.

use std::time::Duration;

use pgrx::pg_extern;

use crate::error::{Code, Error, Result};
use crate::request::Requester;
use crate::{audit, settings};

fn as_requester<T>(work: impl FnOnce(Requester) -> Result<T>) -> T {
    Requester::new().and_then(work).unwrap_or_else(|error| error.raise())
}

fn duration(timeout_ms: i32) -> Result<Duration> {
    u64::try_from(timeout_ms).map(Duration::from_millis).map_err(|_| {
        Error::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, "timeout_ms must not be negative")
    })
}

#[pg_extern]
fn resize_to_size(size: &str, wait: bool) -> String {
    as_requester(|requester| {
        let job = requester.start(size, settings::resize_timeout())?;
        if wait {
            requester.wait(job.id(), None)?;
        }
        Ok(job.target().to_string())
    })
}

#[pg_extern]
fn resize_to_configured_size() -> bool {
    as_requester(|requester| requester.resize_to_configured_size())
}

#[pg_extern]
fn start_resize(size: &str) -> i64 {
    as_requester(|requester| requester.start(size, settings::resize_timeout())).id() as i64
}

#[pg_extern]
fn start_resize_within(size: &str, timeout_ms: i32) -> i64 {
    as_requester(|requester| requester.start(size, duration(timeout_ms)?)).id() as i64
}

#[pg_extern]
fn wait_for_resize(id: i64) -> bool {
    as_requester(|requester| requester.wait(id as u64, None))
}

#[pg_extern]
fn wait_for_resize_within(id: i64, timeout_ms: i32) -> bool {
    as_requester(|requester| requester.wait(id as u64, Some(duration(timeout_ms)?)))
}

#[pg_extern]
fn cancel_resize(id: i64) -> bool {
    as_requester(|requester| Ok(requester.cancel(id as u64)))
}

#[pg_extern]
fn check_buffers() -> bool {
    audit::run().unwrap_or_else(|error| error.raise());
    true
}

//! Errors and messages, between their Rust form and PostgreSQL's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CString, c_char, c_int};
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;
use std::ptr;

use elasticbuf_core::error::{Error, Result, SqlState};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgLogLevel, PgTryBuilder, pg_sys};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

// The parts of `ereport`.
unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    safe fn GetDatabaseEncoding() -> c_int;
}

/// PostgreSQL keeps each character of a SQLSTATE in six bits.
pub(super) fn packed(code: SqlState) -> c_int {
    code.as_str().bytes().rev().fold(0, |packed, digit| packed << 6 | c_int::from(digit - b'0'))
}

fn unpacked(code: c_int) -> SqlState {
    SqlState::new(std::array::from_fn(|index| b'0' + (code >> (6 * index) & 63) as u8))
}

/// Valid in the database's encoding, by no conversion that could itself fail.
pub(super) fn server_text(text: &str) -> CString {
    let takes_utf8 = [pg_sys::pg_enc::PG_UTF8, pg_sys::pg_enc::PG_SQL_ASCII]
        .contains(&GetDatabaseEncoding().cast_unsigned());
    let spell = |letter: char| match letter {
        '\u{1}'.. if takes_utf8 || letter.is_ascii() => letter.to_string(),
        _ => letter.escape_unicode().to_string(),
    };
    CString::new(String::from_iter(text.chars().map(spell))).expect("a NUL is escaped")
}

/// All of `ereport` but its end. False if nobody is to be told.
fn begin(level: PgLogLevel, error: &Error) -> bool {
    let as_is = c"%s".as_ptr();
    // SAFETY: each call copies its text.
    unsafe {
        if !errstart(level as c_int, ptr::null()) {
            return false;
        }
        errcode(packed(error.code));
        errmsg_internal(as_is, server_text(&error.message).as_ptr());
        if let Some(detail) = &error.detail {
            errdetail_internal(as_is, server_text(detail).as_ptr());
        }
        if let Some(hint) = &error.hint {
            errhint(as_is, server_text(hint).as_ptr());
        }
    }
    true
}

/// # Safety
/// A report has been begun. If it is of an error, this jumps over the callers' frames.
unsafe fn finish() {
    // SAFETY: the caller vouches for it.
    unsafe { errfinish(c"pg_elasticbuf".as_ptr(), 0, c"pg_elasticbuf".as_ptr()) }
}

/// Tells the client or the log of something that is less than an error.
pub fn report(level: PgLogLevel, message: &Error) {
    assert!(level < PgLogLevel::ERROR);
    // A cancel would otherwise be raised as the report ends.
    holding_interrupts(|| {
        if begin(level, message) {
            // SAFETY: it has been begun, and is no error.
            unsafe { finish() };
        }
    });
}

/// `HOLD_INTERRUPTS` for the length of `work`, or until an error in it.
pub fn holding_interrupts<T>(work: impl FnOnce() -> T) -> T {
    let holdoff = &raw mut pg_sys::InterruptHoldoffCount;
    // SAFETY: a global. An error resets it to zero, so it is put back and not counted down.
    unsafe {
        let before = holdoff.read_volatile();
        holdoff.write_volatile(before + 1);
        let result = work();
        holdoff.write_volatile(before);
        result
    }
}

pub fn warn(warning: &Error) {
    report(PgLogLevel::WARNING, warning);
}

/// In the postmaster, this ends the process.
///
/// # Safety
/// No frame of Rust's between here and PostgreSQL owns anything.
pub unsafe fn raise(error: Error) -> ! {
    begin(PgLogLevel::ERROR, &error);
    drop(error);
    // SAFETY: the caller vouches for the frames.
    unsafe { finish() };
    unreachable!("an error does not return")
}

/// Returns what `work` raises. Locks and pins stay held until the transaction is aborted.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    let convert = |caught: CaughtError| {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = caught;
        let mut error = Error::new(unpacked(report.sql_error_code() as c_int), report.message());
        error.detail = report.detail().map(str::to_owned);
        error.hint = report.hint().map(str::to_owned);
        Err(error)
    };
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(work()))).catch_others(convert).execute()
}

/// Ends only this process if memory runs out. Rust would abort it, and PostgreSQL would take that for
/// a crash and restart every other. Nothing is allocated under a lock that an exit does not release.
struct Allocator;

#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, expect(dead_code))]
static ALLOCATOR: Allocator = Allocator;

fn or_exit(memory: *mut u8) -> *mut u8 {
    // SAFETY: a FATAL error exits without a jump, and PostgreSQL keeps memory in reserve to report it.
    unsafe {
        if memory.is_null() && errstart(PgLogLevel::FATAL as c_int, ptr::null()) {
            errcode(packed(SqlState::OUT_OF_MEMORY));
            errmsg_internal(c"out of memory in pg_elasticbuf".as_ptr());
            finish();
        }
    }
    memory
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        or_exit(unsafe { System.realloc(memory, layout, bytes) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Passes what the core logs through `tracing` on to PostgreSQL's log.
pub struct ServerLog;

impl Subscriber for ServerLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let (code, level) = match *event.metadata().level() {
            Level::ERROR | Level::WARN => (SqlState::WARNING, PgLogLevel::WARNING),
            Level::INFO => (SqlState::SUCCESSFUL_COMPLETION, PgLogLevel::LOG),
            _ => (SqlState::SUCCESSFUL_COMPLETION, PgLogLevel::DEBUG2),
        };
        let mut parts = Vec::new();
        event.record(&mut |_: &Field, value: &dyn Debug| parts.push(format!("{value:?}")));
        report(level, &Error::new(code, parts.join(" ")));
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[cfg(test)]
mod tests {
    use pgrx::PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE;

    use super::*;

    #[test]
    fn a_sqlstate_is_packed_as_postgresql_packs_it() {
        assert_eq!(packed(SqlState::LOCK_NOT_AVAILABLE), ERRCODE_LOCK_NOT_AVAILABLE as c_int);
        assert_eq!(unpacked(ERRCODE_LOCK_NOT_AVAILABLE as c_int), SqlState::LOCK_NOT_AVAILABLE);
    }
}

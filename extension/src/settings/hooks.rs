//! The hooks of the two size settings. Any process may run them, the log collector too, and on any
//! thread. So they have no guard, and touch no shared memory.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::error::Result;
use pgrx::pg_sys::{self, GucSource};

use super::size_in_files::parse_own_size;
use crate::postgres::{belief, guc, process, stock_settings};
use crate::size::Size;

static IS_CEILING_SET: AtomicBool = AtomicBool::new(false);

/// Whether `elasticbuf.max_shared_buffers` gave the ceiling, and not `shared_buffers`.
pub fn is_ceiling_set() -> bool {
    IS_CEILING_SET.load(Relaxed)
}

pub unsafe extern "C-unwind" fn check_ceiling(
    buffers: *mut c_int,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // The first call is for the default, while `NBuffers` still is `shared_buffers`.
    static SIZE_AT_START: OnceLock<Size> = OnceLock::new();
    let size_at_start = SIZE_AT_START.get_or_init(belief::buffers);
    // SAFETY: a check hook may change the value. The other is a global.
    let (buffers, is_starting) =
        unsafe { (&mut *buffers, pg_sys::process_shared_preload_libraries_in_progress) };
    if is_starting {
        IS_CEILING_SET.store(*buffers != 0, Relaxed);
    }
    *buffers = if *buffers == 0 { size_at_start.0 as c_int } else { (*buffers).max(16) };
    true
}

pub unsafe extern "C-unwind" fn check_own_size(
    text: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: GucSource::Type,
) -> bool {
    // SAFETY: globals, and the value is a string or null.
    unsafe {
        // A malformed size keeps the server from starting, where a refusal here would only warn. A
        // parallel worker must take its leader's value.
        pg_sys::process_shared_preload_libraries_in_progress
            || pg_sys::InitializingParallelWorker
            || check(&guc::text(*text)).inspect_err(guc::explain_refusal).is_ok()
    }
}

/// A size that is out of range is refused in `ALTER SYSTEM`. In a file it stands for the nearest that is not.
fn check(text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Ok(());
    }
    let bytes = parse_own_size(text, || 0)?;
    if process::is_in_transaction() && !text.contains('%') {
        super::current().check_size(bytes)?;
    }
    Ok(())
}

pub unsafe extern "C-unwind" fn show_own_size() -> *const c_char {
    // The postmaster asks only to log what a reload has changed.
    let is_postmaster = !process::is_child() && !process::is_single_user();
    guc::copy(&match is_postmaster {
        true => super::OWN_SIZE_TEXT.get(),
        false => stock_settings::size_in_use().to_string(),
    })
}

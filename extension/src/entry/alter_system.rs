//! Sees to it that an `ALTER SYSTEM` of the size, or of one of the extension's settings, is not hidden
//! without a word: by a saved resize, or by the command line.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::jobs::{Host, overridden};
use pgrx::pg_sys::{self, ObjectAccessType};

use crate::postgres::{guc, report, worker};
use crate::settings::{PREFIX, STOCK_SIZE};

static NEXT: OnceLock<pg_sys::object_access_hook_type_str> = OnceLock::new();

/// # Safety
/// This is `_PG_init`, in the postmaster.
pub unsafe fn install_hook() {
    // SAFETY: the caller vouches for it.
    unsafe { super::chain(&raw mut pg_sys::object_access_hook_str, altered, &NEXT) }
}

/// PostgreSQL holds the lock on `postgresql.auto.conf` meanwhile, so this must wait for nothing.
unsafe extern "C-unwind" fn altered(
    access: ObjectAccessType::Type,
    class: pg_sys::Oid,
    name: *const c_char,
    right: c_int,
    argument: *mut c_void,
) {
    // SAFETY: this frame owns nothing yet. The name is a string, or is null for RESET ALL.
    let name = unsafe {
        if let Some(Some(next)) = NEXT.get() {
            next(access, class, name, right, argument);
        }
        guc::text(name).to_ascii_lowercase()
    };
    let is_saved =
        access == ObjectAccessType::OAT_POST_ALTER && right == pg_sys::ACL_ALTER_SYSTEM as c_int;
    // A resize saves the size too, and has a warning of its own.
    if !is_saved || worker::is_current() {
        return;
    }
    if let Some(instance) = super::instance().filter(|_| name == STOCK_SIZE) {
        instance.resizer.is_stock_size_altered.store(true, Relaxed);
        instance.wake_resizer();
    }
    if (name.starts_with(PREFIX) || name == STOCK_SIZE) && guc::is_on_command_line(&name) {
        report::warn(&overridden(&name, "This value has no effect"));
    }
}

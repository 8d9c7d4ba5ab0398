//! Warns when `ALTER SYSTEM` saves one of the extension's settings that the command line overrides.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, ObjectAccessType};
use pgrx::{PgLogLevel, Spi};

use super::shmem::Inherited;
use crate::error::{Code, Error};

static NEXT: Inherited<pg_sys::object_access_hook_type_str> = Inherited::new(None);

/// Call from `_PG_init`.
pub(super) fn install_hook() {
    // SAFETY: libraries set their hooks now, one after another, in the postmaster.
    NEXT.replace(unsafe { ptr::replace(&raw mut pg_sys::object_access_hook_str, Some(altered)) });
}

unsafe extern "C-unwind" fn altered(
    access: ObjectAccessType::Type,
    class: pg_sys::Oid,
    name: *const c_char,
    right: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the next hook is called from a frame that owns nothing. The name is a string, or is null
    // for RESET ALL.
    unsafe {
        if let Some(next) = NEXT.get() {
            next(access, class, name, right, argument);
        }
        let is_saved = access == ObjectAccessType::OAT_POST_ALTER
            && right == pg_sys::ACL_ALTER_SYSTEM as c_int;
        if is_saved && !name.is_null() {
            pgrx::pgrx_extern_c_guard(|| {
                warn_if_overridden(&CStr::from_ptr(name).to_string_lossy())
            });
        }
    }
}

fn warn_if_overridden(name: &str) {
    const OVERRIDDEN: &str = "SELECT FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) $1 \
                              AND source OPERATOR(pg_catalog.=) 'command line'";
    let name = name.to_ascii_lowercase();
    let is_overridden = || {
        Spi::connect(|spi| {
            spi.select(OVERRIDDEN, None, &[name.as_str().into()]).is_ok_and(|rows| !rows.is_empty())
        })
    };
    // A resize saves the size, and has a warning of its own.
    if name.starts_with("elasticbuf.") && !super::process::is_resizer() && is_overridden() {
        let message = format!("{name} on the command line overrides the saved value");
        Error::new(Code::ERRCODE_WARNING, message)
            .with_hint(
                "This value has no effect, unless the server is started without that option.",
            )
            .report(PgLogLevel::WARNING);
    }
}

//! PostgreSQL's table of settings: defining one, and finding one.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};

use elasticbuf_core::error::Error;
use pgrx::pg_sys::{self, GucContext, GucSource, config_generic};

use super::report::{packed, server_text};

unsafe extern "C-unwind" {
    fn pstrdup(text: *const c_char) -> *mut c_char;
    fn GUC_check_errcode(code: c_int);
}

pub struct Definition<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub context: GucContext::Type,
    /// Of `GUC_*`.
    pub flags: u32,
}

fn kept_for_good(text: &str) -> *const c_char {
    server_text(text).into_raw()
}

/// Each of these is for `_PG_init`, and has PostgreSQL keep the setting's value in `variable`.
impl Definition<'_> {
    pub fn boolean(&self, variable: &'static AtomicBool, default: bool) {
        variable.store(default, Relaxed);
        // SAFETY: all that it is given lasts for good.
        unsafe {
            pg_sys::DefineCustomBoolVariable(
                kept_for_good(self.name),
                kept_for_good(self.description),
                ptr::null(),
                variable.as_ptr(),
                default,
                self.context,
                self.flags as c_int,
                None,
                None,
                None,
            );
        }
    }

    pub fn integer(
        &self,
        variable: &'static AtomicI32,
        [least, default, most]: [i32; 3],
        check: pg_sys::GucIntCheckHook,
    ) {
        variable.store(default, Relaxed);
        // SAFETY: all that it is given lasts for good.
        unsafe {
            pg_sys::DefineCustomIntVariable(
                kept_for_good(self.name),
                kept_for_good(self.description),
                ptr::null(),
                variable.as_ptr(),
                default,
                least,
                most,
                self.context,
                self.flags as c_int,
                check,
                None,
                None,
            );
        }
    }

    pub fn text(
        &self,
        variable: &'static Text,
        default: &str,
        check: pg_sys::GucStringCheckHook,
        show: pg_sys::GucShowHook,
    ) {
        // SAFETY: all that it is given lasts for good.
        unsafe {
            pg_sys::DefineCustomStringVariable(
                kept_for_good(self.name),
                kept_for_good(self.description),
                ptr::null(),
                variable.0.as_ptr(),
                kept_for_good(default),
                self.context,
                self.flags as c_int,
                check,
                None,
                show,
            );
        }
    }
}

/// Refuses, from now on, any other setting whose name begins with this and a dot.
pub fn reserve_prefix(prefix: &str) {
    // SAFETY: it copies the string.
    unsafe { pg_sys::MarkGUCPrefixReserved(server_text(prefix).as_ptr()) }
}

/// The variable of a setting that is a string.
pub struct Text(AtomicPtr<c_char>);

impl Text {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// `None` if it is empty. A relative path starts at the data directory, in which every process runs.
    pub fn path(&self) -> Option<PathBuf> {
        // SAFETY: PostgreSQL keeps the string until it next sets the variable.
        let bytes = unsafe { bytes(self.0.load(Relaxed)) };
        (!bytes.is_empty()).then(|| OsStr::from_bytes(bytes).into())
    }

    pub fn get(&self) -> String {
        // SAFETY: as above.
        unsafe { text(self.0.load(Relaxed)) }
    }
}

/// # Safety
/// The pointer is null, or to a string that outlasts the result.
unsafe fn bytes<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if pointer.is_null() { &[] } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}

/// # Safety
/// The pointer is null, or to a string.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    String::from_utf8_lossy(unsafe { bytes(pointer) }).into_owned()
}

/// A copy in the current memory context, as a hook returns one.
pub fn copy(text: &str) -> *mut c_char {
    // SAFETY: it reads a string. If it runs out of memory, that string is leaked.
    unsafe { pstrdup(server_text(text).as_ptr()) }
}

/// Gives the cause for a check hook that is about to refuse a value.
pub fn explain_refusal(error: &Error) {
    // SAFETY: globals, which PostgreSQL reads after a refusal.
    unsafe {
        GUC_check_errcode(packed(error.code));
        pg_sys::GUC_check_errdetail_string = copy(&format!("{}.", error.message));
        pg_sys::GUC_check_errhint_string = error.hint.as_deref().map_or(ptr::null_mut(), copy);
    }
}

/// A setting's entry in the table, or null. It raises no error.
pub(super) fn find(name: &str) -> *mut config_generic {
    let name = CString::new(name).unwrap_or_default();
    #[cfg(not(feature = "pg15"))]
    {
        unsafe extern "C" {
            fn find_option(_: *const c_char, _: bool, _: bool, _: c_int) -> *mut config_generic;
        }
        let (makes_placeholder, skips_errors) = (false, true);
        // SAFETY: it only looks.
        unsafe { find_option(name.as_ptr(), makes_placeholder, skips_errors, 0) }
    }
    #[cfg(feature = "pg15")]
    {
        unsafe extern "C" {
            fn get_guc_variables() -> *const *mut config_generic;
            fn GetNumConfigOptions() -> c_int;
        }
        // SAFETY: the table has so many entries, and each has a name.
        unsafe {
            let all = std::slice::from_raw_parts(get_guc_variables(), GetNumConfigOptions() as _);
            let is_named = |entry: &*mut config_generic| {
                bytes((**entry).name).eq_ignore_ascii_case(name.to_bytes())
            };
            all.iter().copied().find(is_named).unwrap_or(ptr::null_mut())
        }
    }
}

/// If so, the files' value is ignored.
pub fn is_on_command_line(name: &str) -> bool {
    // SAFETY: an entry is never freed.
    unsafe { find(name).as_ref() }.is_some_and(|entry| entry.source == GucSource::PGC_S_ARGV)
}

/// Whether the current role is a superuser, or has been granted `ALTER SYSTEM` on the setting.
pub fn may_alter_system(name: &str) -> bool {
    let right = pg_sys::ACL_ALTER_SYSTEM as pg_sys::AclMode;
    // SAFETY: it is called from SQL functions, and so in a transaction.
    let result = unsafe {
        pg_sys::pg_parameter_aclcheck(server_text(name).as_ptr(), pg_sys::GetUserId(), right)
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

//! PostgreSQL's settings and their files.

use std::ffi::{CStr, CString, c_char, c_void};
use std::{iter, ptr};

use pgrx::pg_sys::{self, GucSource};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_guard};

use super::process::Transaction;
use super::shmem::Inherited;
use crate::settings;

pub const SIZE_SETTING: &CStr = c"elasticbuf.shared_buffers";

static SIZE: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));
static SIZE_IS_ON_COMMAND_LINE: Inherited<bool> = Inherited::new(false);

/// Defines the size, after the other settings, and then refuses any other name with the prefix.
pub fn define_size() {
    // SAFETY: the hooks are guarded.
    unsafe {
        GucRegistry::define_string_guc_with_hooks(
            SIZE_SETTING,
            c"Sets how much of shared_buffers is in use.",
            c"A size, or a share of the memory limit such as 25%. Empty means all of shared_buffers.",
            &SIZE,
            GucContext::Sighup,
            GucFlags::empty(),
            Some(check_size),
            None,
            Some(show_size),
        );
        pg_sys::MarkGUCPrefixReserved(c"elasticbuf".as_ptr());
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn check_size(
    value: *mut *mut c_char,
    _extra: *mut *mut c_void,
    source: GucSource::Type,
) -> bool {
    if source == GucSource::PGC_S_ARGV {
        SIZE_IS_ON_COMMAND_LINE.replace(true);
    }
    // SAFETY: the value is a string or null, and PostgreSQL reads these globals after a refusal.
    unsafe {
        // A parallel worker must take its leader's value, even one that was out of range at start.
        if pg_sys::InitializingParallelWorker {
            return true;
        }
        let Err(error) = settings::check_size(&text(*value)) else { return true };
        pg_sys::GUC_check_errcode(error.code as i32);
        pg_sys::GUC_check_errdetail_string = copy(&format!("{}.", error.message));
        pg_sys::GUC_check_errhint_string = error.hint.map_or(ptr::null_mut(), |hint| copy(&hint));
    }
    false
}

#[pg_guard]
unsafe extern "C-unwind" fn show_size() -> *const c_char {
    copy(&settings::shown_size())
}

pub fn port() -> i32 {
    // SAFETY: a global.
    unsafe { pg_sys::PostPortNumber }
}

/// The size as this process last read it.
pub fn size() -> String {
    SIZE.get().unwrap_or_default().to_string_lossy().into_owned()
}

/// If so, the files' value is ignored.
pub fn size_is_on_command_line() -> bool {
    SIZE_IS_ON_COMMAND_LINE.get()
}

/// The size as the files have it now, whether or not they have been reloaded.
pub fn size_in_files() -> String {
    let (mut head, mut tail) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the parser builds a list of strings in the current memory context, or raises an error.
    unsafe {
        let (no_caller, level) = (ptr::null(), pg_sys::PGERROR as i32);
        let (main, automatic) = (pg_sys::ConfigFileName.cast_const(), c"postgresql.auto.conf");
        for (file, must_exist) in [(main, true), (automatic.as_ptr(), false)] {
            pg_sys::ParseConfigFile(file, must_exist, no_caller, 0, 0, level, &mut head, &mut tail);
        }
        let lines = iter::successors(head.as_ref(), |line| line.next.as_ref());
        let names_size = |name| text(name).as_bytes().eq_ignore_ascii_case(SIZE_SETTING.to_bytes());
        let last = lines.filter(|line| names_size(line.name)).last();
        last.map_or(String::new(), |line| text(line.value))
    }
}

/// Whether the current role is a superuser, or has been granted `ALTER SYSTEM` on the size.
pub fn may_set_size() -> bool {
    let right = pg_sys::ACL_ALTER_SYSTEM as pg_sys::AclMode;
    // SAFETY: it is called from SQL functions, and so in a transaction.
    let result =
        unsafe { pg_sys::pg_parameter_aclcheck(SIZE_SETTING.as_ptr(), pg_sys::GetUserId(), right) };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// Writes the size to `postgresql.auto.conf`, as `ALTER SYSTEM` does.
pub fn save_size(size: crate::size::Size, _: &Transaction) {
    let sql = format!("ALTER SYSTEM SET {} = '{size}'", SIZE_SETTING.to_string_lossy());
    // SAFETY: the text parses to one `AlterSystemStmt`, in the transaction's memory.
    unsafe {
        let statements = pg_sys::pg_parse_query(copy(&sql));
        let statement: *mut pg_sys::RawStmt = (*(*statements).elements).ptr_value.cast();
        pg_sys::AlterSystemSetConfigFile((*statement).stmt.cast());
    }
}

/// Reads the files again if a reload has been signalled, and says whether it has.
pub fn reload_if_signalled() -> bool {
    // SAFETY: a flag that a signal handler sets. The resizer calls this between transactions.
    unsafe {
        let signalled = (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0;
        if signalled {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
        signalled
    }
}

pub fn bgwriter_lru_maxpages() -> u32 {
    // SAFETY: a global.
    unsafe { pg_sys::bgwriter_lru_maxpages as u32 }
}

/// How many reads a scan may have under way or finished but unused.
#[cfg(feature = "pg18")]
pub fn reads_ahead() -> u32 {
    // SAFETY: a global.
    unsafe { pg_sys::effective_io_concurrency as u32 + 1 }
}

/// Lowers the number of pages in one read, for scans that this process starts from now on. The
/// variable is derived from two settings, and is neither of them.
#[cfg(feature = "pg18")]
pub fn limit_pages_per_read(pages: u32) {
    // SAFETY: globals. A scan copies the limit as it starts, because `SET` can change it too.
    unsafe {
        let configured = pg_sys::io_combine_limit_guc.min(pg_sys::io_max_combine_limit);
        pg_sys::io_combine_limit = pages.clamp(1, configured as u32) as i32;
    }
}

/// # Safety
/// The pointer is null or to a string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// A copy in the current memory context.
fn copy(text: &str) -> *mut c_char {
    // SAFETY: it reads no more than the length.
    unsafe { pg_sys::pnstrdup(text.as_ptr().cast(), text.len()) }
}

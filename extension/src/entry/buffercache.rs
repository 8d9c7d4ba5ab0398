//! Lets the functions of `pg_buffercache` see the size in use, where other libraries see the ceiling.
//!
//! They allocate by `NBuffers` and then loop to it, and one touches every page. So the barrier waits
//! while one of them runs (rule 7).

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::{self, Datum, FmgrHookEventType, FmgrInfo, HeapTuple, Oid};

use crate::pool::participant;
use crate::postgres::{belief, guc};
use crate::settings;

static NEXT_NEEDS: OnceLock<pg_sys::needs_fmgr_hook_type> = OnceLock::new();
static NEXT_CALL: OnceLock<pg_sys::fmgr_hook_type> = OnceLock::new();

/// The last function that was found to be one of them, which spares a lookup for each row.
static KNOWN: AtomicU32 = AtomicU32::new(0);
/// The one that is running, or zero. None of them calls another.
static RUNNING: AtomicU32 = AtomicU32::new(0);

unsafe extern "C-unwind" {
    fn SearchSysCache1(cache: c_int, key: Datum) -> HeapTuple;
    fn SysCacheGetAttr(cache: c_int, row: HeapTuple, column: i16, is_null: *mut bool) -> Datum;
    fn ReleaseSysCache(row: HeapTuple);
    fn text_to_cstring(text: Datum) -> *mut c_char;
    fn pfree(memory: *mut c_void);
}

/// # Safety
/// This is `_PG_init`, in the postmaster.
pub unsafe fn install_hooks() {
    // SAFETY: the caller vouches for it.
    unsafe {
        super::chain(&raw mut pg_sys::needs_fmgr_hook, needs_hook, &NEXT_NEEDS);
        super::chain(&raw mut pg_sys::fmgr_hook, around_call, &NEXT_CALL);
    }
}

/// It goes by the library, which only a superuser can name.
///
/// # Safety
/// The caller is in a transaction, and owns nothing.
unsafe fn is_of_buffercache(function: Oid) -> bool {
    let (cache, column) =
        (pg_sys::SysCacheIdentifier::PROCOID as c_int, pg_sys::Anum_pg_proc_probin);
    // SAFETY: the row is held while it is read, and nothing is owned during a call that can fail.
    unsafe {
        let (row, mut is_null) = (SearchSysCache1(cache, function.into()), true);
        if row.is_null() {
            return false;
        }
        let library = SysCacheGetAttr(cache, row, column as i16, &mut is_null);
        let is_found = !is_null && {
            let path = text_to_cstring(library);
            let is_found = guc::text(path).rsplit('/').next() == Some("pg_buffercache");
            pfree(path.cast());
            is_found
        };
        ReleaseSysCache(row);
        is_found
    }
}

unsafe extern "C-unwind" fn needs_hook(function: Oid) -> bool {
    // SAFETY: PostgreSQL is looking the function up too.
    unsafe {
        NEXT_NEEDS.get().copied().flatten().is_some_and(|next| next(function))
            || is_of_buffercache(function)
    }
}

/// It also runs around the functions that other libraries want hooked, and those that change the role.
unsafe extern "C-unwind" fn around_call(
    event: FmgrHookEventType::Type,
    call: *mut FmgrInfo,
    private: *mut Datum,
) {
    // SAFETY: the call is valid. PostgreSQL ends each start that returns with an end or an abort.
    unsafe {
        let (function, is_start) = ((*call).fn_oid, event == FmgrHookEventType::FHET_START);
        if !is_start && RUNNING.load(Relaxed) == function.to_u32() {
            end_call();
        }
        if let Some(Some(next)) = NEXT_CALL.get() {
            next(event, call, private);
        }
        if is_start
            && RUNNING.load(Relaxed) == 0
            && (KNOWN.load(Relaxed) == function.to_u32() || is_of_buffercache(function))
            && let Some(size) = participant::hold()
        {
            KNOWN.store(function.into(), Relaxed);
            RUNNING.store(function.into(), Relaxed);
            belief::set_buffers_seen_by_libraries(size);
        }
    }
}

/// Lets the barrier go on, if one of the functions is holding it.
pub fn end_call() {
    if RUNNING.load(Relaxed) != 0 {
        RUNNING.store(0, Relaxed);
        belief::set_buffers_seen_by_libraries(settings::ceiling());
        participant::release();
    }
}

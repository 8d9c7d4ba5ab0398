//! Where PostgreSQL calls the extension, apart from its SQL functions and its size setting.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys::{self, XactEvent};
use pgrx::{PgLogLevel, pg_guard};

use super::shmem::{self, Inherited};
use super::{copy, process, ring};
use crate::error::{Code, Error};
use crate::shared::Shared;
use crate::{settings, worker};

// Makes a server of any other major version refuse the library.
pgrx::pg_module_magic!();

// The hooks that other libraries had set. They are called outside pgrx's guard, from frames that
// own nothing, so that their errors pass through unchanged.
static NEXT_REQUEST: Inherited<pg_sys::shmem_request_hook_type> = Inherited::new(None);
static NEXT_STARTUP: Inherited<pg_sys::shmem_startup_hook_type> = Inherited::new(None);
static NEXT_UTILITY: Inherited<pg_sys::ProcessUtility_hook_type> = Inherited::new(None);
static NEXT_START: Inherited<pg_sys::ExecutorStart_hook_type> = Inherited::new(None);
#[cfg(feature = "pg18")]
static NEXT_CHECK: Inherited<pg_sys::ExecutorCheckPerms_hook_type> = Inherited::new(None);
#[cfg(feature = "pg18")]
static NEXT_ACCESS: Inherited<pg_sys::object_access_hook_type> = Inherited::new(None);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: a global.
    if !unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        let message = "pg_elasticbuf was not loaded when the server started";
        Error::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Add pg_elasticbuf to shared_preload_libraries, and restart the server.")
            .raise();
    }
    crate::log::install();
    super::alter_system::install_hook();
    settings::define();
    // SAFETY: libraries set their hooks now, one after another, in the postmaster.
    unsafe {
        NEXT_REQUEST.replace(ptr::replace(&raw mut pg_sys::shmem_request_hook, Some(request)));
        NEXT_STARTUP.replace(ptr::replace(&raw mut pg_sys::shmem_startup_hook, Some(startup)));
        NEXT_UTILITY.replace(ptr::replace(&raw mut pg_sys::ProcessUtility_hook, Some(utility)));
        NEXT_START.replace(ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(start_query)));
        #[cfg(feature = "pg18")]
        NEXT_CHECK.replace(ptr::replace(&raw mut pg_sys::ExecutorCheckPerms_hook, Some(check)));
        #[cfg(feature = "pg18")]
        NEXT_ACCESS.replace(ptr::replace(&raw mut pg_sys::object_access_hook, Some(access)));
        pg_sys::RegisterXactCallback(Some(count_references), ptr::null_mut());
    }
    BackgroundWorkerBuilder::new("elasticbuf resizer")
        .set_library("pg_elasticbuf")
        .set_function("elasticbuf_resizer_main")
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
        .set_restart_time(Some(Duration::from_secs(1)))
        .load();
}

unsafe extern "C-unwind" fn request() {
    // SAFETY: see `NEXT_REQUEST`.
    unsafe {
        if let Some(next) = NEXT_REQUEST.get() {
            next();
        }
        pgrx::pgrx_extern_c_guard(|| shmem::request(Shared::bytes()));
    }
}

/// Runs in the postmaster before any other process exists, at start and after each crash.
unsafe extern "C-unwind" fn startup() {
    // SAFETY: see `NEXT_STARTUP`.
    unsafe {
        if let Some(next) = NEXT_STARTUP.get() {
            next();
        }
        pgrx::pgrx_extern_c_guard(|| {
            Shared::create().unwrap_or_else(|error| error.report(PgLogLevel::FATAL));
        });
    }
}

/// Runs as each query starts, in parallel workers too.
unsafe extern "C-unwind" fn start_query(query: *mut pg_sys::QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
    }
    // SAFETY: see `NEXT_START`. The call builds the plan's nodes, and runs none.
    unsafe {
        NEXT_START.get().unwrap_or(standard_ExecutorStart)(query, flags);
        if Shared::is_shrunk() {
            ring::intercept_scans((*query).planstate, ptr::null_mut());
        }
    }
}

/// Runs each statement that has no plan.
unsafe extern "C-unwind" fn utility(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    unsafe extern "C-unwind" {
        fn standard_ProcessUtility(
            _: *mut pg_sys::PlannedStmt,
            _: *const c_char,
            _: bool,
            _: pg_sys::ProcessUtilityContext::Type,
            _: pg_sys::ParamListInfo,
            _: *mut pg_sys::QueryEnvironment,
            _: *mut pg_sys::DestReceiver,
            _: *mut pg_sys::QueryCompletion,
        );
    }
    // SAFETY: see `NEXT_UTILITY`. Only a `COPY` is guarded, and its error is thrown again as it was.
    unsafe {
        let next = NEXT_UTILITY.get().unwrap_or(standard_ProcessUtility);
        let run = || {
            next(
                statement,
                text,
                is_read_only,
                context,
                parameters,
                environment,
                receiver,
                completion,
            )
        };
        match copy::source(statement).filter(|_| Shared::is_shrunk()) {
            Some(table) => pgrx::pgrx_extern_c_guard(|| {
                copy::with_ring(table, || pg_sys::ffi::pg_guard_ffi_boundary(run));
            }),
            None => run(),
        }
    }
}

/// Runs as each query and each COPY starts, in parallel workers too.
#[cfg(feature = "pg18")]
unsafe extern "C-unwind" fn check(
    tables: *mut pg_sys::List,
    rights: *mut pg_sys::List,
    report: bool,
) -> bool {
    // SAFETY: see `NEXT_CHECK`.
    unsafe {
        pgrx::pgrx_extern_c_guard(crate::bounds::limit_read_ahead);
        NEXT_CHECK.get().is_none_or(|next| next(tables, rights, report))
    }
}

/// Runs, among other times, as a query prepares to call a function.
#[cfg(feature = "pg18")]
unsafe extern "C-unwind" fn access(
    kind: pg_sys::ObjectAccessType::Type,
    class: pg_sys::Oid,
    object: pg_sys::Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: see `NEXT_ACCESS`.
    unsafe {
        if let Some(next) = NEXT_ACCESS.get() {
            next(kind, class, object, part, argument);
        }
        if kind == pg_sys::ObjectAccessType::OAT_FUNCTION_EXECUTE {
            pgrx::pgrx_extern_c_guard(|| super::numa::refuse_report(object));
        }
    }
}

/// Runs as each transaction ends, when nothing may fail.
#[pg_guard]
unsafe extern "C-unwind" fn count_references(event: XactEvent::Type, _argument: *mut c_void) {
    static COUNTED: Inherited<(i64, i64)> = Inherited::new((0, 0));
    // A parallel worker has other events, and its leader counts for it.
    if !matches!(event, XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_ABORT) {
        return;
    }
    // SAFETY: globals.
    let (pid, hits, reads, is_parallel_worker) = unsafe {
        let pg_sys::BufferUsage { shared_blks_hit, shared_blks_read, .. } = pg_sys::pgBufferUsage;
        (pg_sys::MyProcPid, shared_blks_hit, shared_blks_read, pg_sys::ParallelWorkerNumber >= 0)
    };
    let (earlier_hits, earlier_reads) = COUNTED.replace((hits, reads));
    if let Some(shared) =
        Shared::try_get().filter(|_| !is_parallel_worker && !process::is_resizer())
    {
        shared.advice.count(pid, (hits - earlier_hits) as u64, (reads - earlier_reads) as u64);
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn elasticbuf_resizer_main(_argument: pg_sys::Datum) {
    process::become_resizer();
    worker::run();
}

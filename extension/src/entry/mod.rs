//! Where PostgreSQL calls the extension. This is the only layer that finds the [`Instance`] by itself.
//!
//! Other libraries' hooks are called from frames that own nothing, and outside pgrx's guard, so that
//! their errors pass through unchanged. The order of `shared_preload_libraries` does not matter.

mod alter_system;
mod buffercache;
mod executor;
mod functions;

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use elasticbuf_core::error::Result;
use elasticbuf_core::jobs::Host;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, XactEvent};

use crate::instance::Instance;
use crate::pool::participant;
use crate::postgres::process;
use crate::postgres::report::{self, ServerLog};
use crate::postgres::worker::{self, Worker};
use crate::start::{self, Start};
use crate::{pool, resizer, settings};

// Makes a server of any other major version refuse the library, and tells `pg_get_loaded_modules()`.
pgrx::pg_module_magic!(name, version);

static HAS_WORKER: AtomicBool = AtomicBool::new(false);
/// The postmaster sets these, and its children inherit them.
static START: Mutex<Option<Start>> = Mutex::new(None);
static INSTANCE: Mutex<Option<Arc<Instance>>> = Mutex::new(None);

static NEXT_REQUEST: OnceLock<pg_sys::shmem_request_hook_type> = OnceLock::new();
static NEXT_STARTUP: OnceLock<pg_sys::shmem_startup_hook_type> = OnceLock::new();

/// `None` if the library was not preloaded.
fn instance() -> Option<Arc<Instance>> {
    INSTANCE.lock().ok()?.clone()
}

/// Puts `own` in a hook, and keeps what was there in `next`.
///
/// # Safety
/// This is the postmaster.
unsafe fn chain<F>(hook: *mut Option<F>, own: F, next: &OnceLock<Option<F>>) {
    // SAFETY: libraries set their hooks one after another.
    next.get_or_init(|| unsafe { hook.replace(Some(own)) });
}

/// It does nothing in a session, so that `CREATE EXTENSION` and a restore work without the preload.
#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: a global.
    if !unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        return;
    }
    tracing::subscriber::set_global_default(ServerLog).expect("the library is preloaded once");
    settings::define();
    HAS_WORKER.store(worker::register("elasticbuf_resizer_main"), Relaxed);
    if !HAS_WORKER.load(Relaxed) && !process::is_single_user() {
        report::warn(&start::no_worker());
    }
    // SAFETY: this is `_PG_init`.
    unsafe {
        chain(&raw mut pg_sys::shmem_request_hook, before_shared_memory, &NEXT_REQUEST);
        chain(&raw mut pg_sys::shmem_startup_hook, with_new_shared_memory, &NEXT_STARTUP);
        alter_system::install_hook();
        buffercache::install_hooks();
        pg_sys::RegisterXactCallback(Some(after_transaction), ptr::null_mut());
    }
}

/// A failure of `work` keeps the server from starting.
///
/// # Safety
/// PostgreSQL has called the caller, which owns nothing.
unsafe fn then_next(
    work: impl FnOnce() -> Result<()>,
    next: &OnceLock<Option<unsafe extern "C-unwind" fn()>>,
) {
    // SAFETY: the caller vouches for the frames.
    unsafe {
        pgrx::pgrx_extern_c_guard(work).unwrap_or_else(|error| report::raise(error));
        if let Some(Some(next)) = next.get() {
            next();
        }
    }
}

unsafe extern "C-unwind" fn before_shared_memory() {
    let plan = || {
        *START.lock().expect("no panic is survived") = Some(Start::plan(HAS_WORKER.load(Relaxed))?);
        Ok(())
    };
    // SAFETY: this is a hook.
    unsafe { then_next(plan, &NEXT_REQUEST) }
}

/// Runs in the postmaster at start and after each crash.
unsafe extern "C-unwind" fn with_new_shared_memory() {
    let start = || {
        let mut start = START.lock().expect("no panic is survived");
        let new = start.as_mut().expect("it has been planned").instance(instance().as_deref())?;
        *INSTANCE.lock().expect("no panic is survived") = Some(Arc::new(new));
        Ok(())
    };
    // SAFETY: this is a hook, in the postmaster.
    unsafe {
        executor::install_hooks();
        then_next(start, &NEXT_STARTUP);
    }
}

/// Tells the resizer what the load is doing, which spares it having to look. Nothing here can fail.
unsafe extern "C-unwind" fn after_transaction(event: XactEvent::Type, _argument: *mut c_void) {
    static COUNTED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    // Another library's hook can fail between the start of a call and the code that would end it.
    buffercache::end_call();
    let has_ended = matches!(event, XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_ABORT);
    // A parallel worker's leader counts for it.
    let is_session = !process::is_parallel_worker() && !worker::is_current();
    let Some(instance) = (has_ended && is_session).then(instance).flatten() else { return };
    let (hits, reads) = process::buffer_usage();
    let since = |counted: &AtomicU64, now: u64| now.wrapping_sub(counted.swap(now, Relaxed));
    instance.advice.count(process::slot(), since(&COUNTED[0], hits), since(&COUNTED[1], reads));
    if pool::is_backing_due(&instance.pool) {
        instance.wake_resizer();
    }
}

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn elasticbuf_resizer_main(_argument: pg_sys::Datum) {
    unsafe extern "C-unwind" fn on_exit(_status: c_int, _argument: pg_sys::Datum) {
        instance().into_iter().for_each(|instance| instance.resizer.leave());
    }
    if !participant::has_joined() {
        // It is started again in a second.
        pgrx::error!("the resizer found the roster full");
    }
    // SAFETY: this is the worker's main function.
    let worker = unsafe { Worker::start(on_exit) };
    resizer::run(&instance().expect("the library was preloaded"), worker);
}

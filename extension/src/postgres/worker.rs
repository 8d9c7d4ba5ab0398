//! The background worker in which the resizer runs.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use elasticbuf_core::error::Result;
use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys;

use super::report::catch;

// Signal handlers, which must not be wrapped in pgrx's guard.
unsafe extern "C" {
    #[cfg_attr(any(feature = "pg18", feature = "pg19"), link_name = "pqsignal_be")]
    fn pqsignal(signal: c_int, handler: unsafe extern "C" fn());
    fn die();
    fn SignalHandlerForConfigReload();
}

/// False if `max_worker_processes` has no room for it.
pub fn register(main_function: &str) -> bool {
    // SAFETY: a global. PostgreSQL says nothing of a refusal but in its log; a success changes the list.
    let newest = || unsafe { pg_sys::BackgroundWorkerList.head.next };
    let before = newest();
    BackgroundWorkerBuilder::new("elasticbuf resizer")
        .set_library("pg_elasticbuf")
        .set_function(main_function)
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
        .set_restart_time(Some(Duration::from_secs(1)))
        .load();
    newest() != before
}

static IS_CURRENT: AtomicBool = AtomicBool::new(false);

/// Whether this process is the worker.
pub fn is_current() -> bool {
    IS_CURRENT.load(Relaxed)
}

/// The process that [`register`] asked for.
#[derive(Clone, Copy)]
pub struct Worker(());

/// Proof of being in a transaction, whose end frees pins and locks and closes data files (rule 5).
pub struct Transaction(());

impl Worker {
    /// Makes this process a backend without a database, so that it takes part in PostgreSQL's barriers
    /// and can be seen and cancelled like any other (rule 5). `on_exit` runs while it still is one.
    ///
    /// # Safety
    /// This is the start of the worker's main function.
    pub unsafe fn start(on_exit: unsafe extern "C-unwind" fn(c_int, pg_sys::Datum)) -> Self {
        IS_CURRENT.store(true, Relaxed);
        // SAFETY: the worker was registered for a connection.
        unsafe {
            pqsignal(libc::SIGHUP, SignalHandlerForConfigReload);
            pqsignal(libc::SIGTERM, die);
            pg_sys::BackgroundWorkerUnblockSignals();
            pg_sys::BackgroundWorkerInitializeConnection(ptr::null(), ptr::null(), 0);
            pg_sys::before_shmem_exit(Some(on_exit), 0.into());
            // It would end the resizer in the middle of a slow batch of writes.
            #[cfg(not(any(feature = "pg15", feature = "pg16")))]
            pg_sys::SetConfigOption(
                c"transaction_timeout".as_ptr(),
                c"0".as_ptr(),
                pg_sys::GucContext::PGC_SUSET,
                pg_sys::GucSource::PGC_S_OVERRIDE,
            );
        }
        Self(())
    }

    /// Runs `work` in a transaction, and aborts that if it raises an error. These do not nest.
    pub fn transaction<T>(self, work: impl FnOnce(&Transaction) -> T) -> Result<T> {
        assert!(!super::process::is_in_transaction());
        // SAFETY: the worker is a backend, and is in no transaction.
        unsafe {
            let result = catch(|| {
                pg_sys::SetCurrentStatementStartTimestamp();
                pg_sys::StartTransactionCommand();
                let result = work(&Transaction(()));
                pg_sys::CommitTransactionCommand();
                result
            });
            if result.is_err() {
                pg_sys::AbortCurrentTransaction();
            }
            result
        }
    }

    /// Adds the worker's writes to `pg_stat_io`.
    pub fn report_statistics(self) {
        // SAFETY: it is in no transaction.
        unsafe { pg_sys::pgstat_report_stat(true) };
    }

    /// Whether an interrupt or a reload is waiting.
    pub fn is_signalled(self) -> bool {
        let flags = [&raw const pg_sys::InterruptPending, &raw const pg_sys::ConfigReloadPending];
        // SAFETY: flags that signal handlers set.
        flags.into_iter().any(|flag| unsafe { flag.read_volatile() } != 0)
    }

    /// Reads the settings files again if a reload has been signalled.
    pub fn reload_if_signalled(self) {
        // SAFETY: a flag that a signal handler sets. The worker is in no transaction.
        unsafe {
            if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
                (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
                pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
            }
        }
    }
}

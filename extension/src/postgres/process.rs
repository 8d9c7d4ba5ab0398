//! This process: who it is, its latch, its interrupts and its transactions.

use std::ffi::c_int;
use std::ptr;
use std::time::Duration;

use pgrx::pg_sys;

use super::shmem::Inherited;
use crate::error::{Result, catch};

static IS_RESIZER: Inherited<bool> = Inherited::new(false);

// Signal handlers, which must not be wrapped in pgrx's guard.
unsafe extern "C" {
    #[cfg_attr(feature = "pg18", link_name = "pqsignal_be")]
    fn pqsignal(signal: c_int, handler: unsafe extern "C" fn(c_int));
    fn die(signal: c_int);
    fn SignalHandlerForConfigReload(signal: c_int);
}

/// Makes this background worker a backend without a database, so that it takes part in
/// PostgreSQL's barriers and can be seen and cancelled like any other (rule 5).
pub(super) fn become_resizer() {
    IS_RESIZER.replace(true);
    // SAFETY: this is the start of a worker that was registered for a connection.
    unsafe {
        pqsignal(libc::SIGHUP, SignalHandlerForConfigReload);
        pqsignal(libc::SIGTERM, die);
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnection(ptr::null(), ptr::null(), 0);
        // It would end the resizer in the middle of a slow batch of writes.
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::SetConfigOption(
            c"transaction_timeout".as_ptr(),
            c"0".as_ptr(),
            pg_sys::GucContext::PGC_SUSET,
            pg_sys::GucSource::PGC_S_OVERRIDE,
        );
    }
}

pub fn is_resizer() -> bool {
    IS_RESIZER.get()
}

/// False in the postmaster, and in single-user mode.
pub fn is_child() -> bool {
    // SAFETY: a global.
    unsafe { pg_sys::IsUnderPostmaster }
}

pub fn is_superuser() -> bool {
    // SAFETY: it is called from SQL functions, and so in a transaction.
    unsafe { pg_sys::superuser() }
}

pub fn postmaster_pid() -> i32 {
    // SAFETY: a global.
    unsafe { pg_sys::PostmasterPid }
}

/// The most sessions and workers that there can be at once.
pub fn max_backends() -> u32 {
    // SAFETY: a global.
    unsafe { pg_sys::MaxBackends as u32 }
}

/// How many more buffers PostgreSQL would let this backend pin to read ahead, had it been started with a
/// pool of the given size. At least one.
#[cfg(any(feature = "pg17", feature = "pg18"))]
pub fn spare_pins(size: crate::size::Size) -> u32 {
    let share = |buffers: u32| buffers / (max_backends() + pg_sys::NUM_AUXILIARY_PROCS);
    let mut under_ceiling = super::Buffer::count();
    // SAFETY: it only lowers the number, to this backend's share less the pins that it holds.
    unsafe { pg_sys::LimitAdditionalPins(&mut under_ceiling) };
    under_ceiling.saturating_sub(share(super::Buffer::count()) - share(size.0)).max(1)
}

pub fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A process that can be woken. Its latch is in a `PGPROC`, which is never freed, so waking one that
/// has ended at worst wakes another.
#[derive(Clone, Copy)]
pub struct Peer {
    pub pid: i32,
    latch: *mut pg_sys::Latch,
}

impl Peer {
    pub fn current() -> Self {
        // SAFETY: globals. Every process that runs SQL or the resizer has a `PGPROC`.
        unsafe { Self { pid: pg_sys::MyProcPid, latch: &raw mut (*pg_sys::MyProc).procLatch } }
    }

    pub fn wake(self) {
        // SAFETY: see the type.
        unsafe { pg_sys::SetLatch(self.latch) }
    }
}

/// Sleeps until this process is woken or signalled, or the time is up. Exits if the postmaster dies.
pub fn wait(timeout: Option<Duration>) {
    let timer = timeout.map_or(0, |_| pg_sys::WL_TIMEOUT);
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_EXIT_ON_PM_DEATH | timer;
    let millis = timeout.map_or(-1, |time| time.as_micros().div_ceil(1000).min(1 << 30) as i64);
    // SAFETY: the latch is this process's own.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, millis, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}

/// Returns the error of a cancel, and does not return if the process is to end.
pub fn check_interrupts() -> Result<()> {
    catch(|| {
        pg_sys::check_for_interrupts!();
    })
}

/// Whether an interrupt or a reload is waiting. Any wait resets the latch, so that alone does not tell.
pub fn is_signalled() -> bool {
    let flags = [&raw const pg_sys::InterruptPending, &raw const pg_sys::ConfigReloadPending];
    // SAFETY: flags that signal handlers set.
    flags.into_iter().any(|flag| unsafe { flag.read_volatile() } != 0)
}

/// For a message below the level of an error. PostgreSQL checks for interrupts as it ends one, and pgrx
/// has no guard there, so a cancel would jump over the caller's frames.
pub fn holding_interrupts(report: impl FnOnce()) {
    let count = &raw mut pg_sys::InterruptHoldoffCount;
    // SAFETY: these are `HOLD_INTERRUPTS` and `RESUME_INTERRUPTS`. An error resets the count.
    unsafe {
        count.write_volatile(count.read_volatile() + 1);
        report();
        count.write_volatile(count.read_volatile() - 1);
    }
}

/// Whether the next [`check_interrupts`] will end the process.
pub fn is_terminating() -> bool {
    // SAFETY: a flag that a signal handler sets.
    unsafe { (&raw const pg_sys::ProcDiePending).read_volatile() != 0 }
}

/// Proof of being in a transaction, whose end frees pins and locks and closes data files (rule 5).
pub struct Transaction(());

/// Runs `work` in a transaction of the resizer's, and aborts that if it raises an error.
pub fn transaction<T>(work: impl FnOnce(&Transaction) -> T) -> Result<T> {
    assert!(is_resizer());
    // SAFETY: the resizer is a backend, and is in no transaction outside this function.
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
        pg_sys::pgstat_report_stat(false);
        result
    }
}

//! This process among the others: who it is, its latch and its interrupts.

use std::ffi::c_int;
use std::time::Duration;

use elasticbuf_core::error::Result;
use pgrx::pg_sys;
use procfs::process::Process;

use super::report::catch;

unsafe extern "C" {
    fn SetLatch(latch: *mut pg_sys::Latch);
    safe fn IsTransactionState() -> bool;
}

/// False in the postmaster, and in single-user mode.
pub fn is_child() -> bool {
    // SAFETY: a global.
    unsafe { pg_sys::IsUnderPostmaster }
}

pub fn is_single_user() -> bool {
    // SAFETY: a global.
    !unsafe { pg_sys::IsPostmasterEnvironment }
}

pub fn is_parallel_worker() -> bool {
    // SAFETY: a global.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 }
}

pub fn is_in_transaction() -> bool {
    IsTransactionState()
}

pub fn is_superuser() -> bool {
    // SAFETY: it is called from SQL functions, and so in a transaction.
    unsafe { pg_sys::superuser() }
}

pub fn postmaster_pid() -> u32 {
    // SAFETY: a global.
    unsafe { pg_sys::PostmasterPid as u32 }
}

/// The most sessions and workers that there can be at once.
pub fn max_backends() -> u32 {
    // SAFETY: a global.
    unsafe { pg_sys::MaxBackends as u32 }
}

/// False only if it is certain that no living child of the postmaster has this pid.
pub fn may_be_child_of_postmaster(pid: u32) -> bool {
    // SAFETY: signal 0 is not sent.
    let is_ours = unsafe { libc::kill(pid.cast_signed(), 0) } == 0;
    let stat = Process::new(pid.cast_signed()).and_then(|process| process.stat());
    let has_other_parent = stat.is_ok_and(|stat| stat.ppid.cast_unsigned() != postmaster_pid());
    // That means nothing if the postmaster has died, or if `/proc` is another pid namespace's.
    let is_parent_telling = || {
        std::os::unix::process::parent_id() == postmaster_pid()
            && Process::myself().is_ok_and(|own| own.pid.cast_unsigned() == std::process::id())
    };
    is_ours && !(has_other_parent && is_parent_telling())
}

/// Takes a signal out of the masks under which a child starts. It would otherwise stay blocked for as long
/// as a client sends nothing, and in a worker that never unblocks its signals.
pub fn never_block(signal: c_int) {
    unsafe extern "C" {
        static mut BlockSig: libc::sigset_t;
        static mut StartupBlockSig: libc::sigset_t;
    }
    for mask in [&raw mut BlockSig, &raw mut StartupBlockSig] {
        // SAFETY: globals, which the postmaster has set up.
        unsafe { libc::sigdelset(mask, signal) };
    }
}

/// The hits and the reads that this process has had in shared buffers.
pub fn buffer_usage() -> (u64, u64) {
    // SAFETY: a global.
    let pg_sys::BufferUsage { shared_blks_hit, shared_blks_read, .. } =
        unsafe { pg_sys::pgBufferUsage };
    (shared_blks_hit as u64, shared_blks_read as u64)
}

/// How many other backends are at work on a statement, as far as their wait events tell.
pub fn busy_backends() -> u32 {
    const CLASS: u32 = 0xff00_0000;
    const RESTING: [u32; 4] = [
        pg_sys::PG_WAIT_ACTIVITY,
        pg_sys::PG_WAIT_CLIENT,
        pg_sys::PG_WAIT_EXTENSION,
        pg_sys::PG_WAIT_TIMEOUT,
    ];
    let is_busy = |&other: &u32| {
        // SAFETY: the backends' entries come first, and are never freed. These words are read without a lock.
        let (owner, event) = unsafe {
            let process = (*pg_sys::ProcGlobal).allProcs.add(other as usize);
            (
                (&raw const (*process).procLatch.owner_pid).read_volatile(),
                (&raw const (*process).wait_event_info).read_volatile(),
            )
        };
        owner != 0 && other != slot() && !RESTING.contains(&(event & CLASS))
    };
    (0..max_backends()).filter(is_busy).count() as u32
}

pub fn is_in_recovery() -> bool {
    // SAFETY: it reads shared memory, which every backend has.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The index of this process's `PGPROC`, which every process that runs SQL or the resizer has.
pub fn slot() -> u32 {
    // SAFETY: globals, and the one points into the other.
    unsafe { pg_sys::MyProc.offset_from((*pg_sys::ProcGlobal).allProcs) as u32 }
}

/// A `PGPROC` is never freed, so waking a process that has ended at worst wakes another.
pub fn wake(slot: u32) {
    // SAFETY: the index is checked, and anyone may set a latch.
    unsafe {
        let all = pg_sys::ProcGlobal;
        if slot < (*all).allProcCount {
            SetLatch(&raw mut (*(*all).allProcs.add(slot as usize)).procLatch);
        }
    }
}

/// Sleeps until this process is woken or signalled, or the time is up. Exits if the postmaster dies.
pub fn sleep(timeout: Option<Duration>) {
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

/// Whether the next [`check_interrupts`] will end the process.
pub fn is_terminating() -> bool {
    // SAFETY: a flag that a signal handler sets.
    unsafe { (&raw const pg_sys::ProcDiePending).read_volatile() != 0 }
}

//! Whether another process has ended, whether this one is a copy that `fork` has made, and work that
//! must leave its descriptors alone.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};

/// True once all its threads have exited, whether or not it has been waited for. Needs Linux 5.3.
pub fn has_ended(pid: u32) -> bool {
    // SAFETY: the call takes no pointer.
    match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
        Ok(descriptor) => {
            // SAFETY: the kernel has just opened it, and nobody else has it.
            let process = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
            poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        }
        Err(cause) => cause == Errno::ESRCH,
    }
}

/// Runs `work` on a thread that has a table of descriptors to itself, and takes no signal. Needs Linux 5.9.
///
/// # Safety
/// `work` must use no descriptor that it has not opened itself, and must keep none.
pub unsafe fn with_own_descriptors(work: impl FnOnce() + Send) -> io::Result<()> {
    let apart = || {
        // SAFETY: the table is copied first, and the caller vouches for this thread's use of the copy.
        let result =
            unsafe { libc::syscall(libc::SYS_close_range, 3, !0_u32, libc::CLOSE_RANGE_UNSHARE) };
        Errno::result(result).map(|_| work())
    };
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, apart);
        mask.thread_set_mask()?;
        Ok(thread?.join().unwrap_or_else(|panic| resume_unwind(panic))?)
    })
}

/// Raised in the child by each `fork`.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Remembers the process that made it, and can tell a child from that without a system call.
#[derive(Clone, Copy, Debug)]
pub struct Birthplace(u32);

impl Birthplace {
    pub fn here() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static COUNTING: Once = Once::new();
        COUNTING.call_once(|| {
            // SAFETY: the handler is async-signal-safe.
            let result = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            assert_eq!(result, 0, "no memory for a fork handler");
        });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_here(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

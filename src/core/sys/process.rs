//! Whether another process has ended, and whether this one is a copy that `fork` has made.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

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

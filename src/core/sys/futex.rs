//! Futexes that work between processes.
//!
//! The locks of `std` and `parking_lot` pass `FUTEX_PRIVATE_FLAG`, so in shared memory they lose
//! wake-ups. These calls leave it out.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

/// Sleeps while `word` holds `expected`. Returns false if a timeout or a signal ended the sleep.
/// Like any futex wait, it may also return for no reason.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) -> bool {
    const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
    let timeout = timeout.map(|timeout| TimeSpec::from_duration(timeout.min(LONGEST)));
    let timeout = timeout.as_ref().map_or(ptr::null(), |spec| ptr::from_ref(spec.as_ref()));
    // SAFETY: the kernel only reads the word and the timeout, and both outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, timeout)
    };
    !matches!(Errno::result(result), Err(Errno::ETIMEDOUT | Errno::EINTR))
}

/// Wakes one sleeper. Async-signal-safe.
pub fn wake_one(word: &AtomicU32) {
    wake(word, 1);
}

/// Wakes every sleeper.
pub fn wake_all(word: &AtomicU32) {
    wake(word, i32::MAX);
}

fn wake(word: &AtomicU32, sleepers: i32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, sleepers) };
}

//! Signals as flags.
//!
//! The parent installs the handlers once and keeps the signals blocked, reading them from a
//! [`SignalQueue`]. A child inherits both, and so only has to unblock them when it is ready.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use nix::errno::Errno;
pub use nix::sys::signal::Signal;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, sigaction};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::process;

const HANDLED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGCHLD,
];

/// One bit for each signal that has arrived and has not been taken.
static PENDING: AtomicU32 = AtomicU32::new(0);
static WAKER: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
/// The socket whose reading side SIGTERM shuts, or -1.
static SOCKET: AtomicI32 = AtomicI32::new(-1);

/// A set of signals.
#[derive(Clone, Copy)]
pub struct Signals(u32);

impl Signals {
    pub const fn of(signals: &[Signal]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// Whether any of these has arrived and has not been taken.
    #[inline]
    pub fn any_pending(self) -> bool {
        PENDING.load(SeqCst) & self.0 != 0
    }
}

#[inline]
pub fn is_pending(signal: Signal) -> bool {
    Signals(1 << signal as u32).any_pending()
}

/// Clears the signal's flag, and returns whether it was set.
#[inline]
pub fn take(signal: Signal) -> bool {
    let bit = 1 << signal as u32;
    is_pending(signal) && PENDING.fetch_and(!bit, SeqCst) & bit != 0
}

extern "C" fn handle(number: libc::c_int) {
    if number == libc::SIGQUIT {
        process::exit(2);
    }
    let errno = Errno::last_raw();
    PENDING.fetch_or(1 << number, SeqCst);
    let socket = SOCKET.load(SeqCst);
    if number == libc::SIGTERM && socket >= 0 {
        // SAFETY: `shutdown` is async-signal-safe, and the descriptor is open while it is set.
        unsafe { libc::shutdown(socket, libc::SHUT_RD) };
    }
    if let Some(wake) = WAKER.get() {
        wake();
    }
    Errno::set_raw(errno);
}

fn handled() -> SigSet {
    HANDLED.into_iter().collect()
}

/// The signals sent to a process that keeps them blocked. Readable while there is one.
pub struct SignalQueue(SignalFd);

impl SignalQueue {
    /// Blocks the handled signals here, and installs the handlers that children will use.
    pub fn install() -> io::Result<Self> {
        handled().thread_block()?;
        let flags = SaFlags::SA_RESTART | SaFlags::SA_NOCLDSTOP;
        let flag = SigAction::new(SigHandler::Handler(handle), flags, handled());
        // A closed socket and a file size limit are reported by the call that meets them.
        let ignore = SigAction::new(SigHandler::SigIgn, SaFlags::empty(), SigSet::empty());
        let ignored = [Signal::SIGPIPE, Signal::SIGXFSZ].map(|signal| (signal, &ignore));
        for (signal, action) in HANDLED.map(|signal| (signal, &flag)).into_iter().chain(ignored) {
            // SAFETY: `handle` uses only atomics and async-signal-safe calls.
            unsafe { sigaction(signal, action) }?;
        }
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        Ok(Self(SignalFd::with_flags(&handled(), flags)?))
    }

    pub fn pop(&self) -> Option<Signal> {
        let info = self.0.read_signal().ok()??;
        Signal::try_from(info.ssi_signo as i32).ok()
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Starts to deliver signals to this process. Each sets its flag and then calls `wake`.
///
/// # Safety
/// `wake` must be async-signal-safe.
pub unsafe fn deliver(wake: impl Fn() + Send + Sync + 'static) {
    assert!(WAKER.set(Box::new(wake)).is_ok(), "signals are already being delivered");
    handled().thread_unblock().expect("the signal set is valid");
}

/// Names the socket whose reading side SIGTERM shuts, so that a blocking read ends even if the
/// signal came just before it began. The caller withdraws the socket before closing it.
pub(super) fn shut_on_terminate(socket: Option<i32>) {
    SOCKET.store(socket.unwrap_or(-1), SeqCst);
}

/// Runs `f` with signals held back, passing it the mask that lets them in, for `ppoll`.
pub(super) fn held_back<T>(f: impl FnOnce(SigSet) -> T) -> T {
    let open = handled().thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the signal set is valid");
    let result = f(open);
    open.thread_set_mask().expect("the signal set is valid");
    result
}

/// Asks for one SIGALRM after `delay`, in place of any asked for earlier.
pub fn set_alarm(delay: Duration) {
    // Zero would switch the timer off, and rounding down would make it early.
    let delay = delay + Duration::from_micros(1);
    let timer = libc::itimerval {
        it_interval: libc::timeval { tv_sec: 0, tv_usec: 0 },
        it_value: libc::timeval {
            tv_sec: delay.as_secs() as _,
            tv_usec: delay.subsec_micros() as _,
        },
    };
    // SAFETY: `timer` is valid, and the old value is not asked for.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
}

//! Forking, reaping and limits.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::Write;
use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fmt, io, panic, ptr, thread};

use nix::sys::prctl;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use super::procfs;
use crate::pool::Pool;

/// The right to fork, which only a process without other active threads has: a child would inherit the
/// locks that they hold. Its holder must not start any.
pub struct Forker {
    parent: Pid,
    not_send: PhantomData<*const ()>,
}

/// Which side of a fork this is.
pub enum Side {
    Parent { child: u32 },
    Child,
}

impl Forker {
    /// Calls `run` with the right to fork, on a stack of at least `stack_bytes` that children
    /// inherit.
    ///
    /// If `ulimit -s` allows less, that is the stack of a new thread. The first one then only waits
    /// for it, holding no lock and taking no signal, and children have the new one alone.
    pub fn with_stack<T: Send>(
        stack_bytes: usize,
        run: impl FnOnce(Self) -> T + Send,
    ) -> io::Result<T> {
        let threads = procfs::own_thread_count()?;
        if threads != 1 {
            return Err(io::Error::other(format!("the process has {threads} threads")));
        }
        let run = || run(Self { parent: getpid(), not_send: PhantomData });
        if getrlimit(Resource::RLIMIT_STACK)?.0 >= stack_bytes as libc::rlim_t {
            return Ok(run());
        }
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        thread::scope(|scope| {
            let run = move || mask.thread_set_mask().map(|()| run());
            let thread = thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, run)?;
            Ok(thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?)
        })
    }

    /// Forks a child that is killed when this process dies. The child must leave through [`exit`].
    pub fn fork(&self) -> io::Result<Side> {
        // SAFETY: no other thread is doing anything, so the child may run arbitrary code.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Side::Parent { child: child.as_raw() as u32 }),
            ForkResult::Child => {
                // A parent that died before the request was made sends no signal, so look again.
                if prctl::set_pdeathsig(Signal::SIGKILL).is_err() || getppid() != self.parent {
                    exit(2);
                }
                Ok(Side::Child)
            }
        }
    }
}

/// Ends the process without running the destructors and exit handlers inherited from its parent.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions and is async-signal-safe.
    unsafe { libc::_exit(status) }
}

/// Has the program that `command` starts get `signal` when the calling thread ends, however it ends.
pub fn end_with_this_thread(command: &mut Command, signal: Signal) {
    // SAFETY: between fork and exec the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(prctl::set_pdeathsig(signal)?)) };
}

/// How a child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was terminated by signal {number} ({signal})"),
                Err(_) => write!(f, "was terminated by signal {number}"),
            },
        }
    }
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Option<(u32, Ending)> {
    let mut status = 0;
    // nix's wrapper loses a child that was killed by a real-time signal.
    // SAFETY: `status` is a valid place for the result.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    let ending = if libc::WIFEXITED(status) {
        Ending::Exited(libc::WEXITSTATUS(status))
    } else {
        Ending::Signalled(libc::WTERMSIG(status))
    };
    (pid > 0).then_some((pid as u32, ending))
}

/// Signals one process, never a group. Returns whether the process was there.
pub fn send(pid: u32, signal: Signal) -> bool {
    i32::try_from(pid).is_ok_and(|pid| pid > 0 && kill(Pid::from_raw(pid), signal).is_ok())
}

/// The most address space that this process may map, reservations included.
pub fn address_space_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_AS).ok()?;
    (soft != RLIM_INFINITY).then_some(soft)
}

/// Does for a child what PostgreSQL does: if `PG_OOM_ADJUST_FILE` names a file, usually
/// `/proc/self/oom_score_adj`, writes `PG_OOM_ADJUST_VALUE` or else 0 to it. The postmaster can then be
/// shielded from the OOM killer without its children being so.
pub fn adjust_oom_score() -> io::Result<()> {
    let Some(path) = env::var_os("PG_OOM_ADJUST_FILE").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let value = env::var_os("PG_OOM_ADJUST_VALUE").unwrap_or_else(|| "0".into());
    File::options().write(true).open(path)?.write_all(value.as_encoded_bytes())
}

/// Keeps the kernel from dropping up to `most_bytes` of this program and its libraries, for every process
/// that runs them. If `RLIMIT_MEMLOCK` is too low for that, it locks what fits and fails. First comes what
/// this process has used, and then what lies nearest to the pool's code.
pub fn lock_program_in_memory(most_bytes: u64) -> io::Result<()> {
    const PIECE_BYTES: usize = 64 << 10;
    let (_, hard) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard)?;
    let pool_code = (Pool::new as *const ()).addr();
    let mut pieces = procfs::own_program(PIECE_BYTES)?;
    pieces.sort_by_key(|piece| (!piece.is_used, piece.addresses.start.abs_diff(pool_code)));
    pieces.truncate(usize::try_from(most_bytes).unwrap_or(usize::MAX) / PIECE_BYTES);
    for procfs::ProgramPiece { addresses, .. } in pieces {
        // SAFETY: locking changes no contents.
        if unsafe { libc::mlock(ptr::without_provenance(addresses.start), addresses.len()) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Lifts the soft limit on open files to the hard one, if the system agrees.
pub fn raise_open_file_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

//! A page cache over a file, resized while forked processes update its pages.
#![allow(unsafe_code)]

mod support;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

use support::{FileStore, Result, WORKERS};

fn main() -> Result<()> {
    // The pool is made before the fork, and each process attaches after it.
    let (pool, file) = &support::create()?;
    let mut children = Vec::new();
    for worker in 0..WORKERS {
        // SAFETY: this program has one thread.
        match unsafe { fork() }? {
            ForkResult::Child => return support::work(pool, file, worker),
            ForkResult::Parent { child } => children.push(child),
        }
    }

    let handle = pool.attach(FileStore(file))?;
    support::resize_back_and_forth(&handle)?;
    for child in children {
        assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
    }
    support::verify(&handle)
}

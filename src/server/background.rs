//! The loop of the checkpointer, the background writer, the WAL writer and autovacuum.

use std::time::{Duration, Instant};

use super::child::Child;
use super::interrupts::check_termination;
use super::log;
use super::slots::BackendType;
use crate::error::Result;
use crate::storage::{Duty, StorageHandle};

/// The pause after a failed step. Its cause, such as a full disk, is unlikely to pass sooner.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Does one of storage's duties until told to exit.
pub fn work(child: &Child, storage: &StorageHandle, kind: BackendType, duty: Duty) -> Result<()> {
    let mut task = storage.background_task(duty);
    while check_termination().is_ok() {
        child.catch_up(storage);
        match task.step() {
            Ok(Some(Duration::ZERO)) => {}
            // The step may have waited on the latch, and so have used up the signal's wake-up.
            _ if check_termination().is_err() => {}
            Ok(pause) => drop(child.latch().wait(pause)),
            Err(error) => {
                log::error(&error.with_context(kind.name()));
                child.sleep_until(Instant::now() + RETRY_DELAY);
            }
        }
    }
    Ok(())
}

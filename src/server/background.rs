//! The children that serve no client, apart from the resizer, the archiver and the exporter.

use std::env::{self, VarError};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::activity::Kind;
use super::archive;
use super::child::Child;
use super::interrupts::check_termination;
use super::log;
use super::site::POSTGRES;
use crate::error::{Error, Result, SqlState};
use crate::storage::{Duty, StorageHandle};
use crate::{sql, wire};

pub const PASSWORD_VARIABLE: &str = "ELASTICBUF_PASSWORD";
/// The pause after a failed step. Its cause, such as a full disk, is unlikely to pass sooner.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Joins the pool and storage, and becomes visible in `pg_stat_activity`.
pub fn connect(child: &Child, kind: Kind) -> Result<StorageHandle> {
    child.activity().appear(child.pid, kind);
    child.instance.storage.connect(child.slot, Rc::new(check_termination))
}

/// Does one of storage's duties until told to exit.
pub fn work(child: &Child, kind: Kind, duty: Duty) -> Result<()> {
    let storage = connect(child, kind)?;
    let mut task = storage.background_task(duty);
    while check_termination().is_ok() {
        child.catch_up(&storage);
        match task.step() {
            Ok(Some(Duration::ZERO)) => {}
            // The step may have waited on the latch, and so have used up the signal's wake-up.
            _ if check_termination().is_err() => {}
            Ok(pause) => drop(child.latch().wait(pause)),
            Err(error) => {
                log::error(&error.with_context(kind.name()));
                pause_until(child, Instant::now() + RETRY_DELAY);
            }
        }
    }
    Ok(())
}

pub fn pause_until(child: &Child, end: Instant) {
    while let Some(left) = end.checked_duration_since(Instant::now())
        && check_termination().is_ok()
    {
        child.latch().wait(Some(left));
    }
}

/// Makes the database ready for sessions.
pub fn start_up(child: &Child) -> Result<()> {
    let storage = connect(child, Kind::Startup)?;
    archive::recover(child, &storage)?;
    sql::bootstrap(&storage)?;
    set_first_password(&storage)
}

fn set_first_password(storage: &StorageHandle) -> Result<()> {
    let password = match env::var(PASSWORD_VARIABLE) {
        Ok(password) if !password.is_empty() => password,
        Ok(_) | Err(VarError::NotPresent) => return Ok(()),
        Err(VarError::NotUnicode(_)) => {
            let message = format!("{PASSWORD_VARIABLE} is not valid UTF-8");
            return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message));
        }
    };
    if sql::find_role(storage, POSTGRES)?.is_some_and(|role| role.verifier.is_none()) {
        sql::set_verifier(storage, POSTGRES, &wire::hash_password(&password)?)?;
        tracing::info!("set the password of role \"{POSTGRES}\" from {PASSWORD_VARIABLE}");
    }
    Ok(())
}

/// Writes the last checkpoint, once every other child has gone.
pub fn shut_down(child: &Child) -> Result<()> {
    archive::shut_down(child, &child.instance.storage.connect(child.slot, Rc::new(|| Ok(())))?)
}

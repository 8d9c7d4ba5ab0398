//! Turns the signals that a child has received into errors, at moments of the child's choosing.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::allowance;
use crate::error::{Error, Result, SqlState};
use crate::runtime::signal::{self, Signal, Signals};

/// The signals that can end a statement.
pub const STATEMENT_SIGNALS: Signals =
    Signals::of(&[Signal::SIGTERM, Signal::SIGINT, Signal::SIGALRM]);

/// Fails, and goes on failing, once the process has been told to exit.
pub fn check_termination() -> Result<()> {
    if signal::is_pending(Signal::SIGTERM) {
        let message = "terminating connection due to administrator command";
        return Err(Error::new(SqlState::ADMIN_SHUTDOWN, message));
    }
    Ok(())
}

/// Drops a cancel that found no statement running.
pub fn forget_cancel() {
    signal::take(Signal::SIGINT);
}

/// A backend's cancel, termination, statement timeout and memory limit.
#[derive(Default)]
pub struct Interrupts {
    deadline: Cell<Option<Instant>>,
    /// When the kernel's timer goes off. It is left running from one statement to the next, and
    /// set again only if it proves early, so that a timeout costs no system call per statement.
    alarm: Cell<Option<Instant>>,
}

impl Interrupts {
    pub fn begin_statement(&self, timeout: Option<Duration>) {
        self.deadline.set(timeout.map(|timeout| Instant::now() + timeout));
        if let Some(deadline) = self.deadline.get()
            && self.alarm.get().is_none_or(|alarm| alarm > deadline)
        {
            self.set_alarm(deadline);
        }
    }

    pub fn end_statement(&self) {
        self.deadline.set(None);
    }

    fn set_alarm(&self, at: Instant) {
        self.alarm.set(Some(at));
        signal::set_alarm(at.saturating_duration_since(Instant::now()));
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if STATEMENT_SIGNALS.any_pending() {
            self.attend()?;
        }
        allowance::check()
    }

    #[cold]
    fn attend(&self) -> Result<()> {
        let cancelled = |cause| {
            Err(Error::new(SqlState::QUERY_CANCELED, format!("canceling statement due to {cause}")))
        };
        check_termination()?;
        if signal::take(Signal::SIGALRM) {
            self.alarm.set(None);
            match self.deadline.get() {
                Some(deadline) if deadline <= Instant::now() => {
                    return cancelled("statement timeout");
                }
                Some(deadline) => self.set_alarm(deadline),
                None => {}
            }
        }
        if signal::take(Signal::SIGINT) { cancelled("user request") } else { Ok(()) }
    }
}

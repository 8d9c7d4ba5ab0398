//! What a host supplies: in every process, in a session, and in the resizer.

use std::ops::{Add, ControlFlow};
use std::path::PathBuf;
use std::time::Duration;

use super::errors::Failure;
use super::mailbox::Mailbox;
use crate::error::{Error, NoticeLevel, Result};
use crate::resize::PhaseStatus;
use crate::settings::PoolSettings;
use crate::sizing::{AutosizeStatus, CacheState, ResizeJob, Workload};

/// The server, or PostgreSQL with the extension, as one of its processes sees it.
pub trait Host {
    fn mailbox(&self) -> &Mailbox;

    fn pool_sizes(&self) -> PoolSizes;

    fn settings(&self) -> PoolSettings;

    /// `None` while there is no resizer.
    fn resizer_pid(&self) -> Option<u32>;

    /// Sets the resizer's latch, if there is a resizer.
    fn wake_resizer(&self);

    /// Sets the latch of whichever process has this [`SessionHost::slot`] now, if any has.
    fn wake_session(&self, slot: u32);

    /// Whether this process has been told to exit. It does not act on that.
    fn is_terminating(&self) -> bool;
}

/// In bytes. All three are equal in a pool at rest that has all its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolSizes {
    /// This much takes new pages.
    pub active: u64,
    /// This much may hold pages.
    pub current: u64,
    /// The size that was asked for. More than `current` while a grow on demand has yet to back it.
    pub size: u64,
}

/// A session that asks for a resize, or waits for one.
pub trait SessionHost {
    fn pid(&self) -> u32;

    /// Below [`Mailbox::SLOTS`], and no other live session's.
    fn slot(&self) -> u32;

    /// Fails if the statement must end. It need not return if the process must exit.
    fn check_interrupts(&self) -> Result<()>;

    /// Sleeps until this session's latch is set or `timeout` passes, and clears the latch.
    fn sleep(&self, timeout: Option<Duration>);

    fn notice(&self, level: NoticeLevel, report: Error);

    /// The name of the setting by which the server's command line gives the size, if it does.
    fn size_on_command_line(&self) -> Option<&'static str>;

    /// The size that the settings files ask for.
    fn configured_bytes(&self) -> Result<u64>;

    /// Refuses a request that no resizer could serve.
    fn check_resizer(&self) -> Result<()> {
        Ok(())
    }
}

/// The pool and its load, as the resizer sees them.
pub trait PoolWatcher {
    fn state(&self) -> CacheState;

    /// Whether references are being sampled.
    fn is_sampling(&self) -> bool {
        true
    }

    /// Since the last call.
    fn take_workload(&mut self) -> Workload;

    /// The file and the offset of some page that the pool has, chosen at random.
    fn page_on_disk(&self) -> Option<(PathBuf, u64)>;

    fn is_standby(&self) -> bool {
        false
    }

    /// Called each time that autosize is turned on.
    fn prepare_for_shortages(&self, _status: &AutosizeStatus) {}
}

/// The process that resizes the pool.
pub trait ResizerHost {
    fn watcher(&mut self) -> &mut dyn PoolWatcher;

    /// Takes up the signals that ask for housekeeping, and returns whether a reload was among them.
    fn catch_up(&mut self) -> bool;

    /// Brings the pool to the target, or fails and, if it can, leaves its size as it was.
    fn resize(&mut self, order: &ResizeOrder, observe: Observer) -> Result<PageCounts, Failure>;

    /// Writes the size to `postgresql.auto.conf`. It gives up waiting for another writer once
    /// `keep_waiting` fails.
    fn save(&mut self, size_bytes: u64, keep_waiting: &dyn Fn() -> Result<()>) -> Result<()>;

    /// Logs a warning, with its detail and its hint.
    fn warn(&self, warning: &Error);

    /// For a host in which a reload itself resizes: the size that the settings files ask for now, which
    /// a save may have changed since the reload. It must be in range. `None` leaves the size alone.
    fn size_after_reload(&mut self) -> Option<u64> {
        None
    }

    /// Whether the limits have room for a pool of this size.
    fn check_room(&self, _size_bytes: u64) -> Result<(), Failure> {
        Ok(())
    }

    /// A job has ended, and its requester is about to be told.
    fn job_ended(&mut self) {}
}

/// One resize for a host to carry out.
#[derive(Clone, Copy, Debug)]
pub struct ResizeOrder {
    pub job: ResizeJob,
    /// In range, and a whole number of blocks. Short of the job's target only at start-up.
    pub target_bytes: u64,
    /// How long it may go without progress.
    pub timeout: Duration,
    /// Whether a grow takes its memory only as the load comes to need it.
    pub on_demand: bool,
    /// Whether memory is short, so that nothing may delay giving it back.
    pub is_urgent: bool,
}

/// To be called every few megabytes, and while the resize waits. `Break` cancels the resize, unless
/// it is as good as done.
pub type Observer<'a> = &'a mut dyn FnMut(PhaseStatus, PageCounts) -> ControlFlow<()>;

pub fn stop_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Whether the job has been cancelled, or the resizer must exit.
pub fn must_stop(host: &dyn Host, job: &ResizeJob) -> bool {
    host.mailbox().is_cancelled(job) || host.is_terminating()
}

/// What a resize has done with pages so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageCounts {
    pub moved: u64,
    pub written: u64,
    pub evicted: u64,
}

impl Add for PageCounts {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        Self {
            moved: self.moved + more.moved,
            written: self.written + more.written,
            evicted: self.evicted + more.evicted,
        }
    }
}

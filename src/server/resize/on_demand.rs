//! The resizer's work after a grow on demand: giving frames memory, a short way ahead of the load.

use std::time::{Duration, Instant};

use tracing::subscriber::{NoSubscriber, with_default};

use super::mailbox::Mailbox;
use super::resizer::stop_if;
use crate::error::{Error, SqlState};
use crate::pool::{Frames, Pool, Progress, ResizeError, Sizes};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::{log, pool_setup};
use crate::storage::StorageHandle;

/// After a refusal, the load's demand goes unanswered for this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// No less than one step of `back_ahead`.
const STEP_BYTES: u64 = 32 << 20;

pub struct DemandBacker<'a> {
    child: &'a Child,
    storage: &'a StorageHandle,
    pool: &'a Pool,
    mailbox: &'a Mailbox,
    /// The load has asked, and may not have enough yet.
    is_wanted: bool,
    retry_at: Option<Instant>,
    /// A refusal has been logged, and nothing has been backed since.
    has_warned: bool,
}

impl<'a> DemandBacker<'a> {
    pub fn new(
        child: &'a Child,
        storage: &'a StorageHandle,
        pool: &'a Pool,
        mailbox: &'a Mailbox,
    ) -> Self {
        Self { child, storage, pool, mailbox, is_wanted: false, retry_at: None, has_warned: false }
    }

    /// Backs one step, if one is due. Returns how long the resizer may sleep: with `None`, until its latch is set.
    pub fn step(&mut self) -> Option<Duration> {
        // Meanwhile the pool's own latch stays set, so misses do not wake the resizer.
        if let Some(left) = self.retry_at.and_then(|at| at.checked_duration_since(Instant::now())) {
            return Some(left);
        }
        self.is_wanted |= self.pool.wait_for_demand(Some(Duration::ZERO));
        if !self.is_wanted {
            return None;
        }
        // The pool would log every phase of every step.
        match with_default(NoSubscriber::new(), || self.back_ahead()) {
            Ok(backed) => (self.is_wanted, self.has_warned) = (backed, self.has_warned && !backed),
            Err(ResizeError::Cancelled) => {}
            Err(error) => {
                (self.is_wanted, self.retry_at) = (false, Some(Instant::now() + RETRY_DELAY));
                if !std::mem::replace(&mut self.has_warned, true) {
                    log::warning(&stays_at(self.pool.sizes(), &error));
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn back_ahead(&self) -> Result<bool, ResizeError<Error>> {
        let (settings, Sizes { current, size, .. }) = (self.child.settings(), self.pool.sizes());
        let next =
            Frames::from_bytes(current.bytes() + STEP_BYTES).map_or(size, |next| next.min(size));
        pool_setup::check_limit_file(&settings, self.mailbox.file_limit_bytes(), [current, next])?;
        let must_stop = || self.mailbox.current().is_some() || check_termination().is_err();
        self.storage.pool().back_ahead(settings.resize_timeout(), |_progress: &Progress| {
            #[cfg(feature = "faults")]
            crate::faults::reach(_progress.phase.name(), must_stop);
            stop_if(must_stop())
        })
    }
}

fn stays_at(Sizes { current, size, .. }: Sizes, cause: &ResizeError<Error>) -> Error {
    Error::new(
        SqlState::WARNING,
        format!("only {current} of shared_buffers = {size} has memory: {cause}"),
    )
    .with_detail("The pool goes on with that much, and tries again while the load needs more.")
}

//! The resizer's work after a grow on demand: giving frames memory, a short way ahead of the load.

use std::time::{Duration, Instant};

use elasticbuf_core::jobs::{Host, check_grow, stop_if};
use tracing::subscriber::{NoSubscriber, with_default};

use super::host::ServerHost;
use crate::error::{Error, SqlState};
use crate::pool::{Progress, ResizeError, Sizes};
use crate::server::log;
use crate::server::pool_setup::BACKING_STEP_BYTES;
use crate::storage::StorageHandle;

/// After a refusal, the load's demand goes unanswered for this long.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct DemandBacker<'a> {
    host: ServerHost<'a>,
    storage: &'a StorageHandle,
    /// The load has asked, and may not have enough yet.
    is_wanted: bool,
    retry_at: Option<Instant>,
    /// A refusal has been logged, and nothing has been backed since.
    has_warned: bool,
}

impl<'a> DemandBacker<'a> {
    pub fn new(host: ServerHost<'a>, storage: &'a StorageHandle) -> Self {
        Self { host, storage, is_wanted: false, retry_at: None, has_warned: false }
    }

    /// Backs one step, if one is due. Returns how long the resizer may sleep: with `None`, until its latch is set.
    pub fn step(&mut self) -> Option<Duration> {
        // Meanwhile the pool's own latch stays set, so misses do not wake the resizer.
        if let Some(left) = self.retry_at.and_then(|at| at.checked_duration_since(Instant::now())) {
            return Some(left);
        }
        self.is_wanted |= self.host.pool.wait_for_demand(Some(Duration::ZERO));
        if !self.is_wanted {
            return None;
        }
        // The pool would log every phase of every step.
        match with_default(NoSubscriber::new(), || self.back_ahead()) {
            Ok(backed) => (self.is_wanted, self.has_warned) = (backed, self.has_warned && !backed),
            Err(ResizeError::Cancelled) => {}
            Err(error) => {
                self.host.pool.refuse_demand();
                (self.is_wanted, self.retry_at) = (false, Some(Instant::now() + RETRY_DELAY));
                if !std::mem::replace(&mut self.has_warned, true) {
                    log::warning(&stays_at(self.host.pool.sizes(), &error));
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn back_ahead(&self) -> Result<bool, ResizeError<Error>> {
        let Sizes { current, size, .. } = self.host.pool.sizes();
        check_grow(
            &self.host,
            current.bytes(),
            size.bytes().min(current.bytes() + BACKING_STEP_BYTES),
        )?;
        let mailbox = self.host.mailbox;
        // A session that waits on its claim would hold up the barrier.
        let is_needed = || mailbox.current().is_some() || mailbox.claims.memory.is_exceeded();
        let must_stop = || is_needed() || self.host.is_terminating();
        let timeout = self.host.child.settings().resize_timeout();
        self.storage.pool().back_ahead(timeout, |_progress: &Progress| {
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

//! Keeping the WAL from running into a full disk.
//!
//! A record that has been inserted must be written, or the server has to crash. So every segment
//! has its disk space from the start, and work that writes WAL begins only while the segments reach
//! well past the end of the log. If no more can be made, a checkpoint frees an old one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Wal, record};
use crate::error::{Error, Result, SqlState};
use crate::storage::position::{Lsn, SEGMENT_SIZE};
use crate::storage::wakeups::Duty;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Room for the changes to single rows that are under way, and for their commits and aborts. Each
/// process may log the images of four pages.
pub fn margin_for(processes: usize) -> u64 {
    (processes as u64 * (32 << 10)).clamp(2 << 20, SEGMENT_SIZE / 2)
}

/// Requests for an immediate checkpoint, numbered from 1.
#[derive(Default)]
pub struct CheckpointRequests {
    made: AtomicU64,
    /// A checkpoint that began after this request has ended, well or badly.
    served: AtomicU64,
}

fn with_remedy(error: Error) -> Error {
    if error.code != SqlState::DISK_FULL {
        return error;
    }
    error.with_detail("The WAL needs another segment of 16MB, and has none to reuse.").with_hint(
        "Free space on the disk that holds pg_wal, or let archiving or a backup catch up. \
         Do not remove files from pg_wal.",
    )
}

impl Wal {
    /// Fails, before anything is logged, if the WAL is about to run out of disk space.
    #[inline]
    pub(in crate::storage) fn ensure_space(
        &self,
        interrupts: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let segment = Lsn(self.inserted().0 + self.shared.margin).segment();
        if segment > self.known_segment.get() {
            self.obtain_segment(segment, interrupts)?;
            self.known_segment.set(segment);
        }
        Ok(())
    }

    /// Keeps half a segment ahead of [`ensure_space`](Self::ensure_space). A writer that has to make a
    /// segment holds up all the others, and commits to that segment are slower.
    pub(in crate::storage) fn preallocate(&self) -> Result<()> {
        let ahead = Lsn(self.inserted().0 + self.shared.margin + SEGMENT_SIZE / 2);
        self.segments().preallocate(ahead.segment())
    }

    #[cold]
    fn obtain_segment(&self, segment: u64, interrupts: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut oldest_before = None;
        loop {
            let error = match self.segments().ensure(segment) {
                Err(error) if error.code == SqlState::DISK_FULL => error,
                result => return result,
            };
            let oldest = self.segments().oldest()?;
            let needed_from = self.inserted().segment().min(self.first_segment_to_keep());
            // The second test tells that the last checkpoint has not helped.
            let can_recycle = oldest < needed_from && oldest_before.replace(oldest) != Some(oldest);
            if !can_recycle || !self.shared.wakeups.is_registered(Duty::Checkpointer) {
                // A checkpoint may have recycled the last old segment since the attempt above.
                return self.segments().ensure(segment).map_err(|_| with_remedy(error));
            }
            self.await_checkpoint(interrupts)?;
        }
    }

    /// Has the checkpointer make a checkpoint at full speed, and waits for that to end, well or badly.
    pub(in crate::storage) fn await_checkpoint(
        &self,
        interrupts: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (requests, wakeups) = (&self.shared.state.checkpoint_requests, &self.shared.wakeups);
        let request = requests.made.fetch_add(1, SeqCst) + 1;
        wakeups.wake(Duty::Checkpointer);
        while requests.served.load(SeqCst) < request {
            interrupts()?;
            wakeups.latch_of(self.slot).wait(Some(POLL_INTERVAL));
        }
        Ok(())
    }

    /// Whether a process waits for a checkpoint.
    pub(in crate::storage) fn is_checkpoint_awaited(&self) -> bool {
        let requests = &self.shared.state.checkpoint_requests;
        requests.made.load(SeqCst) > requests.served.load(SeqCst)
    }

    /// Runs `checkpoint`, and then lets those who waited for one look again.
    pub(in crate::storage) fn serve_checkpoint_requests<T>(
        &self,
        checkpoint: impl FnOnce() -> T,
    ) -> T {
        let requests = &self.shared.state.checkpoint_requests;
        let made = requests.made.load(SeqCst);
        let result = checkpoint();
        requests.served.store(made, SeqCst);
        result
    }

    /// At a start, makes sure that what recovery logs can be written. Failing here stops the server
    /// once, where a failed flush would crash it again after each recovery.
    pub(in crate::storage) fn secure_space_after(&self, end: Lsn) -> Result<()> {
        let needed = Lsn(self.inserted().0 + record::MAX_SIZE as u64).segment();
        let segments = self.segments();
        let secured = segments.allocate_from(end.segment()).and_then(|()| segments.ensure(needed));
        secured.map_err(with_remedy)?;
        // With two segments, a checkpoint can always free one. So DROP TABLE works on a full disk.
        match segments.ensure(segments.oldest()? + 1) {
            Err(error) if error.code == SqlState::DISK_FULL => Ok(()),
            result => result,
        }
    }
}

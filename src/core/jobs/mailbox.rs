//! What the resizer and the sessions share.
//!
//! Its locks are held only to copy what they guard, and never two at once. A postmaster uses
//! [`SharedBuffers`] alone.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::advice::AdviceFigures;
use super::claims::SessionClaims;
use super::errors::Failure;
use super::host::Host;
use super::sizes::{SharedBuffers, SharedBuffersSizes};
use crate::ipc::{Mutex, zeroed_mutex};
use crate::resize::PhaseStatus;
use crate::settings::PoolSettings;
use crate::shmem::{Arena, Shared};
use crate::sizing::{
    AutosizeStatus, InlineText, NAMED_OUTCOMES, ResizeCause, ResizeJob, ResizeOutcome,
    ResizeProgress, ResizeRecord,
};

const HISTORY_LENGTH: usize = 256;

/// However short a job's timeout is, a resizer has this long to wake and take it.
const LEAST_TIME_TO_TAKE: Duration = Duration::from_secs(1);

/// A job that has not ended, with the resizer's instructions for it.
#[derive(Clone, Copy, Debug)]
pub struct PostedJob {
    pub progress: ResizeProgress,
    pub(super) timeout: Duration,
    /// Whether the new size is written to `postgresql.auto.conf`.
    pub(super) persist: bool,
    /// Whether a grow is on demand, whatever the settings say.
    pub(super) on_demand: bool,
    stage: Stage,
}

/// Whoever moves a job on from `Waiting` is the one to end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Waiting {
        until: Instant,
    },
    /// By a resizer.
    Taken,
    /// It was cancelled, or timed out, before any resizer took it.
    Withdrawn,
}

impl PostedJob {
    pub(super) fn new(job: ResizeJob, timeout: Duration) -> Self {
        let stage = Stage::Waiting { until: Instant::now() + timeout.max(LEAST_TIME_TO_TAKE) };
        Self {
            progress: ResizeProgress::new(job),
            timeout,
            persist: false,
            on_demand: false,
            stage,
        }
    }

    pub fn job(&self) -> &ResizeJob {
        &self.progress.job
    }

    /// When it times out, unless a resizer has taken it by then.
    pub(super) fn expiry(&self) -> Option<Instant> {
        match self.stage {
            Stage::Waiting { until } => Some(until),
            _ => None,
        }
    }

    pub(super) fn is_from_reload(&self) -> bool {
        self.job().cause == ResizeCause::Request && self.job().requested_by.is_none()
    }
}

struct Jobs {
    last_id: u64,
    /// The resizer's own job, which makes way for a request. The growth at start-up goes on if that
    /// fails; a job of autosize ends at once.
    own: Option<PostedJob>,
    request: Option<PostedJob>,
}

impl Jobs {
    fn find(&mut self, id: u64) -> Option<&mut PostedJob> {
        [&mut self.own, &mut self.request]
            .into_iter()
            .flatten()
            .find(|posted| posted.job().id == id)
    }
}

/// Its parts are made in place. As one value it would pass through the postmaster's stack, and
/// every child would inherit those pages.
pub struct Mailbox {
    pub shared_buffers: Shared<SharedBuffers>,
    pub claims: Shared<SessionClaims>,
    jobs: Shared<Mutex<Jobs>>,
    /// The id of the latest job to be cancelled, for each cause: both can be waiting to be seen.
    cancelled: Shared<[AtomicU64]>,
    /// How many jobs have ended in each way.
    outcomes: Shared<[AtomicU64]>,
    /// `None` unless autosize is running.
    autosize: Shared<Mutex<Option<AutosizeStatus>>>,
    advice: Shared<Mutex<AdviceFigures>>,
    /// A ring, indexed by id.
    history: Shared<[Mutex<Option<ResizeRecord>>]>,
    /// A bit for each slot whose session is to be woken when the next job ends.
    waiting: Shared<[AtomicU64]>,
}

impl Mailbox {
    /// PostgreSQL allows no more processes than this.
    pub const SLOTS: u32 = 1 << 18;
    /// It takes less than this of an arena.
    pub const ARENA_BYTES: usize = 1 << 20;

    /// Comes with the job of growing the pool from `first_bytes`, if that is short of the settled size.
    pub fn new(arena: &Arena, first_bytes: u64, sizes: SharedBuffersSizes) -> io::Result<Self> {
        let start_up = (first_bytes < sizes.settled).then(|| {
            let job = ResizeJob::new(1, ResizeCause::StartUp, first_bytes, sizes.settled);
            // Nobody is waiting for an answer, and a request takes over at once.
            PostedJob::new(job, Duration::from_secs(86_400))
        });
        let last_id = start_up.map_or(0, |posted| posted.job().id);
        Ok(Self {
            shared_buffers: arena.place(SharedBuffers::new(sizes))?,
            claims: arena.place(SessionClaims::default())?,
            jobs: arena.place(Mutex::new(Jobs { last_id, own: start_up, request: None }))?,
            cancelled: arena.zeroed(2)?,
            outcomes: arena.zeroed(NAMED_OUTCOMES.len())?,
            autosize: arena.place(Mutex::new(None))?,
            advice: zeroed_mutex(arena)?,
            history: arena.place_slice(HISTORY_LENGTH, |_| Mutex::new(None))?,
            waiting: arena.zeroed((Self::SLOTS / u64::BITS) as usize)?,
        })
    }

    /// Gives up if a reader is in the way, so that a stopped one cannot keep autosize from its work.
    pub(super) fn publish_autosize(&self, status: Option<AutosizeStatus>) {
        if let Some(mut published) = self.autosize.try_lock() {
            *published = status;
        }
    }

    /// Gives up in the same way.
    pub(super) fn publish_advice(&self, figures: &AdviceFigures) {
        if let Some(mut published) = self.advice.try_lock() {
            *published = *figures;
        }
    }

    pub fn advice_figures(&self) -> AdviceFigures {
        *self.advice.lock()
    }

    pub(super) fn published_autosize(&self) -> Option<AutosizeStatus> {
        *self.autosize.lock()
    }

    /// Without a resizer autosize is off, whatever its setting says.
    pub fn autosize_status(&self, settings: &PoolSettings, has_resizer: bool) -> AutosizeStatus {
        let is_on = settings.autosize && has_resizer;
        let published = self.published_autosize().filter(|_| is_on);
        published.unwrap_or_else(|| AutosizeStatus::at_rest(is_on, &settings.limits(None)))
    }

    /// What `memory_limit_file` last held, as far as autosize knows.
    pub fn file_limit_bytes(&self) -> Option<u64> {
        self.published_autosize().and_then(|status| status.file_limit_bytes())
    }

    /// The job that the resizer is doing, or is about to do.
    pub fn current(&self) -> Option<PostedJob> {
        let jobs = self.jobs.lock();
        jobs.request.or(jobs.own)
    }

    /// `None` once the job has ended. The mailbox then has room for another.
    pub(super) fn posted(&self, id: u64) -> Option<PostedJob> {
        self.jobs.lock().find(id).copied()
    }

    pub fn start_up(&self) -> Option<ResizeJob> {
        let own = self.jobs.lock().own.map(|posted| *posted.job());
        own.filter(|job| job.cause == ResizeCause::StartUp)
    }

    /// Posts the request that `make` builds from an id, or returns the one that is in the way.
    pub(super) fn submit(
        &self,
        host: &dyn Host,
        make: impl FnOnce(u64) -> PostedJob,
    ) -> Result<ResizeJob, Box<PostedJob>> {
        self.expire(host);
        let mut jobs = self.jobs.lock();
        if let Some(running) = jobs.request {
            // An allocation that fails may end the process, which must not leave the lock held.
            drop(jobs);
            return Err(running.into());
        }
        jobs.last_id += 1;
        let posted = make(jobs.last_id);
        jobs.request = Some(posted);
        drop(jobs);
        host.wake_resizer();
        Ok(*posted.job())
    }

    /// Posts and takes a job of the resizer's own, unless another has come since it last looked.
    pub(super) fn post_own(&self, make: impl FnOnce(u64) -> PostedJob) -> Option<PostedJob> {
        let mut jobs = self.jobs.lock();
        if jobs.request.or(jobs.own).is_some() {
            return None;
        }
        jobs.last_id += 1;
        jobs.own = Some(PostedJob { stage: Stage::Taken, ..make(jobs.last_id) });
        jobs.own
    }

    /// The resizer's next job.
    pub(super) fn take(&self) -> Option<PostedJob> {
        let Jobs { own, request, .. } = &mut *self.jobs.lock();
        let request = request.as_mut().filter(|posted| posted.stage != Stage::Withdrawn);
        let posted = request.or(own.as_mut())?;
        posted.stage = Stage::Taken;
        Some(*posted)
    }

    /// To a new resizer: the job that an earlier one had taken when it exited. The growth at start-up
    /// is not among these, since it simply goes on.
    pub(super) fn abandoned(&self) -> Option<PostedJob> {
        let jobs = self.jobs.lock();
        let mut posted = [jobs.request, jobs.own].into_iter().flatten();
        posted.find(|it| it.stage == Stage::Taken && it.job().cause != ResizeCause::StartUp)
    }

    /// Ends a request that no resizer has taken in time. No process is there just to do this, so
    /// whoever would be misled by such a request, or kept out by it, calls this first.
    pub fn expire(&self, host: &dyn Host) {
        let cause = "no resizer took the job in time: it is stopped, busy or not running";
        let is_due = |_: &ResizeJob, until| until <= Instant::now();
        self.withdraw(host, is_due, || Failure::TimedOut(cause.to_owned()));
    }

    /// Ends the request if no resizer has taken it and `applies` to it, given its expiry.
    fn withdraw(
        &self,
        host: &dyn Host,
        applies: impl FnOnce(&ResizeJob, Instant) -> bool,
        failure: impl FnOnce() -> Failure,
    ) -> bool {
        let job = match &mut self.jobs.lock().request {
            Some(posted) if posted.expiry().is_some_and(|until| applies(posted.job(), until)) => {
                posted.stage = Stage::Withdrawn;
                *posted.job()
            }
            _ => return false,
        };
        let mut record = ResizeRecord::new(job, ResizeOutcome::Failed, host.pool_sizes().size);
        failure().record_in(&mut record);
        self.finish(host, record);
        // It may have a job of its own that had to wait for this one.
        host.wake_resizer();
        true
    }

    /// Returns whether there was a resize to cancel.
    pub fn cancel_current(&self, host: &dyn Host) -> bool {
        self.current().is_some_and(|posted| self.cancel(host, posted.job().id))
    }

    /// Returns whether the job had yet to end.
    pub fn cancel(&self, host: &dyn Host, id: u64) -> bool {
        self.expire(host);
        if self.withdraw(host, |job, _| job.id == id, || Failure::Cancelled) {
            return true;
        }
        let Some(posted) = self.posted(id) else { return false };
        self.cancellations(posted.job()).fetch_max(id, Release);
        host.wake_resizer();
        true
    }

    pub(super) fn is_cancelled(&self, job: &ResizeJob) -> bool {
        self.cancellations(job).load(Acquire) == job.id
    }

    fn cancellations(&self, job: &ResizeJob) -> &AtomicU64 {
        &self.cancelled[usize::from(job.cause == ResizeCause::Request)]
    }

    /// Publishes progress, unless a reader is in the way: a resize does not wait for one.
    /// Returns whether the job should yield to a request.
    pub(super) fn report(&self, id: u64, status: PhaseStatus) -> bool {
        let Some(mut jobs) = self.jobs.try_lock() else { return false };
        if let Some(PostedJob { progress: shown, .. }) = jobs.find(id) {
            shown.phase = InlineText::new(status.phase.name());
            (shown.bytes_done, shown.bytes_total) = (status.bytes_done, status.bytes_total);
            shown.waiting_for_pid = status.waiting_for;
        }
        jobs.request.is_some_and(|request| request.job().id != id)
    }

    /// As [`posted`](Self::posted), but the end of the job will wake the session in `slot`.
    pub(super) fn watch(&self, id: u64, slot: u32) -> Option<PostedJob> {
        // The lock on the jobs orders this with `finish`: a session that finds its job still posted
        // has set its bit before the job is taken down. A bit that is left over wakes someone in vain.
        self.waiting[(slot / u64::BITS) as usize].fetch_or(1 << (slot % u64::BITS), Relaxed);
        self.posted(id)
    }

    /// Puts a job into the history and only then takes it down, so it is always in one of the two.
    pub(super) fn finish(&self, host: &dyn Host, record: ResizeRecord) {
        let id = record.job.id;
        for (_, count) in self.outcome_counts().filter(|(name, _)| *name == record.outcome.name()) {
            count.fetch_add(1, Relaxed);
        }
        *self.history[id as usize % HISTORY_LENGTH].lock() = Some(record);
        let mut jobs = self.jobs.lock();
        jobs.own.take_if(|posted| posted.job().id == id);
        jobs.request.take_if(|posted| posted.job().id == id);
        drop(jobs);
        for (index, word) in (0..).zip(&*self.waiting).filter(|(_, word)| word.load(Relaxed) != 0) {
            let bits = word.swap(0, Relaxed);
            for bit in (0..u64::BITS).filter(|bit| bits >> bit & 1 == 1) {
                host.wake_session(index * u64::BITS + bit);
            }
        }
    }

    /// `None` if the job has not ended, or ended so long ago that it has been forgotten.
    pub(super) fn record(&self, id: u64) -> Option<ResizeRecord> {
        self.history[id as usize % HISTORY_LENGTH].lock().filter(|record| record.job.id == id)
    }

    fn outcome_counts(&self) -> impl Iterator<Item = (&'static str, &AtomicU64)> {
        NAMED_OUTCOMES.map(ResizeOutcome::name).into_iter().zip(&*self.outcomes)
    }

    /// How many jobs have ended, by the name of their outcome.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.outcome_counts().map(|(name, count)| (name, count.load(Relaxed)))
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<ResizeRecord> {
        let mut records: Vec<_> = self.history.iter().filter_map(|entry| *entry.lock()).collect();
        records.sort_by_key(|record| record.job.id);
        records
    }
}

//! What the resizer and the sessions share.
//!
//! Its locks are held only to copy a few words, and never two at once. The postmaster uses the
//! atomics alone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use crate::ipc::Mutex;
use crate::pool::{Frames, Progress};
use crate::runtime::{ProcessSlot, ProcessTable, SlotId};
use crate::server::pool_setup;
use crate::server::settings::Settings;
use crate::server::slots::{BackendType, background_slot};
use crate::shmem::{Arena, Shared};
use crate::sizing::{
    AutosizeStatus, InlineText, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress,
    ResizeRecord, format_size,
};

const HISTORY_LENGTH: usize = 256;

/// What `SHOW shared_buffers` prints.
#[derive(Clone, Copy)]
pub struct SharedBuffersSizes {
    /// Where the last resize left the pool, or what it is growing to at start-up.
    pub settled: Frames,
    /// What the settings files asked for at the last reload.
    pub configured: Frames,
    /// The configured size when autosize last resized. It is not pending, but left behind.
    pub overtaken: Option<Frames>,
}

impl fmt::Display for SharedBuffersSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.settled.bytes()))?;
        if self.configured != self.settled && Some(self.configured) != self.overtaken {
            write!(f, " (pending: {})", format_size(self.configured.bytes()))?;
        }
        Ok(())
    }
}

/// A job that has not ended, with the resizer's instructions for it.
#[derive(Clone, Copy)]
pub struct PostedJob {
    pub progress: ResizeProgress,
    pub timeout: Duration,
    /// Whether the new size is written to `postgresql.auto.conf`.
    pub persist: bool,
    /// Whether a grow is on demand, whatever `buffer_allocation` says.
    pub on_demand: bool,
}

impl PostedJob {
    pub(super) fn new(job: ResizeJob, timeout: Duration) -> Self {
        Self { progress: ResizeProgress::new(job), timeout, persist: false, on_demand: false }
    }

    pub fn job(&self) -> &ResizeJob {
        &self.progress.job
    }

    pub fn target(&self) -> Frames {
        Frames::from_bytes(self.job().target_size_bytes).expect("it was a number of frames")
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

struct MailboxState {
    jobs: Mutex<Jobs>,
    /// The id of the latest job to be cancelled, for each cause: both can be waiting to be seen.
    cancelled: [AtomicU64; 2],
    /// How many jobs have ended in each way.
    outcomes: [AtomicU64; elasticbuf_core::sizing::NAMED_OUTCOMES.len()],
    settled_bytes: AtomicU64,
    configured_bytes: AtomicU64,
    overtaken_bytes: AtomicU64,
    /// `None` unless autosize is running.
    autosize: Mutex<Option<AutosizeStatus>>,
}

pub struct Mailbox {
    state: Shared<MailboxState>,
    /// A ring, indexed by id.
    history: Shared<[Mutex<Option<ResizeRecord>>]>,
    /// For each slot, whether its process is to be woken when a job ends.
    waiting: Shared<[AtomicBool]>,
    processes: ProcessTable,
}

impl Mailbox {
    /// Comes with the job of growing the pool from `first`, if that is short of the settled size.
    pub fn new(
        arena: &Arena,
        processes: ProcessTable,
        first: Frames,
        sizes: SharedBuffersSizes,
    ) -> io::Result<Self> {
        let start_up = (first < sizes.settled).then(|| {
            let job = ResizeJob::new(1, ResizeCause::StartUp, first.bytes(), sizes.settled.bytes());
            // Nobody is waiting for an answer, and a request takes over at once.
            PostedJob::new(job, Duration::from_secs(86_400))
        });
        let state = MailboxState {
            jobs: Mutex::new(Jobs {
                last_id: start_up.map_or(0, |posted| posted.job().id),
                own: start_up,
                request: None,
            }),
            cancelled: Default::default(),
            outcomes: Default::default(),
            settled_bytes: sizes.settled.bytes().into(),
            configured_bytes: sizes.configured.bytes().into(),
            overtaken_bytes: sizes.overtaken.map_or(0, Frames::bytes).into(),
            autosize: Mutex::new(None),
        };
        let history = arena.place_slice(HISTORY_LENGTH, |_| Mutex::new(None))?;
        let waiting = arena.zeroed(processes.len())?;
        Ok(Self { state: arena.place(state)?, history, waiting, processes })
    }

    pub fn sizes(&self) -> SharedBuffersSizes {
        let load =
            |bytes: &AtomicU64| Frames::from_bytes(bytes.load(Acquire)).unwrap_or(Frames::MIN);
        SharedBuffersSizes {
            settled: load(&self.state.settled_bytes),
            configured: load(&self.state.configured_bytes),
            overtaken: Frames::from_bytes(self.state.overtaken_bytes.load(Acquire)),
        }
    }

    /// Records what a reload has read. `before` is the configured size from before it read the
    /// files: if a resize has saved its size since, the reload may have missed that, and yields.
    pub fn reconfigure(&self, before: Frames, now: Frames) {
        let _ = self.state.configured_bytes.compare_exchange(
            before.bytes(),
            now.bytes(),
            AcqRel,
            Relaxed,
        );
    }

    pub(super) fn settle(&self, size: Frames, also_configured: bool) {
        if also_configured {
            self.state.configured_bytes.store(size.bytes(), Release);
        }
        self.state.settled_bytes.store(size.bytes(), Release);
        self.state.overtaken_bytes.store(0, Release);
    }

    /// Leaves the configured size alone: someone may have reloaded it, and be about to apply it.
    pub(super) fn settle_by_autosize(&self, size: Frames) {
        self.state.overtaken_bytes.store(self.state.configured_bytes.load(Acquire), Release);
        self.state.settled_bytes.store(size.bytes(), Release);
    }

    /// Gives up if a reader is in the way, so that a stopped one cannot keep autosize from its work.
    pub(super) fn publish_autosize(&self, status: Option<AutosizeStatus>) {
        if let Some(mut published) = self.state.autosize.try_lock() {
            *published = status;
        }
    }

    pub fn autosize_status(&self, settings: &Settings) -> AutosizeStatus {
        let published = self.state.autosize.lock().filter(|_| settings.autosize());
        published.unwrap_or_else(|| {
            AutosizeStatus::at_rest(settings.autosize(), &pool_setup::limits(settings, None))
        })
    }

    /// What `memory_limit_file` last held, as far as autosize knows.
    pub(super) fn file_limit_bytes(&self) -> Option<u64> {
        self.state.autosize.lock().and_then(|status| status.file_limit_bytes())
    }

    /// The job that the resizer is doing, or is about to do.
    pub fn current(&self) -> Option<PostedJob> {
        let jobs = self.state.jobs.lock();
        jobs.request.or(jobs.own)
    }

    /// `None` once the job has ended. The mailbox then has room for another.
    pub(super) fn posted(&self, id: u64) -> Option<ResizeJob> {
        self.state.jobs.lock().find(id).map(|posted| *posted.job())
    }

    pub fn resizer(&self) -> &ProcessSlot {
        self.processes.slot(background_slot(BackendType::Resizer))
    }

    /// Posts the request that `make` builds from an id, or returns the one that is in the way.
    pub(super) fn submit(
        &self,
        make: impl FnOnce(u64) -> PostedJob,
    ) -> Result<ResizeJob, ResizeJob> {
        let mut jobs = self.state.jobs.lock();
        if let Some(running) = &jobs.request {
            return Err(*running.job());
        }
        jobs.last_id += 1;
        let posted = make(jobs.last_id);
        jobs.request = Some(posted);
        drop(jobs);
        self.resizer().latch.set();
        Ok(*posted.job())
    }

    /// Posts a job of the resizer's own, unless another has come since it last looked.
    pub(super) fn post_own(&self, make: impl FnOnce(u64) -> PostedJob) -> Option<PostedJob> {
        let mut jobs = self.state.jobs.lock();
        if jobs.request.or(jobs.own).is_some() {
            return None;
        }
        jobs.last_id += 1;
        jobs.own = Some(make(jobs.last_id));
        jobs.own
    }

    /// Returns whether there was a resize to cancel.
    pub fn cancel_current(&self) -> bool {
        self.current().is_some_and(|posted| self.cancel(posted.job().id))
    }

    /// Returns whether the job had yet to end.
    pub fn cancel(&self, id: u64) -> bool {
        let Some(job) = self.posted(id) else { return false };
        self.cancellations(&job).fetch_max(id, Release);
        self.resizer().latch.set();
        true
    }

    pub(super) fn is_cancelled(&self, job: &ResizeJob) -> bool {
        self.cancellations(job).load(Acquire) == job.id
    }

    fn cancellations(&self, job: &ResizeJob) -> &AtomicU64 {
        &self.state.cancelled[usize::from(job.cause == ResizeCause::Request)]
    }

    /// Publishes progress, unless a reader is in the way: a resize does not wait for one.
    /// Returns whether the job should yield to a request.
    pub(super) fn report(&self, id: u64, progress: &Progress) -> bool {
        let Some(mut jobs) = self.state.jobs.try_lock() else { return false };
        if let Some(PostedJob { progress: shown, .. }) = jobs.find(id) {
            shown.phase = InlineText::new(progress.phase.name());
            (shown.bytes_done, shown.bytes_total) = (progress.bytes_done, progress.bytes_total);
            shown.waiting_for_pid = progress.waiting_for;
        }
        jobs.request.is_some_and(|request| request.job().id != id)
    }

    pub fn start_up(&self) -> Option<ResizeJob> {
        let own = self.state.jobs.lock().own.map(|posted| *posted.job());
        own.filter(|job| job.cause == ResizeCause::StartUp)
    }

    /// Runs `wait`, during which the end of any job sets the latch of the process in `slot`.
    pub(super) fn while_waiting<T>(&self, slot: SlotId, wait: impl FnOnce() -> T) -> T {
        // The lock on the jobs orders this with `finish`: a waiter that finds its job still posted
        // has set its flag before the job is taken down.
        let flag = &self.waiting[slot.0 as usize];
        flag.store(true, Relaxed);
        let result = wait();
        flag.store(false, Relaxed);
        result
    }

    /// Puts a job into the history and only then takes it down, so it is always in one of the two.
    pub(super) fn finish(&self, record: ResizeRecord) {
        let id = record.job.id;
        for (_, count) in self.outcome_counts().filter(|(name, _)| *name == record.outcome.name()) {
            count.fetch_add(1, Relaxed);
        }
        *self.history[id as usize % HISTORY_LENGTH].lock() = Some(record);
        let mut jobs = self.state.jobs.lock();
        jobs.own.take_if(|posted| posted.job().id == id);
        jobs.request.take_if(|posted| posted.job().id == id);
        drop(jobs);
        for (slot, _) in (0..).zip(self.waiting.iter()).filter(|(_, flag)| flag.load(Relaxed)) {
            self.processes.slot(SlotId(slot)).latch.set();
        }
    }

    /// `None` if the job has not ended, or ended so long ago that it has been forgotten.
    pub(super) fn record(&self, id: u64) -> Option<ResizeRecord> {
        self.history[id as usize % HISTORY_LENGTH].lock().filter(|record| record.job.id == id)
    }

    fn outcome_counts(&self) -> impl Iterator<Item = (&'static str, &AtomicU64)> {
        elasticbuf_core::sizing::NAMED_OUTCOMES
            .map(ResizeOutcome::name)
            .into_iter()
            .zip(&self.state.outcomes)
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

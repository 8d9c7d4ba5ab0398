//! What the resizer and the sessions share.
//!
//! Its locks are held only to copy a few words, and never two at once. The postmaster uses the
//! atomics alone.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use super::record::{Cause, Job, Outcome, Record};
use crate::ipc::Mutex;
use crate::pool::{Frames, Progress};
use crate::runtime::{ProcessSlot, ProcessTable};
use crate::server::activity::Kind;
use crate::server::instance::background_slot;
use crate::shmem::{Arena, Shared};
use crate::sizing::format_size;

const HISTORY_LENGTH: usize = 256;

/// What `SHOW shared_buffers` prints.
#[derive(Clone, Copy)]
pub struct Sizes {
    /// Where the last resize left the pool, or what it is growing to at start-up.
    pub settled: Frames,
    /// What the settings files asked for at the last reload.
    pub configured: Frames,
    /// The configured size when autosize last resized. It is not pending, but left behind.
    pub overtaken: Option<Frames>,
}

impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_size(self.settled.bytes()))?;
        if self.configured != self.settled && Some(self.configured) != self.overtaken {
            write!(f, " (pending: {})", format_size(self.configured.bytes()))?;
        }
        Ok(())
    }
}

struct Jobs {
    last_id: u64,
    /// The resizer's own job, which makes way for a request. The growth at start-up goes on if that
    /// fails; a job of autosize ends at once.
    own: Option<Job>,
    request: Option<Job>,
}

struct Board {
    jobs: Mutex<Jobs>,
    /// The id of the latest job to be cancelled, for each cause: both can be waiting to be seen.
    cancelled: [AtomicU64; 2],
    /// How many jobs have ended in each way.
    outcomes: [AtomicU64; Outcome::NAMES.len()],
    settled_bytes: AtomicU64,
    configured_bytes: AtomicU64,
    overtaken_bytes: AtomicU64,
}

pub struct Mailbox {
    board: Shared<Board>,
    /// A ring, indexed by id.
    history: Shared<[Mutex<Option<Record>>]>,
    processes: ProcessTable,
}

impl Mailbox {
    /// Comes with the job of growing the pool from `first`, if that is short of the settled size.
    pub fn new(
        arena: &Arena,
        processes: ProcessTable,
        first: Frames,
        sizes: Sizes,
    ) -> io::Result<Self> {
        let start_up = (first < sizes.settled).then(|| Job {
            id: 1,
            cause: Cause::StartUp,
            started: SystemTime::now(),
            old: first,
            target: sizes.settled,
            // Nobody is waiting for an answer, and a request takes over at once.
            timeout: Duration::from_secs(86_400),
            progress: None,
        });
        let board = Board {
            jobs: Mutex::new(Jobs {
                last_id: start_up.map_or(0, |job| job.id),
                own: start_up,
                request: None,
            }),
            cancelled: Default::default(),
            outcomes: Default::default(),
            settled_bytes: sizes.settled.bytes().into(),
            configured_bytes: sizes.configured.bytes().into(),
            overtaken_bytes: sizes.overtaken.map_or(0, Frames::bytes).into(),
        };
        let history = arena.place_slice(HISTORY_LENGTH, |_| Mutex::new(None))?;
        Ok(Self { board: arena.place(board)?, history, processes })
    }

    pub fn sizes(&self) -> Sizes {
        let load =
            |bytes: &AtomicU64| Frames::from_bytes(bytes.load(Acquire)).unwrap_or(Frames::MIN);
        Sizes {
            settled: load(&self.board.settled_bytes),
            configured: load(&self.board.configured_bytes),
            overtaken: Frames::from_bytes(self.board.overtaken_bytes.load(Acquire)),
        }
    }

    /// Records what a reload has read. `before` is the configured size from before it read the
    /// files: if a resize has saved its size since, the reload may have missed that, and yields.
    pub fn reconfigure(&self, before: Frames, now: Frames) {
        let _ = self.board.configured_bytes.compare_exchange(
            before.bytes(),
            now.bytes(),
            AcqRel,
            Relaxed,
        );
    }

    pub(super) fn settle(&self, size: Frames, also_configured: bool) {
        if also_configured {
            self.board.configured_bytes.store(size.bytes(), Release);
        }
        self.board.settled_bytes.store(size.bytes(), Release);
        self.board.overtaken_bytes.store(0, Release);
    }

    /// Leaves the configured size alone: someone may have reloaded it, and be about to apply it.
    pub(super) fn settle_by_autosize(&self, size: Frames) {
        self.board.overtaken_bytes.store(self.board.configured_bytes.load(Acquire), Release);
        self.board.settled_bytes.store(size.bytes(), Release);
    }

    /// The job that the resizer is doing, or is about to do.
    pub fn current(&self) -> Option<Job> {
        let jobs = self.board.jobs.lock();
        jobs.request.or(jobs.own)
    }

    pub fn resizer(&self) -> &ProcessSlot {
        self.processes.slot(background_slot(Kind::Resizer))
    }

    /// Posts the job that `make` builds from an id, or returns the request that is in the way.
    pub(super) fn submit(&self, make: impl FnOnce(u64) -> Job) -> Result<Job, Box<Job>> {
        let mut jobs = self.board.jobs.lock();
        if let Some(running) = jobs.request {
            return Err(Box::new(running));
        }
        jobs.last_id += 1;
        let job = make(jobs.last_id);
        jobs.request = Some(job);
        drop(jobs);
        self.resizer().latch.set();
        Ok(job)
    }

    /// Posts a job of the resizer's own, unless another has come since it last looked.
    pub(super) fn post_own(&self, make: impl FnOnce(u64) -> Job) -> Option<Job> {
        let mut jobs = self.board.jobs.lock();
        if jobs.request.or(jobs.own).is_some() {
            return None;
        }
        jobs.last_id += 1;
        jobs.own = Some(make(jobs.last_id));
        jobs.own
    }

    /// Returns whether there was a resize to cancel.
    pub fn cancel_current(&self) -> bool {
        self.current().inspect(|job| self.cancel(job)).is_some()
    }

    pub(super) fn cancel(&self, job: &Job) {
        self.cancellations(job).fetch_max(job.id, Release);
        self.resizer().latch.set();
    }

    pub(super) fn is_cancelled(&self, job: &Job) -> bool {
        self.cancellations(job).load(Acquire) == job.id
    }

    fn cancellations(&self, job: &Job) -> &AtomicU64 {
        &self.board.cancelled[usize::from(job.cause.requester().is_some())]
    }

    /// Publishes progress, unless a reader is in the way: a resize does not wait for one.
    /// Returns whether `job` should yield to a request.
    pub(super) fn report(&self, job: &Job, progress: Progress) -> bool {
        let Some(mut jobs) = self.board.jobs.try_lock() else { return false };
        let Jobs { own, request, .. } = &mut *jobs;
        let outranked = request.is_some_and(|request| request.id != job.id);
        for posted in [own, request].into_iter().flatten().filter(|posted| posted.id == job.id) {
            posted.progress = Some(progress);
        }
        outranked
    }

    pub(super) fn start_up(&self) -> Option<Job> {
        self.board.jobs.lock().own.filter(|job| matches!(job.cause, Cause::StartUp))
    }

    /// Puts a job into the history and only then takes it down, so it is always in one of the two.
    pub(super) fn finish(&self, record: Record) {
        let Job { id, cause, .. } = record.job;
        self.board.outcomes[record.outcome.index()].fetch_add(1, Relaxed);
        *self.history[id as usize % HISTORY_LENGTH].lock() = Some(record);
        let mut jobs = self.board.jobs.lock();
        jobs.own.take_if(|job| job.id == id);
        jobs.request.take_if(|job| job.id == id);
        drop(jobs);
        // If the requester has left, the slot's next owner is woken for nothing, which is harmless.
        if let Some(requester) = cause.requester() {
            self.processes.slot(requester.slot).latch.set();
        }
    }

    /// Whether a request has yet to end. After it has, the mailbox has room for another.
    pub(super) fn is_posted(&self, job: &Job) -> bool {
        self.board.jobs.lock().request.is_some_and(|request| request.id == job.id)
    }

    /// `None` if the job has not ended, or ended so long ago that it has been forgotten.
    pub(super) fn record(&self, job: &Job) -> Option<Record> {
        self.history[job.id as usize % HISTORY_LENGTH]
            .lock()
            .filter(|record| record.job.id == job.id)
    }

    /// How many jobs have ended, by the name of their outcome.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::NAMES.into_iter().zip(self.board.outcomes.iter().map(|count| count.load(Relaxed)))
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<Record> {
        let mut records: Vec<_> = self.history.iter().filter_map(|entry| *entry.lock()).collect();
        records.sort_by_key(|record| record.job.id);
        records
    }
}

//! Where sessions post a resize for the resizer, and where past ones are kept.

use std::time::Duration;

use elasticbuf::sizing::{InlineText, ResizeJob, ResizeOutcome, ResizeProgress, ResizeRecord};

use crate::job::{Ending, Job, Origin, Pages};
use crate::postgres::process::Peer;
use crate::postgres::shmem::Locked;
use crate::shared::Shared;
use crate::size::Size;

const HISTORY: usize = 256;

pub struct Mailbox(Locked<Contents>);

#[derive(Clone, Copy)]
struct Contents {
    resizer: Option<Peer>,
    last_id: u64,
    job: Option<Job>,
    /// A ring, indexed by id.
    history: [Option<ResizeRecord>; HISTORY],
}

impl Mailbox {
    pub fn new() -> Self {
        Self(Locked::new(Contents { resizer: None, last_id: 0, job: None, history: [None; _] }))
    }

    pub fn resizer(&self) -> Option<Peer> {
        self.0.with(|contents| contents.resizer)
    }

    pub fn set_resizer(&self, resizer: Peer) {
        self.0.with(|contents| contents.resizer = Some(resizer));
    }

    pub fn wake_resizer(&self) {
        self.resizer().into_iter().for_each(Peer::wake);
    }

    /// The job that is posted or running.
    pub fn current(&self) -> Option<Job> {
        self.0.with(|contents| contents.job)
    }

    /// The id of the last job, if that has ended. The size holds still for as long as this does.
    pub fn idle_since(&self) -> Option<u64> {
        self.0.with(|contents| contents.job.is_none().then_some(contents.last_id))
    }

    /// The error is the job that is in the way.
    pub fn post(&self, origin: Origin, target: Size, timeout: Duration) -> Result<Job, Box<Job>> {
        let lasting = Shared::get().lasting;
        let job = self.0.with(|contents| {
            if let Some(running) = contents.job {
                return Err(Box::new(running));
            }
            contents.last_id += 1;
            let old = lasting.size();
            let mut job =
                ResizeJob::new(contents.last_id, origin.cause(), old.bytes(), target.bytes());
            job.requested_by = origin.requester().map(|requester| requester.pid as u32);
            let progress = ResizeProgress::new(job);
            Ok(*contents.job.insert(Job { progress, origin, timeout, is_taken: false, stop: None }))
        })?;
        self.wake_resizer();
        Ok(job)
    }

    pub fn take(&self) -> Option<Job> {
        self.0.with(|contents| {
            let job = contents.job.as_mut()?;
            job.is_taken = true;
            Some(*job)
        })
    }

    /// Shows how far the running job is, and returns the outcome that it is to stop with, if any.
    pub fn report(&self, phase: &str, done: Size, total: Size) -> Option<ResizeOutcome> {
        self.0.with(|contents| {
            let Job { progress, stop, .. } = contents.job.as_mut()?;
            progress.phase = InlineText::new(phase);
            (progress.bytes_done, progress.bytes_total) = (done.bytes(), total.bytes());
            *stop
        })
    }

    /// Ends a job that the resizer has not taken, or else asks the resizer to. False if it has ended.
    pub fn stop(&self, id: u64, outcome: ResizeOutcome) -> bool {
        self.withdraw(id, &Ending::stopped(outcome)) || {
            let asked = self.0.with(|contents| {
                let job = contents.job.as_mut().filter(|job| job.id() == id);
                job.map(|job| job.stop.get_or_insert(outcome)).is_some()
            });
            self.wake_resizer();
            asked
        }
    }

    /// Ends a job only if the resizer has not taken it.
    pub fn withdraw(&self, id: u64, ending: &Ending) -> bool {
        self.end(|job| job.id() == id && !job.is_taken, ending, Pages::default()).is_some()
    }

    /// Ends the job that the resizer has taken.
    pub fn finish(&self, ending: &Ending, pages: Pages) -> Option<ResizeRecord> {
        self.end(|job| job.is_taken, ending, pages)
    }

    fn end(
        &self,
        applies: impl FnOnce(&mut Job) -> bool,
        ending: &Ending,
        pages: Pages,
    ) -> Option<ResizeRecord> {
        let lasting = Shared::get().lasting;
        let (origin, record) = self.0.with(|contents| {
            let Job { progress, origin, .. } = contents.job.take_if(applies)?;
            let mut record =
                ResizeRecord::new(progress.job, ending.outcome, lasting.size().bytes());
            (record.pages_written, record.pages_evicted) = (pages.written, pages.evicted);
            record.message = ending.message.as_deref().map(InlineText::new);
            if let Origin::Autosize(reason) = origin {
                record.reason = Some(InlineText::new(&reason.to_string()));
            }
            contents.history[record.job.id as usize % HISTORY] = Some(record);
            Some((origin, record))
        })?;
        origin.requester().into_iter().for_each(Peer::wake);
        Some(record)
    }

    pub fn record(&self, id: u64) -> Option<ResizeRecord> {
        let record = self.0.with(|contents| contents.history[id as usize % HISTORY]);
        record.filter(|record| record.job.id == id)
    }

    /// Oldest first.
    pub fn history(&self) -> Vec<ResizeRecord> {
        let mut records: Vec<ResizeRecord> =
            self.0.with(|contents| contents.history.iter().flatten().copied().collect());
        records.sort_by_key(|record| record.job.id);
        records
    }
}

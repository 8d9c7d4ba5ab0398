//! The resizer: the background worker that resizes, sweeps, samples and autosizes.

use std::time::Instant;

use elasticbuf::sizing::{ResizeOutcome, format_size};
use pgrx::{PgLogLevel, log};

use crate::advice::Sampler;
use crate::autosize::Autosize;
use crate::job::{Ending, Job, Origin, Pages, failure, unsaved};
use crate::postgres::process::{self, Peer};
use crate::postgres::{PoolOwner, config};
use crate::resize::{Resize, system_failure};
use crate::settings;
use crate::shared::Shared;
use crate::sweep::Sweep;

struct Resizer {
    shared: Shared,
    owner: PoolOwner,
    sweep: Sweep,
    sampler: Sampler,
    autosize: Autosize,
    /// There has been a reload, and the size in the files has not been looked at since.
    reloaded: bool,
}

pub fn run() -> ! {
    let shared = Shared::get();
    let mut resizer = Resizer {
        shared,
        owner: PoolOwner::claim(shared.pool),
        sweep: Sweep::new(shared.pool),
        sampler: Sampler::new(shared),
        autosize: Autosize::default(),
        reloaded: shared.lasting.note_loaded(),
    };
    resizer.take_over();
    loop {
        let due = resizer.step();
        if !process::is_signalled() {
            process::wait(due.map(|due| due.saturating_duration_since(Instant::now())));
        }
    }
}

impl Resizer {
    /// Undoes the shrink that an earlier resizer was terminated in, or finishes it if it was releasing.
    fn take_over(&mut self) {
        let Shared { mailbox, lasting, .. } = self.shared;
        self.owner.restore(lasting.size());
        let released = self.owner.release(|_| {});
        if let Some(job) = mailbox.current().filter(|job| job.is_taken) {
            let ending = if let Err(cause) = released {
                system_failure(cause)
            } else if job.target() == lasting.size() {
                self.save(&job)
            } else {
                Ending::new(ResizeOutcome::Cancelled, "the resizer was terminated")
            };
            self.finish(&ending, Pages::default());
        }
        mailbox.set_resizer(Peer::current());
    }

    /// Does what there is to do, and returns when there will be more. `None` is when it is woken.
    fn step(&mut self) -> Option<Instant> {
        let mailbox = self.shared.mailbox;
        if process::check_interrupts().is_err()
            && let Some(job) = mailbox.current()
        {
            mailbox.stop(job.id(), ResizeOutcome::Cancelled);
        }
        if config::reload_if_signalled() {
            self.shared.lasting.note_loaded();
            self.autosize.resume();
            self.reloaded = true;
        }
        if let Some(job) = mailbox.take() {
            self.resize(job);
        }
        if self.reloaded {
            self.reloaded = !self.follow_files();
        }
        let sweep_due = self.sweep.stock_if_due();
        self.sweep.clean();
        [sweep_due, self.sampler.poll_if_due(), self.autosize.step_if_due()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Posts a job if the size in the files has changed. False if another job is in the way.
    fn follow_files(&self) -> bool {
        let Shared { mailbox, bounds, lasting, .. } = self.shared;
        // The postmaster has logged whatever is wrong with the files or the size.
        let target = process::transaction(|_| settings::configured_size()).flatten().ok();
        let target =
            target.filter(|&size| size != lasting.configured() && bounds.check(size).is_ok());
        target.is_none_or(|size| {
            mailbox.post(Origin::Files(None), size, settings::resize_timeout()).is_ok()
        })
    }

    fn resize(&mut self, job: Job) {
        let mut resize = Resize::new(&mut self.owner, &mut self.sweep, job);
        let (result, pages) = (resize.run(), resize.pages);
        self.autosize.resized();
        let ending = result.err().unwrap_or_else(|| {
            if job.origin.requester().is_some() {
                self.autosize.pause();
            }
            self.save(&job)
        });
        self.finish(&ending, pages);
    }

    /// Brings the files, and the note of what they hold, into line with a job that is done.
    fn save(&self, job: &Job) -> Ending {
        let is_configured = match job.origin {
            Origin::Autosize(_) => false,
            Origin::Files(_) => true,
            Origin::Session(_) => {
                // A cancel that came too late for the resize must not strike this instead.
                _ = process::check_interrupts();
                let saved = process::transaction(|within| config::save_size(job.target(), within));
                if let Err(error) = saved {
                    return Ending::new(ResizeOutcome::Done, error.message);
                }
                !config::size_is_on_command_line()
            }
        };
        if is_configured {
            self.shared.lasting.set_configured(job.target());
        }
        Ending { outcome: ResizeOutcome::Done, message: None }
    }

    fn finish(&self, ending: &Ending, pages: Pages) {
        let Some(record) = self.shared.mailbox.finish(ending, pages) else { return };
        if record.outcome == ResizeOutcome::Done {
            let [old, new] = [record.job.old_size_bytes, record.new_size_bytes].map(format_size);
            let reason =
                record.reason.map_or(String::new(), |reason| format!(", because {reason}"));
            let (millis, Pages { written, evicted }) = (record.duration_ms(), pages);
            process::holding_interrupts(|| {
                log!(
                    "resized shared_buffers from {old} to {new} in {millis:.0} ms{reason}: \
                     {written} pages written, {evicted} evicted"
                );
            });
        }
        if let Some(trouble) = failure(&record).or(unsaved(&record)) {
            trouble.report(PgLogLevel::LOG);
        }
    }
}

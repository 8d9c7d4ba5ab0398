//! The steps of a grow and of a shrink.

use std::collections::TryReserveError;
use std::io;
use std::time::{Duration, Instant};

use elasticbuf::sizing::ResizeOutcome;

use crate::bounds::check_memory;
use crate::job::{Ending, Job, Pages};
use crate::postgres::process::{self, Transaction};
use crate::postgres::{Buffer, Pool, PoolOwner, Retirement, State};
use crate::settings;
use crate::shared::Shared;
use crate::size::Size;
use crate::sweep::Sweep;

/// Buffers to a transaction, and so between two looks for a cancel.
const BATCH: usize = 256;
/// The rest after a pass that retired nothing.
const REST: Duration = Duration::from_millis(5);
/// Passes that may retire nothing before warmer buffers are taken in place of those that refuse.
const PATIENT_PASSES: u32 = 3;

pub struct Resize<'a> {
    shared: Shared,
    owner: &'a mut PoolOwner,
    sweep: &'a mut Sweep,
    job: Job,
    pub pages: Pages,
}

impl<'a> Resize<'a> {
    pub fn new(owner: &'a mut PoolOwner, sweep: &'a mut Sweep, job: Job) -> Self {
        Self { shared: Shared::get(), owner, sweep, job, pages: Pages::default() }
    }

    /// Gives the pool the job's size, or else leaves it at the old one.
    pub fn run(&mut self) -> Result<(), Ending> {
        let result = if self.job.target() > self.job.old() { self.grow() } else { self.shrink() };
        if result.is_err() {
            self.owner.restore(self.job.old());
        }
        self.shared.lasting.settle(self.shared.pool.size());
        result
    }

    fn grow(&mut self) -> Result<(), Ending> {
        let added = Size(self.job.target().0 - self.job.old().0);
        self.check_in("allocating", Size(0), added)?;
        let unbacked = unbacked_bytes(&self.shared.pool).map_err(system_failure)?;
        check_memory(added.bytes() + unbacked, &settings::memory_limits())?;
        self.owner.restore(self.job.target());
        Ok(())
    }

    /// Also for an unchanged size, to take back memory that something has touched since it was released.
    fn shrink(&mut self) -> Result<(), Ending> {
        if self.job.target() == self.job.old() {
            self.owner.forget_releases();
        }
        let (mut progressed, mut fruitless_passes) = (Instant::now(), 0_u32);
        while self.surplus() > 0 {
            let surplus = self.surplus();
            self.check_in_retiring("ranking")?;
            let ranking = Ranking::of(&self.shared.pool).map_err(|_| {
                Ending::new(ResizeOutcome::OutOfMemory, "there is no memory to rank the buffers")
            })?;
            // Cursors can hold any number of pins, and the rest of the pool must have room to work.
            let is_crowded = ranking.pinned > self.job.target().0 / 2;
            if !is_crowded {
                let reach = if fruitless_passes < PATIENT_PASSES { surplus } else { usize::MAX };
                self.retire_coldest(&ranking, reach)?;
            }
            if self.surplus() < surplus {
                (progressed, fruitless_passes) = (Instant::now(), 0);
            } else if progressed.elapsed() < self.job.timeout {
                fruitless_passes += 1;
                process::wait(Some(REST * fruitless_passes.min(20)));
            } else {
                let pinned = Size(ranking.pinned);
                let message = format!("sessions have {pinned} pinned, as open cursors do");
                return Err(Ending::new(ResizeOutcome::TimedOut, message));
            }
        }
        self.shared.pool.free_list.prune();
        self.release().map_err(system_failure)
    }

    fn surplus(&self) -> usize {
        (self.shared.pool.size().0 - self.job.target().0) as usize
    }

    /// Tries at most `reach` buffers.
    fn retire_coldest(&mut self, ranking: &Ranking, reach: usize) -> Result<(), Ending> {
        let mut candidates = ranking.coldest_first().take(reach).peekable();
        while self.surplus() > 0 && candidates.peek().is_some() {
            self.check_in_retiring("writing")?;
            let batch = candidates.by_ref().take(BATCH.min(self.surplus()));
            let still_cold = batch.filter(|&(buffer, rank)| rank_of(buffer.state()) <= rank);
            let batch: Vec<Buffer> = still_cold.map(|(buffer, _)| buffer).collect();
            process::transaction(|transaction| self.retire(&batch, transaction))?;
        }
        Ok(())
    }

    /// A page that is dirtied again after its write is refused, and left for a later pass.
    fn retire(&mut self, batch: &[Buffer], transaction: &Transaction) {
        for buffer in batch.iter().filter(|buffer| buffer.state().is_dirty()) {
            self.pages.written += u64::from(buffer.write(transaction));
        }
        for &buffer in batch {
            let retirement = self.owner.retire(buffer, transaction);
            self.pages.evicted += u64::from(retirement == Retirement::Evicted);
        }
    }

    /// It is too late to cancel. If the resizer is terminated, the next one finishes the release.
    fn release(&mut self) -> io::Result<()> {
        let Shared { pool, mailbox, lasting, .. } = self.shared;
        lasting.settle(self.job.target());
        let (mut done, total) = (Size(0), pool.unreleased());
        self.owner.release(|piece| {
            done.0 += piece.0;
            mailbox.report("releasing", done, total);
            _ = process::check_interrupts();
            self.sweep.stock_if_due();
        })
    }

    fn check_in_retiring(&mut self, phase: &str) -> Result<(), Ending> {
        let total = Size(self.job.old().0 - self.job.target().0);
        self.check_in(phase, Size(total.0 - self.surplus() as u32), total)
    }

    /// Shows the progress, keeps the free list stocked, and fails if the job is to stop.
    fn check_in(&mut self, phase: &str, done: Size, total: Size) -> Result<(), Ending> {
        process::check_interrupts()?;
        self.sweep.stock_if_due();
        let stop = self.shared.mailbox.report(phase, done, total);
        stop.map_or(Ok(()), |outcome| Err(Ending::stopped(outcome)))
    }
}

pub fn system_failure(cause: io::Error) -> Ending {
    Ending::new(ResizeOutcome::Failed, format!("the kernel refused a call on the pool: {cause}"))
}

/// The memory that live buffers will take when they are first used.
pub fn unbacked_bytes(pool: &Pool) -> io::Result<u64> {
    let mut empty = pool.live().filter(|buffer| !buffer.state().has_page()).peekable();
    let mut unbacked = 0;
    while let Some(first) = empty.next() {
        let mut run = first.index()..first.index() + 1;
        while empty.next_if(|buffer| buffer.index() == run.end).is_some() {
            run.end += 1;
        }
        unbacked += Size(run.end - run.start).bytes() - pool.mapping.resident_bytes_of(run)?;
    }
    Ok(unbacked)
}

const RANKS: usize = 2 * Buffer::MAX_USAGE as usize + 3;

/// Empty buffers go first, and then pages by usage count, clean before dirty.
fn rank_of(state: State) -> usize {
    usize::from(state.has_page()) + 2 * state.usage() as usize + usize::from(state.is_dirty())
}

/// The buffers that a shrink may retire, by rank.
#[derive(Default)]
struct Ranking {
    ranks: [Vec<Buffer>; RANKS],
    pinned: u32,
}

impl Ranking {
    /// An allocation that fails any other way would abort the resizer, and so restart the server.
    fn of(pool: &Pool) -> Result<Self, TryReserveError> {
        let mut ranking = Self::default();
        for buffer in pool.live() {
            let state = buffer.state();
            if state.is_pinned() {
                ranking.pinned += 1;
            } else if !pool.is_anchor(buffer) {
                let rank = &mut ranking.ranks[rank_of(state)];
                rank.try_reserve(1)?;
                rank.push(buffer);
            }
        }
        Ok(ranking)
    }

    /// Within a rank from the top down, which leaves long runs to release.
    fn coldest_first(&self) -> impl Iterator<Item = (Buffer, usize)> {
        let ranks = self.ranks.iter().enumerate();
        ranks.flat_map(|(rank, buffers)| buffers.iter().rev().map(move |&buffer| (buffer, rank)))
    }
}

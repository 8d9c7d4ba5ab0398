//! Polls the descriptors for the followed pages that have been used.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use elasticbuf_core::reuse::{self, Place, SinceChange, Stack};

use super::scans::{Habits, pool_that_keeps};
use super::{Advice, Counts, FOLLOWED};
use crate::pool::Pool;
use crate::postgres::worker::Worker;
use crate::postgres::{Buffer, Page, State, process};
use crate::size::Size;

/// The rest between polls is this multiple of the processor time that one takes, within bounds.
const REST: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_millis(20);
/// In a pool whose pages could come and go between two polls.
const HURRIED_REST: Duration = Duration::from_millis(2);
/// While no followed page is used, the rest doubles up to this.
const IDLE_REST: Duration = Duration::from_secs(1);
/// Without autosize, sampling goes on for so long after someone has read the advice.
const WANTED_FOR: Duration = Duration::from_secs(600);

pub struct Sampler<'a> {
    worker: Worker,
    pool: &'a Pool,
    advice: &'a Advice,
    wanted_until: Instant,
    run: Option<Run>,
}

/// What is kept from one poll to the next.
struct Run {
    residents: HashMap<Page, Sighting>,
    /// Of the followed pages, whether or not the pool still has them.
    known: HashMap<Page, Known>,
    stack: Stack,
    habits: Habits,
    polled_at: Instant,
    rest: Duration,
}

#[derive(Default)]
struct Known {
    place: Place,
    since_change: SinceChange,
}

#[derive(Clone, Copy)]
struct Sighting {
    buffer: Buffer,
    /// As the poll found it, and as it left it.
    usage: u32,
    usage_left: u32,
    /// The position in the WAL of the page's last change, if it is dirty.
    dirty_at: Option<u64>,
}

impl<'a> Sampler<'a> {
    pub fn new(worker: Worker, pool: &'a Pool, advice: &'a Advice) -> Self {
        advice.is_sampling.store(false, Relaxed);
        Self { worker, pool, advice, wanted_until: Instant::now(), run: None }
    }

    /// Returns how soon to call again, if ever.
    pub fn poll_if_due(&mut self, is_autosize_on: bool) -> Option<Duration> {
        let (pool, advice, now) = (self.pool, self.advice, Instant::now());
        if advice.is_wanted.swap(false, Relaxed) {
            self.wanted_until = now + WANTED_FOR;
        }
        let is_needed = is_autosize_on || now < self.wanted_until;
        if is_needed != self.run.is_some() {
            advice.is_sampling.store(is_needed, Relaxed);
            advice.take_counted();
            advice.scans.take();
            advice.published.lock().recent = Counts::default();
            self.run = is_needed.then(|| Run::start(self.worker, pool, advice.sampling));
        }
        let run = self.run.as_mut()?;
        let elapsed = now.saturating_duration_since(run.polled_at);
        if elapsed >= run.rest {
            let counts = run.poll(self.worker, pool, advice);
            let mut published = advice.published.lock();
            let earlier = std::mem::replace(&mut published.recent, counts);
            published.recent.add(&earlier, reuse::weight_kept(earlier.samples(), elapsed));
            published.total.add(&counts, 1.0);
        }
        Some(run.rest.saturating_sub(run.polled_at.elapsed()))
    }
}

impl Run {
    /// The pages that are there already go on the stack, the most used on top.
    fn start(worker: Worker, pool: &Pool, sampling: u32) -> Self {
        let (residents, _) = look(worker, pool, sampling);
        let mut pages = Vec::from_iter(residents.keys().copied());
        pages.sort_by_key(|page| residents[page].usage);
        let (known, stack, habits) = Default::default();
        let (polled_at, rest) = (Instant::now(), SHORTEST_REST);
        let mut run = Self { residents, known, stack, habits, polled_at, rest };
        pages.into_iter().for_each(|page| _ = run.promote(page));
        run
    }

    /// The order of the uses within one poll is unknown, and the map's order stands in for it.
    fn poll(&mut self, worker: Worker, pool: &Pool, advice: &Advice) -> Counts {
        let (start, sampling, size) =
            (process::processor_time(), advice.sampling, pool.layout().allocatable);
        let ((residents, is_full), mut counts) = (look(worker, pool, sampling), Counts::default());
        for (&page, now) in &residents {
            let before = self.residents.get(&page).filter(|it| it.buffer == now.buffer).copied();
            counts.loads += f64::from(before.is_none());
            if before.is_none_or(|before| now.usage > before.usage_left) {
                match self.promote(page) {
                    Some(distance) => counts.reuses.count(distance),
                    None => counts.first_uses += 1.0,
                }
            }
            if now.dirty_at.is_some() && before.is_none_or(|before| before.dirty_at != now.dirty_at)
            {
                let longest =
                    self.known.get_mut(&page).and_then(|it| it.since_change.note_change());
                longest.into_iter().for_each(|distance| counts.rewrites.count(distance));
            }
        }
        for end in advice.scans.take() {
            self.count_scan(end, size, sampling, &mut counts);
        }
        self.forget_oldest();
        if is_full {
            counts.note_full(size, sampling);
        }
        let (hits, reads) = advice.take_counted();
        (counts.references, counts.reads) = ((hits + reads) as f64, reads as f64);
        counts.busy_seconds =
            f64::from(process::busy_backends()) * self.polled_at.elapsed().as_secs_f64();

        let least = if counts.samples() == 0.0 {
            IDLE_REST.min(self.rest * 2)
        } else if counts.loads * 4.0 > residents.len() as f64 {
            HURRIED_REST.max(self.rest.min(SHORTEST_REST) / 2)
        } else {
            SHORTEST_REST.min(self.rest * 2)
        };
        self.rest = least.max((process::processor_time() - start) * REST);
        (self.residents, self.polled_at) = (residents, Instant::now());
        counts
    }

    /// One scan is passing. The second puts the pages on the stack, and from the third on they count.
    /// That holds even in a pool that keeps the table, which must not shrink so far that it uses a ring.
    fn count_scan(&mut self, end: Page, size: Size, sampling: u32, counts: &mut Counts) {
        let (scans, least_pool) = (self.habits.note(end), pool_that_keeps(end));
        if scans < 2 || end.block / sampling > FOLLOWED {
            return;
        }
        for run in (0..end.block).step_by(sampling as usize) {
            let page = followed_near(Page { block: run, ..end }, sampling);
            let distance = (least_pool > size).then(|| self.promote(page)).flatten();
            if scans > 2 {
                counts.ring_scans.count(distance.unwrap_or(0).max(least_pool.0 / sampling));
                distance.into_iter().for_each(|distance| counts.ring_reuses.count(distance));
            }
        }
    }

    fn promote(&mut self, page: Page) -> Option<u32> {
        let Known { place, since_change } = self.known.entry(page).or_default();
        self.stack.promote(place).inspect(|&distance| since_change.note_reuse(distance))
    }

    /// Many at a time, since it has to look at all.
    fn forget_oldest(&mut self) {
        let surplus = self.known.len().saturating_sub(FOLLOWED as usize);
        if surplus > FOLLOWED as usize / 8 {
            let mut places = Vec::from_iter(self.known.values().map(|known| known.place));
            let oldest_kept = *places.select_nth_unstable(surplus).1;
            for (_, known) in self.known.extract_if(|_, known| known.place < oldest_kept) {
                self.stack.remove(known.place);
            }
        }
    }
}

/// The followed pages that are in the pool, and whether every buffer has a page or is getting one.
fn look(worker: Worker, pool: &Pool, sampling: u32) -> (HashMap<Page, Sighting>, bool) {
    let (mut residents, mut is_full) = (HashMap::new(), true);
    for buffer in pool.live_buffers() {
        let (state, page) = (buffer.state(), buffer.likely_page());
        is_full &= state != State::FREE;
        if state.has_page() && followed_near(page, sampling) == page {
            // A count at its maximum could not show the next use.
            let lowered = state.usage() == State::MAX_USAGE && buffer.lower_usage(state);
            let (usage, usage_left) = (state.usage(), state.usage() - u32::from(lowered));
            let dirty_at = buffer.likely_lsn_if_dirty(worker);
            residents.insert(page, Sighting { buffer, usage, usage_left, dirty_at });
        }
    }
    (residents, is_full)
}

fn followed_near(page: Page, sampling: u32) -> Page {
    let mix = |hash: u64, word: u32| {
        let product = (hash ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    let hash = |block| mix(page.fork.into_iter().fold(0, mix), block);
    Page { block: reuse::followed_near(page.block, sampling, hash), ..page }
}

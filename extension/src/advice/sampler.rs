//! Polls the descriptors for the followed pages that have been used.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use elasticbuf_core::reuse::{self, Place, Stack};

use super::{Advice, Counts, FOLLOWED};
use crate::pool::Pool;
use crate::postgres::{Buffer, Page, State, process};

/// The rest between polls is this multiple of the processor time that one takes, within bounds.
const REST: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_millis(20);
/// While no followed page is used, the rest doubles up to this.
const IDLE_REST: Duration = Duration::from_secs(1);
/// Without autosize, sampling goes on for so long after someone has read the advice.
const WANTED_FOR: Duration = Duration::from_secs(600);

pub struct Sampler<'a> {
    pool: &'a Pool,
    advice: &'a Advice,
    wanted_until: Instant,
    run: Option<Run>,
}

/// What is kept from one poll to the next.
struct Run {
    residents: HashMap<Page, Sighting>,
    /// Of the followed pages, whether or not the pool still has them.
    places: HashMap<Page, Place>,
    stack: Stack,
    polled_at: Instant,
    rest: Duration,
}

#[derive(Clone, Copy)]
struct Sighting {
    buffer: Buffer,
    /// As the poll found it, and as it left it.
    usage: u32,
    usage_left: u32,
}

impl<'a> Sampler<'a> {
    pub fn new(pool: &'a Pool, advice: &'a Advice) -> Self {
        advice.is_sampling.store(false, Relaxed);
        Self { pool, advice, wanted_until: Instant::now(), run: None }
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
            advice.published.lock().recent = Counts::default();
            self.run = is_needed.then(|| Run::start(pool, advice.sampling));
        }
        let run = self.run.as_mut()?;
        let elapsed = now.saturating_duration_since(run.polled_at);
        if elapsed >= run.rest {
            let counts = run.poll(pool, advice);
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
    fn start(pool: &Pool, sampling: u32) -> Self {
        let (residents, _) = look(pool, sampling);
        let mut pages = Vec::from_iter(residents.keys().copied());
        pages.sort_by_key(|page| residents[page].usage);
        let (places, stack) = Default::default();
        let (polled_at, rest) = (Instant::now(), SHORTEST_REST);
        let mut run = Self { residents, places, stack, polled_at, rest };
        pages.into_iter().for_each(|page| _ = run.promote(page));
        run
    }

    /// The order of the uses within one poll is unknown, and the map's order stands in for it.
    fn poll(&mut self, pool: &Pool, advice: &Advice) -> Counts {
        let start = process::processor_time();
        let ((residents, is_full), mut counts) = (look(pool, advice.sampling), Counts::default());
        for (&page, now) in &residents {
            let before = self.residents.get(&page).filter(|before| before.buffer == now.buffer);
            counts.loads += f64::from(before.is_none());
            if before.is_none_or(|before| now.usage > before.usage_left) {
                match self.promote(page) {
                    Some(distance) => counts.add_reuse(distance),
                    None => counts.first_uses += 1.0,
                }
            }
        }
        self.forget_oldest();
        if is_full {
            counts.note_full(pool.layout().allocatable, advice.sampling);
        }
        let (hits, reads) = advice.take_counted();
        (counts.references, counts.reads) = ((hits + reads) as f64, reads as f64);

        let is_idle = counts.samples() == 0.0;
        let idle_rest = if is_idle { IDLE_REST.min(self.rest * 2) } else { SHORTEST_REST };
        self.rest = idle_rest.max((process::processor_time() - start) * REST);
        (self.residents, self.polled_at) = (residents, Instant::now());
        counts
    }

    fn promote(&mut self, page: Page) -> Option<u32> {
        self.stack.promote(self.places.entry(page).or_default())
    }

    /// Many at a time, since it has to look at all.
    fn forget_oldest(&mut self) {
        let surplus = self.places.len().saturating_sub(FOLLOWED as usize);
        if surplus > FOLLOWED as usize / 8 {
            let mut places = Vec::from_iter(self.places.values().copied());
            let oldest_kept = *places.select_nth_unstable(surplus).1;
            for (_, place) in self.places.extract_if(|_, place| *place < oldest_kept) {
                self.stack.remove(place);
            }
        }
    }
}

/// The followed pages that are in the pool, and whether every buffer has a page or is getting one.
fn look(pool: &Pool, sampling: u32) -> (HashMap<Page, Sighting>, bool) {
    let (mut residents, mut is_full) = (HashMap::new(), true);
    for buffer in pool.live_buffers() {
        let (state, page) = (buffer.state(), buffer.likely_page());
        is_full &= state != State::FREE;
        if state.has_page() && is_followed(page, sampling) {
            // A count at its maximum could not show the next use.
            let lowered = state.usage() == State::MAX_USAGE && buffer.lower_usage(state);
            let usage_left = state.usage() - u32::from(lowered);
            residents.insert(page, Sighting { buffer, usage: state.usage(), usage_left });
        }
    }
    (residents, is_full)
}

fn is_followed(page: Page, sampling: u32) -> bool {
    let mix = |hash: u64, word: u32| {
        let product = (hash ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    reuse::is_followed(page.block, sampling, |block| mix(page.fork.into_iter().fold(0, mix), block))
}

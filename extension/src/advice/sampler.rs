//! Polls the descriptors for the followed pages that have been used.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::stack::{Page, Stack};
use super::{Counts, FOLLOWED, sampling};
use crate::postgres::{Buffer, process};
use crate::settings;
use crate::shared::Shared;

/// The rest between polls is this multiple of the processor time that one takes, within bounds.
const REST: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_millis(20);
/// While no followed page is used, the rest doubles up to this.
const IDLE_REST: Duration = Duration::from_secs(1);
/// At the ceiling, sampling goes on for so long after someone has read the advice.
const WANTED_FOR: Duration = Duration::from_secs(600);

/// Old traffic counts half as much after this long, as long as enough samples are left.
const HALF_LIFE: Duration = Duration::from_secs(3);
const FEWEST_SAMPLES: f64 = 4096.0;

pub struct Sampler {
    shared: Shared,
    wanted_until: Instant,
    run: Option<Run>,
}

/// What is kept from one poll to the next.
struct Run {
    residents: HashMap<Page, Sighting>,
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

impl Sampler {
    pub fn new(shared: Shared) -> Self {
        shared.advice.is_sampling.store(false, Relaxed);
        Self { shared, wanted_until: Instant::now(), run: None }
    }

    /// Returns when to call again. A pool at its ceiling is left alone unless someone asks.
    pub fn poll_if_due(&mut self) -> Option<Instant> {
        let (Shared { pool, advice, .. }, now) = (self.shared, Instant::now());
        if advice.is_wanted.swap(false, Relaxed) {
            self.wanted_until = now + WANTED_FOR;
        }
        let is_needed = pool.has_retired() || settings::autosize() || now < self.wanted_until;
        if is_needed != self.run.is_some() {
            advice.is_sampling.store(is_needed, Relaxed);
            advice.take_counted();
            advice.published.with(|published| published.recent = Counts::default());
            self.run = is_needed.then(|| Run::start(&self.shared));
        }
        let run = self.run.as_mut()?;
        let elapsed = now.saturating_duration_since(run.polled_at);
        if elapsed >= run.rest {
            let counts = run.poll(&self.shared);
            advice.published.with(|published| {
                let recent = published.recent;
                let halved = 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
                let kept = halved.max(FEWEST_SAMPLES / recent.samples()).min(1.0);
                published.recent = counts;
                published.recent.add(&recent, kept);
                published.total.add(&counts, 1.0);
            });
        }
        Some(run.polled_at + run.rest)
    }
}

impl Run {
    /// The pages that are there already go on the stack, the most used on top.
    fn start(shared: &Shared) -> Self {
        let (residents, _) = look(shared);
        let mut pages: Vec<Page> = residents.keys().copied().collect();
        pages.sort_by_key(|page| std::cmp::Reverse(residents[page].usage));
        let mut stack = Stack::default();
        stack.promote(&pages, FOLLOWED as usize);
        Self { residents, stack, polled_at: Instant::now(), rest: SHORTEST_REST }
    }

    fn poll(&mut self, shared: &Shared) -> Counts {
        let start = process::processor_time();
        let (residents, is_full) = look(shared);
        let (mut counts, mut used) = (Counts::default(), Vec::new());
        for (&page, now) in &residents {
            let before = self.residents.get(&page).filter(|before| before.buffer == now.buffer);
            counts.loads += f64::from(before.is_none());
            if before.is_none_or(|before| now.usage > before.usage_left) {
                used.push(page);
            }
        }
        let distances = self.stack.promote(&used, FOLLOWED as usize);
        distances.iter().for_each(|&distance| counts.add_reuse(distance));
        counts.first_uses = (used.len() - distances.len()) as f64;
        if is_full {
            counts.note_full(shared.pool.size(), sampling());
        }
        let (hits, reads) = shared.advice.take_counted();
        (counts.references, counts.reads) = ((hits + reads) as f64, reads as f64);

        let idle_rest = if used.is_empty() { IDLE_REST.min(self.rest * 2) } else { SHORTEST_REST };
        self.rest = idle_rest.max((process::processor_time() - start) * REST);
        (self.residents, self.polled_at) = (residents, Instant::now());
        counts
    }
}

/// The followed pages that are in the pool, and whether every buffer has a page or is getting one.
fn look(shared: &Shared) -> (HashMap<Page, Sighting>, bool) {
    let (mut residents, mut is_full, sampling) = (HashMap::new(), true, sampling());
    for buffer in shared.pool.live() {
        let state = buffer.state();
        if !state.has_page() {
            is_full &= state.is_pinned();
            continue;
        }
        let tag = buffer.tag();
        if let Some(page) = followed(tag.file(), tag.block(), sampling) {
            // A count at its maximum could not show the next use.
            let lowered = state.usage() == Buffer::MAX_USAGE && buffer.lower_usage(state);
            let usage_left = state.usage() - u32::from(lowered);
            residents.insert(page, Sighting { buffer, usage: state.usage(), usage_left });
        }
    }
    (residents, is_full)
}

/// Exactly one page of each aligned run of `sampling` is followed, so every table gets its true share.
fn followed(file: [u32; 4], block: u32, sampling: u32) -> Option<Page> {
    let mix = |hash: u64, word: u32| {
        let product = (hash ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ (product >> 32)
    };
    let mask = sampling - 1;
    let run = mix(file.into_iter().fold(0, mix), block | mask);
    (((run >> 40) as u32 ^ block) & mask == 0).then_some(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_page_of_each_run_is_followed_under_a_name_of_its_own() {
        let pages = (0..4).flat_map(|table| {
            (0..64_000).filter_map(move |block| followed([1663, 5, 16_384 + table, 0], block, 64))
        });
        let pages: Vec<Page> = pages.collect();
        assert_eq!(pages.len(), 4000);
        assert_eq!(pages.iter().collect::<std::collections::HashSet<_>>().len(), 4000);
    }
}

//! A clock sweep over the live buffers alone, which keeps PostgreSQL's free list stocked.
//!
//! PostgreSQL's own sweep locks the header of every retired buffer that it passes. A backend runs it
//! only if the free list is empty. The buffers put there keep their pages, and one that is used
//! again before its turn is passed over, so this is the same policy, run a little ahead. It departs
//! from it only when the hand races: see [`Lap`].

use std::time::{Duration, Instant};

use pgrx::PgLogLevel;

use crate::postgres::{Buffer, Pool, config, process};

/// The stock is an eighth of the pool, up to this.
const LARGEST_STOCK: usize = 16_384;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);
/// `bgwriter_lru_maxpages` is for so long, the default `bgwriter_delay`.
const CLEANING_PERIOD: Duration = Duration::from_millis(200);
/// While the hand races, pages that have been used again lose one usage count in so long.
const AGING_PERIOD: Duration = Duration::from_secs(2);

/// One turn of the hand.
///
/// Many misses, as from a scan that has no ring, drive the hand round many times a second, which would
/// cool every page. So a lap that comes soon after another passes over the pages that have been used
/// again, as long as the others make up a quarter of the pool.
#[derive(Clone, Copy)]
struct Lap {
    ages_reused_pages: bool,
    /// When the last lap that did so began.
    aged_at: Instant,
    passed: u32,
    passed_reused: u32,
}

impl Lap {
    fn aging(now: Instant) -> Self {
        Self { ages_reused_pages: true, aged_at: now, passed: 0, passed_reused: 0 }
    }

    fn next(self, now: Instant) -> Self {
        if now >= self.aged_at + AGING_PERIOD || self.passed_reused > self.passed / 4 * 3 {
            return Self::aging(now);
        }
        Self { ages_reused_pages: false, ..Self::aging(self.aged_at) }
    }

    /// Notes a buffer, and says whether to lower its usage count.
    fn pass(&mut self, usage: u32) -> bool {
        let is_reused = usage > 1;
        self.passed += 1;
        self.passed_reused += u32::from(is_reused);
        self.ages_reused_pages || !is_reused
    }
}

pub struct Sweep {
    pool: Pool,
    hand: u32,
    lap: Lap,
    interval: Duration,
    stocked_at: Instant,
    cleaned_at: Instant,
    /// The dirty buffers among those stocked last.
    dirty: Vec<Buffer>,
}

impl Sweep {
    pub fn new(pool: Pool) -> Self {
        let (now, interval) = (Instant::now(), SHORTEST_INTERVAL);
        let lap = Lap::aging(now);
        Self { pool, hand: 0, lap, interval, stocked_at: now, cleaned_at: now, dirty: Vec::new() }
    }

    /// Returns when to call again, or `None` if too little is retired to slow PostgreSQL's own sweep.
    pub fn stock_if_due(&mut self) -> Option<Instant> {
        if self.pool.size().0 > self.pool.ceiling().0 / 2 {
            return None;
        }
        let elapsed = self.stocked_at.elapsed();
        if elapsed >= self.interval {
            let stock = (self.pool.size().0 as usize / 8).min(LARGEST_STOCK);
            let missing = stock - self.count_stock(stock);
            self.stock(missing, stock);
            self.interval = next_interval(self.interval, elapsed, missing as f64 / stock as f64);
            self.stocked_at = Instant::now();
        }
        Some(self.stocked_at + self.interval)
    }

    /// Counts reusable buffers on the list, up to `stock`.
    fn count_stock(&self, stock: usize) -> usize {
        let count = || {
            let listed = self.pool.free_list.iter().take(2 * stock);
            listed.filter(|buffer| buffer.state().is_reusable()).take(stock).count()
        };
        let counted = count();
        if counted < stock && self.pool.free_list.iter().nth(2 * stock).is_some() {
            self.pool.free_list.prune();
            return count();
        }
        counted
    }

    /// Goes round at most once, and through only a part of a large pool, so that a call is short even if
    /// every page is hot.
    fn stock(&mut self, missing: usize, stock: usize) {
        let (pool, mut found) = (self.pool, Vec::with_capacity(missing));
        let mut steps = 8 * stock;
        self.dirty.clear();
        for buffer in pool.live_from(self.hand).chain(pool.live()) {
            if found.len() == missing || steps == 0 {
                break;
            }
            if buffer.index() < self.hand {
                self.lap = self.lap.next(Instant::now());
            }
            (self.hand, steps) = (buffer.index() + 1, steps - 1);
            let state = buffer.state();
            let may_lower = self.lap.pass(state.usage());
            if state.is_reusable() && !pool.free_list.contains(buffer) {
                found.push(buffer);
                self.dirty.extend(state.is_dirty().then_some(buffer));
            } else if may_lower && !state.is_pinned() {
                buffer.lower_usage(state);
            }
        }
        pool.free_list.push_back(&found);
    }

    /// Writes some of the dirty pages in stock. The background writer would, but it works ahead of
    /// PostgreSQL's own hand, which now stands still.
    pub fn clean(&mut self) {
        let periods = self.cleaned_at.elapsed().div_duration_f64(CLEANING_PERIOD).min(1.0);
        let allowed = (periods * f64::from(config::bgwriter_lru_maxpages())) as usize;
        if allowed == 0 || self.dirty.is_empty() {
            return;
        }
        self.cleaned_at = Instant::now();
        let cold = self.dirty.drain(..).filter(|buffer| buffer.state().is_reusable());
        let written = process::transaction(|transaction| {
            cold.take(allowed).for_each(|buffer| _ = buffer.write(transaction));
        });
        if let Err(error) = written {
            error.report(PgLogLevel::LOG);
        }
    }
}

/// Aims to come back when a quarter of the stock has gone, and slows down only gradually.
fn next_interval(last: Duration, elapsed: Duration, share_used: f64) -> Duration {
    let aim = elapsed.mul_f64(0.25 / share_used.max(0.01));
    aim.min(last * 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_racing_hand_spares_reused_pages_until_they_crowd_the_pool_or_time_passes() {
        let start = Instant::now();
        let lowers_after = |reused_percent, millis| {
            let mut lap = Lap::aging(start);
            (0..100).for_each(|page| _ = lap.pass(if page < reused_percent { 5 } else { 1 }));
            let mut next = lap.next(start + Duration::from_millis(millis));
            [1, 2].map(|usage| next.pass(usage))
        };
        assert_eq!(lowers_after(50, 100), [true, false]);
        assert_eq!(lowers_after(80, 100), [true, true]);
        assert_eq!(lowers_after(50, 2000), [true, true]);
    }

    #[test]
    fn the_interval_follows_the_demand() {
        let after = |millis, share_used| {
            let last = Duration::from_millis(millis);
            next_interval(last, last, share_used).as_millis()
        };
        assert_eq!([after(40, 1.0), after(40, 0.25), after(40, 0.0)], [10, 40, 80]);
        assert_eq!([after(1, 1.0), after(200, 0.0)], [1, 200]);
    }
}

//! A clock sweep over the live buffers alone, which keeps PostgreSQL's free list stocked.
//!
//! PostgreSQL's own sweep locks the header of every retired buffer that it passes. A backend runs it
//! only if the free list is empty. The buffers put there keep their pages, and one that is used
//! again before its turn is passed over, so this is the same policy, run a little ahead.

use std::time::{Duration, Instant};

use pgrx::PgLogLevel;

use crate::postgres::{Buffer, Pool, config, process};

/// The stock is an eighth of the pool, up to this.
const LARGEST_STOCK: usize = 16_384;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);
/// `bgwriter_lru_maxpages` is for so long, the default `bgwriter_delay`.
const CLEANING_PERIOD: Duration = Duration::from_millis(200);

pub struct Sweep {
    pool: Pool,
    hand: u32,
    interval: Duration,
    stocked_at: Instant,
    cleaned_at: Instant,
    /// The dirty buffers among those stocked last.
    dirty: Vec<Buffer>,
}

impl Sweep {
    pub fn new(pool: Pool) -> Self {
        let (now, interval) = (Instant::now(), SHORTEST_INTERVAL);
        Self { pool, hand: 0, interval, stocked_at: now, cleaned_at: now, dirty: Vec::new() }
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
            (self.hand, steps) = (buffer.index() + 1, steps - 1);
            let state = buffer.state();
            if state.is_reusable() && !pool.free_list.contains(buffer) {
                found.push(buffer);
                self.dirty.extend(state.is_dirty().then_some(buffer));
            } else if !state.is_pinned() {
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
    fn the_interval_follows_the_demand() {
        let after = |millis, share_used| {
            let last = Duration::from_millis(millis);
            next_interval(last, last, share_used).as_millis()
        };
        assert_eq!([after(40, 1.0), after(40, 0.25), after(40, 0.0)], [10, 40, 80]);
        assert_eq!([after(1, 1.0), after(200, 0.0)], [1, 200]);
    }
}

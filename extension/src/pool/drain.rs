//! Retires the tail of the pool, and gives its memory back as it goes.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use elasticbuf_core::jobs::Failure;
use elasticbuf_core::resize::{Blocked, Driver, Phase};

use super::resize::Resizing;
use super::{Pool, prefetch};
use crate::postgres::worker::Transaction;
use crate::postgres::{Buffer, Retirement, State};
use crate::size::Size;

/// Memory goes back in pieces of one of the segment's pages, or of this much if that is more.
const LEAST_EXTENT_BYTES: u64 = 2 << 20;

/// How long lookups of a busy page are held up for its pins to end.
const PATIENCE: Duration = Duration::from_millis(5);
/// After that has been in vain, they are left alone for so long.
const RESPITE: Duration = Duration::from_millis(100);

pub(super) fn drain(driver: &mut Driver<Resizing>, size: Size) -> Result<(), Failure> {
    let plan = driver.subject.plan;
    let live = plan.pool.layout().live;
    driver.phase(Phase::Ranking, 0, |driver| {
        wait_for_fewer_pins(driver, size)?;
        prefetch::hot_pages(plan, size..live, || driver.advance(0))
    })?;
    plan.aim_clock(size.min(plan.target));
    driver.phase(Phase::Writing, live.bytes() - size.bytes(), |driver| {
        let extents = extents(size..live, plan.pool.memory.segment.backing().page.bytes());
        let mut tail = Tail { extents, may_insist_at: Instant::now() };
        for effort in [Effort::CleanOnly, Effort::Write] {
            for _ in 0..tail.extents.len() {
                let retired = tail.work_on_next_extent(&mut driver.subject, effort)?;
                driver.advance(retired.bytes())?;
            }
        }
        while !tail.extents.is_empty() {
            let retired = driver.retry(|resizing| tail.retire_any(resizing));
            driver.advance(
                retired.map_err(|it| if_timed_out(it, || tail.obstacle(plan.pool)))?.bytes(),
            )?;
        }
        Ok(())
    })
}

fn if_timed_out(failure: Failure, cause: impl FnOnce() -> String) -> Failure {
    if matches!(failure, Failure::TimedOut(_)) { Failure::TimedOut(cause()) } else { failure }
}

/// Cursors can hold any number of pins, and the rest of the pool must have room to work.
fn wait_for_fewer_pins(driver: &mut Driver<Resizing>, size: Size) -> Result<(), Failure> {
    let (pool, mut pinned) = (driver.subject.plan.pool, Size(0));
    let waited = driver.retry(|_| {
        pinned.0 = pool.live_buffers().filter(|buffer| buffer.state().is_pinned()).count() as u32;
        Ok(if pinned.0 <= size.0 / 4 * 3 { Ok(()) } else { Err(Blocked { pid: None }) })
    });
    let cause = || format!("sessions have {pinned} pinned, as open cursors do");
    waited.map_err(|failure| if_timed_out(failure, cause))
}

/// From the top down. No page of the segment lies in two, so the release of one cannot reach into another.
fn extents(buffers: Range<Size>, page_bytes: u64) -> VecDeque<Range<Size>> {
    let length = Size::from_bytes(page_bytes.max(LEAST_EXTENT_BYTES)).0;
    let edge = |number: u32| Size(number * length).clamp(buffers.start, buffers.end);
    let numbers = buffers.start.0 / length..buffers.end.0.div_ceil(length);
    numbers.rev().map(|number| edge(number)..edge(number + 1)).collect()
}

/// Clean pages go first, since their memory comes back without a write.
#[derive(Clone, Copy)]
enum Effort {
    CleanOnly,
    Write,
    Insist,
}

struct Tail {
    /// Those with a buffer that is not yet retired, in the order of their turns.
    extents: VecDeque<Range<Size>>,
    may_insist_at: Instant,
}

impl Tail {
    /// Returns how much it has retired.
    fn work_on_next_extent(
        &mut self,
        Resizing { plan, pages, .. }: &mut Resizing,
        effort: Effort,
    ) -> Result<Size, Failure> {
        let Some(extent) = self.extents.pop_front() else { return Ok(Size(0)) };
        let (mut retired, mut is_finished) = (Size(0), true);
        plan.worker.transaction(|within| {
            for buffer in unretired(plan.pool, &extent) {
                let retirement = match effort {
                    Effort::CleanOnly => buffer.retire(within),
                    Effort::Write => buffer.write_and_retire(within),
                    Effort::Insist => self.insist(buffer, within),
                };
                pages.written += u64::from(retirement.has_written);
                pages.evicted += u64::from(retirement.has_evicted);
                retired.0 += u32::from(retirement.is_retired);
                is_finished &= retirement.is_retired;
            }
        })?;
        if !is_finished {
            self.extents.push_back(extent);
        } else if !plan.pool.memory.is_backed_up_front {
            plan.pool.memory.segment.release(extent.end.bytes(), extent.start.bytes());
        }
        Ok(retired)
    }

    fn retire_any(&mut self, resizing: &mut Resizing) -> Result<Result<Size, Blocked>, Failure> {
        for _ in 0..self.extents.len() {
            let retired = self.work_on_next_extent(resizing, Effort::Insist)?;
            if retired > Size(0) {
                return Ok(Ok(retired));
            }
        }
        Ok(Err(Blocked { pid: None }))
    }

    /// An index's root may never be without a pin, though each is brief. The usage count tells that from
    /// a cursor's page, which can only be waited for: once lowered, it rises again only with new pins.
    fn insist(&mut self, buffer: Buffer, within: &Transaction) -> Retirement {
        if buffer.state().usage() < State::MAX_USAGE || Instant::now() < self.may_insist_at {
            return buffer.write_and_retire(within);
        }
        let retirement = buffer.retire_busy(PATIENCE, within);
        if !retirement.is_retired {
            buffer.lower_usage(buffer.state());
            self.may_insist_at = Instant::now() + RESPITE;
        }
        retirement
    }

    /// PostgreSQL does not record who holds a pin.
    fn obstacle(&self, pool: &Pool) -> String {
        let left = self.extents.iter().flat_map(|extent| unretired(pool, extent));
        let page = left.filter(|buffer| buffer.state().is_pinned()).find_map(Buffer::page);
        let page = page.map_or("a page".to_owned(), |page| page.to_string());
        format!("a session keeps {page} pinned, as an open cursor does")
    }
}

fn unretired(pool: &Pool, extent: &Range<Size>) -> impl Iterator<Item = Buffer> + use<> {
    pool.buffers(extent.start, extent.end).filter(|buffer| buffer.state() != State::RETIRED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_end_where_huge_pages_do() {
        let cut = |buffers: Range<u32>, page_bytes| {
            let extents = extents(Size(buffers.start)..Size(buffers.end), page_bytes);
            Vec::from_iter(extents.into_iter().map(|extent| extent.start.0..extent.end.0))
        };
        assert_eq!(cut(200..600, 4096), [512..600, 256..512, 200..256]);
        assert_eq!(cut(200..9000, 32 << 20), [8192..9000, 4096..8192, 200..4096]);
    }
}

//! Reads the hot pages of the tail into the kernel's cache before they are evicted.
//!
//! No page can move to a lower buffer (rule 2), so clients will read them again. This has them wait for a
//! copy and not for the disk, and meanwhile they still have the pages in the pool.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use elasticbuf_core::jobs::Failure;
use elasticbuf_core::settings::BLOCK_BYTES;
use elasticbuf_core::sizing::MemoryLimit;
use elasticbuf_core::views::HOT_USAGE;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::Resize;
use crate::postgres::{Buffer, Page, State, stock_settings};
use crate::size::Size;

/// So many pages are sorted together, which takes 5MB.
const BATCH: usize = 1 << 18;
/// So many reads are under way at once.
const READS: usize = 512;
/// The kernel cuts a longer request down to its read-ahead size, which is at least this by default.
const PAGES_IN_READ: usize = 16;

/// `check_in` is called between reads, and stops them if it fails.
pub(super) fn hot_pages(
    plan: &Resize,
    tail: Range<Size>,
    mut check_in: impl FnMut() -> Result<(), Failure>,
) -> Result<(), Failure> {
    if plan.is_urgent || stock_settings::uses_direct_io() {
        return Ok(());
    }
    let spare_bytes = plan.limits.on_memory().iter().map(MemoryLimit::spare_bytes).min();
    let room = Size::from_bytes(spare_bytes.unwrap_or(0) / 2).min(plan.target);
    // The write of a dirty page puts it there anyway.
    let usage = |buffer: Buffer| match buffer.state() {
        state if state.has_page() && !state.is_dirty() => state.usage().min(State::MAX_USAGE),
        _ => 0,
    };
    let buffers = || plan.pool.buffers(tail.start, tail.end);
    let least = least_usage_that_fits(buffers().map(usage), room);
    let hot = buffers().filter(|&buffer| usage(buffer) >= least).take(room.0 as usize);
    let mut hot = hot.filter_map(Buffer::page).peekable();
    while hot.peek().is_some() {
        let mut pages = Vec::from_iter(hot.by_ref().take(BATCH));
        pages.sort_unstable();
        for in_file in pages.chunk_by(|one, next| one.is_in_file_of(*next)) {
            // The table may have been dropped since, and then there is nothing to read.
            let Ok(file) = File::open(in_file[0].path()) else { continue };
            let runs = in_file.chunk_by(|one, next| next.block == one.block + 1);
            for reads in
                Vec::from_iter(runs.flat_map(|run| run.chunks(PAGES_IN_READ))).chunks(READS)
            {
                read(&file, reads);
                check_in()?;
            }
        }
    }
    Ok(())
}

/// The hottest pages go first.
fn least_usage_that_fits(usages: impl Iterator<Item = u32>, room: Size) -> u32 {
    let mut counts = [0; State::MAX_USAGE as usize + 1];
    usages.for_each(|usage| counts[usage as usize] += 1);
    let fits = |&least: &u32| counts[least as usize..].iter().sum::<u32>() <= room.0;
    (HOT_USAGE..State::MAX_USAGE).find(fits).unwrap_or(State::MAX_USAGE)
}

/// Starts all the reads, and then waits for the last byte of each. A failure only leaves a page uncached.
fn read(file: &File, runs: &[&[Page]]) {
    let bytes = |run: &&[Page]| run[0].offset()..run[0].offset() + run.len() as u64 * BLOCK_BYTES;
    for Range { start, end } in runs.iter().map(bytes) {
        let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
        _ = posix_fadvise(file, start as i64, (end - start) as i64, advice);
    }
    for Range { end, .. } in runs.iter().map(bytes) {
        _ = file.read_at(&mut [0], end - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cooler_pages_are_taken_only_if_all_hotter_ones_fit_too() {
        let least = |room| least_usage_that_fits([0, 1, 1, 2, 3, 3, 5, 5].into_iter(), Size(room));
        assert_eq!([0, 2, 4, 5, 100].map(least), [5, 4, 3, 2, 2]);
    }
}

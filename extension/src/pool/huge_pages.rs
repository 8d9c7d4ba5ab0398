//! Gives the pool transparent huge pages just ahead of the load, or behind it where the load was faster.
//!
//! Free buffers are taken in order, so one mark says how far the huge pages reach. No process waits for
//! them: a buffer beyond the mark gets small pages when it is first used.

use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::shmem::{GrowCheck, PageKind};

use super::Pool;
use crate::size::Size;

/// The mark is moved on when the load comes within this many buffers of it.
const LEAD: u32 = 2048;
/// And by this many at a time.
const STEP: u32 = 1024;

/// Any process may ask, at the price of a few loads.
pub fn is_backing_due(pool: &Pool) -> bool {
    let memory = pool.memory;
    if memory.is_backed_up_front || memory.page_kind() != PageKind::Transparent {
        return false;
    }
    let mark = memory.huge_until.load(Relaxed);
    let is_used = |index| pool.buffer(index).state().has_page();
    mark < pool.layout().allocatable.0 && (mark < LEAD || is_used(mark - LEAD) || is_used(mark))
}

/// Moves the mark on by one step. Only the resizer does this (rule 3).
pub fn back_ahead(pool: &Pool, grow_check: &GrowCheck) {
    let memory = pool.memory;
    let from = Size(memory.huge_until.load(Relaxed));
    let to = Size(from.0 + STEP).min(pool.layout().allocatable);
    // Without room, or if the kernel refuses, this part has small pages for as long as it lives.
    if grow_check.has_room_for(to.bytes() - from.bytes()) {
        _ = memory.segment.fill(from.bytes()..to.bytes());
    }
    memory.huge_until.store(to.0, Relaxed);
}

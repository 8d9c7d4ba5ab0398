//! Which frame a new page gets.
//!
//! Free frames go first. After that the policy is in the manner of S3-FIFO. A new page joins a
//! probation ring a tenth the size of the pool, and gives its frame up when its turn comes round
//! unless it has been used again. So pages that are used once, however many, displace only each
//! other. The rest of the pool is under a clock. A ghost table remembers pages that failed
//! probation, and one that returns goes straight to the clock.
//!
//! `advice/miniature.rs` models this policy, and must change with it.
//!
//! All of this state is a hint. A stale entry costs one poor choice, which is why a resize need not
//! touch it, and why each frame number is checked against the layout in force before it is used.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::frame::{FrameLink, Heat};
use super::geometry::FrameId;
use super::guard::Pin;
use super::hands::FRAMES_PER_RING_CELL;
use super::page::{PageId, hash};
use super::participant::Active;
use crate::ipc::LockMode;

/// After this many frames in a row were too warm, the clock settles for one a degree warmer. That
/// bounds a miss in a large pool whose every page is hot.
const CLOCK_PATIENCE: u32 = 4096;

/// The most descriptors that one miss reads in search of a free frame. The next miss goes on from there.
const LONGEST_FREE_SEARCH: u32 = 2048;

/// Pins a free frame exclusively, if one is known.
pub fn take_free<'a>(active: &Active<'a>) -> Option<Pin<'a>> {
    let (free, allocatable) = (&active.0.control().hands.free.0, active.layout().allocatable);
    let is_free = |frame| {
        let descriptor = active.descriptor(frame);
        descriptor.page().is_none() && !descriptor.io().is_retired()
    };
    let pin = |frame| Pin::try_new(active, frame, LockMode::Exclusive).filter(|_| is_free(frame));
    let spare =
        active.0.spare.take().filter(|&frame| allocatable.contains(frame) && is_free(frame));
    if let Some(pin) = spare.and_then(pin) {
        return Some(pin);
    }
    let hint = free.load(Acquire);
    if hint as u32 >= allocatable.0 {
        return None;
    }
    let limit = allocatable.0.min(hint as u32 + LONGEST_FREE_SEARCH);
    let found = (hint as u32..limit).map(FrameId).filter(|&frame| is_free(frame)).find_map(pin);
    // A free frame that was locked just now is passed over; the clock will come to it.
    let next = found.as_ref().map_or(limit, |pin| pin.frame().0 + 1);
    let _ = free.compare_exchange(hint, hint >> 32 << 32 | u64::from(next), AcqRel, Relaxed);
    found
}

/// A frame pinned exclusively, with the page that it still holds, if any.
pub fn take_victim<'a>(active: &Active<'a>, on_probation: bool) -> Option<Pin<'a>> {
    if !on_probation {
        return sweep(active);
    }
    let cell = probation_cell(active, active.0.control().hands.probation.0.fetch_add(1, Relaxed));
    let failed = on_probation_in(active, cell).and_then(|frame| try_take(active, frame));
    if let Some(id) = failed.as_ref().and_then(|pin| pin.descriptor().page()) {
        let (cell, fingerprint) = ghost_cell(active, id);
        cell.store(fingerprint, Relaxed);
    }
    let pin = failed.or_else(|| sweep(active))?;
    cell.set(Some(pin.frame()));
    Some(pin)
}

/// Whether a page failed probation not long ago.
pub fn is_ghost(active: &Active<'_>, id: PageId) -> bool {
    let (cell, fingerprint) = ghost_cell(active, id);
    cell.load(Relaxed) == fingerprint
}

/// Turns the clock until it meets a frame that is cold and not in use, or has gone round enough
/// times to know that there is none.
fn sweep<'a>(active: &Active<'a>) -> Option<Pin<'a>> {
    let frames = active.layout().allocatable.0;
    let patience = CLOCK_PATIENCE.min(frames);
    (0..patience * Heat::MAX_USAGE + frames).find_map(|step| {
        let frame = clock_frame(active, active.0.control().hands.clock.0.fetch_add(1, Relaxed));
        let descriptor = active.descriptor(frame);
        let heat = descriptor.heat();
        if heat.usage() > step / patience && descriptor.page().is_some() {
            descriptor.set_heat(heat.cooled());
            return None;
        }
        try_take(active, frame)
    })
}

fn try_take<'a>(active: &Active<'a>, frame: FrameId) -> Option<Pin<'a>> {
    Pin::try_new(active, frame, LockMode::Exclusive)
        .filter(|pin| pin.descriptor().io().is_claimable())
}

/// The frames that are next in line to be taken: up to `count` under each hand.
pub fn upcoming<'a>(active: &'a Active<'a>, count: u32) -> impl Iterator<Item = FrameId> + 'a {
    let hands = &active.0.control().hands;
    let ahead = |hand: &AtomicU64, len: u32| {
        let start = hand.load(Relaxed);
        start..start + u64::from(count.min(len))
    };
    // Half a ring: the pages in the other half are new, and may well be changed again.
    let ring = ahead(&hands.probation.0, ring_len(active) / 2)
        .filter_map(|turn| on_probation_in(active, probation_cell(active, turn)));
    let clock = ahead(&hands.clock.0, active.layout().allocatable.0 / 8)
        .map(|turn| clock_frame(active, turn));
    ring.chain(clock.filter(|&frame| active.descriptor(frame).heat().usage() == 0))
}

fn ring_len(active: &Active<'_>) -> u32 {
    active.layout().allocatable.0 / FRAMES_PER_RING_CELL
}

fn probation_cell<'a>(active: &'a Active<'_>, turn: u64) -> &'a FrameLink {
    &active.descriptor(FrameId((turn % u64::from(ring_len(active))) as u32)).probation
}

/// The frame in a cell of the ring, unless its page has been used again.
fn on_probation_in(active: &Active<'_>, cell: &FrameLink) -> Option<FrameId> {
    let frame = cell.get().filter(|&frame| active.layout().allocatable.contains(frame))?;
    (active.descriptor(frame).heat().usage() == 0).then_some(frame)
}

fn clock_frame(active: &Active<'_>, turn: u64) -> FrameId {
    FrameId((turn % u64::from(active.layout().allocatable.0)) as u32)
}

fn ghost_cell<'a>(active: &'a Active<'_>, id: PageId) -> (&'a AtomicU32, u32) {
    let hash = hash(id);
    (
        &active.descriptor(FrameId(hash as u32 % active.layout().allocatable.0)).ghost,
        (hash >> 32) as u32 | 1,
    )
}

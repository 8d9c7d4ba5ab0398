//! Tidying up after a participant whose process has died.
//!
//! Nobody watches for deaths. Whoever is held up by a slot, or finds none free, looks whether its
//! process still exists.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::control::Core;
use super::frame::Descriptor;
use super::guard::Pin;
use super::participant::{Active, Participant};
use super::slot::{PIN_CELLS, PinKind, PinMark};
use super::table::Partition;

/// If the slot's process has died, releases what it held, and returns whether the slot is now free.
///
/// A page that it may have left half changed stays locked. The slot then stays in its name, so that a
/// resize that times out can say who is in the way.
#[cold]
pub fn reclaim(core: &Arc<Core>, slot: usize) -> bool {
    let Some((registration, dead)) = core.roster.inherit(slot) else { return false };
    let was_active = core.roster.is_active(slot);
    let heir = Participant::new(Arc::clone(core), registration);
    // Parking again returns its permit.
    let active = heir.enter();
    Partition::repair_inherited(&active);
    let mut is_free = true;
    for cell in 0..PIN_CELLS as u8 {
        match heir.slot().pin(cell.into()) {
            Some(_) if heir.slot().is_changing(cell) => is_free = false,
            Some(mark) => unpin(&active, cell, mark),
            None => {}
        }
    }
    drop(active);
    if was_active {
        fail_writes(&heir);
    }
    if heir.registration.has_turn() && core.shrink_copies.is_locked() {
        // SAFETY: only the holder of the turn takes this lock, and it is dead.
        unsafe { core.shrink_copies.force_unlock(()) };
    }
    if !is_free {
        heir.registration.leave_to(dead);
    }
    is_free
}

fn unpin(active: &Active<'_>, cell: u8, mark: PinMark) {
    let pin = Pin::held(active, cell, mark);
    let descriptor = pin.descriptor();
    // While the lock is still biased, the dead process was waiting for readers and had touched nothing.
    if mark.kind != PinKind::Exclusive || descriptor.lock.is_biased() {
        return;
    }
    match descriptor.page() {
        // It may have been half read.
        Some(id) if descriptor.io().is_stored() => Partition::of(active, id).remove(id, &pin),
        // It may have been half cleared, or half given a page that was moving.
        None if !descriptor.io().is_retired() => descriptor.clear(),
        _ => {}
    }
}

/// The pages that it was writing out are dirty again (rule 5).
fn fail_writes(heir: &Participant) {
    let fail = |_, descriptor: &Descriptor| {
        (descriptor.io().writer() == Some(heir.index())).then(|| descriptor.end_write(false))
    };
    heir.scan(fail, |()| heir.control().write_ended.0.notify_all());
}

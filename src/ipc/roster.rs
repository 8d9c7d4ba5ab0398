//! A barrier with its participants, and the remapping that absorbing a generation means.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{io, process};

use crossbeam_epoch::{self as epoch, Atomic, Owned};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::barrier::{Barrier, BarrierSlot, Generation, Notice};
use crate::shmem::{Arena, Shared};

#[derive(Debug, Default)]
#[repr(C, align(64))]
struct RosterSlot {
    standing: BarrierSlot,
    /// Zero while the slot is free.
    pid: AtomicU32,
}

/// What this process's mappings were last brought in line with.
#[derive(Clone, Copy, Debug, Default)]
struct AppliedNotice {
    generation: Generation,
    notice: Notice,
}

/// Changes this process's mappings from one notice (at first, all zeroes) to another.
type Remap = Box<dyn Fn(Notice, Notice) -> io::Result<()> + Send + Sync>;

pub struct Roster {
    barrier: Shared<Barrier>,
    slots: Shared<[RosterSlot]>,
    signal: Option<Signal>,
    /// Mappings belong to the process, so the first of its threads to meet a generation remaps for
    /// all, under this lock. The others read `applied` and take no lock.
    remap: Mutex<Remap>,
    /// Null until the first remap. Epochs retire only these private snapshots: when shared memory
    /// may be truncated is for the barrier to say.
    applied: Atomic<AppliedNotice>,
}

impl Roster {
    /// Arena space that each participant needs.
    pub const SLOT_BYTES: usize = size_of::<RosterSlot>();

    pub fn new(
        arena: &Arena,
        participants: usize,
        signal: Option<Signal>,
        remap: Remap,
    ) -> io::Result<Self> {
        Ok(Self {
            barrier: arena.place(Barrier::default())?,
            slots: arena.place_slice(participants, |_| RosterSlot::default())?,
            signal,
            remap: Mutex::new(remap),
            applied: Atomic::null(),
        })
    }

    /// Takes a free slot, parked.
    pub fn join(self: &Arc<Self>) -> Option<Registration> {
        let pid = process::id();
        let take = |slot: &RosterSlot| {
            slot.pid.load(Relaxed) == 0
                && slot.pid.compare_exchange(0, pid, Acquire, Relaxed).is_ok()
        };
        let index = self.slots.iter().position(take)?;
        Some(Registration { roster: Arc::clone(self), index, absorbed: Cell::default() })
    }

    pub fn latest(&self) -> (Generation, Notice) {
        self.barrier.latest()
    }

    /// Publishes a notice and signals the active participants. Parked ones are left asleep.
    pub fn publish(&self, notice: Notice) -> Generation {
        let generation = self.barrier.publish(notice);
        if let Some(signal) = self.signal {
            for pid in (0..self.capacity()).filter_map(|index| self.laggard(index, generation)) {
                // The process may have just left, and then it has nothing to acknowledge.
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
        }
        generation
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// The pid in a slot, if it is active and has not yet absorbed `generation`.
    pub fn laggard(&self, index: usize, generation: Generation) -> Option<u32> {
        // A participant parks before it leaves, so an empty slot no longer lags.
        self.slots[index].standing.lags(generation).then(|| self.pid(index))?
    }

    pub fn pid(&self, index: usize) -> Option<u32> {
        Some(self.slots.get(index)?.pid.load(Acquire)).filter(|&pid| pid != 0)
    }

    /// Brings this process's mappings up to `generation` or a later one.
    fn remap_to(&self, generation: Generation) {
        let guard = &epoch::pin();
        // SAFETY: a snapshot is retired only through the epoch that `guard` pins.
        let applied =
            || unsafe { self.applied.load(Acquire, guard).as_ref() }.copied().unwrap_or_default();
        if applied().generation >= generation {
            return;
        }
        let remap = self.remap.lock();
        let (generation, notice) = self.barrier.latest();
        // Going on with the wrong mappings would fault anyway.
        remap(applied().notice, notice).expect("mprotect within a reservation");
        let old =
            self.applied.swap(Owned::new(AppliedNotice { generation, notice }), AcqRel, guard);
        if !old.is_null() {
            // SAFETY: it was just unlinked, so only threads that are pinned now can still see it.
            unsafe { guard.defer_destroy(old) };
        }
    }
}

impl Drop for Roster {
    fn drop(&mut self) {
        // SAFETY: `&mut self` shows that no thread is reading the snapshot.
        drop(unsafe { std::mem::take(&mut self.applied).try_into_owned() });
    }
}

/// One participant's hold on a slot.
pub struct Registration {
    roster: Arc<Roster>,
    index: usize,
    absorbed: Cell<Generation>,
}

impl Registration {
    pub fn index(&self) -> usize {
        self.index
    }

    #[inline]
    fn standing(&self) -> &BarrierSlot {
        &self.roster.slots[self.index].standing
    }

    /// Becomes active, and returns whether there is a generation to absorb first.
    #[inline]
    pub fn unpark(&self) -> bool {
        self.standing().unpark(&self.roster.barrier, self.absorbed.get()) != self.absorbed.get()
    }

    #[inline]
    pub fn park(&self) {
        self.standing().park();
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.roster.barrier.generation() != self.absorbed.get()
    }

    /// Remaps for the latest notice and acknowledges it, unless `accept` turns it down. The participant
    /// must be active.
    #[cold]
    pub fn absorb(&self, accept: impl FnOnce(Notice) -> bool) -> Option<Notice> {
        let (generation, notice) = self.roster.latest();
        accept(notice).then(|| {
            self.roster.remap_to(generation);
            self.absorbed.set(generation);
            self.standing().acknowledge(generation);
            notice
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.park();
        self.roster.slots[self.index].pid.store(0, Release);
    }
}

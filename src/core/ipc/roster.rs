//! A barrier with its participants, and the remapping that absorbing a generation means.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::{io, process};

use crossbeam_epoch::{self as epoch, Atomic, Owned};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::barrier::{Barrier, BarrierSlot, Bulletin, Generation};
use super::turn::{Turn, TurnState};
use crate::shmem::{Arena, Shared};
use crate::sys::process::{Birthplace, has_ended};

#[derive(Debug, Default)]
#[repr(C, align(64))]
struct RosterSlot {
    standing: BarrierSlot,
    /// Zero while the slot is free.
    pid: AtomicU32,
}

/// What this process's mappings were last brought in line with.
#[derive(Clone, Copy, Debug, Default)]
struct AppliedBulletin {
    generation: Generation,
    bulletin: Bulletin,
}

/// Changes this process's mappings from one bulletin (at first, all zeroes) to another.
type Remap = Box<dyn Fn(Bulletin, Bulletin) -> io::Result<()> + Send + Sync>;

pub struct Roster {
    barrier: Shared<Barrier>,
    slots: Shared<[RosterSlot]>,
    /// No slot from here on has been used.
    high_water: Shared<AtomicUsize>,
    turn: Shared<TurnState>,
    signal: Option<Signal>,
    /// Mappings belong to the process, so the first of its threads to meet a generation remaps for
    /// all, under this lock. The others read `applied` and take no lock.
    remap: Option<Mutex<Remap>>,
    /// Null until the first remap. Epochs retire only these private snapshots: when shared memory
    /// may be truncated is for the barrier to say.
    applied: Atomic<AppliedBulletin>,
}

impl Roster {
    /// Arena space that each participant needs.
    pub const SLOT_BYTES: usize = size_of::<RosterSlot>();

    /// Without `remap`, each participant does its own in [`Registration::absorb`]. That then takes no
    /// lock and allocates nothing, so a signal handler may call it.
    pub fn new(
        arena: &Arena,
        participants: usize,
        signal: Option<Signal>,
        remap: Option<Remap>,
    ) -> io::Result<Self> {
        // Each of these sets something up on its first use, which every forked child would repeat.
        Birthplace::here();
        remap.iter().for_each(|_| drop(epoch::pin()));
        Ok(Self {
            barrier: arena.place(Barrier::default())?,
            slots: arena.place_slice(participants, |_| RosterSlot::default())?,
            high_water: arena.place(AtomicUsize::new(0))?,
            turn: arena.place(TurnState::default())?,
            signal,
            remap: remap.map(Mutex::new),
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
        self.high_water.fetch_max(index + 1, AcqRel);
        Some(Registration::new(self, index))
    }

    /// Takes over a slot if its process has died, and returns that pid too. Dropping the registration
    /// frees the slot.
    pub fn inherit(self: &Arc<Self>, index: usize) -> Option<(Registration, u32)> {
        self.inherit_if(index, |pid| pid != process::id() && has_ended(pid))
    }

    /// The same, for a host that has a better way to tell that the process with a pid has died.
    pub fn inherit_if(
        self: &Arc<Self>,
        index: usize,
        has_died: impl Fn(u32) -> bool,
    ) -> Option<(Registration, u32)> {
        let (dead, pid) = (self.pid(index).filter(|&pid| has_died(pid))?, &self.slots[index].pid);
        pid.compare_exchange(dead, process::id(), Acquire, Relaxed).ok()?;
        if !has_died(dead) {
            // A new process has been given the pid meanwhile, and may have taken this very slot.
            _ = pid.compare_exchange(process::id(), dead, Release, Relaxed);
            return None;
        }
        Some((Registration::new(self, index), dead))
    }

    /// See [`TurnState::at_rest`].
    pub fn turns_at_rest(&self) -> Option<u64> {
        self.turn.at_rest()
    }

    pub fn latest(&self) -> (Generation, Bulletin) {
        self.barrier.latest()
    }

    /// Publishes a bulletin and signals the active participants. Parked ones are left asleep.
    pub fn publish(&self, bulletin: Bulletin) -> Generation {
        let generation = self.barrier.publish(bulletin);
        if let Some(signal) = self.signal {
            for pid in self.used_slots().filter_map(|index| self.laggard(index, generation)) {
                // The process may have just left, and then it has nothing to acknowledge.
                let _ = kill(Pid::from_raw(pid as i32), signal);
            }
        }
        generation
    }

    /// Covers every slot whose participant has been seen to do anything.
    #[inline]
    pub fn used_slots(&self) -> Range<usize> {
        0..self.high_water.load(Acquire)
    }

    pub fn is_active(&self, index: usize) -> bool {
        self.slots[index].standing.is_active()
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
        let Some(remap) = &self.remap else { return };
        let guard = &epoch::pin();
        // SAFETY: a snapshot is retired only through the epoch that `guard` pins.
        let applied =
            || unsafe { self.applied.load(Acquire, guard).as_ref() }.copied().unwrap_or_default();
        if applied().generation >= generation {
            return;
        }
        let remap = remap.lock();
        let (generation, bulletin) = self.barrier.latest();
        // Going on with the wrong mappings would fault anyway.
        remap(applied().bulletin, bulletin).expect("mprotect within a reservation");
        let old =
            self.applied.swap(Owned::new(AppliedBulletin { generation, bulletin }), AcqRel, guard);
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
    birthplace: Birthplace,
    /// The pid that it leaves in the slot when it is dropped.
    successor: Cell<u32>,
}

impl Registration {
    fn new(roster: &Arc<Roster>, index: usize) -> Self {
        let (absorbed, successor) = Default::default();
        Self {
            roster: Arc::clone(roster),
            index,
            absorbed,
            birthplace: Birthplace::here(),
            successor,
        }
    }

    /// A copy that `fork` has made stands for nothing. It must leave the slot, and all that is held
    /// through it, alone.
    #[inline]
    pub fn is_copy(&self) -> bool {
        !self.birthplace.is_here()
    }

    #[inline]
    pub fn assert_not_copy(&self) {
        assert!(!self.is_copy(), "a forked child must attach a handle of its own");
    }

    /// Has the slot stay taken, in the name of `pid`, after this is dropped.
    pub fn leave_to(&self, pid: u32) {
        self.successor.set(pid);
    }

    pub fn has_turn(&self) -> bool {
        self.roster.turn.is_held_by(self.index)
    }

    /// Takes the right to publish, or returns the pid that has it. `reclaim` is given the holder's
    /// slot, to free if its process has died.
    pub fn take_turn(&self, reclaim: impl Fn(usize)) -> Result<Turn<'_>, u32> {
        self.assert_not_copy();
        let turn = &self.roster.turn;
        loop {
            let holder = match turn.take(self.index) {
                Ok(turn) => return Ok(turn),
                Err(holder) => holder,
            };
            reclaim(holder);
            if let Some(pid) = self.roster.pid(holder).filter(|_| turn.is_held_by(holder)) {
                return Err(pid);
            }
        }
    }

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

    /// Remaps for the latest bulletin and acknowledges it, unless `accept` turns it down. The participant
    /// must be active.
    #[cold]
    pub fn absorb(&self, accept: impl FnOnce(Bulletin) -> bool) -> Option<Bulletin> {
        let (generation, bulletin) = self.roster.latest();
        accept(bulletin).then(|| {
            self.roster.remap_to(generation);
            self.absorbed.set(generation);
            self.standing().acknowledge(generation);
            bulletin
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.is_copy() {
            return;
        }
        if self.has_turn() {
            self.roster.turn.end();
        }
        self.park();
        self.roster.slots[self.index].pid.store(self.successor.get(), Release);
    }
}

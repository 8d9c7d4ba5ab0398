//! One process's or thread's standing with the pool: parked or active, and under which layout.
//!
//! A participant is active exactly while it is inside a call or holds a guard. So every wait that
//! is made without pins is a parked one, and no caller has to remember to say so.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::config::PoolError;
use super::control::{Core, PoolControl};
use super::frame::{Descriptor, Tick};
use super::geometry::FrameId;
use super::layout::{InFrames, Layout};
use super::memory::Window;
use super::page::MAX_PINS;
use super::reclaim::reclaim;
use super::slot::{ParticipantSlot, PinMark};
use crate::ipc::Registration;

/// The longest that a blocked participant sleeps before it looks again at what it is waiting for.
pub const RECHECK: Duration = Duration::from_millis(20);

/// After so long without a permit, a participant looks whether the dead have any.
const PERMIT_RECHECK: Duration = Duration::from_secs(1);

pub struct Participant {
    pub core: Arc<Core>,
    pub registration: Registration,
    layout: Cell<Layout>,
    window: Cell<Window>,
    /// How many `Active` tokens exist.
    depth: Cell<u32>,
    /// Which cells of `ParticipantSlot::pins` are in use.
    pins: Cell<u64>,
    failures: Cell<u8>,
    /// A frame that it freed, or claimed and did not need. Like all of the free list, only a hint.
    pub spare: Cell<Option<FrameId>>,
}

/// Keeps a participant active. It parks when the last one is dropped.
pub struct Active<'a>(pub &'a Participant);

impl Participant {
    pub fn join(core: Arc<Core>) -> Result<Self, PoolError> {
        let registration = core.roster.join().or_else(|| {
            core.roster.used_slots().for_each(|slot| _ = reclaim(&core, slot));
            core.roster.join()
        });
        let registration = registration.ok_or(PoolError::TooManyParticipants(core.slots.len()))?;
        // The slot's last owner may have leaked a guard.
        let slot = &core.slots[registration.index()];
        slot.pins.iter().for_each(|pin| pin.store(0, Release));
        slot.changing.store(0, Release);
        Ok(Self::new(core, registration))
    }

    pub fn new(core: Arc<Core>, registration: Registration) -> Self {
        let window = Cell::new(core.memory.window(Layout::NONE.mapped));
        let (layout, (depth, pins, failures, spare)) =
            (Cell::new(Layout::NONE), Default::default());
        Self { core, registration, layout, window, depth, pins, failures, spare }
    }

    pub fn index(&self) -> usize {
        self.registration.index()
    }

    #[inline]
    pub fn control(&self) -> &PoolControl {
        &self.core.control
    }

    #[inline]
    pub fn slot(&self) -> &ParticipantSlot {
        &self.core.slots[self.registration.index()]
    }

    #[inline]
    pub fn now(&self) -> Tick {
        self.core.now()
    }

    /// Becomes active, for work that never waits for a frame while it holds one.
    #[inline]
    pub fn enter(&self) -> Active<'_> {
        self.registration.assert_not_copy();
        let depth = self.depth.get();
        let behind =
            if depth == 0 { self.registration.unpark() } else { self.registration.is_behind() };
        if behind {
            self.absorb();
        }
        self.depth.set(depth + 1);
        Active(self)
    }

    /// Becomes active with the right to pin up to `MAX_PINS` frames (rule 6).
    #[inline]
    pub fn enter_admitted(&self) -> Active<'_> {
        let active = self.enter();
        if self.layout.get().permits == Layout::UNLIMITED || self.depth.get() > 1 {
            return active;
        }
        drop(active);
        self.queue_for_permit()
    }

    #[cold]
    fn queue_for_permit(&self) -> Active<'_> {
        let control = self.control();
        loop {
            let seen = control.permit_freed.observe();
            let active = self.enter();
            let take = |admitted| (admitted < self.layout.get().permits).then_some(admitted + 1);
            if control.admitted.0.fetch_update(Acquire, Relaxed, take).is_ok() {
                self.slot().has_permit.store(true, Relaxed);
                return active;
            }
            drop(active);
            if !control.permit_freed.wait(seen, Some(PERMIT_RECHECK)) {
                self.reclaim_active_slots();
            }
        }
    }

    #[cold]
    fn return_permit(&self) {
        self.slot().has_permit.store(false, Relaxed);
        self.control().admitted.0.fetch_sub(1, Release);
        self.control().permit_freed.notify_one();
    }

    /// Remaps and acknowledges. A layout with fewer permits waits until this participant has
    /// parked, so that once its barrier is over every pin holder was admitted under it (rule 6).
    #[cold]
    fn absorb(&self) {
        let accept = |bulletin| {
            self.depth.get() == 0
                || Layout::from_bulletin(bulletin).permits >= self.layout.get().permits
        };
        if let Some(layout) = self.registration.absorb(accept).map(Layout::from_bulletin) {
            self.layout.set(layout);
            self.window.set(self.core.memory.window(layout.mapped));
        }
    }

    #[inline]
    pub fn has_permit(&self) -> bool {
        self.slot().has_permit.load(Relaxed)
    }

    pub fn pins_held(&self) -> usize {
        self.pins.get().count_ones() as usize
    }

    /// Where its next pin is to be shown.
    #[inline]
    pub fn free_cell(&self) -> u8 {
        self.pins.get().trailing_ones() as u8
    }

    #[inline]
    pub fn show_pin(&self, cell: u8, mark: PinMark) {
        self.slot().pins[usize::from(cell)].store(mark.encode(), Release);
        self.pins.set(self.pins.get() | 1 << cell);
    }

    #[inline]
    pub fn erase_pin(&self, cell: u8) {
        self.slot().pins[usize::from(cell)].store(0, Release);
        self.pins.set(self.pins.get() & !(1 << cell));
    }

    #[inline]
    pub fn has_pinned(&self, frame: FrameId) -> bool {
        let cells = 0..(u64::BITS - self.pins.get().leading_zeros()) as usize;
        cells.filter_map(|cell| self.slot().pin(cell)).any(|pin| pin.frame == frame)
    }

    /// Checked before a frame is locked, so that breaking the limit leaks nothing.
    #[inline]
    pub fn assert_room_for_guard(&self) {
        assert!(
            usize::from(self.free_cell()) < MAX_PINS,
            "a handle holds at most {MAX_PINS} guards"
        );
    }

    /// For an attempt that failed without waiting. If that keeps happening, the dead may be in the way.
    #[cold]
    pub fn note_failure(&self) {
        self.failures.update(|count| count.wrapping_add(1));
        if self.failures.get() == 0 {
            self.reclaim_active_slots();
        }
    }

    fn reclaim_active_slots(&self) {
        let roster = &self.core.roster;
        let active = roster.used_slots().filter(|&slot| roster.is_active(slot));
        active.for_each(|slot| _ = reclaim(&self.core, slot));
    }

    /// Keeps a frame that it has freed for its own next miss. Only a second one is worth sending
    /// everybody's search for free frames back.
    pub fn note_free(&self, frame: FrameId) {
        if let Some(earlier) = self.spare.replace(Some(frame)) {
            self.control().hands.rewind_free(earlier.min(frame));
        }
    }

    /// Counts a reference that is not in bulk, and returns the time.
    #[inline]
    pub fn count_reference(&self) -> Tick {
        let references = self.slot().references.add(1);
        if references.is_multiple_of(Tick::ACCESSES) {
            self.tick(references / Tick::ACCESSES);
        }
        self.now()
    }

    /// Whoever advances the clock also ages one frame for each tick, so all are visited in time.
    #[inline(never)]
    fn tick(&self, own_ticks: u64) {
        let size = self.layout.get().live;
        let step = Tick::step(size);
        // Offset by the slot, so that participants under an even load do not all step at once.
        if !(own_ticks + self.index() as u64).is_multiple_of(step.into()) {
            return;
        }
        let now = self.control().tick.0.fetch_add(step, Relaxed);
        for frame in (0..step).map(|offset| FrameId(now.wrapping_add(offset) % size.0)) {
            let descriptor = self.window.get().descriptor(frame);
            descriptor
                .heat()
                .aged(Tick(now))
                .into_iter()
                .for_each(|heat| descriptor.set_heat(heat));
        }
    }
}

impl Active<'_> {
    #[inline]
    pub fn layout(&self) -> Layout {
        self.0.layout.get()
    }

    #[inline]
    pub fn window(&self) -> Window {
        self.0.window.get()
    }

    #[inline]
    pub fn descriptor(&self, frame: FrameId) -> &Descriptor {
        self.window().descriptor(frame)
    }

    /// A safe point: the caller holds no frame or bucket number that it has not pinned (rule 7).
    pub fn safe_point(&self) {
        if self.0.registration.is_behind() {
            self.0.absorb();
        }
    }
}

impl Clone for Active<'_> {
    #[inline]
    fn clone(&self) -> Self {
        self.0.depth.set(self.0.depth.get() + 1);
        Self(self.0)
    }
}

impl Drop for Active<'_> {
    #[inline]
    fn drop(&mut self) {
        let depth = self.0.depth.get() - 1;
        self.0.depth.set(depth);
        if depth == 0 && !self.0.registration.is_copy() {
            if self.0.has_permit() {
                self.0.return_permit();
            }
            self.0.registration.park();
        }
    }
}

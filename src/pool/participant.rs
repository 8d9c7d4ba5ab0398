//! One process's or thread's standing with the pool: parked or active, and under which layout.
//!
//! A participant is active exactly while it is inside a call or holds a guard. So every wait that
//! is made without pins is a parked one, and no caller has to remember to say so.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::MAX_PINS;
use super::config::PoolError;
use super::control::{Core, ParticipantSlot, PoolControl};
use super::frame::{Descriptor, Tick};
use super::geometry::FrameId;
use super::layout::Layout;
use super::memory::Window;
use crate::ipc::Registration;

/// The longest that a blocked participant sleeps before it looks again at what it is waiting for.
pub const RECHECK: Duration = Duration::from_millis(20);

pub struct Participant {
    pub core: Arc<Core>,
    registration: Registration,
    layout: Cell<Layout>,
    window: Cell<Window>,
    /// How many `Active` tokens exist.
    depth: Cell<u32>,
    /// Whether it is counted in `PoolControl::admitted`.
    has_permit: Cell<bool>,
    /// Which cells of `ParticipantSlot::pins` are in use.
    pins: Cell<u32>,
}

/// Keeps a participant active. It parks when the last one is dropped.
pub struct Active<'a>(pub &'a Participant);

impl Participant {
    pub fn new(core: Arc<Core>) -> Result<Self, PoolError> {
        let registration =
            core.roster.join().ok_or(PoolError::TooManyParticipants(core.slots.len()))?;
        // The slot's last owner may have leaked a guard.
        core.slots[registration.index()].pins.iter().for_each(|pin| pin.store(0, Relaxed));
        let window = Cell::new(core.memory.window(Layout::NONE.mapped));
        let layout = Cell::new(Layout::NONE);
        Ok(Self {
            core,
            registration,
            layout,
            window,
            depth: Cell::new(0),
            has_permit: Cell::new(false),
            pins: Cell::new(0),
        })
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
                self.has_permit.set(true);
                return active;
            }
            drop(active);
            control.permit_freed.wait(seen, None);
        }
    }

    #[cold]
    fn return_permit(&self) {
        self.control().admitted.0.fetch_sub(1, Release);
        self.control().permit_freed.notify_one();
    }

    /// Remaps and acknowledges. A layout with fewer permits waits until this participant has
    /// parked, so that once its barrier is over every pin holder was admitted under it (rule 6).
    #[cold]
    fn absorb(&self) {
        let accept = |notice| {
            self.depth.get() == 0 || Layout::from(notice).permits >= self.layout.get().permits
        };
        if let Some(layout) = self.registration.absorb(accept).map(Layout::from) {
            self.layout.set(layout);
            self.window.set(self.core.memory.window(layout.mapped));
        }
    }

    pub fn has_permit(&self) -> bool {
        self.has_permit.get()
    }

    pub fn pins_held(&self) -> usize {
        self.pins.get().count_ones() as usize
    }

    /// Shows a pin to the other participants, and returns where.
    #[inline]
    pub fn record_pin(&self, frame: FrameId) -> u8 {
        let cell = self.pins.get().trailing_ones() as usize;
        self.slot().pins[cell].store(frame.0 + 1, Relaxed);
        self.pins.set(self.pins.get() | 1 << cell);
        cell as u8
    }

    #[inline]
    pub fn erase_pin(&self, cell: u8) {
        self.slot().pins[usize::from(cell)].store(0, Relaxed);
        self.pins.set(self.pins.get() & !(1 << cell));
    }

    /// Checked before a frame is locked, so that breaking the limit leaks nothing.
    #[inline]
    pub fn assert_room_for_pin(&self) {
        assert!(self.pins.get() != (1 << MAX_PINS) - 1, "a handle holds at most {MAX_PINS} guards");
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
        if depth == 0 {
            if self.0.has_permit.replace(false) {
                self.0.return_permit();
            }
            self.0.registration.park();
        }
    }
}

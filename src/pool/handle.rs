//! Finding, loading and locking pages.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::advice::{self, ReferenceKind, ScanDetector};
use super::config::PoolError;
use super::control::Core;
use super::frame::Heat;
use super::guard::{Pin, ReadGuard, WriteGuard};
use super::layout::{InFrames, Layout};
use super::loading::Loading;
use super::page::{Access, PageId};
use super::participant::{Active, Participant, RECHECK};
use super::replacement;
use super::slot::Stats;
use super::store::PageStore;
use super::table::{self, Partition};
use crate::ipc::LockMode;

/// How long a participant keeps its permit while it waits for its first page.
const PERMIT_PATIENCE: Duration = Duration::from_millis(1);

/// How long a miss waits for a grow on demand to back more frames.
const BACKING_PATIENCE: Duration = Duration::from_secs(1);

/// What to put in the frame of a page that is not cached.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fill {
    FromStore,
    Nothing,
}

pub(super) enum FrameAssignment<'a> {
    Made(Pin<'a>),
    /// Someone else was quicker.
    AlreadyCached,
    /// Every frame is in use.
    NoFrame,
}

/// One process's or thread's way into a [`Pool`](super::Pool).
///
/// A guard is both a pin and a lock. Locks prefer writers and detect no deadlock, so take them in
/// an agreed order, and hold at most [`MAX_PINS`](super::MAX_PINS). Taking one page twice panics. A
/// handle that holds no guard never delays a resize, so do not keep one across a long wait.
///
/// A pool with fewer than `MAX_PINS` frames for each possible participant admits only
/// `frames / MAX_PINS` handles to hold guards at once, and the others wait for their first. So one
/// thread must not hold guards of several handles.
pub struct Handle<S> {
    pub(super) me: Participant,
    pub(super) store: S,
    dirty_evictions: Cell<u64>,
    scans: ScanDetector,
    /// The counts that the slot's earlier owners left.
    inherited: Stats,
}

impl<S: PageStore> Handle<S> {
    pub(super) fn new(core: Arc<Core>, store: S) -> Result<Self, PoolError> {
        let me = Participant::join(core)?;
        let (inherited, (dirty_evictions, scans)) = (me.slot().stats(), Default::default());
        Ok(Self { me, store, dirty_evictions, scans, inherited })
    }

    /// Locks a page for reading, and loads it if it is not cached. A hit makes no system call and
    /// no allocation.
    #[inline]
    pub fn read(&self, id: PageId) -> Result<ReadGuard<'_>, S::Error> {
        self.read_with(id, Access::Normal)
    }

    /// Locks a page for writing, and loads it if it is not cached.
    #[inline]
    pub fn write(&self, id: PageId) -> Result<WriteGuard<'_>, S::Error> {
        self.write_with(id, Access::Normal)
    }

    /// Locks a page for writing and fills it with zeroes, without reading it from the store.
    pub fn create(&self, id: PageId) -> Result<WriteGuard<'_>, S::Error> {
        self.create_with(id, Access::Normal)
    }

    /// [`read`](Self::read), with a hint.
    #[inline]
    pub fn read_with(&self, id: PageId, access: Access) -> Result<ReadGuard<'_>, S::Error> {
        self.pin(id, LockMode::Shared, access, Fill::FromStore).map(ReadGuard)
    }

    /// [`write`](Self::write), with a hint.
    #[inline]
    pub fn write_with(&self, id: PageId, access: Access) -> Result<WriteGuard<'_>, S::Error> {
        self.pin_to_change(id, access, Fill::FromStore)
    }

    /// [`create`](Self::create), with a hint.
    pub fn create_with(&self, id: PageId, access: Access) -> Result<WriteGuard<'_>, S::Error> {
        let mut guard = self.pin_to_change(id, access, Fill::Nothing)?;
        guard.fill(0);
        Ok(guard)
    }

    /// Locks a page for reading if it is cached, and neither a writer nor this handle holds it. It does
    /// not wait for the page, but on a small pool a first guard still waits for admission.
    pub fn try_read(&self, id: PageId) -> Option<ReadGuard<'_>> {
        let pin = self.try_pin(id, LockMode::Shared)?;
        Some(ReadGuard(self.count_hit(pin, id, Access::Normal)))
    }

    /// Locks a page for writing if it is cached and nobody holds it. It does not wait for the page,
    /// but on a small pool a first guard still waits for admission.
    pub fn try_write(&self, id: PageId) -> Option<WriteGuard<'_>> {
        self.try_pin(id, LockMode::Exclusive).map(WriteGuard)
    }

    fn try_pin(&self, id: PageId, mode: LockMode) -> Option<Pin<'_>> {
        let active = self.enter_for(id);
        let frame = table::find(&active, id).filter(|&frame| !self.me.has_pinned(frame))?;
        self.me.assert_room_for_guard();
        let pin = Pin::try_new(&active, frame, mode);
        if pin.is_none() {
            self.me.note_failure();
        }
        pin.filter(|pin| pin.descriptor().holds(id))
    }

    /// The hint for reading `blocks` pages in a row: bulk if they would take over a quarter of the pool.
    pub fn access_for_scan(&self, blocks: u32) -> Access {
        if blocks > self.me.core.layout().usable().0 / 4 { Access::Bulk } else { Access::Normal }
    }

    /// Brings this process's mappings in line with a resize, and lets the resize go on. Every other
    /// call does the same, so this is for one who holds a guard for long. Not for a signal handler.
    ///
    /// A shrink still waits for the guard if its frame is to go, or if the new size needs admission.
    #[inline]
    pub fn safe_point(&self) {
        drop(self.me.enter());
    }

    /// How many guards this handle holds.
    pub fn pins_held(&self) -> usize {
        self.me.pins_held()
    }

    /// How often this handle has had to write a page out to get a frame. When it rises,
    /// [`clean_ahead`](Self::clean_ahead) has work to do.
    pub fn dirty_evictions(&self) -> u64 {
        self.dirty_evictions.get()
    }

    /// What this handle has done since it was attached.
    pub fn stats(&self) -> Stats {
        self.me.slot().stats().combine(self.inherited, u64::wrapping_sub)
    }

    /// The store that this handle was attached with.
    pub fn store(&self) -> &S {
        &self.store
    }

    #[inline]
    pub(super) fn enter_for(&self, id: PageId) -> Active<'_> {
        assert!(id.bits() != u64::MAX, "this page id is reserved");
        self.me.enter_admitted()
    }

    #[inline]
    fn pin(
        &self,
        id: PageId,
        mode: LockMode,
        access: Access,
        fill: Fill,
    ) -> Result<Pin<'_>, S::Error> {
        self.me.assert_room_for_guard();
        let active = self.enter_for(id);
        let pin = table::probe(&active, id).and_then(|frame| {
            assert!(!self.me.has_pinned(frame), "a handle may not lock one page twice");
            Pin::try_new(&active, frame, mode)
        });
        // The frame may have changed hands between the lookup and the lock (rule 3).
        if let Some(pin) = pin.filter(|pin| pin.descriptor().holds(id)) {
            return Ok(self.count_hit(pin, id, access));
        }
        self.pin_slowly(active, id, mode, access, fill)
    }

    #[inline]
    fn pin_to_change(
        &self,
        id: PageId,
        access: Access,
        fill: Fill,
    ) -> Result<WriteGuard<'_>, S::Error> {
        let (pin, core) = (self.pin(id, LockMode::Exclusive, access, fill)?, &self.me.core);
        if access == Access::Normal && core.histogram.follows(id) {
            advice::record_change(&core.histogram, &core.sampler, id);
        }
        Ok(WriteGuard(pin))
    }

    #[inline]
    fn count_hit<'a>(&self, pin: Pin<'a>, id: PageId, access: Access) -> Pin<'a> {
        let descriptor = pin.descriptor();
        if descriptor.take_first_use() {
            self.count_miss(&pin, id, access, ReferenceKind::Read);
            return pin;
        }
        self.me.slot().hits.add(1);
        self.store.note_hit(id);
        if access == Access::Normal {
            let (heat, now) = (descriptor.heat(), self.me.count_reference());
            // A second use within one step of the clock is a hit at any size, and leaving those out keeps a
            // very hot page from making sampling dear.
            if !heat.is_from(now) {
                descriptor.set_heat(heat.used(now));
                self.sample(id, access, ReferenceKind::Hit);
            }
        } else {
            self.sample(id, access, ReferenceKind::Hit);
        }
        pin
    }

    /// For the reference that a page was brought in for, whether just now or ahead of it.
    #[inline(never)]
    fn count_miss(&self, pin: &Pin<'_>, id: PageId, access: Access, reference: ReferenceKind) {
        if access == Access::Normal {
            let usage = pin.descriptor().heat().usage();
            pin.descriptor().set_heat(Heat::new(self.me.count_reference(), usage));
        }
        self.sample(id, access, reference);
    }

    #[inline]
    fn sample(&self, id: PageId, access: Access, reference: ReferenceKind) {
        if self.me.core.histogram.follows(id) {
            self.record_sample(id, access, reference);
        }
    }

    #[cold]
    fn record_sample(&self, id: PageId, access: Access, reference: ReferenceKind) {
        let (core, scans) = (&self.me.core, &self.scans);
        let references = || core.references();
        advice::record(&core.histogram, &core.sampler, references, scans, id, access, reference);
    }

    #[inline(never)]
    fn pin_slowly<'a>(
        &'a self,
        mut active: Active<'a>,
        id: PageId,
        mode: LockMode,
        access: Access,
        fill: Fill,
    ) -> Result<Pin<'a>, S::Error> {
        let mut may_read_around = access == Access::Normal && fill == Fill::FromStore;
        loop {
            let Some(frame) = table::find(&active, id) else {
                if mem::take(&mut may_read_around) && self.read_around(&active, id) {
                    continue;
                }
                if let Some(mut pin) = self.load(&active, id, access, fill)? {
                    if mode == LockMode::Shared {
                        pin.downgrade();
                    }
                    return Ok(pin);
                }
                active.safe_point();
                continue;
            };
            // The wait is timed because the frame may pass to another page meanwhile, and waiting
            // for that one could break the caller's lock order.
            let idle_permit = self.me.has_permit() && self.pins_held() == 0;
            match Pin::wait(
                &active,
                frame,
                mode,
                if idle_permit { PERMIT_PATIENCE } else { RECHECK },
            ) {
                Some(pin) if pin.descriptor().holds(id) => {
                    return Ok(self.count_hit(pin, id, access));
                }
                None if self.pins_held() == 0 => {
                    // One stalled holder must not stop the whole pool through its waiters' permits.
                    drop(active);
                    if idle_permit {
                        self.outwait_holder(id, mode);
                    }
                    active = self.me.enter_admitted();
                }
                other => {
                    drop(other);
                    active.safe_point();
                }
            }
        }
    }

    /// Returns once the page could be locked, or is not cached.
    fn outwait_holder(&self, id: PageId, mode: LockMode) {
        loop {
            let active = self.me.enter();
            if table::find(&active, id)
                .is_none_or(|frame| Pin::wait(&active, frame, mode, RECHECK).is_some())
            {
                return;
            }
        }
    }

    /// Brings a page in, exclusively pinned. `None` means try again.
    fn load<'a>(
        &self,
        active: &Active<'a>,
        id: PageId,
        access: Access,
        fill: Fill,
    ) -> Result<Option<Pin<'a>>, S::Error> {
        let pin = match self.assign_frame(active, id, access)? {
            FrameAssignment::Made(pin) => pin,
            FrameAssignment::AlreadyCached => return Ok(None),
            FrameAssignment::NoFrame => {
                // Rule 6 says that some holder can finish without another.
                thread::sleep(Duration::from_micros(100));
                self.me.note_failure();
                return Ok(None);
            }
        };
        if fill == Fill::Nothing {
            self.count_miss(&pin, id, access, ReferenceKind::Creation);
            return Ok(Some(pin));
        }
        self.count_miss(&pin, id, access, ReferenceKind::Read);
        let mut loading = Loading::new(active, id, pin);
        self.store.read(id, loading.page_mut())?;
        Ok(Some(loading.finish()))
    }

    /// Gives a frame to a page that was not cached. Its contents are left to the caller.
    pub(super) fn assign_frame<'a>(
        &self,
        active: &Active<'a>,
        id: PageId,
        access: Access,
    ) -> Result<FrameAssignment<'a>, S::Error> {
        let returning = access == Access::Normal && replacement::is_ghost(active, id);
        let Some(pin) = self.claim(active, !returning)? else {
            return Ok(FrameAssignment::NoFrame);
        };
        let heat = match access {
            Access::Normal => Heat::new(self.me.now(), returning.into()),
            Access::Bulk => Heat::stale(self.me.now()),
        };
        Ok(self.insert_page(active, id, pin, heat))
    }

    /// Like [`assign_frame`](Self::assign_frame), for a page that nobody has asked for. It evicts
    /// nothing, and is the first to go unless it is used.
    pub(super) fn assign_free_frame<'a>(
        &self,
        active: &Active<'a>,
        id: PageId,
    ) -> FrameAssignment<'a> {
        claim_free(active).map_or(FrameAssignment::NoFrame, |pin| {
            self.insert_page(active, id, pin, Heat::stale(self.me.now()))
        })
    }

    fn insert_page<'a>(
        &self,
        active: &Active<'a>,
        id: PageId,
        pin: Pin<'a>,
        heat: Heat,
    ) -> FrameAssignment<'a> {
        if !Partition::of(active, id).insert(id, &pin) {
            self.me.note_free(pin.frame());
            return FrameAssignment::AlreadyCached;
        }
        pin.descriptor().set_heat(heat);
        FrameAssignment::Made(pin)
    }

    /// Pins a free frame exclusively, evicting a page if need be.
    fn claim<'a>(
        &self,
        active: &Active<'a>,
        on_probation: bool,
    ) -> Result<Option<Pin<'a>>, S::Error> {
        if let Some(pin) = claim_free(active).or_else(|| await_free(active)) {
            return Ok(Some(pin));
        }
        let Some(pin) = replacement::take_victim(active, on_probation) else { return Ok(None) };
        if let Some(victim) = pin.descriptor().page() {
            // A page that cannot be written must not be the next choice too.
            let set_aside =
                |_: &_| pin.descriptor().set_heat(Heat::new(self.me.now(), Heat::MAX_USAGE));
            if self.write_victim(&pin, victim, S::write).inspect_err(set_aside)? {
                self.dirty_evictions.set(self.dirty_evictions.get() + 1);
            }
            Partition::of(active, victim).remove(victim, &pin);
            self.me.slot().evictions.add(1);
        }
        Ok(Some(pin))
    }
}

/// Pins a free frame exclusively, and asks for more if a grow on demand is running short of them.
/// A request that is lost, to a resizer that was just clearing the latch, is made up for by the next.
fn claim_free<'a>(active: &Active<'a>) -> Option<Pin<'a>> {
    let core = &active.0.core;
    if core.wants_memory(active.layout()) && !core.control.demand.0.latch.is_set() {
        core.control.demand.0.latch.set();
        core.on_demand.iter().for_each(|hook| hook.0());
    }
    replacement::take_free(active)
}

/// Waits for a free frame, if a grow on demand is about to back some. The caller may hold pins, so
/// this passes safe points for the grow's barrier, and gives up if that gets nowhere.
fn await_free<'a>(active: &Active<'a>) -> Option<Pin<'a>> {
    let (control, mut waiting) = (active.0.control(), None);
    let is_coming = |layout: Layout| {
        layout.size > layout.live
            && layout.allocatable == layout.live
            && control.demand.0.is_worth_waiting_for()
    };
    while is_coming(active.layout()) {
        let seen = control.demand.0.answered.observe();
        active.safe_point();
        if let Some(pin) = claim_free(active) {
            return Some(pin);
        }
        let layout = active.layout();
        if !is_coming(layout) || control.hands.free_frames(layout.allocatable).0 > 0 {
            continue;
        }
        waiting.take_if(|(live, _)| *live != layout.live);
        if waiting.get_or_insert((layout.live, Instant::now())).1.elapsed() > BACKING_PATIENCE {
            control.demand.0.suspend();
        } else {
            control.demand.0.answered.wait(seen, Some(RECHECK));
        }
    }
    None
}

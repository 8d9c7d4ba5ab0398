//! Pins, and the guards through which callers see pages.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::frame::Descriptor;
use super::geometry::FrameId;
use super::page::{MAX_PINS, Page, PageId};
use super::participant::Active;
use super::reclaim::reclaim;
use super::slot::{PinKind, PinMark};
use crate::ipc::LockMode;

/// Biased readers wake nobody as they leave, so a writer spins for them, and then naps.
const REVOKE_SPIN: Duration = Duration::from_micros(5);
const REVOKE_NAP: Duration = Duration::from_micros(20);

/// A locked frame. It can be neither evicted, moved nor truncated (rule 1).
pub struct Pin<'a> {
    descriptor: &'a Descriptor,
    page: NonNull<Page>,
    frame: FrameId,
    kind: PinKind,
    /// Where the participant's slot shows this pin.
    cell: u8,
    /// Dropped after the lock is released.
    active: Active<'a>,
}

impl<'a> Pin<'a> {
    #[inline]
    pub fn try_new(active: &Active<'a>, frame: FrameId, mode: LockMode) -> Option<Self> {
        let (lock, cell) = (&active.descriptor(frame).lock, active.0.free_cell());
        let biased = PinMark { frame, kind: PinKind::Biased };
        if mode == LockMode::Shared
            && let Some(own) = active.0.slot().pins[..MAX_PINS].get(usize::from(cell))
            && lock.try_lock_biased(own, biased.encode())
        {
            return Some(Self::held(active, cell, biased));
        }
        let pin = lock.try_lock(mode).then(|| Self::locked(active, frame, mode));
        pin.filter(Self::try_revoke_bias)
    }

    /// May give up before the timeout. By the time it succeeds, the frame may hold another page.
    pub fn wait(
        active: &Active<'a>,
        frame: FrameId,
        mode: LockMode,
        timeout: Duration,
    ) -> Option<Self> {
        assert!(!active.0.has_pinned(frame), "a handle may not lock one page twice");
        let is_locked = active.descriptor(frame).lock.lock_or_give_up(mode, Some(timeout));
        let pin = is_locked.then(|| Self::locked(active, frame, mode));
        let pin = pin.filter(|pin| pin.try_revoke_bias() || pin.outwait_biased_readers(timeout));
        if pin.is_none() {
            let core = &active.0.core;
            core.holders_of(frame).for_each(|slot| _ = reclaim(core, slot));
        }
        pin
    }

    #[inline]
    fn locked(active: &Active<'a>, frame: FrameId, mode: LockMode) -> Self {
        let kind = if mode == LockMode::Shared { PinKind::Shared } else { PinKind::Exclusive };
        Self::held(active, active.0.free_cell(), PinMark { frame, kind })
    }

    /// The participant must hold the frame as `mark` says.
    #[inline]
    pub fn held(active: &Active<'a>, cell: u8, mark: PinMark) -> Self {
        active.0.show_pin(cell, mark);
        let (PinMark { frame, kind }, window) = (mark, active.window());
        let (descriptor, page) = (window.descriptor(frame), window.page(frame));
        Self { descriptor, page, frame, kind, cell, active: active.clone() }
    }

    /// Until this is true, an exclusive pin must not leave this file.
    #[inline]
    fn try_revoke_bias(&self) -> bool {
        let is_marked = || self.active.0.core.biased_readers(self.frame) > 0;
        self.kind != PinKind::Exclusive || self.descriptor.lock.try_revoke_bias(is_marked)
    }

    #[cold]
    fn outwait_biased_readers(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        while !self.try_revoke_bias() {
            match started.elapsed() {
                waited if waited >= timeout => return false,
                waited if waited < REVOKE_SPIN => hint::spin_loop(),
                _ => thread::sleep(REVOKE_NAP),
            }
        }
        true
    }

    pub fn frame(&self) -> FrameId {
        self.frame
    }

    #[inline]
    pub fn descriptor(&self) -> &Descriptor {
        self.descriptor
    }

    #[inline]
    pub fn page(&self) -> &Page {
        // SAFETY: the lock keeps writers out and the frame backed, and any bytes are a valid page.
        unsafe { self.page.as_ref() }
    }

    #[inline]
    pub fn page_mut(&mut self) -> &mut Page {
        assert_eq!(self.kind, PinKind::Exclusive);
        // SAFETY: the exclusive lock keeps everyone else out, and the frame backed.
        unsafe { self.page.as_mut() }
    }

    pub fn downgrade(&mut self) {
        assert_eq!(self.kind, PinKind::Exclusive);
        self.active.0.slot().set_changing(self.cell, false);
        self.active.0.erase_pin(self.cell);
        self.descriptor.lock.downgrade();
        self.kind = PinKind::Shared;
        self.active.0.show_pin(self.cell, PinMark { frame: self.frame, kind: self.kind });
    }
}

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        let me = self.active.0;
        if me.registration.is_copy() {
            return;
        }
        if self.kind == PinKind::Exclusive {
            me.slot().set_changing(self.cell, false);
        }
        me.erase_pin(self.cell);
        match self.kind {
            PinKind::Shared => self.descriptor.lock.unlock(LockMode::Shared),
            PinKind::Exclusive => self.descriptor.lock.unlock(LockMode::Exclusive),
            PinKind::Biased => {}
        }
    }
}

/// Shared access to a cached page, which stays where it is until the guard is dropped.
///
/// Nothing borrowed from a guard can outlive it, so no resize can pull a page from under a reader:
///
/// ```compile_fail,E0505
/// # use elasticbuf::pool::{Handle, PageId, PageStore};
/// fn first_byte<S: PageStore>(handle: &Handle<S>, id: PageId) -> Result<u8, S::Error> {
///     let guard = handle.read(id)?;
///     let bytes = &guard[..];
///     drop(guard);
///     Ok(bytes[0])
/// }
/// ```
pub struct ReadGuard<'a>(pub(super) Pin<'a>);

/// Sole access to a cached page. Borrowing it mutably marks it dirty.
pub struct WriteGuard<'a>(pub(super) Pin<'a>);

impl ReadGuard<'_> {
    /// The page that this guard holds.
    pub fn id(&self) -> PageId {
        self.0.descriptor.page().expect("a guarded frame holds a page")
    }
}

impl<'a> WriteGuard<'a> {
    /// Lets other readers in, with no moment at which a writer could come between.
    pub fn downgrade(mut self) -> ReadGuard<'a> {
        self.0.downgrade();
        ReadGuard(self.0)
    }
}

impl WriteGuard<'_> {
    /// The page that this guard holds.
    pub fn id(&self) -> PageId {
        self.0.descriptor.page().expect("a guarded frame holds a page")
    }
}

impl Deref for ReadGuard<'_> {
    type Target = Page;

    #[inline]
    fn deref(&self) -> &Page {
        self.0.page()
    }
}

impl Deref for WriteGuard<'_> {
    type Target = Page;

    #[inline]
    fn deref(&self) -> &Page {
        self.0.page()
    }
}

impl DerefMut for WriteGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Page {
        self.0.active.0.slot().set_changing(self.0.cell, true);
        self.0.descriptor.mark_dirty();
        self.0.page_mut()
    }
}

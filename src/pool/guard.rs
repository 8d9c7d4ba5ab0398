//! Pins, and the guards through which callers see pages.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::time::Duration;

use super::frame::Descriptor;
use super::geometry::FrameId;
use super::participant::Active;
use super::{Page, PageId};
use crate::ipc::LockMode;

/// A locked frame. It can be neither evicted, moved nor truncated (rule 1).
pub struct Pin<'a> {
    descriptor: &'a Descriptor,
    page: NonNull<Page>,
    frame: FrameId,
    mode: LockMode,
    /// Where the participant's slot shows this pin.
    cell: u8,
    /// Dropped after the lock is released.
    active: Active<'a>,
}

impl<'a> Pin<'a> {
    #[inline]
    pub fn try_new(active: &Active<'a>, frame: FrameId, mode: LockMode) -> Option<Self> {
        Self::new(active, frame, mode, |descriptor| descriptor.lock.try_lock(mode))
    }

    /// May give up before the timeout. By the time it succeeds, the frame may hold another page.
    pub fn wait(
        active: &Active<'a>,
        frame: FrameId,
        mode: LockMode,
        timeout: Duration,
    ) -> Option<Self> {
        assert!(!active.0.slot().pins(frame), "a handle may not lock one page twice");
        Self::new(active, frame, mode, |descriptor| {
            descriptor.lock.lock_or_give_up(mode, Some(timeout))
        })
    }

    #[inline]
    fn new(
        active: &Active<'a>,
        frame: FrameId,
        mode: LockMode,
        lock: impl FnOnce(&Descriptor) -> bool,
    ) -> Option<Self> {
        active.0.assert_room_for_pin();
        let window = active.window();
        let descriptor = window.descriptor(frame);
        lock(descriptor).then(|| {
            let cell = active.0.record_pin(frame);
            Self { descriptor, page: window.page(frame), frame, mode, cell, active: active.clone() }
        })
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
        assert_eq!(self.mode, LockMode::Exclusive);
        // SAFETY: the exclusive lock keeps everyone else out, and the frame backed.
        unsafe { self.page.as_mut() }
    }

    pub fn downgrade(&mut self) {
        assert_eq!(self.mode, LockMode::Exclusive);
        self.descriptor.lock.downgrade();
        self.mode = LockMode::Shared;
    }
}

impl Drop for Pin<'_> {
    #[inline]
    fn drop(&mut self) {
        self.descriptor.lock.unlock(self.mode);
        self.active.0.erase_pin(self.cell);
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
        self.0.descriptor.mark_dirty();
        self.0.page_mut()
    }
}

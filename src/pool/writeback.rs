//! Writing dirty pages out, and dropping pages that nobody wants written.

use std::iter;

use zerocopy::FromZeros;

use super::frame::Descriptor;
use super::geometry::FrameId;
use super::guard::Pin;
use super::handle::Handle;
use super::page::{Page, PageId, RUN_PAGES};
use super::participant::{Active, Participant, RECHECK};
use super::reclaim::reclaim;
use super::replacement;
use super::store::PageStore;
use super::table::{self, Partition};
use crate::ipc::LockMode;

/// [`PageStore::write`] or [`PageStore::write_uncached`].
pub type WriteFn<S> = fn(&S, PageId, &mut [Page]) -> Result<(), <S as PageStore>::Error>;

/// How many descriptors a scan reads between safe points.
const SCAN_FRAMES: u32 = 1024;

/// What became of a page that was to be written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PushOutcome {
    /// Its contents are in the run.
    Taken,
    /// It is clean, or no longer cached.
    Stored,
    /// Someone holds it exclusively, or is writing it out.
    Busy,
}

/// Copies of consecutive pages on their way to the store. Their frames are marked as being
/// written, which keeps them in place but leaves them free to be locked and changed (rule 4).
struct WriteRun<'a> {
    /// Held from the first page to the end of the write.
    active: Option<Active<'a>>,
    first: PageId,
    frames: Vec<FrameId>,
    /// Room for the longest run. The first of these hold the frames' copies.
    pages: &'a mut [Page],
}

impl<'a> WriteRun<'a> {
    fn new(pages: &'a mut [Page]) -> Self {
        Self { active: None, first: PageId { file: 0, block: 0 }, frames: Vec::new(), pages }
    }

    fn continues_with(&self, id: PageId) -> bool {
        let len = self.frames.len();
        len < self.pages.len()
            && id.file == self.first.file
            && id.block.checked_sub(self.first.block) == Some(len as u32)
    }

    /// Never waits, because others may be waiting for the pages that are already in the run.
    fn try_push(&mut self, active: &Active<'a>, id: PageId, frame: FrameId) -> PushOutcome {
        match Pin::try_new(active, frame, LockMode::Shared) {
            Some(pin) => self.push(active, id, &pin),
            None => PushOutcome::Busy,
        }
    }

    fn push(&mut self, active: &Active<'a>, id: PageId, pin: &Pin<'_>) -> PushOutcome {
        // A frame that has lost its page may have lost it to a move, so that means look again.
        if !pin.descriptor().holds(id) {
            return PushOutcome::Busy;
        }
        if !pin.descriptor().begin_write(active.0.index()) {
            return if pin.descriptor().io().is_stored() {
                PushOutcome::Stored
            } else {
                PushOutcome::Busy
            };
        }
        if self.frames.is_empty() {
            (self.active, self.first) = (Some(active.clone()), id);
        }
        // Cloning a page would copy it twice, by way of the stack.
        self.pages[self.frames.len()].0.copy_from_slice(&pin.page().0);
        self.frames.push(pin.frame());
        PushOutcome::Taken
    }

    fn submit<E>(&mut self, write: impl Fn(PageId, &mut [Page]) -> Result<(), E>) -> Result<(), E> {
        if !self.frames.is_empty() {
            write(self.first, &mut self.pages[..self.frames.len()])?;
            self.finish(true);
        }
        Ok(())
    }

    fn finish(&mut self, written: bool) {
        let Some(active) = self.active.take() else { return };
        if written {
            active.0.slot().writes.add(self.frames.len() as u64);
        }
        self.frames.drain(..).for_each(|frame| active.descriptor(frame).end_write(written));
        active.0.control().write_ended.0.notify_all();
    }
}

impl Drop for WriteRun<'_> {
    /// After an error the pages are dirty again (rule 5).
    fn drop(&mut self) {
        self.finish(false);
    }
}

pub fn room_for_runs(pages: usize) -> Vec<Page> {
    iter::repeat_with(Page::new_zeroed).take(pages.min(RUN_PAGES)).collect()
}

impl Participant {
    /// Reads every frame, from high to low. A page that is cached throughout is seen at least once,
    /// even if a shrink moves it (rule 8). What `read` finds goes to `visit` while parked, so that
    /// no caller's code runs between a safe point and the use of a frame number.
    pub(super) fn scan<T>(
        &self,
        read: impl Fn(FrameId, &Descriptor) -> Option<T>,
        mut visit: impl FnMut(T),
    ) {
        assert_eq!(self.pins_held(), 0, "a scan of the pool is made without guards");
        let (mut end, mut found) = (u32::MAX, Vec::new());
        while end > 0 {
            let active = self.enter();
            end = end.min(active.layout().live.0);
            let start = end.saturating_sub(SCAN_FRAMES);
            found.extend(
                (start..end)
                    .rev()
                    .map(FrameId)
                    .filter_map(|frame| read(frame, active.descriptor(frame))),
            );
            drop(active);
            found.drain(..).for_each(&mut visit);
            end = start;
        }
    }
}

impl<S: PageStore> Handle<S> {
    /// Writes out every page that is dirty at the call, in sorted runs. Syncing the store is left
    /// to the caller. The handle must hold no guard.
    pub fn flush(&self) -> Result<(), S::Error> {
        self.flush_with(|_| true, |_, _| {})
    }

    /// [`flush`](Self::flush), for the pages that are `wanted`. Between runs it calls `pace` with
    /// the pages done and the total; the handle is then parked, so `pace` may sleep.
    pub fn flush_with(
        &self,
        mut wanted: impl FnMut(PageId) -> bool,
        pace: impl FnMut(usize, usize),
    ) -> Result<(), S::Error> {
        // Page ids rather than frames, because a page may move before its turn (rule 8).
        let mut ids = Vec::new();
        let unstored = |_, descriptor: &Descriptor| {
            if descriptor.io().is_stored() { None } else { descriptor.page() }
        };
        self.me.scan(unstored, |id| ids.extend(wanted(id).then_some(id)));
        ids.sort_unstable();
        self.write_sorted(&ids, pace)
    }

    /// Writes out one page, if it is dirty. The handle must hold no guard.
    pub fn flush_page(&self, id: PageId) -> Result<(), S::Error> {
        assert_eq!(self.pins_held(), 0, "a page is flushed without guards");
        self.write_sorted(&[id], |_, _| {})
    }

    fn write_sorted(
        &self,
        ids: &[PageId],
        mut pace: impl FnMut(usize, usize),
    ) -> Result<(), S::Error> {
        let mut copies = room_for_runs(ids.len());
        let mut run = WriteRun::new(&mut copies);
        let write = |first, pages: &mut [Page]| self.store.write(first, pages);
        for (done, &id) in ids.iter().enumerate() {
            if !run.frames.is_empty() && !run.continues_with(id) {
                run.submit(write)?;
                pace(done, ids.len());
            }
            let active = self.me.enter();
            if table::find(&active, id)
                .is_some_and(|frame| run.try_push(&active, id, frame) == PushOutcome::Busy)
            {
                run.submit(write)?;
                drop(active);
                self.when_quiet(id, LockMode::Shared, |active, pin| {
                    run.push(active, id, pin) != PushOutcome::Busy
                });
            }
        }
        run.submit(write)
    }

    /// Writes out dirty pages that are about to be evicted, looking `max_pages` ahead, so that
    /// others need not. Returns how many it wrote.
    pub fn clean_ahead(&self, max_pages: usize) -> Result<usize, S::Error> {
        let active = self.me.enter();
        let upcoming = replacement::upcoming(&active, max_pages.try_into().unwrap_or(u32::MAX))
            .map(|frame| active.descriptor(frame));
        let mut ids: Vec<_> = upcoming
            .filter(|descriptor| descriptor.io().is_dirty())
            .filter_map(Descriptor::page)
            .collect();
        drop(active);
        ids.sort_unstable();
        let mut copies = room_for_runs(ids.len());
        self.write_unless_busy(ids.into_iter(), &mut copies, |first, pages| {
            self.store.write(first, pages)
        })
    }

    /// Drops pages without writing them, as when their file is deleted. Nobody may load one of
    /// them meanwhile, and the handle must hold no guard.
    pub fn discard(&self, mut unwanted: impl FnMut(PageId) -> bool) {
        let mut ids = Vec::new();
        self.me
            .scan(|_, descriptor| descriptor.page(), |id| ids.extend(unwanted(id).then_some(id)));
        ids.into_iter().for_each(|id| self.discard_page(id));
    }

    /// Drops one page without writing it. The handle must hold no guard.
    pub fn discard_page(&self, id: PageId) {
        assert_eq!(self.pins_held(), 0, "a page is discarded without guards");
        self.when_quiet(id, LockMode::Exclusive, |active, pin| {
            Partition::of(active, id).remove(id, pin);
            active.0.note_free(pin.frame());
            true
        });
    }

    /// Waits until the page can be pinned with no write in flight, and calls `act` until that
    /// returns true or the page is no longer cached.
    fn when_quiet<'a>(
        &'a self,
        id: PageId,
        mode: LockMode,
        mut act: impl FnMut(&Active<'a>, &Pin<'a>) -> bool,
    ) {
        let write_ended = &self.me.control().write_ended.0;
        loop {
            let seen = write_ended.observe();
            let active = self.me.enter();
            let Some(frame) = table::find(&active, id) else { return };
            let Some(pin) =
                Pin::wait(&active, frame, mode, RECHECK).filter(|pin| pin.descriptor().holds(id))
            else {
                continue;
            };
            if let Some(writer) = pin.descriptor().io().writer() {
                drop((pin, active));
                if !write_ended.wait(seen, Some(RECHECK)) {
                    reclaim(&self.me.core, writer);
                }
            } else if act(&active, &pin) {
                return;
            }
        }
    }

    /// Writes those of the sorted pages that can be had without waiting, and returns how many.
    pub(super) fn write_unless_busy(
        &self,
        ids: impl Iterator<Item = PageId>,
        copies: &mut [Page],
        write: impl Fn(PageId, &mut [Page]) -> Result<(), S::Error>,
    ) -> Result<usize, S::Error> {
        let (mut run, mut written, mut ids) = (WriteRun::new(copies), 0, ids.peekable());
        while let Some(id) = ids.next() {
            if !run.continues_with(id) {
                run.submit(&write)?;
            }
            let active = self.me.enter();
            if let Some(&next) = ids.peek() {
                table::expect(&active, next);
            }
            let attempt = table::probe(&active, id).map(|frame| run.try_push(&active, id, frame));
            written += usize::from(attempt == Some(PushOutcome::Taken));
        }
        run.submit(&write)?;
        Ok(written)
    }

    /// Writes a page that is about to be evicted, and returns whether it was dirty. The caller's
    /// exclusive pin keeps it marked dirty until it is gone, so a flush will wait for this write.
    pub(super) fn write_victim(
        &self,
        pin: &Pin<'_>,
        id: PageId,
        write: WriteFn<S>,
    ) -> Result<bool, S::Error> {
        let dirty = pin.descriptor().io().is_dirty();
        if dirty {
            write(&self.store, id, &mut [pin.page().clone()])?;
            self.me.slot().writes.add(1);
        }
        Ok(dirty)
    }
}

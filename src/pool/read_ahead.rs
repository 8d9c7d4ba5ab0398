//! Bringing pages in before they are asked for.

use super::handle::{FrameAssignment, Handle};
use super::loading::Loading;
use super::page::{Access, PageId, RUN_PAGES};
use super::participant::Active;
use super::store::PageStore;
use super::table;

/// A run takes at most one frame in so many, so that a dozen scans' runs fit in the probation ring
/// and none is evicted before it is used.
const FRAMES_PER_RUN_PAGE: u32 = 128;

/// The load is taken to want a whole run once this many of its pages are cached.
const READ_AROUND_PAGES: usize = RUN_PAGES / 4;

impl<S: PageStore> Handle<S> {
    /// Loads consecutive pages that are about to be used in order. Those that are not cached come in
    /// as few [runs](PageStore::read_run) as possible.
    ///
    /// It takes at most 32 of the `blocks`, and fewer in a small pool, and returns how many. Call it
    /// again when the scan gets beyond those. It waits for no page, and reports no error: a page that
    /// could not be read is tried again when it is used. That use counts as the miss, and not as a hit.
    ///
    /// ```
    /// # use elasticbuf::pool::{Access, Handle, PageId, PageStore};
    /// # fn scan<S: PageStore>(handle: &Handle<S>, file: u32, blocks: u32) -> Result<(), S::Error> {
    /// let mut covered = 0;
    /// for block in 0..blocks {
    ///     let id = PageId { file, block };
    ///     if block == covered {
    ///         covered += handle.read_ahead(id, blocks - block, Access::Bulk);
    ///     }
    ///     let page = handle.read_with(id, Access::Bulk)?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn read_ahead(&self, first: PageId, blocks: u32, access: Access) -> u32 {
        let active = self.enter_for(first);
        let longest = (active.layout().allocatable.0 / FRAMES_PER_RUN_PAGE).min(RUN_PAGES as u32);
        let blocks = blocks.min(longest.max(1));
        if blocks < 2 {
            return blocks;
        }
        let mut run = Vec::new();
        for id in consecutive(first, blocks) {
            let is_missing = table::probe(&active, id).is_none();
            match is_missing.then(|| self.assign_frame(&active, id, access)) {
                Some(Ok(FrameAssignment::Made(pin))) => run.push(Loading::new(&active, id, pin)),
                Some(Ok(FrameAssignment::NoFrame) | Err(_)) => break,
                Some(Ok(FrameAssignment::AlreadyCached)) | None => self.read_run(&mut run),
            }
        }
        self.read_run(&mut run);
        blocks
    }

    /// For a miss. A pool that was too small has gaps all over its working set, and after a grow the load
    /// would find them one miss at a time. So while the new frames last, this loads the rest of a run that
    /// is in use. Returns whether it tried.
    pub(super) fn read_around(&self, active: &Active<'_>, id: PageId) -> bool {
        let (hands, run) = (&self.me.control().hands, RUN_PAGES as u32);
        // Pages that nobody has asked for must not make those that are needed wait for memory.
        let layout = active.layout();
        let reserve = if layout.size > layout.live { self.me.core.backing_step.0 / 2 } else { 0 };
        if hands.free_frames(layout.allocatable).0 < reserve + run || !hands.have_turned() {
            return false;
        }
        let first = PageId { block: id.block - id.block % run, ..id };
        let blocks = self.store.blocks_to_read_around(id.file).saturating_sub(first.block).min(run);
        let cached = consecutive(first, blocks).filter(|&id| table::probe(active, id).is_some());
        let is_wanted = id.block - first.block < blocks && cached.count() >= READ_AROUND_PAGES;
        if is_wanted {
            let missing =
                consecutive(first, blocks).filter(|&id| table::probe(active, id).is_none());
            let run = missing.filter_map(|id| match self.assign_free_frame(active, id) {
                FrameAssignment::Made(pin) => Some(Loading::new(active, id, pin)),
                FrameAssignment::AlreadyCached | FrameAssignment::NoFrame => None,
            });
            self.read_sparse_run(run.collect());
        }
        is_wanted
    }

    /// The pages are in order, and within [`RUN_PAGES`] of the first.
    fn read_sparse_run(&self, mut run: Vec<Loading<'_, '_>>) {
        let Some(first) = run.first().map(|loading| loading.id) else { return };
        let mut pages = Vec::with_capacity(RUN_PAGES);
        for loading in &mut run {
            pages.resize_with((loading.id.block - first.block) as usize, || None);
            pages.push(Some(loading.page_mut()));
        }
        if self.store.read_sparse_run(first, &mut pages).is_ok() {
            run.into_iter().for_each(|loading| loading.finish().descriptor().mark_unused());
        }
    }

    fn read_run(&self, run: &mut Vec<Loading<'_, '_>>) {
        let Some(first) = run.first().map(|loading| loading.id) else { return };
        let mut pages: Vec<_> = run.iter_mut().map(Loading::page_mut).collect();
        if self.store.read_run(first, &mut pages).is_ok() {
            run.drain(..).for_each(|loading| loading.finish().descriptor().mark_unused());
        }
        run.clear();
    }

    /// [Tells the store](PageStore::prefetch) which of these pages are not cached, so that it can start
    /// on them. It takes no frame and does not wait.
    pub fn prefetch(&self, first: PageId, blocks: u32) {
        let is_missing = |id: &PageId| table::probe(&self.me.enter(), *id).is_none();
        let mut ids = consecutive(first, blocks);
        while let Some(start) = ids.find(is_missing) {
            self.store.prefetch(start, 1 + ids.by_ref().take_while(is_missing).count() as u32);
        }
    }
}

fn consecutive(first: PageId, blocks: u32) -> impl Iterator<Item = PageId> {
    (first.block..first.block.saturating_add(blocks)).map(move |block| PageId { block, ..first })
}

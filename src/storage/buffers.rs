//! The buffer manager: the pool as the layers above use it. It logs every change to a page, and
//! creates, extends and removes the files that pages belong to.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::edit::{self, PageEdit, PageOp};
use super::files::{FileId, FileTable, offset_of};
use super::page::{PageLayout, PageType};
use super::store::PageFiles;
use super::wakeups::{Duty, Wakeups};
use super::wal::{RecordKind, Wal};
use super::xid::Xid;
use crate::error::{Error, Result};
use crate::pool::{Access, Handle, Page, PageId, WriteGuard};

/// Called in long loops and lock waits, which stop with its error.
pub type InterruptCheck = Rc<dyn Fn() -> Result<()>>;

/// The most disk space that is set aside ahead of need, in blocks.
const MAX_RESERVATION: u32 = 1024;

/// Wherever a method takes an `xid`, that is the transaction which its WAL records name.
pub struct BufferManager {
    pool: Handle<PageFiles>,
    files: Arc<FileTable>,
    wal: Rc<Wal>,
    wakeups: Wakeups,
    interrupts: InterruptCheck,
    /// The pool's count of dirty evictions when the background writer was last woken.
    reported_evictions: Cell<u64>,
}

impl BufferManager {
    pub(super) fn new(
        pool: Handle<PageFiles>,
        files: &Arc<FileTable>,
        wal: &Rc<Wal>,
        wakeups: &Wakeups,
        interrupts: &InterruptCheck,
    ) -> Self {
        Self {
            pool,
            files: Arc::clone(files),
            wal: Rc::clone(wal),
            wakeups: wakeups.clone(),
            interrupts: Rc::clone(interrupts),
            reported_evictions: Cell::new(0),
        }
    }

    #[inline]
    pub(super) fn pool(&self) -> &Handle<PageFiles> {
        &self.pool
    }

    #[inline]
    pub(super) fn files(&self) -> &FileTable {
        &self.files
    }

    pub(super) fn wal(&self) -> &Wal {
        &self.wal
    }

    /// For loops over pages. The caller holds no page.
    pub(super) fn check_interrupts(&self) -> Result<()> {
        self.report_dirty_evictions();
        (self.interrupts)()
    }

    /// Wakes the background writer if this process has had to write a page in order to read one.
    pub(super) fn report_dirty_evictions(&self) {
        let evictions = self.pool.dirty_evictions();
        if self.reported_evictions.replace(evictions) != evictions {
            self.wakeups.wake(Duty::Writer);
        }
    }

    /// Called before work that writes WAL, with no page held. See [`Wal::ensure_space`].
    #[inline]
    pub(super) fn ensure_wal_space(&self) -> Result<()> {
        self.wal.ensure_space(&*self.interrupts)
    }

    pub(super) fn damaged(&self, id: PageId, how: impl Display) -> Error {
        self.files.damaged(id, how)
    }

    /// Changes a page, and logs the change.
    pub(super) fn edit(&self, xid: Xid, page: &mut WriteGuard<'_>, ops: &[PageOp<'_>]) {
        self.edit_together(xid, &mut [PageEdit { page, ops }]);
    }

    /// Changes pages and logs that in one record, so that recovery redoes all of it or none.
    pub(super) fn edit_together(&self, xid: Xid, edits: &mut [PageEdit<'_, '_>]) {
        // The pages become dirty before the record exists, so a checkpoint whose redo point lies
        // after the record is sure to write them.
        for edit in edits.iter_mut() {
            for op in edit.ops {
                op.apply(edit.page).expect("the caller has checked that the change fits");
            }
        }
        let end = self.wal.insert_edits(xid, |redo, record| {
            edits.iter().for_each(|edit| edit.encode(redo, record));
        });
        for edit in edits {
            edit.page.set_lsn(end);
        }
    }

    /// Writes consecutive pages straight to a file that no other process can see. They are logged
    /// only for a copy's sake, so they keep an LSN of zero and do not wait for a flush.
    pub(super) fn write_unbuffered(
        &self,
        xid: Xid,
        first: PageId,
        pages: &mut [Page],
    ) -> Result<()> {
        self.pool.store().write_pages(first, pages)?;
        if self.wal.logs_whole_files() {
            self.ensure_wal_space()?;
            for (page, block) in pages.iter().zip(first.block..) {
                let id = PageId { block, ..first };
                self.wal.insert_edits(xid, |_, record| edit::encode_image(id, page, record));
            }
        }
        Ok(())
    }

    /// Sets disk space aside for the first `blocks` pages of a file.
    pub(super) fn reserve(&self, file: FileId, blocks: u32) -> Result<()> {
        let state = self.files.state(file);
        let from = state.reserved.load(Relaxed).max(state.blocks.load(Relaxed));
        if from < blocks {
            self.pool.store().open(file)?.reserve(offset_of(from), offset_of(blocks - from))?;
            state.reserved.fetch_max(blocks, Relaxed);
        }
        Ok(())
    }

    /// Adds page `id` to a file that ends just before it, unless another process was quicker, and
    /// locks it.
    ///
    /// Its disk space is taken now. A dirty page that a full disk has no room for would fail every
    /// checkpoint, and every reader that tried to evict it.
    ///
    /// The page is logged before the file counts it, and so before the next one is. Neither a
    /// checkpoint nor recovery can then leave a hole, and a page of zeroes is known to be damage.
    pub(super) fn extend(
        &self,
        xid: Xid,
        id: PageId,
        page_type: PageType,
        access: Access,
    ) -> Result<WriteGuard<'_>> {
        let (file, block) = (FileId::of(id), id.block);
        self.files.check_size_limit(file, block + 1)?;
        let (state, mut page) = (self.files.state(file), self.pool.write_with(id, access)?);
        if state.blocks.load(SeqCst) == block {
            if block >= state.reserved.load(Relaxed) {
                // Near a full disk, the page may still fit without those ahead of it.
                let ahead = (block / 8).clamp(1, MAX_RESERVATION);
                self.reserve(file, block + ahead).or_else(|_| self.reserve(file, block + 1))?;
            }
            self.edit(xid, &mut page, &[PageOp::Format { page_type, level: 0 }]);
            state.blocks.store(block + 1, SeqCst);
        }
        Ok(page)
    }

    /// Locks a page of the commit log or of a side file, and first adds any pages that the file
    /// lacks up to there.
    pub(super) fn write_plain_page(&self, xid: Xid, id: PageId) -> Result<WriteGuard<'_>> {
        for block in self.files.blocks(FileId::of(id))..=id.block {
            self.extend(xid, PageId { block, ..id }, PageType::Plain, Access::Normal)?;
        }
        self.pool.write(id)
    }

    /// Gives back the disk space after the end of a file. A checkpoint calls this when it has
    /// finished, with the count of dropped pages from before it began. If vacuum has dropped more
    /// since, the control file or the WAL may still name them, and nothing is done.
    pub(super) fn truncate(&self, file: FileId, dropped_pages: u64) -> Result<()> {
        let Some(state) = self.files.find(file) else { return Ok(()) };
        let blocks = state.blocks.load(SeqCst);
        // Whoever changes the size holds this page.
        let _next = self.pool.write(file.page(blocks))?;
        if state.blocks.load(SeqCst) != blocks || state.dropped_pages.load(SeqCst) != dropped_pages
        {
            return Ok(());
        }
        let open = self.pool.store().open(file)?;
        if open.size()? > offset_of(blocks) {
            open.resize(offset_of(blocks))?;
            state.reserved.fetch_min(blocks, Relaxed);
        }
        // The table may have been dropped meanwhile, and its entry given to another file.
        let _ = state.dropped_pages.compare_exchange(dropped_pages, 0, SeqCst, SeqCst);
        Ok(())
    }

    /// Makes the empty file for an id that has just been allocated.
    pub(super) fn create_file(&self, xid: Xid, file: FileId) -> Result<()> {
        self.files.create(file)?;
        self.log_file(RecordKind::CreateFile, xid, file);
        Ok(())
    }

    /// Removes files that no transaction can reach. What cannot be removed now goes at the next
    /// start.
    pub(super) fn remove_files(&self, files: &[FileId]) {
        files.iter().for_each(|&file| self.log_file(RecordKind::RemoveFile, Xid::NONE, file));
        self.unlink_files(files);
    }

    /// Like [`remove_files`](Self::remove_files), without a WAL record.
    pub(super) fn unlink_files(&self, files: &[FileId]) {
        if !files.is_empty() {
            let mut sorted = files.to_vec();
            sorted.sort_unstable();
            self.pool.discard(|id| sorted.binary_search(&FileId::of(id)).is_ok());
            files.iter().for_each(|&file| self.pool.store().close(file));
            self.files.remove(files);
        }
    }

    /// Crash recovery finds the files as they were left, so only a copy of the directory
    /// needs these records.
    fn log_file(&self, kind: RecordKind, xid: Xid, file: FileId) {
        if self.wal.logs_whole_files() {
            self.wal.insert(kind, xid, &file.0.to_le_bytes());
        }
    }

    /// In bytes. Zero if the file is gone.
    pub fn file_size(&self, file: FileId) -> u64 {
        self.files.find(file).map_or(0, |state| offset_of(state.blocks.load(Acquire)))
    }

    /// Reads a file of a locked table into the pool, and counts its pages.
    pub fn prewarm(&self, file: FileId) -> Result<u64> {
        let blocks = self.files.blocks(file);
        self.prewarm_blocks(file, 0..blocks).map(|()| blocks.into())
    }

    pub(super) fn prewarm_blocks(&self, file: FileId, blocks: Range<u32>) -> Result<()> {
        let mut covered = blocks.start;
        blocks.clone().try_for_each(|block| {
            if block == covered {
                self.check_interrupts()?;
                covered +=
                    self.pool.read_ahead(file.page(block), blocks.end - block, Access::Normal);
            }
            self.pool.read(file.page(block)).map(drop)
        })
    }
}

impl BufferManager {
    /// Called as a transaction ends.
    pub(super) fn publish_hits_if_due(&self) {
        self.pool().store().hits.publish_if_due(self.files());
    }

    pub fn publish_hits(&self) {
        self.pool().store().hits.publish(self.files());
    }

    pub fn reads_and_hits(&self, file: FileId) -> [u64; 2] {
        self.publish_hits();
        let counts = self.files().find(file).map(|state| [&state.io.reads, &state.io.hits]);
        counts.map_or([0; 2], |counts| counts.map(|count| count.load(Relaxed)))
    }

    pub fn reset_io_counts(&self) {
        self.publish_hits();
        self.files().iter().for_each(|(_, state)| state.io.reset());
    }
}

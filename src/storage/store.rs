//! The page store under the pool: table files, checksums, and the rule that the WAL goes first.

use std::cell::RefCell;
use std::io::IoSliceMut;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::disk::File;
use super::files::{FileId, FileTable, offset_of};
use super::io_counts::PendingHits;
use super::page::{self, PageLayout};
use super::wal::Wal;
use crate::error::{Error, Result};
use crate::pool::{PAGE_SIZE, Page, PageId, PageStore};

const MAX_OPEN_FILES: usize = 64;
/// Well under the kernel's limit on the parts of one write.
const MAX_PAGES_PER_WRITE: usize = 256;

/// One process's open files.
pub struct PageFiles {
    files: Arc<FileTable>,
    wal: Rc<Wal>,
    /// Oldest first.
    open: RefCell<Vec<(FileId, Rc<File>)>>,
    /// The file of the last uncached write.
    uncached: RefCell<Option<(FileId, File)>>,
    /// Where a sparse run's other pages go. It is empty until the process reads around a miss.
    unwanted: RefCell<Vec<Page>>,
    pub(super) hits: PendingHits,
}

impl PageFiles {
    pub(super) fn new(files: &Arc<FileTable>, wal: &Rc<Wal>) -> Self {
        Self {
            files: Arc::clone(files),
            wal: Rc::clone(wal),
            open: RefCell::default(),
            uncached: RefCell::default(),
            unwanted: RefCell::default(),
            hits: PendingHits::default(),
        }
    }

    pub(super) fn open(&self, file: FileId) -> Result<Rc<File>> {
        let mut open = self.open.borrow_mut();
        if let Some((_, found)) = open.iter().rfind(|(id, _)| *id == file) {
            return Ok(Rc::clone(found));
        }
        open.retain(|&(id, _)| self.files.find(id).is_some());
        if open.len() == MAX_OPEN_FILES {
            open.remove(0);
        }
        let opened = Rc::new(self.files.open(file)?);
        open.push((file, Rc::clone(&opened)));
        Ok(opened)
    }

    pub(super) fn close(&self, file: FileId) {
        self.open.borrow_mut().retain(|&(id, _)| id != file);
    }

    /// Writes consecutive pages whose WAL, if they have any, is durable.
    pub(super) fn write_pages(&self, first: PageId, pages: &mut [Page]) -> Result<()> {
        self.write_to(&*self.open(FileId::of(first))?, first, pages)
    }

    /// For a page of which `length` bytes have been read.
    fn verify(&self, id: PageId, page: &mut Page, length: usize) -> Result<()> {
        let file = FileId::of(id);
        self.files.state(file).io.count_read();
        page.0[length..].fill(0);
        if length == 0 || !page::is_intact(page, id) {
            if page.0 != [0; PAGE_SIZE] {
                return Err(self.files.damaged(id, "its checksum does not match"));
            }
            // A later block may simply not have been written yet.
            if id.block < self.files.state(file).synced_blocks(file) {
                return Err(self.files.damaged(id, "it has been wiped"));
            }
        }
        if page.lsn() > self.wal.flushed() {
            return Err(self.files.damaged(id, "it is newer than the end of the WAL"));
        }
        Ok(())
    }

    /// For consecutive pages, of which `length` bytes have been read.
    fn verify_run<'a>(
        &self,
        first: PageId,
        pages: impl Iterator<Item = Option<&'a mut Page>>,
        length: usize,
    ) -> Result<()> {
        pages.enumerate().try_for_each(|(index, page)| {
            let id = PageId { block: first.block + index as u32, ..first };
            match page {
                None => Ok(()),
                Some(page) if (index + 1) * PAGE_SIZE <= length => self.verify(id, page, PAGE_SIZE),
                // The kernel may stop short of the end of the file, as it does before a bad sector.
                Some(page) => self.read(id, page),
            }
        })
    }

    fn flush_wal_for(&self, pages: &[Page]) {
        self.wal.flush(pages.iter().map(PageLayout::lsn).max().unwrap_or_default());
    }

    fn write_to(&self, file: &File, first: PageId, pages: &mut [Page]) -> Result<()> {
        for (page, block) in pages.iter_mut().zip(first.block..) {
            page::seal(page, PageId { block, ..first });
        }
        let mut block = first.block;
        for run in pages.chunks(MAX_PAGES_PER_WRITE) {
            let parts: Vec<&[u8]> = run.iter().map(|page| &page.0[..]).collect();
            file.write(&parts, offset_of(block))?;
            block += run.len() as u32;
        }
        self.files.state(FileId::of(first)).unsynced.store(true, SeqCst);
        Ok(())
    }
}

impl PageStore for PageFiles {
    type Error = Error;

    #[inline]
    fn note_hit(&self, id: PageId) {
        self.hits.count(FileId::of(id), &self.files);
    }

    fn read(&self, id: PageId, page: &mut Page) -> Result<()> {
        let length = self.open(FileId::of(id))?.read(&mut page.0, offset_of(id.block))?;
        self.verify(id, page, length)
    }

    fn read_run(&self, first: PageId, pages: &mut [&mut Page]) -> Result<()> {
        let mut parts: Vec<_> = pages.iter_mut().map(|page| IoSliceMut::new(&mut page.0)).collect();
        let length =
            self.open(FileId::of(first))?.read_parts(&mut parts, offset_of(first.block))?;
        self.verify_run(first, pages.iter_mut().map(|page| Some(&mut **page)), length)
    }

    /// A read of 32 pages costs the kernel about as much as two reads of one.
    fn read_sparse_run(&self, first: PageId, pages: &mut [Option<&mut Page>]) -> Result<()> {
        // Each needs a place of its own, because some file systems check or decrypt it there.
        let mut unwanted = self.unwanted.borrow_mut();
        let count = pages.iter().filter(|page| page.is_none()).count().max(unwanted.len());
        unwanted.resize_with(count, Page::default);
        let mut unwanted = unwanted.iter_mut();
        let places =
            pages.iter_mut().filter_map(|page| page.as_deref_mut().or_else(|| unwanted.next()));
        let mut parts: Vec<_> = places.map(|page| IoSliceMut::new(&mut page.0)).collect();
        let length =
            self.open(FileId::of(first))?.read_parts(&mut parts, offset_of(first.block))?;
        self.verify_run(first, pages.iter_mut().map(|page| page.as_deref_mut()), length)
    }

    fn prefetch(&self, first: PageId, blocks: u32) {
        if !self.files.is_direct()
            && let Ok(file) = self.open(FileId::of(first))
        {
            file.start_read(offset_of(first.block), offset_of(blocks));
        }
    }

    /// Without direct I/O the kernel's cache serves most misses. During replay, a page cannot yet be
    /// checked against the end of the WAL.
    fn blocks_to_read_around(&self, file: u32) -> u32 {
        if !self.files.is_direct() || !self.wal.has_resumed() {
            return 0;
        }
        self.files.find(FileId(file)).map_or(0, |state| state.blocks.load(SeqCst))
    }

    fn write(&self, first: PageId, pages: &mut [Page]) -> Result<()> {
        self.flush_wal_for(pages);
        self.write_pages(first, pages)
    }

    fn write_uncached(&self, first: PageId, pages: &mut [Page]) -> Result<()> {
        self.flush_wal_for(pages);
        let id = FileId::of(first);
        let file = match self.uncached.take() {
            Some((last, file)) if last == id => file,
            _ => self.files.open_uncached(id)?,
        };
        self.write_to(&file, first, pages)?;
        self.uncached.replace(Some((id, file)));
        Ok(())
    }
}

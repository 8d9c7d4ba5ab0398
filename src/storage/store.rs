//! The page store under the pool: table files, checksums, and the rule that the WAL goes first.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::disk::{File, Open};
use super::files::{name_of, offset_of};
use super::page::{self, Slotted};
use super::wal::{Lsn, OpenSegment};
use super::{Duty, Engine};
use crate::error::{Error, Result, SqlState};
use crate::pool::{PAGE_SIZE, Page, PageId, PageStore};

const MAX_OPEN_FILES: usize = 64;
/// Well under the kernel's limit on the parts of one write.
const MAX_PAGES_PER_WRITE: usize = 256;

/// One process's open files.
pub struct PageFiles {
    engine: Arc<Engine>,
    /// Oldest first.
    open: RefCell<Vec<(u32, Rc<File>)>>,
    segment: RefCell<Option<OpenSegment>>,
}

impl PageFiles {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, open: RefCell::default(), segment: RefCell::default() }
    }

    pub(super) fn path_of(&self, file: u32) -> PathBuf {
        self.engine.dirs.tables.path_of(&name_of(file))
    }

    pub(super) fn open(&self, file: u32) -> Result<Rc<File>> {
        let mut open = self.open.borrow_mut();
        if let Some((_, found)) = open.iter().rfind(|(id, _)| *id == file) {
            return Ok(Rc::clone(found));
        }
        open.retain(|&(id, _)| self.engine.files.find(id).is_some());
        if open.len() == MAX_OPEN_FILES {
            open.remove(0);
        }
        let how = if self.engine.direct_io { Open::Direct } else { Open::Existing };
        let opened = Rc::new(self.engine.dirs.tables.open(&name_of(file), how)?);
        open.push((file, Rc::clone(&opened)));
        Ok(opened)
    }

    pub(super) fn close(&self, file: u32) {
        self.open.borrow_mut().retain(|&(id, _)| id != file);
    }

    /// Returns once the WAL is durable up to `lsn`.
    pub(super) fn flush_wal(&self, lsn: Lsn) {
        self.engine.flush_wal(lsn, &mut self.segment.borrow_mut());
    }

    /// Writes consecutive pages whose WAL, if they have any, is durable.
    pub(super) fn write_pages(&self, first: PageId, pages: &mut [Page]) -> Result<()> {
        let file = self.open(first.file)?;
        for (page, block) in pages.iter_mut().zip(first.block..) {
            page::seal(page, PageId { block, ..first });
        }
        let mut block = first.block;
        for run in pages.chunks(MAX_PAGES_PER_WRITE) {
            let parts: Vec<&[u8]> = run.iter().map(|page| &page.0[..]).collect();
            file.write(&parts, offset_of(block))?;
            block += run.len() as u32;
        }
        self.engine.files.state(first.file).unsynced.store(true, SeqCst);
        Ok(())
    }

    #[cold]
    pub(super) fn damaged(&self, id: PageId, how: impl Display) -> Error {
        let path = self.path_of(id.file);
        let message =
            format!("block {} of file \"{}\" is damaged: {how}", id.block, path.display());
        Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore the data directory from a backup, or drop the table.")
    }
}

impl PageStore for PageFiles {
    type Error = Error;

    fn read(&self, id: PageId, page: &mut Page) -> Result<()> {
        let length = self.open(id.file)?.read(&mut page.0, offset_of(id.block))?;
        page.0[length..].fill(0);
        if length == 0 || !page::is_intact(page, id) {
            if page.0 != [0; PAGE_SIZE] {
                return Err(self.damaged(id, "its checksum does not match"));
            }
            // A later block may simply not have been written yet.
            if id.block < self.engine.files.state(id.file).synced_blocks(id.file) {
                return Err(self.damaged(id, "it has been wiped"));
            }
        }
        if page.lsn() > self.engine.wal.flushed() {
            return Err(self.damaged(id, "it is newer than the end of the WAL"));
        }
        Ok(())
    }

    fn write(&self, first: PageId, pages: &mut [Page]) -> Result<()> {
        self.flush_wal(pages.iter().map(Slotted::lsn).max().unwrap_or_default());
        self.write_pages(first, pages)
    }
}

impl super::Session {
    /// Wakes the background writer if this process has had to write a page in order to read one.
    pub(super) fn report_dirty_evictions(&self) {
        let evictions = self.pool.dirty_evictions();
        if self.schedule.dirty_evictions.replace(evictions) != evictions {
            self.engine.wake(Duty::Writer);
        }
    }
}

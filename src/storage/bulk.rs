//! Loading many rows.
//!
//! Pages for a file that the transaction itself created bypass both the pool and the WAL. Nobody
//! else can see that file, it is synced before the commit, and a crash before then removes it.
//! While the WAL is archived it gets their images all the same, for a copy that rolls forward.

use std::rc::Rc;
use std::slice;
use std::sync::atomic::Ordering::Release;

use super::files::offset_of;
use super::heap::{has_room, tuple};
use super::page::{self, Kind, Slotted};
use super::{Session, Table};
use crate::error::Result;
use crate::pool::{Access, Page, PageId};

const BATCH_PAGES: usize = 64;

/// Adds finished pages to a file that this transaction created.
pub struct Appender {
    file: u32,
    batch: Vec<Page>,
}

impl Appender {
    pub fn new(session: &Session, file: u32) -> Self {
        let mut unlogged = session.txn.unlogged.borrow_mut();
        if !unlogged.contains(&file) {
            unlogged.push(file);
        }
        Self { file, batch: Vec::new() }
    }

    /// Returns the page's block, provided that nothing else extends the file before the next flush.
    pub fn push(&mut self, session: &Session, page: &Page) -> Result<u32> {
        if self.batch.len() == BATCH_PAGES {
            self.flush(session)?;
        }
        self.batch.extend_from_slice(slice::from_ref(page));
        Ok(session.engine.files.blocks(self.file) + self.batch.len() as u32 - 1)
    }

    pub fn flush(&mut self, session: &Session) -> Result<()> {
        let (file, count) = (self.file, self.batch.len() as u32);
        let block = session.engine.files.blocks(file);
        session.check_file_limit(file, block + count)?;
        write(session, PageId { file, block }, &mut self.batch)?;
        session.engine.files.state(file).blocks.store(block + count, Release);
        self.batch.clear();
        if session.engine.fsync() && count as usize == BATCH_PAGES {
            session.store().open(file)?.start_writeback(offset_of(block), offset_of(count));
        }
        session.check_interrupts()
    }

    /// Replaces a page that has been flushed and never read.
    pub fn overwrite(&self, session: &Session, block: u32, page: &mut Page) -> Result<()> {
        write(session, PageId { file: self.file, block }, slice::from_mut(page))
    }
}

/// The pages keep an LSN of zero and do not wait for their records, which a crash does not need.
fn write(session: &Session, first: PageId, pages: &mut [Page]) -> Result<()> {
    if session.engine.archiving {
        for (page, block) in pages.iter().zip(first.block..) {
            session.log_image(PageId { block, ..first }, page);
        }
    }
    session.store().write_pages(first, pages)
}

/// Rows on their way into a table. They are all there after [`Session::finish_load`].
pub struct Loader {
    table: Rc<Table>,
    tuple: Vec<u8>,
    /// For a new table without indexes: the page being filled, and where full ones go.
    direct: Option<(Box<Page>, Appender)>,
}

impl Session {
    pub fn loader(&self, table: &Rc<Table>) -> Loader {
        let is_new = self.txn.created.borrow().contains(&table.file);
        let direct = (is_new && table.indexes.is_empty())
            .then(|| (Box::new(page::formatted(Kind::Heap, 0)), Appender::new(self, table.file)));
        Loader { table: Rc::clone(table), tuple: Vec::new(), direct }
    }

    pub fn load<'a>(
        &self,
        loader: &mut Loader,
        fields: impl IntoIterator<Item = Option<&'a [u8]>>,
    ) -> Result<()> {
        tuple::build(self.author()?, fields, &mut loader.tuple)?;
        let Some((page, appender)) = &mut loader.direct else {
            return self.insert_tuple(&loader.table, &loader.tuple, Access::Bulk).map(drop);
        };
        if !has_room(page, loader.tuple.len()) {
            appender.push(self, page)?;
            page.format(Kind::Heap, 0);
        }
        page.put_item(page.slot_count(), &loader.tuple).expect("there is room");
        Ok(())
    }

    pub fn finish_load(&self, loader: Loader) -> Result<()> {
        match loader.direct {
            Some((page, mut appender)) if page.slot_count() > 0 => {
                appender.push(self, &page)?;
                appender.flush(self)
            }
            _ => Ok(()),
        }
    }
}

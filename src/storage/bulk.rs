//! Loading many rows.
//!
//! Pages for a file that the transaction itself created bypass both the pool and the WAL. Nobody
//! else can see that file, it is synced before the commit, and a crash before then removes it.
//! While the WAL is archived or a backup runs, it gets their images all the same.

use std::slice;
use std::sync::atomic::Ordering::Release;

use super::files::{FileId, offset_of};
use super::heap::{has_room, reserve_map, tuple};
use super::page::{self, PageLayout, PageType};
use super::{Table, Transaction};
use crate::error::Result;
use crate::pool::Page;

const BATCH_PAGES: usize = 64;

/// Adds finished pages to a file that the transaction created.
pub struct Appender {
    file: FileId,
    batch: Vec<Page>,
}

impl Appender {
    pub fn new(txn: &Transaction, file: FileId) -> Self {
        txn.sync_at_commit(file);
        Self { file, batch: Vec::new() }
    }

    /// Returns the page's block, provided that nothing else extends the file before the next flush.
    pub fn push(&mut self, txn: &Transaction, page: &Page) -> Result<u32> {
        if self.batch.len() == BATCH_PAGES {
            self.flush(txn)?;
        }
        self.batch.extend_from_slice(slice::from_ref(page));
        Ok(txn.buffers().files().blocks(self.file) + self.batch.len() as u32 - 1)
    }

    pub fn flush(&mut self, txn: &Transaction) -> Result<()> {
        let (buffers, files) = (txn.buffers(), txn.buffers().files());
        let (file, count) = (self.file, self.batch.len() as u32);
        let block = files.blocks(file);
        files.check_size_limit(file, block + count)?;
        // An extension that found the disk full has left the page after the end in the pool, empty.
        buffers.pool().discard_page(file.page(block));
        buffers.write_unbuffered(txn.xid(), file.page(block), &mut self.batch)?;
        files.state(file).blocks.store(block + count, Release);
        self.batch.clear();
        if files.fsync() && count as usize == BATCH_PAGES {
            buffers.pool().store().open(file)?.start_writeback(offset_of(block), offset_of(count));
        }
        buffers.check_interrupts()
    }

    /// Replaces a page that has been flushed and never read.
    pub fn overwrite(&self, txn: &Transaction, block: u32, page: &mut Page) -> Result<()> {
        txn.buffers().write_unbuffered(txn.xid(), self.file.page(block), slice::from_mut(page))
    }
}

/// Rows on their way into a table. They are all there after [`finish`](Self::finish).
pub struct Loader {
    side_file: FileId,
    tuple: Vec<u8>,
    /// If the load bypasses the pool: the page being filled, and where full ones go.
    direct: Option<(Box<Page>, Appender)>,
}

impl Loader {
    pub(super) fn new(txn: &Transaction, table: &Table, bypass_pool: bool) -> Self {
        let direct = bypass_pool.then(|| {
            (Box::new(page::formatted(PageType::Heap, 0)), Appender::new(txn, table.file))
        });
        Self { side_file: table.side_file, tuple: Vec::new(), direct }
    }

    /// Unless the load bypasses the pool, this only makes the tuple and passes it to `insert`.
    pub(super) fn push<'f>(
        &mut self,
        txn: &Transaction,
        fields: impl IntoIterator<Item = Option<&'f [u8]>>,
        insert: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<()> {
        tuple::build(txn.begin_write()?, fields, &mut self.tuple)?;
        let Some((page, appender)) = &mut self.direct else { return insert(&self.tuple) };
        if !has_room(page, self.tuple.len()) {
            appender.push(txn, page)?;
            page.format(PageType::Heap, 0);
        }
        page.put_item(page.line_count(), &self.tuple).expect("there is room");
        Ok(())
    }

    pub fn finish(self, txn: &Transaction) -> Result<()> {
        match self.direct {
            Some((page, mut appender)) if page.line_count() > 0 => {
                let last = appender.push(txn, &page)?;
                reserve_map(txn.buffers(), self.side_file, last + 1)?;
                appender.flush(txn)
            }
            _ => Ok(()),
        }
    }
}

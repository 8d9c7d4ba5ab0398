//! Writing whole pages to a new file.
//!
//! Pages for a file that the transaction itself created bypass both the pool and the WAL. Nobody
//! else can see that file, it is synced before the commit, and a crash before then removes it.
//! While the WAL is archived or a backup runs, it gets their images all the same.

use std::slice;
use std::sync::atomic::Ordering::Release;

use super::files::{FileId, offset_of};
use super::txn::Transaction;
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

//! Shortening a heap whose last pages are empty, without a table lock or a WAL record.
//!
//! Vacuum only lowers the heap's size in shared memory. The pages stay valid and empty in the file,
//! so a crash merely brings them back. The next checkpoint records the lower size, and then cuts
//! the file: no record that recovery could replay names those pages any more.

use std::sync::atomic::Ordering::SeqCst;

use super::Heap;
use crate::error::Result;
use crate::pool::Access;
use crate::storage::page::PageLayout;

impl Heap<'_> {
    /// Takes empty pages off the end, until one is in use or `stop` says so. The caller holds the
    /// table's vacuum lock.
    pub fn drop_empty_tail(self, access: Access, stop: impl Fn() -> bool) -> Result<()> {
        // A load into a new file bypasses the pool, where the dropped pages would still be.
        if self.txn.has_created(self.table.file) {
            return Ok(());
        }
        let state = self.state();
        while let Some(last) = self.blocks().checked_sub(1)
            && self.read(last, access)?.line_count() == 0
            && !stop()
        {
            self.txn.buffers().check_interrupts()?;
            // Extending the heap takes the first of these locks. An insert takes the second, and
            // then checks that the page is still part of the heap.
            let _next = self.write(last + 1, access)?;
            let page = self.write(last, access)?;
            if self.blocks() != last + 1 || page.line_count() > 0 {
                break;
            }
            // In this order, so that a checkpoint that has counted this has also seen the size.
            state.blocks.store(last, SeqCst);
            state.dropped_pages.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

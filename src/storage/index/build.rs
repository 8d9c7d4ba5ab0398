//! Building an index over the rows that a table already has.

use super::{IndexAccess, split_entry};
use crate::error::{Error, Result};
use crate::pool::Access;
use crate::storage::btree::{BTreeBuilder, Sorter, sort_memory};
use crate::storage::disk::Dir;
use crate::storage::heap::{Liveness, is_dead, liveness, tuple};
use crate::storage::page::PageLayout;
use crate::storage::read_ahead::ReadAhead;
use crate::storage::row::RowId;
use crate::storage::txn::XidStatus;

impl<'a> IndexAccess<'a> {
    /// Fills the index's empty file. The caller's table lock shuts out writers and vacuum.
    pub fn build(self, scratch: &'a Dir) -> Result<()> {
        let mut builder = BTreeBuilder::new(self.heap.txn, self.index.file)?;
        let (mut previous, mut last_unique_key) = (Vec::new(), Vec::new());
        self.sort_entries(scratch)?.drain(|tagged| {
            let (&must_be_unique, entry) = tagged.split_last().expect("entries are tagged");
            let (key, root) = split_entry(entry);
            if must_be_unique == 1 {
                if key == last_unique_key {
                    return Err(self.duplicate_in_chain(root)?);
                }
                key.clone_into(&mut last_unique_key);
            }
            if entry != previous {
                builder.push(entry)?;
                entry.clone_into(&mut previous);
            }
            Ok(())
        })?;
        builder.finish()
    }

    /// The tuples of a HOT chain may differ in columns that had no index when they were made. Each
    /// key that a snapshot may look for gets an entry, followed by a byte that says whether the key
    /// must be unique.
    fn sort_entries(self, scratch: &'a Dir) -> Result<Sorter<'a>> {
        let (index, txn, buffers) = (self.index, self.heap.txn, self.heap.txn.buffers());
        let mut sorter =
            Sorter::new(buffers, scratch, format!("sort.{}", index.file), sort_memory());
        let (horizon, blocks) = (txn.proc_array().horizon(), self.heap.blocks());
        let (access, mut entry) = (buffers.pool().access_for_scan(blocks), Vec::new());
        let mut read_ahead = ReadAhead::new(self.heap.table.file, blocks, access);
        for block in 0..blocks {
            buffers.check_interrupts()?;
            read_ahead.reach(buffers, block);
            // A copy, so that no page is held while a run is sorted and written.
            let page = self.heap.read(block, access)?.clone();
            for line in 0..page.line_count() {
                for (_, tuple) in tuple::chain(&page, line) {
                    if is_dead(txn.commit_log(), tuple, horizon)?
                        || txn.status_of(tuple.xmin())? == XidStatus::Aborted
                    {
                        continue;
                    }
                    index.entry_of(tuple.data(), RowId { block, line }, &mut entry);
                    index.check_size(&entry)?;
                    let constrained = index.constrains(tuple.data());
                    entry.push((constrained && liveness(txn, tuple)? == Liveness::Live).into());
                    sorter.push(&entry)?;
                }
            }
        }
        Ok(sorter)
    }

    /// The unique violation that names the key of a HOT chain's live tuple.
    fn duplicate_in_chain(self, root: RowId) -> Result<Error> {
        let page = self.heap.read(root.block, Access::Normal)?;
        for (_, tuple) in tuple::chain(&page, root.line) {
            if liveness(self.heap.txn, tuple)? == Liveness::Live {
                let message = format!("could not create unique index \"{}\"", self.index.name);
                return Ok(self.unique_violation(message, tuple.data()));
            }
        }
        Err(self.heap.txn.buffers().damaged(page.id(), "a row changed while its table was locked"))
    }
}

//! Inserting, updating, deleting and locking rows, under READ COMMITTED.

use super::free_space::has_shrunk;
use super::tuple::{self, Tuple, XmaxKind};
use super::{DeadTupleCounts, Heap};
use crate::error::Result;
use crate::pool::{Access, WriteGuard};
use crate::storage::edit::PageOp;
use crate::storage::page::{LINE_POINTER_SIZE, LinePointer, PageLayout, PruneHint, SPECIAL};
use crate::storage::txn::{WriteStamp, Xid, XidStatus};
use crate::storage::{Row, RowId, row};

/// How an attempt to change or lock a row ended.
#[derive(Debug)]
pub enum ModifyResult {
    Done,
    /// It has been deleted, or this transaction has changed it already.
    Gone,
    /// Another transaction has updated it. This is the newest version, and it is now locked: check
    /// that it still qualifies, and try again with its id.
    Changed(Row),
}

enum RowWait<'a> {
    /// The tuple is the newest version of its row, and no other transaction has it locked.
    Available(WriteGuard<'a>),
    Refused(ModifyResult),
}

fn tuple_at<'a>(page: &'a WriteGuard<'_>, line: u16) -> Tuple<'a> {
    Tuple::at(page, line).expect("a tuple that is not dead keeps its line pointer")
}

impl<'a> Heap<'a> {
    /// Stores a tuple from [`tuple::build`].
    pub fn insert(self, new: &[u8], access: Access) -> Result<RowId> {
        let mut page = self.page_with_room(new.len(), access)?;
        let line = page.first_free_line();
        self.edit(&mut page, &[PageOp::Put { line, item: new }]);
        self.txn.count_insert(self.table.file, new.len());
        Ok(RowId { block: page.id().block, line })
    }

    pub fn lock(self, id: RowId, stamp: WriteStamp) -> Result<ModifyResult> {
        self.with_row(id, stamp, |mut page| {
            self.lock_tuple(&mut page, id.line, stamp);
            Ok(())
        })
    }

    pub fn delete(self, id: RowId, stamp: WriteStamp) -> Result<ModifyResult> {
        self.with_row(id, stamp, |mut page| {
            self.mark_deleted(&mut page, id, stamp, XmaxKind::Delete, None)
        })
    }

    /// Replaces the tuple at `id` with `new`. Unless that is a HOT update, the new tuple needs
    /// index entries: `add_entries` is then called, with no page held, with its data, its id and
    /// the old tuple's data.
    pub fn update(
        self,
        id: RowId,
        stamp: WriteStamp,
        mut new: Vec<u8>,
        add_entries: impl FnOnce(&[u8], RowId, &[u8]) -> Result<()>,
    ) -> Result<ModifyResult> {
        self.with_row(id, stamp, |mut page| {
            let needed = new.len() + LINE_POINTER_SIZE;
            self.prune_if_worthwhile(&mut page, needed)?;
            let here = RowId { line: page.first_free_line(), ..id };
            let fits = page.free_space() >= needed;
            let (old, data) = (tuple_at(&page, id.line).data(), &new[tuple::HEADER_SIZE..]);
            let mut indexed = self.table.indexes.iter().flat_map(|index| &index.columns);
            if fits && indexed.all(|c| row::field(old, c.column) == row::field(data, c.column)) {
                // Pruning will free the old tuple, but only vacuum lets inserts find that space.
                if has_shrunk(old, data) {
                    self.request_vacuum(id.block)?;
                }
                tuple::make_heap_only(&mut new);
                let put = PageOp::Put { line: here.line, item: &new };
                return self.mark_deleted(
                    &mut page,
                    id,
                    stamp,
                    XmaxKind::HotUpdate(here),
                    Some(put),
                );
            }

            let old = old.to_vec();
            let successor = if fits {
                let put = PageOp::Put { line: here.line, item: &new };
                self.mark_deleted(&mut page, id, stamp, XmaxKind::Update(here), Some(put))?;
                self.txn.count_insert(self.table.file, new.len());
                drop(page);
                here
            } else {
                self.move_to_another_page(page, id, stamp, &new)?
            };
            add_entries(data, successor, &old)
        })
    }

    /// Holds one page at a time. Nobody acts on the states in between: other writers wait for this
    /// transaction to end, and after a crash it has aborted.
    fn move_to_another_page(
        self,
        mut page: WriteGuard<'_>,
        id: RowId,
        stamp: WriteStamp,
        new: &[u8],
    ) -> Result<RowId> {
        self.mark_deleted(&mut page, id, stamp, XmaxKind::Delete, None)?;
        drop(page);
        let successor = self.insert(new, Access::Normal)?;
        let mut page = self.write(id.block, Access::Normal)?;
        self.set_xmax(&mut page, id.line, stamp, XmaxKind::Update(successor), &[]);
        Ok(successor)
    }

    /// Marks a tuple as deleted or updated. `put` adds its successor in the same WAL record.
    fn mark_deleted(
        self,
        page: &mut WriteGuard<'_>,
        id: RowId,
        stamp: WriteStamp,
        kind: XmaxKind,
        put: Option<PageOp<'_>>,
    ) -> Result<()> {
        // Pruning alone can remove a tuple inside a HOT chain. The last of a chain needs vacuum.
        if !matches!(kind, XmaxKind::HotUpdate(_)) {
            self.request_vacuum(id.block)?;
        }
        let old = tuple_at(page, id.line);
        if old.xmin() == stamp.xid {
            self.txn.save_cmin((self.table.file, id), old.command());
        }
        let PruneHint { oldest, deletions } = page.prune_hint();
        let oldest = if oldest == Xid::NONE { stamp.xid } else { oldest.min(stamp.xid) };
        let hint = PruneHint { oldest, deletions: deletions.saturating_add(1) }.to_bytes();
        let hint = PageOp::patch(SPECIAL, &hint);
        match put {
            Some(put) => self.set_xmax(page, id.line, stamp, kind, &[hint, put]),
            None => self.set_xmax(page, id.line, stamp, kind, &[hint]),
        }
        Ok(())
    }

    /// For a tuple on the locked page `block` that this transaction is about to make obsolete.
    fn request_vacuum(self, block: u32) -> Result<()> {
        if self.free_space_map().request_vacuum(block)? {
            self.txn.count_delete(self.table.file);
        } else {
            // Without a flag, only a full scan finds the tuple.
            self.txn
                .report_dead_tuples(self.table.file, DeadTupleCounts { deleted: 0, aborted: 1 });
        }
        Ok(())
    }

    fn lock_tuple(self, page: &mut WriteGuard<'_>, line: u16, stamp: WriteStamp) {
        if tuple_at(page, line).xmax() != Some(stamp.xid) {
            self.set_xmax(page, line, stamp, XmaxKind::Lock, &[]);
        }
    }

    /// Sets a tuple's xmax, and applies up to two more operations in the same WAL record.
    fn set_xmax(
        self,
        page: &mut WriteGuard<'_>,
        line: u16,
        stamp: WriteStamp,
        kind: XmaxKind,
        more: &[PageOp<'_>],
    ) {
        let header = tuple_at(page, line).header_with_xmax(stamp, kind);
        let LinePointer::Item(range) = page.line_pointer(line) else {
            unreachable!("it holds a tuple")
        };
        let mut ops = [PageOp::patch(range.start + tuple::XMAX, &header); 3];
        ops[1..1 + more.len()].copy_from_slice(more);
        self.edit(page, &ops[..=more.len()]);
    }

    /// Calls `act` with the tuple's page, once no other transaction has the tuple locked.
    fn with_row(
        self,
        id: RowId,
        stamp: WriteStamp,
        act: impl FnOnce(WriteGuard<'_>) -> Result<()>,
    ) -> Result<ModifyResult> {
        let result = self.await_row(id, stamp).and_then(|wait| match wait {
            RowWait::Available(page) => act(page).map(|()| ModifyResult::Done),
            RowWait::Refused(result) => Ok(result),
        });
        if matches!(result, Ok(ModifyResult::Gone) | Err(_)) {
            // Others may have been queued behind this transaction for a row that it did not get.
            self.txn.locks().wake_waiters_for(stamp.xid);
        }
        result
    }

    /// Waits for whoever has the tuple locked, and follows committed updates to the newest version.
    fn await_row(self, mut id: RowId, stamp: WriteStamp) -> Result<RowWait<'a>> {
        // After an update has been followed: the xmin that the tuple at `id` must have.
        let mut updater = None;
        loop {
            let mut page = self.write(id.block, Access::Normal)?;
            let expected = |tuple: &Tuple<'_>| updater.is_none_or(|xid| tuple.xmin() == xid);
            let Some(tuple) = Tuple::at(&page, id.line).filter(expected) else {
                return Ok(RowWait::Refused(ModifyResult::Gone));
            };
            if let Some(xmax) = tuple.xmax() {
                match (self.txn.status_of(xmax)?, tuple.xmax_kind()) {
                    (XidStatus::InProgress, _) => {
                        drop(page);
                        self.txn.wait_for(xmax, Some((self.table.file, id)))?;
                        continue;
                    }
                    (XidStatus::Aborted, _) | (_, XmaxKind::Lock) => {}
                    (XidStatus::Current, _) | (_, XmaxKind::Delete) => {
                        return Ok(RowWait::Refused(ModifyResult::Gone));
                    }
                    (XidStatus::Committed, XmaxKind::Update(next) | XmaxKind::HotUpdate(next)) => {
                        (id, updater) = (next, Some(xmax));
                        continue;
                    }
                }
            }
            if updater.is_none() {
                return Ok(RowWait::Available(page));
            }
            let newest = Row::copied(id, tuple.data());
            self.lock_tuple(&mut page, id.line, stamp);
            return Ok(RowWait::Refused(ModifyResult::Changed(newest)));
        }
    }
}

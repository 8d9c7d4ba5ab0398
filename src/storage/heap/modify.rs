//! Inserting, updating and deleting rows.

use super::free_space::has_shrunk;
use super::tuple::{self, RowLockMode, XmaxFields, XmaxKind};
use super::visibility::cmin_of;
use super::{Heap, ModifyResult, tuple_at};
use crate::error::Result;
use crate::pool::{Access, WriteGuard};
use crate::storage::dead_tuples::DeadTupleCounts;
use crate::storage::edit::PageOp;
use crate::storage::page::{LINE_POINTER_SIZE, LinePointer, PageLayout, PruneHint, SPECIAL};
use crate::storage::row::RowId;
use crate::storage::txn::WriteStamp;
use crate::storage::xid::Xid;

impl Heap<'_> {
    /// Stores a tuple from [`tuple::build`].
    pub fn insert(self, new: &[u8], access: Access) -> Result<RowId> {
        let mut page = self.page_with_room(new.len(), access)?;
        let line = page.first_free_line();
        self.edit(&mut page, &[PageOp::Put { line, item: new }]);
        self.txn.count_insert(self.table.file, new.len());
        Ok(RowId { block: page.id().block, line })
    }

    pub fn delete(self, id: RowId, stamp: WriteStamp) -> Result<ModifyResult> {
        let act =
            |mut page, mode| self.mark_deleted(&mut page, id, stamp, XmaxKind::Delete, mode, None);
        self.with_row(id, stamp, |_| RowLockMode::Exclusive, act)
    }

    /// Deletes a tuple that `stamp` has just inserted, and that nobody else can have locked.
    pub fn take_back_insert(self, id: RowId, stamp: WriteStamp) -> Result<()> {
        let mut page = self.write(id.block, Access::Normal)?;
        self.mark_deleted(&mut page, id, stamp, XmaxKind::Delete, RowLockMode::Exclusive, None)
    }

    /// Replaces the tuple at `id` with `new`. Unless that is a HOT update, the new tuple needs
    /// index entries: `add_entries` is then called, with no page held, with its data, its id and
    /// the old tuple's data.
    pub fn update(
        self,
        id: RowId,
        stamp: WriteStamp,
        new: &[u8],
        add_entries: impl FnOnce(&[u8], RowId, &[u8]) -> Result<()>,
    ) -> Result<ModifyResult> {
        let (indexes, data) = (&self.table.indexes, &new[tuple::HEADER_SIZE..]);
        let mode_for = |old: &[u8]| match indexes
            .iter()
            .all(|index| !index.unique || index.has_same_fields(old, data))
        {
            true => RowLockMode::NoKeyExclusive,
            false => RowLockMode::Exclusive,
        };
        self.with_row(id, stamp, mode_for, |mut page, mode| {
            let needed = new.len() + LINE_POINTER_SIZE;
            self.prune_if_worthwhile(&mut page, needed)?;
            let here = RowId { line: page.first_free_line(), ..id };
            let fits = page.free_space() >= needed;
            let old = tuple_at(&page, id.line).data();
            let mut other_indexes = indexes.iter().filter(|index| !index.unique);
            if fits
                && mode == RowLockMode::NoKeyExclusive
                && other_indexes.all(|index| index.has_same_fields(old, data))
            {
                // Pruning will free the old tuple, but only vacuum lets inserts find that space.
                if has_shrunk(old, data) {
                    self.request_vacuum(id.block)?;
                }
                let new = tuple::heap_only(new);
                let put = Some(PageOp::Put { line: here.line, item: &new });
                return self.mark_deleted(
                    &mut page,
                    id,
                    stamp,
                    XmaxKind::HotUpdate(here),
                    mode,
                    put,
                );
            }

            let old = old.to_vec();
            let successor = if fits {
                let put = Some(PageOp::Put { line: here.line, item: new });
                self.mark_deleted(&mut page, id, stamp, XmaxKind::Update(here), mode, put)?;
                self.txn.count_insert(self.table.file, new.len());
                drop(page);
                here
            } else {
                self.move_to_another_page(page, id, stamp, mode, new)?
            };
            add_entries(data, successor, &old)
        })
    }

    /// Holds one page at a time, and the row's lock in between. After a crash there, the transaction
    /// has aborted.
    fn move_to_another_page(
        self,
        mut page: WriteGuard<'_>,
        id: RowId,
        stamp: WriteStamp,
        mode: RowLockMode,
        new: &[u8],
    ) -> Result<RowId> {
        self.lock_tuple(&mut page, id, stamp, mode);
        drop(page);
        let successor = self.insert(new, Access::Normal)?;
        let mut page = self.write(id.block, Access::Normal)?;
        self.mark_deleted(&mut page, id, stamp, XmaxKind::Update(successor), mode, None)?;
        Ok(successor)
    }

    /// Marks a tuple as deleted or updated. `put` adds its successor in the same WAL record.
    fn mark_deleted(
        self,
        page: &mut WriteGuard<'_>,
        id: RowId,
        stamp: WriteStamp,
        kind: XmaxKind,
        mode: RowLockMode,
        put: Option<PageOp<'_>>,
    ) -> Result<()> {
        // Pruning alone can remove a tuple inside a HOT chain. The last of a chain needs vacuum.
        if !matches!(kind, XmaxKind::HotUpdate(_)) {
            self.request_vacuum(id.block)?;
        }
        let (old, place) = (tuple_at(page, id.line), (self.table.file, id));
        if self.txn.is_own(old.xmin())
            && let Some(cmin) = cmin_of(self.txn, old, place)
        {
            self.txn.save_cmin(place, cmin);
        }
        let PruneHint { oldest, deletions } = page.prune_hint();
        let oldest = if oldest == Xid::NONE { stamp.xid } else { oldest.min(stamp.xid) };
        let hint = PruneHint { oldest, deletions: deletions.saturating_add(1) }.to_bytes();
        let hint = PageOp::patch(SPECIAL, &hint);
        match put {
            Some(put) => self.set_xmax(page, id, stamp, kind, mode, &[hint, put]),
            None => self.set_xmax(page, id, stamp, kind, mode, &[hint]),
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

    /// Sets a tuple's xmax, and applies up to two more operations in the same WAL record.
    pub(super) fn set_xmax(
        self,
        page: &mut WriteGuard<'_>,
        id: RowId,
        mut stamp: WriteStamp,
        kind: XmaxKind,
        mode: RowLockMode,
        more: &[PageOp<'_>],
    ) {
        let old = tuple_at(page, id.line);
        if kind == XmaxKind::Lock {
            // A delete that was rolled back to a savepoint has overwritten the cmin.
            stamp.command = cmin_of(self.txn, old, (self.table.file, id)).unwrap_or(0);
        }
        let held = self.own_lock_on(old);
        let has_outer_lock =
            held.is_some() && (old.has_outer_lock() || old.xmax() != Some(stamp.xid));
        let mode = held.map_or(mode, |held| held.max(mode));
        let header = old.header_with_xmax(XmaxFields { stamp, kind, mode, has_outer_lock });
        let LinePointer::Item(range) = page.line_pointer(id.line) else {
            unreachable!("it holds a tuple")
        };
        let mut ops = [PageOp::patch(range.start + tuple::XMAX, &header); 3];
        ops[1..1 + more.len()].copy_from_slice(more);
        self.edit(page, &ops[..=more.len()]);
    }
}

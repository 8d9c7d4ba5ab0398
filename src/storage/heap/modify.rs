//! Inserting, updating, deleting and locking rows, under READ COMMITTED.

use super::tuple::{self, Claim, Tuple};
use crate::error::Result;
use crate::pool::{Access, PageId, WriteGuard};
use crate::storage::edit::Op;
use crate::storage::index::Uniqueness;
use crate::storage::page::{PruneHint, SLOT_SIZE, SPECIAL, Slot, Slotted};
use crate::storage::txn::{Author, Fate, Xid};
use crate::storage::{Row, RowId, Session, Table, row};

/// Room for most rows, so that building one allocates once.
const TYPICAL_SIZE: usize = 256;

/// How an attempt to change or lock a row ended.
#[derive(Debug)]
pub enum Outcome {
    Done,
    /// It has been deleted, or this transaction has changed it already.
    Gone,
    /// Another transaction has updated it. This is the newest version, and it is now locked: check
    /// that it still qualifies, and try again with its id.
    Changed(Row),
}

enum Turn<'a> {
    /// The version is the newest, and free to be claimed.
    Free(WriteGuard<'a>),
    Refused(Outcome),
}

fn version<'a>(page: &'a WriteGuard<'_>, slot: u16) -> Tuple<'a> {
    Tuple::at(page, slot).expect("a version that is not dead keeps its slot")
}

impl Session {
    pub fn insert<'a>(
        &self,
        table: &Table,
        fields: impl IntoIterator<Item = Option<&'a [u8]>>,
    ) -> Result<RowId> {
        let mut new = Vec::with_capacity(TYPICAL_SIZE);
        tuple::build(self.author()?, fields, &mut new)?;
        self.insert_tuple(table, &new, Access::Normal)
    }

    pub(in crate::storage) fn insert_tuple(
        &self,
        table: &Table,
        new: &[u8],
        access: Access,
    ) -> Result<RowId> {
        let id = self.place(table, new, access)?;
        for index in &table.indexes {
            self.add_entry(table, index, &new[tuple::HEADER_SIZE..], id, Uniqueness::Unknown)?;
        }
        Ok(id)
    }

    fn place(&self, table: &Table, new: &[u8], access: Access) -> Result<RowId> {
        let mut page = self.page_with_room(table, new.len(), access)?;
        let slot = page.first_free_slot();
        self.edit(&mut page, &[Op::Put { slot, item: new }]);
        self.txn.note_litter(table.file, 0, 1);
        Ok(RowId { block: page.id().block, slot })
    }

    /// The snapshot that found the row must still be alive, here and in the next two methods.
    pub fn lock_row(&self, table: &Table, id: RowId) -> Result<Outcome> {
        let author = self.author()?;
        self.with_row(table, id, author, |mut page| {
            self.lock_version(&mut page, id.slot, author);
            Ok(())
        })
    }

    pub fn delete(&self, table: &Table, id: RowId) -> Result<Outcome> {
        let author = self.author()?;
        self.with_row(table, id, author, |mut page| {
            self.retire(table, &mut page, id, author, Claim::Deleted, None)
        })
    }

    pub fn update<'a>(
        &self,
        table: &Table,
        id: RowId,
        fields: impl IntoIterator<Item = Option<&'a [u8]>>,
    ) -> Result<Outcome> {
        let author = self.author()?;
        let mut new = Vec::with_capacity(TYPICAL_SIZE);
        tuple::build(author, fields, &mut new)?;
        self.with_row(table, id, author, |page| self.replace(table, page, id, author, new))
    }

    fn replace(
        &self,
        table: &Table,
        mut page: WriteGuard<'_>,
        id: RowId,
        author: Author,
        mut new: Vec<u8>,
    ) -> Result<()> {
        let needed = new.len() + SLOT_SIZE;
        self.prune_if_worthwhile(table, &mut page, needed)?;
        let here = RowId { slot: page.first_free_slot(), ..id };
        let fits = page.free_space() >= needed;
        let old = version(&page, id.slot).data();
        let mut indexed = table.indexes.iter().flat_map(|index| &index.columns);
        let data = &new[tuple::HEADER_SIZE..];
        if fits && indexed.all(|c| row::field(old, c.column) == row::field(data, c.column)) {
            tuple::make_heap_only(&mut new);
            let put = Op::Put { slot: here.slot, item: &new };
            return self.retire(table, &mut page, id, author, Claim::Chained(here), Some(put));
        }

        let old = old.to_vec();
        let successor = if fits {
            let put = Op::Put { slot: here.slot, item: &new };
            self.retire(table, &mut page, id, author, Claim::Moved(here), Some(put))?;
            self.txn.note_litter(table.file, 0, 1);
            drop(page);
            here
        } else {
            // One page at a time. Nobody acts on the steps between: others wait for this
            // transaction to end, and after a crash it has aborted.
            self.retire(table, &mut page, id, author, Claim::Deleted, None)?;
            drop(page);
            let successor = self.place(table, &new, Access::Normal)?;
            let mut page = self.pool.write(PageId { file: table.file, block: id.block })?;
            self.stamp(&mut page, id.slot, author, Claim::Moved(successor), &[]);
            successor
        };
        for index in &table.indexes {
            self.add_entry(table, index, data, successor, Uniqueness::Replaces(&old))?;
        }
        Ok(())
    }

    /// Ends the life of a version, and in the same record puts its successor on the page.
    fn retire(
        &self,
        table: &Table,
        page: &mut WriteGuard<'_>,
        id: RowId,
        author: Author,
        claim: Claim,
        put: Option<Op<'_>>,
    ) -> Result<()> {
        // Pruning alone disposes of a version inside a chain. The end of a chain needs vacuum.
        if !matches!(claim, Claim::Chained(_)) {
            self.request_vacuum(table, id.block)?;
            self.txn.note_litter(table.file, 1, 0);
        }
        let old = version(page, id.slot);
        if old.creator() == author.xid && self.snapshots.any_predates(old.command()) {
            self.txn.inserted_by.borrow_mut().insert((table.file, id), old.command());
        }
        let PruneHint { oldest, retired } = page.prune_hint();
        let oldest = if oldest == Xid::NONE { author.xid } else { oldest.min(author.xid) };
        let hint = PruneHint { oldest, retired: retired.saturating_add(1) }.to_bytes();
        let hint = Op::patch(SPECIAL, &hint);
        match put {
            Some(put) => self.stamp(page, id.slot, author, claim, &[hint, put]),
            None => self.stamp(page, id.slot, author, claim, &[hint]),
        }
        Ok(())
    }

    fn lock_version(&self, page: &mut WriteGuard<'_>, slot: u16, author: Author) {
        if version(page, slot).claimant() != Some(author.xid) {
            self.stamp(page, slot, author, Claim::Locked, &[]);
        }
    }

    /// Writes a claim, with up to two more operations.
    fn stamp(
        &self,
        page: &mut WriteGuard<'_>,
        slot: u16,
        author: Author,
        claim: Claim,
        more: &[Op<'_>],
    ) {
        let header = version(page, slot).claimed(author, claim);
        let Slot::Item(range) = page.slot(slot) else { unreachable!("it holds a version") };
        let mut ops = [Op::patch(range.start + tuple::CLAIM, &header); 3];
        ops[1..1 + more.len()].copy_from_slice(more);
        self.edit(page, &ops[..=more.len()]);
    }

    /// Calls `act` with the version's page, once nobody else has a claim on it.
    fn with_row(
        &self,
        table: &Table,
        id: RowId,
        author: Author,
        act: impl FnOnce(WriteGuard<'_>) -> Result<()>,
    ) -> Result<Outcome> {
        let outcome = self.await_row(table, id, author).and_then(|turn| match turn {
            Turn::Free(page) => act(page).map(|()| Outcome::Done),
            Turn::Refused(outcome) => Ok(outcome),
        });
        if matches!(outcome, Ok(Outcome::Gone) | Err(_)) {
            // Others may have been queued behind this transaction for a row that it did not get.
            self.wake_row_waiters(author.xid);
        }
        outcome
    }

    fn await_row(&self, table: &Table, mut id: RowId, author: Author) -> Result<Turn<'_>> {
        // Once the search has left the version asked for: who must have created the one at `id`.
        let mut updater = None;
        loop {
            let mut page = self.pool.write(PageId { file: table.file, block: id.block })?;
            let expected = |tuple: &Tuple<'_>| updater.is_none_or(|xid| tuple.creator() == xid);
            let Some(tuple) = Tuple::at(&page, id.slot).filter(expected) else {
                return Ok(Turn::Refused(Outcome::Gone));
            };
            if let Some(claimant) = tuple.claimant() {
                match (self.fate(claimant)?, tuple.claim()) {
                    (Fate::Running, _) => {
                        drop(page);
                        self.wait_for(claimant, Some((table.file, id)))?;
                        continue;
                    }
                    (Fate::Aborted, _) | (_, Claim::Locked) => {}
                    (Fate::Own, _) | (_, Claim::Deleted) => {
                        return Ok(Turn::Refused(Outcome::Gone));
                    }
                    (Fate::Committed, Claim::Moved(next) | Claim::Chained(next)) => {
                        (id, updater) = (next, Some(claimant));
                        continue;
                    }
                }
            }
            if updater.is_none() {
                return Ok(Turn::Free(page));
            }
            let newest = Row::copied(id, tuple.data());
            self.lock_version(&mut page, id.slot, author);
            return Ok(Turn::Refused(Outcome::Changed(newest)));
        }
    }
}

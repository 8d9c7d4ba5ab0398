//! Sequences. One is a table without rows, whose position is in the first page of its side file.
//! In format version 1, that page of an ordinary table has the last values of its serial columns.

use super::bytes::array_at;
use super::definition::Table;
use super::edit::PageOp;
use super::page::{CAPACITY, HEADER_SIZE};
use super::txn::Transaction;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Page, PageId};

const MAX_SEQUENCES: usize = CAPACITY / size_of::<i64>();

/// After the last value: 0 if the position has never been set, and otherwise 1 plus `is_called`.
const STATE: usize = HEADER_SIZE + size_of::<i64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SequencePosition {
    pub last_value: i64,
    /// Whether `last_value` has been given out.
    pub is_called: bool,
}

impl SequencePosition {
    fn on(page: &Page) -> Option<Self> {
        let last_value = i64::from_le_bytes(array_at(&page.0, HEADER_SIZE));
        page.0[STATE].checked_sub(1).map(|called| Self { last_value, is_called: called != 0 })
    }
}

#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    txn: &'a Transaction,
    page: PageId,
}

impl<'a> Sequence<'a> {
    pub(super) fn new(txn: &'a Transaction, table: &Table) -> Self {
        Self { txn, page: table.side_file.page(0) }
    }

    /// `None` if it has never been set.
    pub fn read(self) -> Result<Option<SequencePosition>> {
        Ok(SequencePosition::on(&*self.txn.buffers().pool().read(self.page)?))
    }

    /// Replaces the position in one step, whether or not the transaction commits. `change` runs
    /// with the page held.
    pub fn update(
        self,
        change: impl FnOnce(Option<SequencePosition>) -> Result<SequencePosition>,
    ) -> Result<SequencePosition> {
        // A transaction with an id writes a commit record, whose flush makes the value durable.
        self.txn.begin_write()?;
        let (xid, buffers) = (self.txn.xid(), self.txn.buffers());
        let mut page = buffers.write_plain_page(xid, self.page)?;
        let new = change(SequencePosition::on(&page))?;
        let bytes = [&new.last_value.to_le_bytes()[..], &[1 + u8::from(new.is_called)]].concat();
        buffers.edit(xid, &mut page, &[PageOp::patch(HEADER_SIZE, &bytes)]);
        Ok(new)
    }
}

/// The serial columns of a table, as format version 1 has them. Role oids still come from one.
#[derive(Clone, Copy)]
pub struct Sequences<'a> {
    txn: &'a Transaction,
    page: PageId,
}

impl<'a> Sequences<'a> {
    pub(super) fn new(txn: &'a Transaction, table: &Table) -> Self {
        Self { txn, page: table.side_file.page(0) }
    }

    /// Zero if the column has given out no value.
    pub fn last_value(self, column: u16) -> Result<i64> {
        if usize::from(column) >= MAX_SEQUENCES {
            return Ok(0);
        }
        let offset = HEADER_SIZE + usize::from(column) * size_of::<i64>();
        Ok(i64::from_le_bytes(array_at(&self.txn.buffers().pool().read(self.page)?.0, offset)))
    }

    /// Counts from 1, whether or not the transaction commits.
    pub fn next_value(self, column: u16) -> Result<i64> {
        if usize::from(column) >= MAX_SEQUENCES {
            let message = format!("only the first {MAX_SEQUENCES} columns can have a sequence");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        // A transaction with an id writes a commit record, whose flush makes the value durable.
        self.txn.begin_write()?;
        let (xid, buffers) = (self.txn.xid(), self.txn.buffers());
        let offset = HEADER_SIZE + usize::from(column) * size_of::<i64>();
        let mut page = buffers.write_plain_page(xid, self.page)?;
        let value = i64::from_le_bytes(array_at(&page.0, offset)) + 1;
        buffers.edit(xid, &mut page, &[PageOp::patch(offset, &value.to_le_bytes())]);
        Ok(value)
    }
}

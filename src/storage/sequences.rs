//! The sequences of a table's columns. The first page of its side file holds their last values.

use super::bytes::array_at;
use super::edit::PageOp;
use super::page::{CAPACITY, HEADER_SIZE};
use super::{Table, Transaction};
use crate::error::{Error, Result, SqlState};
use crate::pool::PageId;

const MAX_SEQUENCES: usize = CAPACITY / size_of::<i64>();

#[derive(Clone, Copy)]
pub struct Sequences<'a> {
    txn: &'a Transaction,
    page: PageId,
}

impl<'a> Sequences<'a> {
    pub(super) fn new(txn: &'a Transaction, table: &Table) -> Self {
        Self { txn, page: table.side_file.page(0) }
    }

    /// Counts from 1, whether or not the transaction commits.
    pub fn next_value(self, column: u16) -> Result<i64> {
        if usize::from(column) >= MAX_SEQUENCES {
            let message = format!("only the first {MAX_SEQUENCES} columns can have a sequence");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        // A transaction with an id writes a commit record, whose flush makes the value durable.
        let (xid, buffers) = (self.txn.begin_write()?.xid, self.txn.buffers());
        let offset = HEADER_SIZE + usize::from(column) * size_of::<i64>();
        let mut page = buffers.write_plain_page(xid, self.page)?;
        let value = i64::from_le_bytes(array_at(&page.0, offset)) + 1;
        buffers.edit(xid, &mut page, &[PageOp::patch(offset, &value.to_le_bytes())]);
        Ok(value)
    }

    /// Makes these unused sequences go on from where `old` are.
    pub(super) fn continue_from(self, old: Self) -> Result<()> {
        let (xid, buffers) = (self.txn.xid(), self.txn.buffers());
        let values = buffers.pool().read(old.page)?.0[HEADER_SIZE..].to_vec();
        if values.iter().any(|&byte| byte != 0) {
            let mut page = buffers.write_plain_page(xid, self.page)?;
            buffers.edit(xid, &mut page, &[PageOp::patch(HEADER_SIZE, &values)]);
        }
        Ok(())
    }
}

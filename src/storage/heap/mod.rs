//! Heaps: the versions of a table's rows, as tuples on slotted pages.

mod free_space;
mod modify;
mod prune;
mod row_locks;
mod truncate;
pub mod tuple;
mod visibility;

pub use free_space::{FreeSpaceMap, has_room, has_shrunk, reserve_map};
pub use prune::DeadChain;
pub use row_locks::{KeyState, ModifyResult, serialization_failure};
use tuple::Tuple;
pub use visibility::{Liveness, cmin_of, is_dead, is_visible, liveness};

use super::definition::Table;
use super::edit::PageOp;
use super::files::FileState;
use super::txn::Transaction;
use crate::error::Result;
use crate::pool::{Access, ReadGuard, WriteGuard};

fn tuple_at<'a>(page: &'a WriteGuard<'_>, line: u16) -> Tuple<'a> {
    Tuple::at(page, line).expect("a tuple that is not dead keeps its line pointer")
}

/// A table's heap, as one transaction uses it. It changes no index.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub txn: &'a Transaction,
    pub table: &'a Table,
}

impl<'a> Heap<'a> {
    pub fn new(txn: &'a Transaction, table: &'a Table) -> Self {
        Self { txn, table }
    }

    pub fn blocks(self) -> u32 {
        self.txn.buffers().files().blocks(self.table.file)
    }

    pub fn state(self) -> &'a FileState {
        self.txn.buffers().files().state(self.table.file)
    }

    pub fn free_space_map(self) -> FreeSpaceMap<'a> {
        FreeSpaceMap::new(self.txn.buffers(), self.table, self.txn.xid())
    }

    pub fn read(self, block: u32, access: Access) -> Result<ReadGuard<'a>> {
        self.txn.buffers().pool().read_with(self.table.file.page(block), access)
    }

    pub fn write(self, block: u32, access: Access) -> Result<WriteGuard<'a>> {
        self.txn.buffers().pool().write_with(self.table.file.page(block), access)
    }

    fn edit(self, page: &mut WriteGuard<'_>, ops: &[PageOp<'_>]) {
        self.txn.buffers().edit(self.txn.xid(), page, ops);
    }
}

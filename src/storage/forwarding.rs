//! Names that callers in `sql` still use, forwarded to the parts that do the work.

use std::rc::Rc;

use super::{StorageHandle, Table, TableLockMode};
use crate::error::Result;

pub type Session = StorageHandle;
pub type LockMode = TableLockMode;

impl StorageHandle {
    pub fn commit(&self, synchronous: bool) -> Result<()> {
        self.transaction().commit(synchronous)
    }

    pub fn abort(&self) {
        self.transaction().abort();
    }

    pub fn tables(&self) -> Result<Vec<Rc<Table>>> {
        self.catalog().tables()
    }

    pub fn next_value(&self, table: &Table, column: u16) -> Result<i64> {
        self.sequences(table).next_value(column)
    }
}

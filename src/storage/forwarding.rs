//! Names that callers in `sql` still use, forwarded to the parts that do the work.

use std::rc::Rc;

use super::{Cursor, Row, SharedScan, Snapshot, StorageHandle, Table, TableLockMode};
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

    pub fn next(&self, cursor: &mut Cursor) -> Result<Option<Row>> {
        cursor.next(self.transaction())
    }

    pub fn share_scan(&self, table: &Table, snapshot: &Snapshot) -> Option<SharedScan> {
        self.table(table).share_scan(snapshot)
    }

    pub fn join_scan(&self, scan: &SharedScan) -> Snapshot {
        scan.join(self.transaction())
    }

    pub fn scan_portion(&self, scan: &SharedScan, snapshot: &Snapshot, n: u64) -> Option<Cursor> {
        scan.portion(self.transaction(), snapshot, n)
    }
}

//! Gives `COPY table TO`, and so `pg_dump`, the ring that [`ring`] gives to a query's scan.
//!
//! `COPY` has no plan, and begins its scan through the table's access method. So until it does, this
//! backend's entry for the table points to a copy of the heap's methods with one of them replaced (rule 9).

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Relation, TableAmRoutine};

use super::ring;
use super::shmem::Inherited;
use crate::shared::Shared;

static METHODS: Inherited<Option<&'static TableAmRoutine>> = Inherited::new(None);

/// The table that the statement copies out, if that is what it does.
///
/// # Safety
/// It is a utility statement.
pub(super) unsafe fn source(statement: *mut pg_sys::PlannedStmt) -> Option<*mut pg_sys::RangeVar> {
    // SAFETY: the node's tag gives its type.
    unsafe {
        let node = (*statement).utilityStmt;
        let copy = ((*node).type_ == pg_sys::NodeTag::T_CopyStmt).then_some(node.cast())?;
        let pg_sys::CopyStmt { relation, is_from, .. } = *copy;
        (!is_from && !relation.is_null()).then_some(relation)
    }
}

/// Runs `copy`, whose first scan of the table gets a ring if it needs one.
///
/// # Safety
/// `copy` raises errors only as panics.
pub(super) unsafe fn with_ring(name: *mut pg_sys::RangeVar, copy: impl FnOnce()) {
    // SAFETY: `COPY` is about to take the same lock. The table stays open, or after an error is closed by
    // the abort, until the interception has been dropped.
    unsafe {
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        let table = pg_sys::relation_openrv_extended(name, lock, true);
        if table.is_null() {
            return copy();
        }
        let is_catalog = (*table).rd_id.to_u32() < pg_sys::FirstNormalObjectId;
        let interception =
            (ring::is_shared_heap(table) && !is_catalog).then(|| Interception::of(table));
        copy();
        drop(interception);
        pg_sys::relation_close(table, pg_sys::NoLock as pg_sys::LOCKMODE);
    }
}

/// Ends when the scan begins, when PostgreSQL rebuilds the table's entry, or at the latest when it is dropped.
struct Interception(Relation);

impl Interception {
    /// # Safety
    /// The table is a heap, and stays open for as long as the result lasts.
    unsafe fn of(table: Relation) -> Self {
        // SAFETY: the heap's methods are a constant, and the entry is private to this process.
        unsafe {
            let methods = METHODS.get().unwrap_or_else(|| {
                let heap = *(*table).rd_tableam;
                Box::leak(Box::new(TableAmRoutine { scan_begin: Some(begin_scan), ..heap }))
            });
            METHODS.replace(Some(methods));
            (*table).rd_tableam = methods;
        }
        Self(table)
    }
}

impl Drop for Interception {
    fn drop(&mut self) {
        // It raises no error, and pgrx's guard is not for use while unwinding.
        unsafe extern "C" {
            fn GetHeapamTableAmRoutine() -> *const TableAmRoutine;
        }
        // SAFETY: see `of`. The lock keeps the table from getting another access method.
        unsafe { (*self.0).rd_tableam = GetHeapamTableAmRoutine() }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin_scan(
    table: Relation,
    snapshot: pg_sys::Snapshot,
    key_count: i32,
    keys: *mut pg_sys::ScanKeyData,
    parallel: pg_sys::ParallelTableScanDesc,
    flags: u32,
) -> pg_sys::TableScanDesc {
    drop(Interception(table));
    // SAFETY: this stands in for `heap_beginscan`, whose result is a `HeapScanDescData`.
    unsafe {
        let scan = pg_sys::heap_beginscan(table, snapshot, key_count, keys, parallel, flags);
        // Under row security `COPY` runs a query, which may scan in another way.
        if flags & pg_sys::ScanOptions::SO_TYPE_SEQSCAN != 0 {
            ring::confine(&mut *scan.cast(), Shared::get().pool.size());
        }
        scan
    }
}

//! Gives a sequential scan the ring of buffers that it would get from a pool of the live size.
//!
//! PostgreSQL confines a scan to a ring only if the table is larger than a quarter of the ceiling, and
//! has no hook for that choice. So the scan's plan node is intercepted once, after the scan has been set
//! up and before it reads a page (rule 9).

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::BufferAccessStrategyType::BAS_BULKREAD;
use pgrx::pg_sys::{self, HeapScanDescData, PlanState, ScanState};

use crate::shared::Shared;
use crate::size::Size;

/// Intercepts the first row of each sequential scan in a plan. Returns false, to continue the walk.
///
/// # Safety
/// The executor has initialised the node, and has not run it.
#[pg_guard]
pub(super) unsafe extern "C-unwind" fn intercept_scans(
    node: *mut PlanState,
    context: *mut c_void,
) -> bool {
    // SAFETY: the caller vouches for the node, and the walker for its children.
    unsafe {
        if (*node).type_ == pg_sys::NodeTag::T_SeqScanState {
            (*node).ExecProcNode = Some(first_row);
        }
        pg_sys::planstate_tree_walker(node, Some(intercept_scans), context)
    }
}

/// Puts the node's own function back, and calls it outside pgrx's guard, from a frame that owns nothing.
unsafe extern "C-unwind" fn first_row(node: *mut PlanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: only the node of a sequential scan gets here, and that begins with a `ScanState`.
    unsafe {
        pgrx::pgrx_extern_c_guard(|| {
            pg_sys::ExecSetExecProcNode(node, (*node).ExecProcNodeReal);
            if let Some(scan) = begin_heap_scan(node.cast()) {
                confine(scan, Shared::get().pool.size());
            }
        });
        (*node).ExecProcNode.map_or(ptr::null_mut(), |next_row| next_row(node))
    }
}

/// False for a temporary table, which has buffers of its own, and for another access method's.
///
/// # Safety
/// The table is open.
pub(super) unsafe fn is_shared_heap(table: pg_sys::Relation) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe {
        (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine()
            && (*(*table).rd_rel).relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP
    }
}

/// Begins the scan as `SeqNext` is about to, unless it is a parallel one, which has been begun.
///
/// # Safety
/// The node is a sequential scan's, and has not been run.
unsafe fn begin_heap_scan<'a>(node: *mut ScanState) -> Option<&'a mut HeapScanDescData> {
    use pg_sys::ScanOptions::{SO_ALLOW_PAGEMODE, SO_ALLOW_STRAT, SO_ALLOW_SYNC, SO_TYPE_SEQSCAN};

    // SAFETY: the executor has the table open, and a heap's scan is a `HeapScanDescData`.
    unsafe {
        let table = (*node).ss_currentRelation;
        if !is_shared_heap(table) {
            return None;
        }
        if (*node).ss_currentScanDesc.is_null() {
            let flags = SO_TYPE_SEQSCAN | SO_ALLOW_STRAT | SO_ALLOW_SYNC | SO_ALLOW_PAGEMODE;
            let snapshot = (*(*node).ps.state).es_snapshot;
            (*node).ss_currentScanDesc =
                pg_sys::heap_beginscan(table, snapshot, 0, ptr::null_mut(), ptr::null_mut(), flags);
        }
        (*node).ss_currentScanDesc.cast::<HeapScanDescData>().as_mut()
    }
}

/// PostgreSQL's own rule, applied to the live size.
fn lacks_ring(scan: &HeapScanDescData, size: Size) -> bool {
    scan.rs_strategy.is_null() && scan.rs_nblocks > size.0 / 4
}

/// The scan frees the ring when it ends or starts over.
#[cfg(any(feature = "pg15", feature = "pg16"))]
pub(super) fn confine(scan: &mut HeapScanDescData, size: Size) {
    if lacks_ring(scan, size) {
        // SAFETY: it only allocates.
        scan.rs_strategy = unsafe { pg_sys::GetAccessStrategy(BAS_BULKREAD) };
    }
}

/// These versions read ahead, and a scan pins no more buffers than its ring has. So a scan that could pin
/// more than its backend has to spare gets a ring of that size, whatever the size of its table (rule 8).
#[cfg(any(feature = "pg17", feature = "pg18"))]
pub(super) fn confine(scan: &mut HeapScanDescData, size: Size) {
    let spare = Size(super::process::spare_pins(size));
    // SAFETY: the scan has its table open, and has read nothing.
    unsafe {
        #[cfg(feature = "pg17")]
        let reads = 1;
        #[cfg(feature = "pg18")]
        let reads =
            pg_sys::get_tablespace_io_concurrency((*(*scan.rs_base.rs_rd).rd_rel).reltablespace)
                + 1;
        if scan.rs_nblocks.min((reads * pg_sys::io_combine_limit) as u32) > spare.0 {
            let kilobytes = (spare.bytes() / 1024) as i32;
            replace_stream(scan, pg_sys::GetAccessStrategyWithSize(BAS_BULKREAD, kilobytes));
        } else if lacks_ring(scan, size) {
            replace_stream(scan, pg_sys::GetAccessStrategy(BAS_BULKREAD));
        }
    }
}

/// A read stream is given its ring as it is made. So a new stream takes the place of the scan's own, which
/// from now on only tells it which block is next. The ring stays out of `rs_strategy`, or a rescan would free
/// it under the stream. It and the old stream go with the query's memory.
///
/// # Safety
/// The scan has read nothing, so that its stream holds no pin.
#[cfg(any(feature = "pg17", feature = "pg18"))]
unsafe fn replace_stream(scan: &mut HeapScanDescData, ring: pg_sys::BufferAccessStrategy) {
    #[pg_guard]
    unsafe extern "C-unwind" fn next_block(
        _stream: *mut pg_sys::ReadStream,
        original: *mut c_void,
        _per_buffer_data: *mut c_void,
    ) -> pg_sys::BlockNumber {
        // SAFETY: the original stream lasts as long as the new one.
        unsafe { pg_sys::read_stream_next_block(original.cast(), &mut ptr::null_mut()) }
    }

    #[cfg(feature = "pg17")]
    let flags = pg_sys::READ_STREAM_SEQUENTIAL;
    #[cfg(feature = "pg18")]
    let flags = pg_sys::READ_STREAM_SEQUENTIAL | pg_sys::READ_STREAM_USE_BATCHING;
    // SAFETY: apart from the ring and the callback, these are `heap_beginscan`'s arguments.
    scan.rs_read_stream = unsafe {
        pg_sys::read_stream_begin_relation(
            flags as i32,
            ring,
            scan.rs_base.rs_rd,
            pg_sys::ForkNumber::MAIN_FORKNUM,
            Some(next_block),
            scan.rs_read_stream.cast(),
            0,
        )
    };
}

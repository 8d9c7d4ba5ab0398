//! What a statement that is being executed has open, and what it has scanned.
//!
//! Every statement passes through here, so there is no guard, and no frame owns anything.

use std::ffi::c_void;
use std::slice;

use pgrx::pg_sys::{
    self, HeapScanDescData, MemoryContext, MemoryContextCallback, NodeTag, PlanState, QueryDesc,
    SeqScanState,
};

use super::Page;

type Visitor = unsafe extern "C-unwind" fn(*mut PlanState, *mut c_void) -> bool;

unsafe extern "C-unwind" {
    #[cfg_attr(not(feature = "pg15"), link_name = "planstate_tree_walker_impl")]
    fn planstate_tree_walker(node: *mut PlanState, visit: Visitor, context: *mut c_void) -> bool;
    fn MemoryContextAllocZero(context: MemoryContext, bytes: usize) -> *mut c_void;
    fn MemoryContextRegisterResetCallback(context: MemoryContext, it: *mut MemoryContextCallback);
    safe fn GetHeapamTableAmRoutine() -> *const pg_sys::TableAmRoutine;
}

/// Between `ExecutorStart` and `ExecutorEnd`.
#[derive(Clone, Copy)]
pub struct Statement(*mut QueryDesc);

impl Statement {
    /// `None` if another library has taken the statement over, or if it is only to be explained.
    ///
    /// # Safety
    /// The executor has been started on `query`, and does not end while the result is used.
    pub unsafe fn running(query: *mut QueryDesc) -> Option<Self> {
        // SAFETY: the caller vouches for it.
        let (state, plan) = unsafe { ((*query).estate.as_ref()?, (*query).planstate) };
        let is_only_explained = state.es_top_eflags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as i32 != 0;
        (!plan.is_null() && !is_only_explained).then_some(Self(query))
    }

    /// Partitions that have been pruned are not among them.
    pub fn open_tables(self) -> u32 {
        // SAFETY: the array has an entry, which may be null, for each in the range table.
        let tables = unsafe {
            let state = &*(*self.0).estate;
            if state.es_relations.is_null() {
                return 0;
            }
            slice::from_raw_parts(state.es_relations, state.es_range_table_size as usize)
        };
        tables.iter().filter(|table| !table.is_null()).count() as u32
    }

    /// Has `callback` called with `number` when the statement ends, whether or not by an error.
    ///
    /// # Safety
    /// The caller owns nothing, since this can raise an error.
    pub unsafe fn at_end(self, callback: unsafe extern "C-unwind" fn(*mut c_void), number: usize) {
        // SAFETY: the entry lives as long as the context, which calls it before it is freed.
        unsafe {
            let context = (*(*self.0).estate).es_query_cxt;
            let entry: *mut MemoryContextCallback =
                MemoryContextAllocZero(context, size_of::<MemoryContextCallback>()).cast();
            ((*entry).func, (*entry).arg) =
                (Some(callback), std::ptr::without_provenance_mut(number));
            MemoryContextRegisterResetCallback(context, entry);
        }
    }

    /// Gives `found` the end of each shared table that has been scanned from one end to the other.
    ///
    /// # Safety
    /// As for [`at_end`](Self::at_end).
    pub unsafe fn for_each_finished_scan(self, mut found: fn(Page)) {
        unsafe extern "C-unwind" fn visit(node: *mut PlanState, found: *mut c_void) -> bool {
            // SAFETY: the walker passes on a node or null, and the pointer that it was given below.
            unsafe {
                if node.is_null() {
                    return false;
                }
                if (*node).type_ == NodeTag::T_SeqScanState {
                    end_of_finished_scan(&*node.cast())
                        .into_iter()
                        .for_each(*found.cast::<fn(Page)>());
                }
                planstate_tree_walker(node, visit, found)
            }
        }
        // SAFETY: the plan's state is whole until the executor ends.
        unsafe { visit((*self.0).planstate, (&raw mut found).cast()) };
    }
}

/// # Safety
/// The node is of a running statement.
unsafe fn end_of_finished_scan(node: &SeqScanState) -> Option<Page> {
    // SAFETY: a scan has a descriptor once it has begun, and a heap's is of this type.
    unsafe {
        let table = node.ss.ss_currentRelation.as_ref()?;
        let is_shared_heap = table.rd_tableam == GetHeapamTableAmRoutine() && !table.rd_islocaltemp;
        let scan = is_shared_heap
            .then(|| node.ss.ss_currentScanDesc.cast::<HeapScanDescData>().as_ref())??;
        #[cfg(feature = "pg15")]
        let file = [table.rd_node.spcNode, table.rd_node.dbNode, table.rd_node.relNode];
        #[cfg(not(feature = "pg15"))]
        let file = [table.rd_locator.spcOid, table.rd_locator.dbOid, table.rd_locator.relNumber];
        let [space, database, relation] = file.map(u32::from);
        (!scan.rs_inited)
            .then_some(Page { fork: [space, database, relation, 0], block: scan.rs_nblocks })
    }
}

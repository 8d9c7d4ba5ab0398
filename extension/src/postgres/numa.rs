//! Refuses PostgreSQL 18's two NUMA reports while any buffer is retired.
//!
//! Each reads a byte of every page of the pool, which makes the kernel back all of the ceiling. If that is
//! above the memory limit, the kernel kills a process.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::error::{Code, Error};
use crate::shared::Shared;

/// Raises an error if `function` is one of them.
pub(super) fn refuse_report(function: Oid) {
    if Shared::is_shrunk() && is_report(function) {
        let message = "a NUMA report would take memory for all of shared_buffers";
        Error::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Resize the pool to its ceiling first.")
            .raise();
    }
}

fn is_report(function: Oid) -> bool {
    if function.to_u32() < pg_sys::FirstNormalObjectId {
        return function.to_u32() == pg_sys::F_PG_GET_SHMEM_ALLOCATIONS_NUMA;
    }
    // SAFETY: functions run in transactions. The name is a new string, or null.
    unsafe {
        let name = pg_sys::get_func_name(function);
        let is_report = !name.is_null() && CStr::from_ptr(name) == c"pg_buffercache_numa_pages";
        if !name.is_null() {
            pg_sys::pfree(name.cast());
        }
        is_report
    }
}

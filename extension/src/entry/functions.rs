//! The symbols that the SQL scripts name. Databases have them in their catalogs, so none can change.

use std::sync::Arc;

use elasticbuf_core::error::{Error, Result, SqlState};

use crate::instance::Instance;
use crate::postgres::call::{Arguments, export_function};
use crate::sql;

fn instance() -> Result<Arc<Instance>> {
    super::instance().ok_or_else(|| {
        let message = "pg_elasticbuf was not loaded when the server started";
        Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Add pg_elasticbuf to shared_preload_libraries, and restart the server.")
    })
}

macro_rules! functions {
    ($($symbol:literal => $function:ident,)+) => {$(
        export_function!($symbol, |arguments: Arguments| sql::$function(&*instance()?, arguments));
    )+};
}

functions! {
    "resize_to_size_wrapper" => resize_to_size,
    "resize_to_configured_size_wrapper" => resize_to_configured_size,
    "start_resize_wrapper" => start_resize,
    "start_resize_within_wrapper" => start_resize,
    "wait_for_resize_wrapper" => wait_for_resize,
    "wait_for_resize_within_wrapper" => wait_for_resize,
    "cancel_resize_wrapper" => cancel_resize,
    "check_buffers_wrapper" => check_buffers,
    "minimum_size_wrapper" => minimum_size,
    "resize_status_wrapper" => resize_status,
    "resize_progress_wrapper" => resize_progress,
    "resize_history_wrapper" => resize_history,
    "resize_counts_wrapper" => resize_counts,
    "autosize_status_wrapper" => autosize_status,
    "autosize_group_wrapper" => autosize_group,
    "shmem_segments_wrapper" => segments,
    "buffer_map_wrapper" => buffer_map,
    "buffer_advice_wrapper" => buffer_advice,
    "memory_advice_wrapper" => memory_advice,
    "buffer_advice_samples_wrapper" => buffer_advice_samples,
    "postmaster_pid_wrapper" => postmaster_pid,
    "process_memory_wrapper" => process_memory,
}

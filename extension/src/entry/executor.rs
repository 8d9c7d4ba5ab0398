//! Has each statement tell autosize what it may pin before it runs, and what it has scanned afterwards.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use elasticbuf_core::jobs::Host;
use pgrx::pg_sys::{self, QueryDesc};

use super::instance;
use crate::postgres::executor::Statement;
use crate::postgres::process;
use crate::settings::{self, PINS_OF_BACKEND};
use crate::size::Size;

/// A scan can keep a page of the table, of its index and of its visibility map pinned. A merge of
/// partitions has all their scans under way at once.
const PINS_OF_TABLE: u32 = 3;

static NEXT_START: OnceLock<pg_sys::ExecutorStart_hook_type> = OnceLock::new();
static NEXT_END: OnceLock<pg_sys::ExecutorEnd_hook_type> = OnceLock::new();

unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn standard_ExecutorEnd(query: *mut QueryDesc);
}

/// Some libraries refuse to load once these hooks are set, so this comes after all have been loaded.
///
/// # Safety
/// This is the postmaster.
pub unsafe fn install_hooks() {
    // SAFETY: the caller vouches for it.
    unsafe {
        super::chain(&raw mut pg_sys::ExecutorStart_hook, start, &NEXT_START);
        super::chain(&raw mut pg_sys::ExecutorEnd_hook, end, &NEXT_END);
    }
}

fn is_sampling() -> bool {
    instance().is_some_and(|instance| instance.advice.is_sampling())
}

unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: this is the hook, and owns nothing during a call that can fail.
    unsafe {
        NEXT_START.get().copied().flatten().unwrap_or(standard_ExecutorStart)(query, flags);
        let is_autosize_on = settings::is_autosize_on();
        let Some(statement) = Statement::running(query).filter(|_| is_autosize_on || is_sampling())
        else {
            return;
        };
        let pins = (statement.open_tables() * PINS_OF_TABLE).saturating_sub(PINS_OF_BACKEND);
        let claimed = if is_autosize_on { Size(pins).bytes() } else { 0 };
        if claimed > 0 {
            statement.at_end(release, claimed as usize);
        }
        if let Some(instance) = instance() {
            let claims = &instance.mailbox().claims;
            claims.announce_statement(|| instance.wake_resizer());
            if claimed > 0 {
                claims.pins.add(claimed, || instance.wake_resizer());
            }
        }
    }
}

unsafe extern "C-unwind" fn release(claimed: *mut c_void) {
    instance().into_iter().for_each(|it| it.mailbox().claims.pins.remove(claimed.addr() as u64));
}

unsafe extern "C-unwind" fn end(query: *mut QueryDesc) {
    // SAFETY: this is the hook, and owns nothing during a call that can fail.
    unsafe {
        // A parallel worker's leader tells of the scan.
        if !process::is_parallel_worker()
            && is_sampling()
            && let Some(statement) = Statement::running(query)
        {
            statement.for_each_finished_scan(|end| {
                instance().into_iter().for_each(|instance| instance.advice.scans.report(end));
            });
        }
        NEXT_END.get().copied().flatten().unwrap_or(standard_ExecutorEnd)(query);
    }
}

//! The limit on a session's private memory, whatever holds it.
//!
//! An allocation cannot fail without a crash, which would restart every session. So the allocator
//! only counts, and notes what the system has refused it. Both are checked wherever a client can make
//! the memory grow step after step: with the interrupts, and for each token, expression and parameter.
//! Other limits bound a single step.

use std::cell::Cell;

use crate::error::{Error, Result, SqlState};
use crate::runtime::heap::{held_bytes, take_refusal};
use crate::sizing::{approximate_size, format_size};

thread_local! {
    static LIMIT_BYTES: Cell<isize> = const { Cell::new(isize::MAX) };
}

/// A process that never calls this has no limit.
pub fn set(bytes: u64) {
    LIMIT_BYTES.set(bytes.try_into().unwrap_or(isize::MAX));
}

/// How many more bytes the session may hold.
pub fn room() -> usize {
    LIMIT_BYTES.get().saturating_sub(held_bytes()).try_into().unwrap_or(0)
}

#[inline]
pub fn check() -> Result<()> {
    check_refusal()?;
    if held_bytes() <= LIMIT_BYTES.get() { Ok(()) } else { Err(exceeded()) }
}

/// Fails, once, if the system has refused an allocation.
#[inline]
pub fn check_refusal() -> Result<()> {
    take_refusal().map_or(Ok(()), |bytes| Err(refused(bytes)))
}

/// A refusal after a statement's last check is not held against the next one.
pub fn forget_refusal() {
    take_refusal();
}

/// For what outlasts its transaction. It leaves room for statements, such as the one that frees it.
pub fn check_room_to_keep() -> Result<()> {
    check_refusal()?;
    if held_bytes() <= LIMIT_BYTES.get() / 2 {
        return Ok(());
    }
    Err(exceeded().with_hint("Prepared statements may take half of it. Close some."))
}

#[cold]
fn refused(bytes: usize) -> Error {
    let size = approximate_size(bytes as u64);
    Error::new(SqlState::OUT_OF_MEMORY, "out of memory")
        .with_detail(format!("The operating system refused a request for {size}."))
        .with_hint("Split the statement, or look at ulimit -d, ulimit -v and vm.overcommit_memory.")
}

#[cold]
fn exceeded() -> Error {
    let limit = format_size(LIMIT_BYTES.get() as u64);
    Error::new(SqlState::OUT_OF_MEMORY, "out of memory for this session")
        .with_detail(format!("max_session_memory is {limit}."))
        .with_hint("Split the statement, or have a superuser raise max_session_memory.")
}

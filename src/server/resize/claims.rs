//! Has a session ask autosize for its private memory before it touches that.

use std::cell::Cell;

use elasticbuf_core::jobs::Mailbox;

use crate::runtime::heap;
use crate::server::child::Child;
use crate::server::slots::{BackendType, background_slot};

/// Runs a session or a parallel worker, which is all that the process does.
pub fn with_memory_claimed<T>(child: &Child, mailbox: &Mailbox, work: impl FnOnce() -> T) -> T {
    let (child, claims, claimed) = (child.clone(), mailbox.claims.clone(), Cell::new(0_u64));
    let listener = Box::leak(Box::new(move |change: isize| {
        // What was allocated before the fork has never been claimed.
        let before = claimed.replace(claimed.get().saturating_add_signed(change as i64));
        match claimed.get().checked_sub(before) {
            Some(more @ 1..) => {
                claims.memory.add(more, || child.wake(background_slot(BackendType::Resizer)))
            }
            _ => claims.memory.remove(before - claimed.get()),
        }
    }));
    heap::report_to(Some(listener));
    let result = work();
    heap::report_to(None);
    listener(isize::MIN);
    result
}

//! The counter that tells a process when its cached table definitions may be out of date.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::shmem::Shared;

pub struct CatalogVersion {
    /// Counts committed transactions that changed the catalog.
    committed: Shared<AtomicU64>,
    /// Counts this process's own changes, and their undoing.
    own: Cell<u64>,
    changed_in_transaction: Cell<bool>,
}

impl CatalogVersion {
    pub fn new(committed: &Shared<AtomicU64>) -> Self {
        let (own, changed_in_transaction) = Default::default();
        Self { committed: committed.clone(), own, changed_in_transaction }
    }

    pub fn current(&self) -> u64 {
        self.committed.load(SeqCst) + self.own.get()
    }

    pub fn note_change(&self) {
        self.changed_in_transaction.set(true);
        self.own.update(|count| count + 1);
    }

    pub(super) fn end_transaction(&self, committed: bool) {
        if !self.changed_in_transaction.take() {
            return;
        }
        if committed {
            self.committed.fetch_add(1, SeqCst);
        } else {
            self.own.update(|count| count + 1);
        }
    }
}

//! Telling each process which of its cached table definitions are out of date.
//!
//! As in PostgreSQL's `sinvaladt.c`, a commit appends its messages to a ring in shared memory. A
//! message is a table's id. A process that has fallen a whole ring behind forgets everything.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::ipc::Mutex;
use crate::shmem::Shared;
use crate::storage::definition::TableId;

/// Small in tests, so that they overrun it.
const RING_SIZE: usize = if cfg!(test) { 16 } else { 1024 };

pub struct InvalidationRing {
    /// Counts all messages ever sent. Changes under the lock of `messages`.
    sent: AtomicU64,
    messages: Mutex<[TableId; RING_SIZE]>,
}

impl Default for InvalidationRing {
    fn default() -> Self {
        Self { sent: AtomicU64::new(0), messages: Mutex::new([0; RING_SIZE]) }
    }
}

/// The messages that one process has yet to send or to receive.
pub struct Invalidations {
    ring: Shared<InvalidationRing>,
    /// How many of the ring's messages this process has received.
    received: Cell<u64>,
    /// The running transaction's messages, which it sends if it commits.
    unsent: RefCell<Vec<TableId>>,
    /// Messages to itself, about its own changes and their rollback.
    own: RefCell<Vec<TableId>>,
    /// Counts all messages to itself.
    own_count: Cell<u64>,
}

impl Invalidations {
    pub fn new(ring: &Shared<InvalidationRing>) -> Self {
        let (unsent, own, own_count) = Default::default();
        let received = Cell::new(ring.sent.load(SeqCst));
        Self { ring: ring.clone(), received, unsent, own, own_count }
    }

    /// Rises whenever there is something new to receive.
    pub fn version(&self) -> u64 {
        self.ring.sent.load(SeqCst) + self.own_count.get()
    }

    /// Called for each change to a definition.
    pub fn register(&self, table: TableId) {
        self.unsent.borrow_mut().push(table);
        self.tell_self(table);
    }

    fn tell_self(&self, table: TableId) {
        self.own.borrow_mut().push(table);
        self.own_count.update(|count| count + 1);
    }

    /// The tables that have changed since the last call. `None` if any may have.
    pub fn receive(&self) -> Option<Vec<TableId>> {
        let mut changed = self.own.take();
        let messages = self.ring.messages.lock();
        let sent = self.ring.sent.load(SeqCst);
        let from = self.received.replace(sent);
        if sent - from > RING_SIZE as u64 {
            return None;
        }
        changed.extend((from..sent).map(|number| messages[number as usize % RING_SIZE]));
        Some(changed)
    }

    pub(super) fn unsent_count(&self) -> usize {
        self.unsent.borrow().len()
    }

    /// The changes after the first `kept` have been rolled back.
    pub(super) fn roll_back_to(&self, kept: usize) {
        self.unsent.borrow_mut().drain(kept..).for_each(|table| self.tell_self(table));
    }

    /// The transaction has committed.
    pub(super) fn send(&self) {
        let mut unsent = self.unsent.take();
        if unsent.is_empty() {
            return;
        }
        unsent.dedup();
        let mut messages = self.ring.messages.lock();
        let sent = self.ring.sent.load(SeqCst);
        for (number, &table) in (sent..).zip(&unsent) {
            messages[number as usize % RING_SIZE] = table;
        }
        self.ring.sent.store(sent + unsent.len() as u64, SeqCst);
    }
}

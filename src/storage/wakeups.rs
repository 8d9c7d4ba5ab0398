//! Waking the background processes. One with nothing to do sleeps with no timer, so whoever makes
//! work for it must set its latch.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::runtime::{Latch, ProcessTable, SlotId};
use crate::shmem::{Arena, Shared};

/// The job of one of storage's background processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Checkpointer,
    Writer,
    WalWriter,
    Vacuum,
}

/// Each process is recorded as one more than its slot, so that zero means that there is none.
#[derive(Default)]
struct Sleepers {
    duties: [AtomicU32; 4],
    archiver: AtomicU32,
    /// Vacuum sleeps until a table has enough dead tuples.
    vacuum_awaits_dead_tuples: AtomicBool,
    /// Vacuum sleeps until some transaction ends, because a snapshot or lock is in its way.
    vacuum_awaits_transaction_end: AtomicBool,
}

#[derive(Clone)]
pub struct Wakeups {
    sleepers: Shared<Sleepers>,
    processes: ProcessTable,
}

impl Wakeups {
    pub fn new(arena: &Arena, processes: ProcessTable) -> io::Result<Self> {
        Ok(Self { sleepers: arena.place(Sleepers::default())?, processes })
    }

    pub fn latch_of(&self, slot: SlotId) -> &Latch {
        &self.processes.slot(slot).latch
    }

    /// A process registers before it first looks for work, so that later work sets its latch.
    pub fn register(&self, duty: Duty, slot: SlotId) {
        self.sleepers.duties[duty as usize].store(slot.0 + 1, SeqCst);
    }

    pub fn is_registered(&self, duty: Duty) -> bool {
        self.sleepers.duties[duty as usize].load(SeqCst) != 0
    }

    pub fn register_archiver(&self, slot: SlotId) {
        self.sleepers.archiver.store(slot.0 + 1, SeqCst);
    }

    pub fn wake(&self, duty: Duty) {
        self.wake_registered(&self.sleepers.duties[duty as usize]);
    }

    pub fn wake_archiver(&self) {
        self.wake_registered(&self.sleepers.archiver);
    }

    fn wake_registered(&self, process: &AtomicU32) {
        if let Some(slot) = process.load(SeqCst).checked_sub(1) {
            self.latch_of(SlotId(slot)).set();
        }
    }

    /// Has the next [`table_became_due`](Self::table_became_due) wake vacuum.
    pub fn await_due_table(&self) {
        self.sleepers.vacuum_awaits_dead_tuples.store(true, SeqCst);
    }

    /// Says whether the next [`transaction_ended`](Self::transaction_ended) is to wake vacuum.
    pub fn await_transaction_end(&self, wanted: bool) {
        self.sleepers.vacuum_awaits_transaction_end.store(wanted, SeqCst);
    }

    pub fn table_became_due(&self) {
        self.wake_vacuum_if(&self.sleepers.vacuum_awaits_dead_tuples);
    }

    pub fn transaction_ended(&self) {
        self.wake_vacuum_if(&self.sleepers.vacuum_awaits_transaction_end);
    }

    fn wake_vacuum_if(&self, awaited: &AtomicBool) {
        if awaited.load(SeqCst) && awaited.swap(false, SeqCst) {
            self.wake(Duty::Vacuum);
        }
    }
}

//! One slot for each process of a server, through which the others can wake it.

use std::io;
use std::sync::atomic::AtomicU32;

use crate::ipc::Latch;
use crate::shmem::{Arena, Shared};

/// The position of a process in the table. The postmaster assigns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SlotId(pub u32);

#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ProcessSlot {
    /// Zero while the slot is empty.
    pub pid: AtomicU32,
    pub latch: Latch,
}

#[derive(Clone, Debug)]
pub struct ProcessTable(Shared<[ProcessSlot]>);

impl ProcessTable {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        arena.place_slice(slots, |_| ProcessSlot::default()).map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn slot(&self, id: SlotId) -> &ProcessSlot {
        &self.0[id.0 as usize]
    }
}

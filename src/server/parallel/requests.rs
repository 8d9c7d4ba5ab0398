//! How a backend asks the postmaster for a worker.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::runtime::SlotId;
use crate::runtime::dynamic::DsmId;
use crate::server::slots::{FIRST_WORKER_SLOT, MAX_WORKERS};
use crate::shmem::{Arena, Shared};

/// For each worker's slot, the id of its task, or zero. A backend fills in a word that is zero,
/// and the postmaster clears it when the worker has exited or cannot be started.
pub struct WorkerRequests(Shared<[AtomicU64]>);

fn slot_at(index: usize) -> SlotId {
    SlotId(FIRST_WORKER_SLOT + index as u32)
}

impl WorkerRequests {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        arena.zeroed(MAX_WORKERS).map(Self)
    }

    pub(super) fn any_free(&self) -> bool {
        self.0.iter().any(|word| word.load(SeqCst) == 0)
    }

    /// `None` if every slot is taken.
    pub(super) fn post(&self, task: DsmId) -> Option<SlotId> {
        let claim = |word: &AtomicU64| word.compare_exchange(0, task.get(), SeqCst, SeqCst).is_ok();
        self.0.iter().position(claim).map(slot_at)
    }

    /// The slots that have a worker, or are waiting for one.
    pub fn posted(&self) -> impl Iterator<Item = (SlotId, DsmId)> {
        let words = self.0.iter().enumerate();
        words.filter_map(|(index, word)| Some((slot_at(index), DsmId::new(word.load(SeqCst))?)))
    }

    pub fn clear(&self, slot: SlotId) {
        self.0[(slot.0 - FIRST_WORKER_SLOT) as usize].store(0, SeqCst);
    }
}

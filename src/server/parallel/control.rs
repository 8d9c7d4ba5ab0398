//! What a leader and its workers tell each other, in the words of the task's segment.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::runtime::SlotId;
use crate::runtime::dynamic::{DsmId, DynamicSegment};
use crate::server::slots::MAX_WORKERS;

/// In the gate: no more workers may enter.
const CLOSED: u64 = 1 << 63;

pub struct TaskControl<'a> {
    leader: &'a AtomicU64,
    next_portion: &'a AtomicU64,
    /// The number of workers that are reading the table, and `CLOSED`.
    gate: &'a AtomicU64,
    /// Set when the workers' results are not wanted, or no longer.
    dismissed: &'a AtomicU64,
    result_count: &'a AtomicU64,
    results: &'a [AtomicU64],
}

impl<'a> TaskControl<'a> {
    #[inline]
    pub fn of(task: &'a DynamicSegment) -> Self {
        let [leader, next_portion, gate, dismissed, result_count, rest @ ..] = task.words();
        Self { leader, next_portion, gate, dismissed, result_count, results: &rest[..MAX_WORKERS] }
    }

    pub fn set_leader(&self, slot: SlotId) {
        self.leader.store(slot.0.into(), SeqCst);
    }

    pub fn leader(&self) -> SlotId {
        SlotId(self.leader.load(SeqCst) as u32)
    }

    pub fn claim_portion(&self) -> Option<u64> {
        (!self.is_dismissed()).then(|| self.next_portion.fetch_add(1, Relaxed))
    }

    /// Fails for a worker that comes too late: the leader may have given up its snapshot and locks.
    pub fn enter(&self) -> bool {
        self.gate.try_update(SeqCst, SeqCst, |gate| (gate < CLOSED).then(|| gate + 1)).is_ok()
    }

    pub fn leave(&self) {
        self.gate.fetch_sub(1, SeqCst);
    }

    /// Returns whether every worker that entered has left.
    pub fn close(&self) -> bool {
        self.gate.fetch_or(CLOSED, SeqCst) & !CLOSED == 0
    }

    pub fn dismiss(&self) {
        self.dismissed.store(1, SeqCst);
    }

    #[inline]
    pub fn is_dismissed(&self) -> bool {
        self.dismissed.load(SeqCst) != 0
    }

    /// At most once for each worker, before it leaves.
    pub fn post_result(&self, result: DsmId) {
        self.results[self.result_count.fetch_add(1, SeqCst) as usize].store(result.get(), SeqCst);
    }

    pub fn results(&self) -> impl Iterator<Item = DsmId> {
        self.results.iter().map_while(|word| DsmId::new(word.load(SeqCst)))
    }
}

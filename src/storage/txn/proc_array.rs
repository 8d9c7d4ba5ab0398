//! The ProcArray: which transactions are running, and how far back any snapshot looks.
//!
//! Only a transaction that writes has an id, so the cost of a snapshot follows the number of
//! running writers, not of connections.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::own_xids::MAX_RANGES;
use super::running::{RunningList, RunningView, RunningXids};
use super::snapshot::SnapshotData;
use crate::runtime::SlotId;
use crate::shmem::{Arena, Shared};
use crate::storage::xid::{Xid, XidRange};
use crate::sys::cache::Padded;

/// Pruning reads about so many slots for each transaction that ends, however many there are.
const SLOTS_PER_COMPLETION: usize = 32;

/// A horizon stays true, since later snapshots see more.
#[derive(Default)]
struct RecentHorizon {
    horizon: AtomicU64,
    /// The count of ended transactions when it was found.
    completions: AtomicU64,
}

pub struct ProcArray {
    running: RunningList,
    /// For each process, the least xmin of its snapshots, or zero.
    xmins: Shared<[Padded<AtomicU64>]>,
    /// No slot from here on has had a snapshot.
    high_water: Shared<AtomicUsize>,
    recent: Shared<RecentHorizon>,
    /// For each process, the last transaction whose commit record it inserted. Changes under the
    /// WAL's insert lock.
    committed: Shared<[Padded<AtomicU64>]>,
}

impl ProcArray {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        Ok(Self {
            running: RunningList::new(arena, slots * (1 + MAX_RANGES))?,
            xmins: arena.zeroed(slots)?,
            high_water: arena.place(AtomicUsize::new(0))?,
            recent: arena.place(RecentHorizon::default())?,
            committed: arena.zeroed(slots)?,
        })
    }

    /// Comes before the process's first snapshot.
    pub(super) fn join(&self, slot: SlotId) {
        self.high_water.fetch_max(slot.0 as usize + 1, SeqCst);
    }

    /// After recovery, makes `next` the next id.
    pub fn resume(&self, next: Xid) {
        self.running.resume(next);
    }

    pub(super) fn begin(&self, slot: SlotId) -> Xid {
        self.running.add(slot.0, None, 1).start
    }

    /// Reserves ids for the subtransactions of `transaction`. They count as running until that ends.
    pub(super) fn reserve(&self, slot: SlotId, transaction: Xid, count: u64) -> XidRange {
        self.running.add(slot.0, Some(transaction), count)
    }

    /// Ends a transaction and its subtransactions in one step.
    pub(super) fn end(&self, ranges: impl Iterator<Item = XidRange>) {
        self.running.remove(ranges);
    }

    /// `None` if the transaction that `xid` belongs to has ended.
    pub fn find(&self, xid: Xid) -> Option<RunningXids> {
        self.running.read(|running| running.find(xid))
    }

    pub(super) fn transaction_in(&self, slot: u32) -> Option<Xid> {
        let entry = self.running.read(|running| running.iter().find(|entry| entry.slot == slot));
        entry.map(|entry| entry.xids.transaction)
    }

    pub(super) fn note_commit_record(&self, slot: SlotId, xid: Xid) {
        self.committed[slot.0 as usize].0.store(xid.0, Relaxed);
    }

    /// The next id, and the running transactions that have no commit record. The caller holds the
    /// WAL's insert lock.
    pub fn without_commit_record(&self) -> (Xid, Vec<XidRange>) {
        let has_none = |entry: &RunningXids| {
            self.committed[entry.slot as usize].0.load(Relaxed) != entry.xids.transaction.0
        };
        self.running.read(|running| {
            (self.next_xid(), running.iter().filter(has_none).map(|entry| entry.xids).collect())
        })
    }

    pub fn next_xid(&self) -> Xid {
        self.running.next_xid()
    }

    /// While this stays the same, a snapshot that was taken earlier is still current.
    pub(super) fn completions(&self) -> u64 {
        self.running.completions()
    }

    /// Keeps the horizon from passing `xmin` for this process's sake. [`Xid::NONE`] lets it go.
    pub(super) fn advertise_xmin(&self, slot: SlotId, xmin: Xid) {
        self.xmins[slot.0 as usize].0.store(xmin.0, SeqCst);
    }

    /// The caller must already advertise an xmin that is no later than this snapshot's can be.
    pub(super) fn snapshot(&self) -> SnapshotData {
        self.running.read(|running| SnapshotData {
            completions: self.completions(),
            xmin: self.oldest(&running),
            xmax: self.next_xid(),
            running: running.iter().map(|entry| entry.xids.ids()).collect(),
        })
    }

    fn oldest(&self, running: &RunningView<'_>) -> Xid {
        running.iter().next().map_or_else(|| self.next_xid(), |entry| entry.xids.start)
    }

    /// The xmin horizon: every snapshot, present or future, sees the transactions below it as
    /// ended.
    ///
    /// The scan of `xmins` may miss a snapshot. But that one was taken, or found to be still
    /// current, after the oldest running id was read here, so it needs nothing older than that id.
    pub fn horizon(&self) -> Xid {
        let oldest = self.running.read(|running| self.oldest(&running));
        let used = &self.xmins[..self.high_water.load(SeqCst)];
        let xmins = used.iter().map(|xmin| xmin.0.load(SeqCst)).filter(|&xmin| xmin != 0);
        Xid(xmins.fold(oldest.0, u64::min))
    }

    /// The [`horizon`](Self::horizon) of a few transactions ago, for one who holds a page.
    pub fn recent_horizon(&self) -> Xid {
        let (recent, completions) = (&*self.recent, self.completions());
        let patience = (self.high_water.load(Relaxed) / SLOTS_PER_COMPLETION) as u64;
        if patience == 0 {
            return self.horizon();
        }
        if completions >= recent.completions.load(Relaxed) + patience {
            recent.completions.store(completions, Relaxed);
            recent.horizon.fetch_max(self.horizon().0, SeqCst);
        }
        Xid(recent.horizon.load(SeqCst))
    }
}

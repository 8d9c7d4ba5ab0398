//! The ProcArray: which transactions are running, and how far back any snapshot looks.
//!
//! Only a transaction that writes has an id, so the cost of a snapshot follows the number of
//! running writers, not of connections.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use zerocopy::FromZeros;

use super::own_xids::MAX_RANGES;
use super::snapshot::SnapshotData;
use super::{Xid, XidRange};
use crate::runtime::SlotId;
use crate::shmem::{Arena, Shared};
use crate::storage::shared::LockedList;

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct RunningXids {
    pub xids: XidRange,
    pub slot: u32,
}

/// Both change under the lock of `running`.
#[derive(Default)]
struct XidCounters {
    next_xid: AtomicU64,
    /// Counts transactions that have ended.
    completions: AtomicU64,
}

pub struct ProcArray {
    /// In order of id.
    running: LockedList<RunningXids>,
    counters: Shared<XidCounters>,
    /// For each process, the least xmin of its snapshots, or zero.
    xmins: Shared<[AtomicU64]>,
    /// For each process, the last transaction whose commit record it inserted. Changes under the
    /// WAL's insert lock.
    committed: Shared<[AtomicU64]>,
}

impl ProcArray {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        Ok(Self {
            running: LockedList::new(arena, slots * (1 + MAX_RANGES))?,
            counters: arena.place(XidCounters::default())?,
            xmins: arena.zeroed(slots)?,
            committed: arena.zeroed(slots)?,
        })
    }

    /// After recovery, makes `next` the next id.
    pub fn resume(&self, next: Xid) {
        self.counters.next_xid.store(next.0, SeqCst);
        self.counters.completions.fetch_add(1, SeqCst);
    }

    pub(super) fn begin(&self, slot: SlotId) -> Xid {
        let mut running = self.running.lock();
        let xid = Xid(self.counters.next_xid.fetch_add(1, Relaxed));
        running.push(RunningXids { xids: XidRange::of(xid), slot: slot.0 });
        xid
    }

    /// Reserves ids for the subtransactions of `transaction`. They count as running until that ends.
    pub(super) fn reserve(&self, slot: SlotId, transaction: Xid, count: u64) -> XidRange {
        let mut running = self.running.lock();
        let start = self.counters.next_xid.fetch_add(count, Relaxed);
        let xids = XidRange { transaction, start: Xid(start), end: Xid(start + count) };
        running.push(RunningXids { xids, slot: slot.0 });
        xids
    }

    /// Ends a transaction and its subtransactions in one step.
    pub(super) fn end(&self, ranges: impl Iterator<Item = XidRange>) {
        let mut running = self.running.lock();
        for range in ranges {
            let index = running.binary_search_by_key(&range.start, |entry| entry.xids.start);
            running.remove(index.expect("a transaction ends once"));
        }
        self.counters.completions.fetch_add(1, SeqCst);
    }

    /// `None` if the transaction that `xid` belongs to has ended.
    pub fn find(&self, xid: Xid) -> Option<RunningXids> {
        let running = self.running.lock();
        let index = running.partition_point(|entry| entry.xids.end <= xid);
        running.get(index).copied().filter(|entry| entry.xids.contains(xid))
    }

    pub(super) fn transaction_in(&self, slot: u32) -> Option<Xid> {
        let running = self.running.lock();
        running.iter().find(|entry| entry.slot == slot).map(|entry| entry.xids.transaction)
    }

    pub(super) fn note_commit_record(&self, slot: SlotId, xid: Xid) {
        self.committed[slot.0 as usize].store(xid.0, Relaxed);
    }

    /// The next id, and the running transactions that have no commit record. The caller holds the
    /// WAL's insert lock.
    pub fn without_commit_record(&self) -> (Xid, Vec<XidRange>) {
        let running = self.running.lock();
        let has_none = |r: &&RunningXids| {
            self.committed[r.slot as usize].load(Relaxed) != r.xids.transaction.0
        };
        (self.next_xid(), running.iter().filter(has_none).map(|entry| entry.xids).collect())
    }

    pub fn next_xid(&self) -> Xid {
        Xid(self.counters.next_xid.load(Relaxed))
    }

    /// While this stays the same, a snapshot that was taken earlier is still current.
    pub(super) fn completions(&self) -> u64 {
        self.counters.completions.load(SeqCst)
    }

    /// Keeps the horizon from passing `xmin` for this process's sake. [`Xid::NONE`] lets it go.
    pub(super) fn advertise_xmin(&self, slot: SlotId, xmin: Xid) {
        self.xmins[slot.0 as usize].store(xmin.0, SeqCst);
    }

    /// `advertise` is told the snapshot's xmin under the lock, before the horizon can pass that.
    pub(super) fn snapshot(&self, advertise: impl FnOnce(Xid)) -> SnapshotData {
        let running = self.running.lock();
        let xmax = self.next_xid();
        let xmin = running.first().map_or(xmax, |entry| entry.xids.start);
        advertise(xmin);
        let completions = self.counters.completions.load(Relaxed);
        SnapshotData {
            completions,
            xmin,
            xmax,
            running: running.iter().map(|r| r.xids.ids()).collect(),
        }
    }

    /// The xmin horizon: every snapshot, present or future, sees the transactions below it as
    /// ended.
    ///
    /// The scan of `xmins` may miss a snapshot. But that one was taken, or found to be still
    /// current, after the oldest running id was read here, so it needs nothing older than that id.
    pub fn horizon(&self) -> Xid {
        let oldest = {
            let running = self.running.lock();
            running.first().map_or_else(|| self.next_xid(), |entry| entry.xids.start)
        };
        let xmins = self.xmins.iter().map(|xmin| xmin.load(SeqCst)).filter(|&xmin| xmin != 0);
        Xid(xmins.fold(oldest.0, u64::min))
    }
}

//! Which transactions are running, and the snapshots taken of that.
//!
//! Only a transaction that writes has an id, so the cost of a snapshot follows the number of
//! running writers, not of connections. Until one of them ends, the last snapshot serves again.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

use super::Xid;
use crate::runtime::SlotId;
use crate::shmem::{Arena, Shared};
use crate::storage::shared::LockedList;

#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Writer {
    xid: Xid,
    slot: u32,
}

#[derive(Default)]
struct Counters {
    /// Changes under the list's lock.
    next_xid: AtomicU64,
    /// Counts transactions that have ended. Changes under the list's lock.
    endings: AtomicU64,
}

pub struct Running {
    /// In order of id.
    writers: LockedList<Writer>,
    counters: Shared<Counters>,
    /// For each process, the least `oldest` of its snapshots, or zero.
    holds: Shared<[AtomicU64]>,
    /// For each process, the last transaction whose commit record it inserted. Changes under the
    /// WAL's insert lock.
    committed: Shared<[AtomicU64]>,
}

impl Running {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        Ok(Self {
            writers: LockedList::new(arena, slots)?,
            counters: arena.place(Counters::default())?,
            holds: arena.zeroed(slots)?,
            committed: arena.zeroed(slots)?,
        })
    }

    pub fn resume(&self, next: Xid) {
        self.counters.next_xid.store(next.0, SeqCst);
        self.counters.endings.fetch_add(1, SeqCst);
    }

    pub(super) fn begin(&self, slot: SlotId) -> Xid {
        let mut writers = self.writers.lock();
        let xid = Xid(self.counters.next_xid.fetch_add(1, Relaxed));
        writers.push(Writer { xid, slot: slot.0 });
        xid
    }

    pub(super) fn end(&self, xid: Xid) {
        let mut writers = self.writers.lock();
        let index = writers.binary_search_by_key(&xid, |writer| writer.xid);
        writers.remove(index.expect("a transaction ends once"));
        self.counters.endings.fetch_add(1, SeqCst);
    }

    /// The process that runs `xid`, unless it has ended.
    pub(super) fn slot_of(&self, xid: Xid) -> Option<u32> {
        let writers = self.writers.lock();
        let index = writers.binary_search_by_key(&xid, |writer| writer.xid).ok()?;
        Some(writers[index].slot)
    }

    pub(super) fn note_commit_record(&self, slot: SlotId, xid: Xid) {
        self.committed[slot.0 as usize].store(xid.0, Relaxed);
    }

    /// The next id, and the transactions without a commit record. The caller holds the WAL's
    /// insert lock.
    pub fn unfinished(&self) -> (Xid, Vec<Xid>) {
        let writers = self.writers.lock();
        let unlogged = |w: &&Writer| self.committed[w.slot as usize].load(Relaxed) != w.xid.0;
        (self.next_xid(), writers.iter().filter(unlogged).map(|w| w.xid).collect())
    }

    pub fn next_xid(&self) -> Xid {
        Xid(self.counters.next_xid.load(Relaxed))
    }

    /// Every transaction below this has ended, for every snapshot there is or will be.
    ///
    /// A snapshot whose hold the scan misses was taken, or found still current, after the oldest
    /// writer was read here. So it needs nothing older than that writer.
    pub fn horizon(&self) -> Xid {
        let oldest = {
            let writers = self.writers.lock();
            writers.first().map_or_else(|| self.next_xid(), |writer| writer.xid)
        };
        let holds = self.holds.iter().map(|hold| hold.load(SeqCst)).filter(|&hold| hold != 0);
        Xid(holds.fold(oldest.0, u64::min))
    }
}

/// The transactions that had ended at one moment.
#[derive(Clone, Default, Serialize, Deserialize)]
struct View {
    endings: u64,
    /// All below had ended.
    oldest: Xid,
    /// None from here on had begun.
    next: Xid,
    running: Vec<Xid>,
}

impl View {
    #[inline]
    fn has_ended(&self, xid: Xid) -> bool {
        xid < self.oldest || (xid < self.next && self.running.binary_search(&xid).is_err())
    }
}

/// The snapshots of one process.
pub struct Snapshots {
    holds: Shared<[AtomicU64]>,
    slot: SlotId,
    latest: RefCell<Rc<View>>,
    /// The `oldest` and the command of each live snapshot, in order of creation.
    live: RefCell<Vec<(Xid, u32)>>,
}

impl Snapshots {
    pub fn new(running: &Running, slot: SlotId) -> Rc<Self> {
        let (latest, live) = Default::default();
        Rc::new(Self { holds: running.holds.clone(), slot, latest, live })
    }

    /// Holds the horizon back for the live snapshots, or else for one that sees back to `oldest`.
    fn hold(&self, oldest: Xid) {
        let oldest = self.live.borrow().first().map_or(oldest, |&(held, _)| held);
        self.holds[self.slot.0 as usize].store(oldest.0, SeqCst);
    }

    pub(super) fn take(self: &Rc<Self>, running: &Running, own: Xid, command: u32) -> Snapshot {
        let mut view = self.latest.borrow_mut();
        // The hold comes first: if nothing has ended after it, the horizon cannot have passed.
        self.hold(view.oldest);
        if running.counters.endings.load(SeqCst) != view.endings {
            let writers = running.writers.lock();
            let next = running.next_xid();
            let oldest = writers.first().map_or(next, |writer| writer.xid);
            self.hold(oldest);
            let endings = running.counters.endings.load(Relaxed);
            let running = writers.iter().map(|writer| writer.xid).collect();
            drop(writers);
            *view = Rc::new(View { endings, oldest, next, running });
        }
        self.list(Rc::clone(&view), own, command)
    }

    /// The process that exported it holds the horizon back, and must go on doing so.
    pub(in crate::storage) fn import(self: &Rc<Self>, exported: &ExportedSnapshot) -> Snapshot {
        self.list(Rc::new(exported.view.clone()), exported.own, exported.command)
    }

    fn list(self: &Rc<Self>, view: Rc<View>, own: Xid, command: u32) -> Snapshot {
        self.live.borrow_mut().push((view.oldest, command));
        Snapshot(Rc::new(Held { view, own, command, owner: Rc::clone(self) }))
    }

    /// Answers without a lock, but may say no for a transaction that ended lately.
    pub(super) fn known_to_have_ended(&self, xid: Xid) -> bool {
        self.latest.borrow().has_ended(xid)
    }

    /// Whether a live snapshot is blind to what this transaction's `command` wrote.
    pub fn any_predates(&self, command: u32) -> bool {
        self.live.borrow().iter().any(|&(_, taken_at)| taken_at <= command)
    }
}

struct Held {
    view: Rc<View>,
    own: Xid,
    command: u32,
    owner: Rc<Snapshots>,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut live = self.owner.live.borrow_mut();
        let index = live.iter().position(|&entry| entry == (self.view.oldest, self.command));
        live.remove(index.expect("a snapshot is listed while it lives"));
        drop(live);
        self.owner.hold(Xid::NONE);
    }
}

/// What a statement sees: transactions that committed before it began, and its own transaction's
/// earlier statements. The versions that it can see are kept until it is dropped.
#[derive(Clone)]
pub struct Snapshot(Rc<Held>);

/// A snapshot on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct ExportedSnapshot {
    view: View,
    own: Xid,
    command: u32,
}

impl Snapshot {
    pub(in crate::storage) fn export(&self) -> ExportedSnapshot {
        ExportedSnapshot {
            view: View::clone(&self.0.view),
            own: self.0.own,
            command: self.0.command,
        }
    }

    #[inline]
    pub(in crate::storage) fn has_ended(&self, xid: Xid) -> bool {
        self.0.view.has_ended(xid)
    }

    pub(in crate::storage) fn own(&self) -> Xid {
        self.0.own
    }

    /// The first of its own transaction's commands that it does not see.
    pub(in crate::storage) fn command(&self) -> u32 {
        self.0.command
    }
}

//! Snapshots, and each process's list of those that are alive.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ProcArray;
use super::own_xids::{OwnXids, covers};
use crate::runtime::SlotId;
use crate::storage::xid::Xid;

/// Which transactions had ended at one moment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SnapshotData {
    /// The ProcArray's count at that moment.
    pub completions: u64,
    /// All below had ended.
    pub xmin: Xid,
    /// None from here on had begun.
    pub xmax: Xid,
    /// In order.
    pub running: Vec<Range<Xid>>,
}

impl SnapshotData {
    #[inline]
    fn has_ended(&self, xid: Xid) -> bool {
        xid < self.xmin || (xid < self.xmax && !covers(&self.running, xid))
    }
}

/// The snapshots of one process. It advertises the least of their xmins in the ProcArray.
pub struct SnapshotRegistry {
    proc_array: Arc<ProcArray>,
    slot: SlotId,
    /// Used again, without a lock, until some transaction ends.
    latest: RefCell<Rc<SnapshotData>>,
    /// The xmin and the command of each live snapshot.
    live: RefCell<Vec<(Xid, u32)>>,
}

impl SnapshotRegistry {
    pub fn new(proc_array: &Arc<ProcArray>, slot: SlotId) -> Rc<Self> {
        proc_array.join(slot);
        let (latest, live) = Default::default();
        Rc::new(Self { proc_array: Arc::clone(proc_array), slot, latest, live })
    }

    /// Advertises the xmin of the oldest live snapshot, or `xmin` if there is none.
    fn advertise(&self, xmin: Xid) {
        let xmin = self.live.borrow().iter().map(|&(xmin, _)| xmin).min().unwrap_or(xmin);
        self.proc_array.advertise_xmin(self.slot, xmin);
    }

    pub fn take(self: &Rc<Self>, own: OwnXids, command: u32) -> Snapshot {
        let mut latest = self.latest.borrow_mut();
        // This comes first. If no transaction has ended even after it, the horizon cannot have
        // passed that xmin. If one has, it cannot have passed that of a snapshot taken now.
        self.advertise(latest.xmin.max(Xid::FIRST));
        if self.proc_array.completions() != latest.completions {
            *latest = Rc::new(self.proc_array.snapshot());
            self.advertise(latest.xmin);
        }
        self.register(Rc::clone(&latest), own, command)
    }

    /// Sees the same commits as `base`.
    pub fn derive(self: &Rc<Self>, base: &Snapshot, own: OwnXids, command: u32) -> Snapshot {
        self.register(Rc::clone(&base.0.data), own, command)
    }

    /// The process that exported it holds the horizon back, and must go on doing so.
    pub fn import(self: &Rc<Self>, exported: &ExportedSnapshot) -> Snapshot {
        let subtransactions = exported.subtransactions.clone().map(Rc::new);
        let own = OwnXids { top: exported.top, subtransactions };
        self.register(Rc::new(exported.data.clone()), own, exported.command)
    }

    fn register(self: &Rc<Self>, data: Rc<SnapshotData>, own: OwnXids, command: u32) -> Snapshot {
        self.live.borrow_mut().push((data.xmin, command));
        Snapshot(Rc::new(RegisteredSnapshot { data, own, command, registry: Rc::clone(self) }))
    }

    /// Answers without a lock, but may say no for a transaction that ended lately.
    pub fn known_to_have_ended(&self, xid: Xid) -> bool {
        self.latest.borrow().has_ended(xid)
    }

    /// Whether some live snapshot does not see what this transaction's `command` wrote.
    pub fn any_predates(&self, command: u32) -> bool {
        self.live.borrow().iter().any(|&(_, taken_at)| taken_at <= command)
    }
}

struct RegisteredSnapshot {
    data: Rc<SnapshotData>,
    own: OwnXids,
    command: u32,
    registry: Rc<SnapshotRegistry>,
}

impl Drop for RegisteredSnapshot {
    fn drop(&mut self) {
        let mut live = self.registry.live.borrow_mut();
        let index = live.iter().position(|&entry| entry == (self.data.xmin, self.command));
        live.remove(index.expect("a snapshot is listed while it lives"));
        drop(live);
        self.registry.advertise(Xid::NONE);
    }
}

/// What a statement sees: transactions that committed before it began, and its own transaction's
/// earlier statements. The tuples that it can see are kept until it is dropped.
#[derive(Clone)]
pub struct Snapshot(Rc<RegisteredSnapshot>);

/// A snapshot on its way to another process.
#[derive(Serialize, Deserialize)]
pub struct ExportedSnapshot {
    data: SnapshotData,
    top: Xid,
    subtransactions: Option<Vec<Range<Xid>>>,
    command: u32,
}

impl Snapshot {
    pub(in crate::storage) fn export(&self) -> ExportedSnapshot {
        let data = SnapshotData::clone(&self.0.data);
        let subtransactions = self.0.own.subtransactions.as_deref().cloned();
        ExportedSnapshot { data, top: self.0.own.top, subtransactions, command: self.0.command }
    }

    #[inline]
    pub(in crate::storage) fn has_ended(&self, xid: Xid) -> bool {
        self.0.data.has_ended(xid)
    }

    pub(super) fn xmin(&self) -> Xid {
        self.0.data.xmin
    }

    /// Whether `xid` belonged to the transaction that took it, at that time.
    #[inline]
    pub(in crate::storage) fn is_own(&self, xid: Xid) -> bool {
        self.0.own.contains(xid)
    }

    /// The first of its own transaction's commands that it does not see.
    pub(in crate::storage) fn command(&self) -> u32 {
        self.0.command
    }
}

//! The postmaster's private record of its children and their slots.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Release;

use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::runtime::{ProcessTable, SlotId};
use crate::server::slots::{BackendType, FIRST_CLIENT_SLOT};

/// What a child was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildKind {
    Session,
    /// Tells a client that the server is starting or shutting down, or passes on its cancel request.
    Refusal,
    Background(BackendType),
    ParallelWorker(SlotId),
    LastCheckpoint,
}

impl ChildKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Session | Self::Refusal => BackendType::Client.name(),
            Self::Background(kind) => kind.name(),
            Self::ParallelWorker(_) => BackendType::ParallelWorker.name(),
            Self::LastCheckpoint => BackendType::Checkpointer.name(),
        }
    }
}

pub struct Children {
    by_pid: BTreeMap<u32, (ChildKind, SlotId)>,
    /// The slot freed last is used next, so that the part of each table in use stays small.
    free_slots: Vec<SlotId>,
    processes: ProcessTable,
}

impl Children {
    pub fn new(processes: ProcessTable) -> Self {
        let free_slots = (FIRST_CLIENT_SLOT..processes.len() as u32).rev().map(SlotId).collect();
        Self { by_pid: BTreeMap::new(), free_slots, processes }
    }

    /// The slots that clients can have, the next one last.
    pub fn free_slots(&self) -> &[SlotId] {
        &self.free_slots
    }

    pub fn add(&mut self, pid: u32, child_kind: ChildKind, slot: SlotId) {
        self.free_slots.pop_if(|next| *next == slot);
        // The child stores it too, since either may run first.
        self.processes.slot(slot).pid.store(pid, Release);
        self.by_pid.insert(pid, (child_kind, slot));
    }

    /// `None` for a stranger: as process 1 of a container, the postmaster inherits orphans.
    pub fn remove(&mut self, pid: u32) -> Option<ChildKind> {
        let (child_kind, slot) = self.by_pid.remove(&pid)?;
        self.processes.slot(slot).pid.store(0, Release);
        if slot.0 >= FIRST_CLIENT_SLOT {
            self.free_slots.push(slot);
        }
        Some(child_kind)
    }

    pub fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub fn any(&self, child_kind: ChildKind) -> bool {
        self.by_pid.values().any(|&(its_kind, _)| its_kind == child_kind)
    }

    pub fn signal_all(&self, signal: Signal) {
        for &pid in self.by_pid.keys() {
            process::send(pid, signal);
        }
    }

    pub fn wake_all(&self) {
        self.by_pid.values().for_each(|&(_, slot)| self.processes.slot(slot).latch.set());
    }
}

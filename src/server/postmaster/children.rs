//! The postmaster's private record of its children and their slots.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Release;

use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::runtime::{ProcessTable, SlotId};
use crate::server::slots::{FIRST_CLIENT_SLOT, Kind};

/// What a child was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Session,
    /// Tells a client that the server is shutting down, or passes on its cancel request.
    Refusal,
    Background(Kind),
    ParallelWorker(SlotId),
    LastCheckpoint,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Session | Self::Refusal => Kind::Client.name(),
            Self::Background(kind) => kind.name(),
            Self::ParallelWorker(_) => Kind::ParallelWorker.name(),
            Self::LastCheckpoint => Kind::Checkpointer.name(),
        }
    }
}

pub struct Children {
    by_pid: BTreeMap<u32, (Job, SlotId)>,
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

    pub fn add(&mut self, pid: u32, job: Job, slot: SlotId) {
        self.free_slots.pop_if(|next| *next == slot);
        // The child stores it too, since either may run first.
        self.processes.slot(slot).pid.store(pid, Release);
        self.by_pid.insert(pid, (job, slot));
    }

    /// `None` for a stranger: as process 1 of a container, the postmaster inherits orphans.
    pub fn remove(&mut self, pid: u32) -> Option<Job> {
        let (job, slot) = self.by_pid.remove(&pid)?;
        self.processes.slot(slot).pid.store(0, Release);
        if slot.0 >= FIRST_CLIENT_SLOT {
            self.free_slots.push(slot);
        }
        Some(job)
    }

    pub fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub fn any(&self, job: Job) -> bool {
        self.by_pid.values().any(|&(its_job, _)| its_job == job)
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

//! The kinds of child process, and which slots of the per-process arrays each kind gets.
//!
//! Background processes come first, with one fixed slot each. Parallel workers follow, and then clients.

use crate::runtime::SlotId;

/// For all sessions together.
pub const MAX_WORKERS: usize = 8;
/// Slots beyond `max_connections`, for backends that are authenticating, cancelling or exiting.
const SPARE_SLOTS: u32 = 32;
pub const FIRST_WORKER_SLOT: u32 = BackendType::ALL.len() as u32 - 2;
pub const FIRST_CLIENT_SLOT: u32 = FIRST_WORKER_SLOT + MAX_WORKERS as u32;

pub fn slot_count(max_connections: u32) -> u32 {
    FIRST_CLIENT_SLOT + max_connections + SPARE_SLOTS
}

pub fn background_slot(kind: BackendType) -> SlotId {
    SlotId((kind as u32).checked_sub(2).expect("a client or parallel worker has no fixed slot"))
}

/// What a process is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendType {
    Client,
    ParallelWorker,
    Startup,
    Checkpointer,
    Writer,
    WalWriter,
    Vacuum,
    Resizer,
    Archiver,
    Exporter,
}

impl BackendType {
    pub const ALL: [Self; 10] = [
        Self::Client,
        Self::ParallelWorker,
        Self::Startup,
        Self::Checkpointer,
        Self::Writer,
        Self::WalWriter,
        Self::Vacuum,
        Self::Resizer,
        Self::Archiver,
        Self::Exporter,
    ];

    /// As `backend_type` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client backend",
            Self::ParallelWorker => "parallel worker",
            Self::Startup => "startup",
            Self::Checkpointer => "checkpointer",
            Self::Writer => "background writer",
            Self::WalWriter => "walwriter",
            Self::Vacuum => "autovacuum worker",
            Self::Resizer => "resizer",
            Self::Archiver => "archiver",
            Self::Exporter => "metrics exporter",
        }
    }
}

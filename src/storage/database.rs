//! A database as a whole: making one, and joining it.

use std::path::Path;
use std::sync::Arc;

use super::buffers::InterruptCheck;
use super::disk::{Directories, FileSystem, OsDisk};
use super::handle::StorageHandle;
use super::parts::{Config, SharedParts};
use super::statistics::{CheckpointCounters, WalStatistics};
use super::tuning::Tunables;
use super::wakeups::Duty;
use super::{control, recovery};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, HugePages, Pool, PoolConfig};
use crate::runtime::{ProcessTable, SlotId, main_arena};
use crate::shmem::Arena;

/// Lays out an empty database in `dir`. The control file comes last, so an interrupted attempt
/// can be repeated.
pub fn initialise(dir: &Path) -> Result<()> {
    recovery::initialise(&Directories::new(Arc::new(OsDisk), dir))
}

pub fn is_initialised(dir: &Path) -> bool {
    Directories::new(Arc::new(OsDisk), dir).root.contains(control::FILE_NAME)
}

/// One database, as the postmaster holds it.
#[derive(Clone)]
pub struct Storage {
    pub(super) shared: Arc<SharedParts>,
    pub(super) pool: Pool,
}

impl Storage {
    /// Places the shared state. One process must then run [`StorageHandle::recovery`] before any
    /// other uses the database.
    pub fn new(config: Config, arena: &Arena, pool: Pool, processes: ProcessTable) -> Result<Self> {
        Self::on_disk(Arc::new(OsDisk), config, arena, pool, processes)
    }

    /// For one process, in slot 0, to work on a directory that no server uses.
    pub(super) fn offline(dir: &Path) -> Result<Self> {
        const POOL_BYTES: u64 = 32 << 20;
        let no_memory = |cause: &dyn std::error::Error| {
            Error::new(SqlState::OUT_OF_MEMORY, format!("could not allocate memory: {cause}"))
        };
        let frames = Frames::from_bytes(POOL_BYTES).expect("a legal size");
        let config = PoolConfig::new(frames, frames).huge_pages(HugePages::Off).participants(1);
        let pool = Pool::new(config).map_err(|cause| no_memory(&cause))?;
        let arena = main_arena(1).map_err(|cause| no_memory(&cause))?;
        let processes = ProcessTable::new(&arena, 1).map_err(|cause| no_memory(&cause))?;
        let config = Config { dir: dir.to_owned(), direct_io: false, archiving: false };
        Self::new(config, &arena, pool, processes)
    }

    pub(super) fn on_disk(
        disk: Arc<dyn FileSystem>,
        config: Config,
        arena: &Arena,
        pool: Pool,
        processes: ProcessTable,
    ) -> Result<Self> {
        let dirs = Directories::new(disk, &config.dir);
        let shared = SharedParts::new(dirs, &config, arena, processes)
            .map_err(|cause| Error::io("allocate shared memory", &cause))?;
        let storage = Self { shared: Arc::new(shared), pool };
        storage.tune(Tunables::default());
        Ok(storage)
    }

    pub fn tune(&self, tunables: Tunables) {
        self.shared.tuning.set(tunables);
        self.shared.wakeups.wake(Duty::Checkpointer);
    }

    /// Joins as the process in `slot`.
    pub fn connect(&self, slot: SlotId, interrupts: InterruptCheck) -> Result<StorageHandle> {
        StorageHandle::new(&self.shared, &self.pool, slot, interrupts)
    }

    pub fn checkpoint_counters(&self) -> &CheckpointCounters {
        &self.shared.checkpoints.counters
    }

    pub fn wal_statistics(&self) -> WalStatistics {
        self.shared.wal.statistics(self.shared.checkpoints.last_redo(), &self.shared.dirs.wal)
    }
}

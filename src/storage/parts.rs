//! The shared memory of a database.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::catalog::CatalogFilters;
use super::checkpoint::CheckpointState;
use super::disk::Directories;
use super::files::FileTable;
use super::hot_pages::HotPagesState;
use super::tuning::Tuning;
use super::txn::{InvalidationRing, ProcArray, SharedCommitLog, SharedLocks};
use super::wakeups::Wakeups;
use super::wal::SharedWal;
use crate::runtime::ProcessTable;
use crate::shmem::{Arena, Shared};

/// The settings that are fixed while the server runs.
#[derive(Clone, Debug)]
pub struct Config {
    pub dir: PathBuf,
    /// Bypass the kernel's cache for table files.
    pub direct_io: bool,
    /// Log all that a copy needs to roll forward, and keep each segment until it is archived.
    pub archiving: bool,
}

/// The side of each part that all processes share.
pub struct SharedParts {
    pub dirs: Directories,
    pub tuning: Tuning,
    pub wakeups: Wakeups,
    pub files: Arc<FileTable>,
    pub wal: Arc<SharedWal>,
    pub proc_array: Arc<ProcArray>,
    pub commit_log: SharedCommitLog,
    pub locks: Arc<SharedLocks>,
    pub invalidations: Shared<InvalidationRing>,
    pub catalog_filters: CatalogFilters,
    pub checkpoints: Shared<CheckpointState>,
    pub hot_pages: Shared<HotPagesState>,
}

impl SharedParts {
    pub fn new(
        dirs: Directories,
        config: &Config,
        arena: &Arena,
        processes: ProcessTable,
    ) -> io::Result<Self> {
        let tuning = Tuning::new(arena)?;
        let wakeups = Wakeups::new(arena, processes.clone())?;
        let files = FileTable::new(arena, &dirs.tables, config.direct_io, &tuning)?;
        let wal =
            SharedWal::new(arena, &dirs.wal, config.archiving, processes.len(), &tuning, &wakeups)?;
        Ok(Self {
            files: Arc::new(files),
            wal: Arc::new(wal),
            proc_array: Arc::new(ProcArray::new(arena, processes.len())?),
            commit_log: SharedCommitLog::new(arena)?,
            locks: Arc::new(SharedLocks::new(arena, processes)?),
            invalidations: arena.place(InvalidationRing::default())?,
            catalog_filters: CatalogFilters::new(arena)?,
            checkpoints: arena.place(CheckpointState::default())?,
            hot_pages: arena.place(HotPagesState::default())?,
            dirs,
            tuning,
            wakeups,
        })
    }
}

//! Durable, transactional tables and indexes, read through the pool.
//!
//! A row is a list of nullable byte fields whose `memcmp` order is their SQL order, so this layer
//! derives index keys, vacuums and verifies without knowing any type.
//!
//! The postmaster makes one [`Storage`], which lays out the shared memory. Each process then
//! connects, and gets a [`StorageHandle`] that owns its private side of each part.
//! `design/storage.md` maps the parts, follows an UPDATE through them, and has the disk formats,
//! the lock order and the crash cases.

mod archiving;
mod background;
mod backup;
mod btree;
mod buffers;
mod bulk;
mod bytes;
mod catalog;
mod check;
mod checkpoint;
mod constraints;
mod control;
mod crc;
mod cursor;
mod disk;
mod edit;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod handle;
mod heap;
mod hot_pages;
mod index;
mod io_counts;
mod page;
mod read_ahead;
mod recovery;
mod row;
mod sequences;
mod shared;
mod shared_scan;
mod statistics;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod tuning;
mod txn;
mod vacuum;
mod wakeups;
mod wal;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

pub use archiving::Archiving;
pub use backup::{Backup, BackupEnd};
pub use btree::ScanDirection;
pub use bulk::Loader;
pub use catalog::{Index, IndexColumn, IndexDefinition, IndexId, KeyForm, Table, TableId};
pub use check::check;
pub use constraints::InsertResult;
pub use cursor::Cursor;
pub use disk::File as TempFile;
pub use files::FileId;
pub use handle::StorageHandle;
pub use heap::ModifyResult;
pub use index::KeyRange;
pub use recovery::{Purpose, RestoreSource, RestoreTarget};
pub use row::{Row, RowId};
pub use sequences::SequencePosition;
pub use shared_scan::SharedScan;
pub use table::TableAccess;
pub use tuning::Tunables;
pub use txn::{Snapshot, TableLockMode, Transaction};
pub use wakeups::Duty;
pub use wal::{ArchiveFile, Parting, SEGMENT_SIZE, WalSegment};

use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, HugePages, Pool, PoolConfig};
use crate::runtime::{ProcessTable, SlotId, main_arena};
use crate::shmem::{Arena, Shared};
use catalog::CatalogFilters;
use checkpoint::CheckpointState;
use disk::{Directories, FileSystem, OsDisk};
use files::FileTable;
use tuning::Tuning;
use txn::{InvalidationRing, ProcArray, SharedCommitLog, SharedLocks};
use wakeups::Wakeups;
use wal::SharedWal;

/// Called in long loops and lock waits, which stop with its error.
pub type InterruptCheck = Rc<dyn Fn() -> Result<()>>;

/// The settings that are fixed while the server runs.
#[derive(Clone, Debug)]
pub struct Config {
    pub dir: PathBuf,
    /// Bypass the kernel's cache for table files.
    pub direct_io: bool,
    /// Log all that a copy needs to roll forward, and keep each segment until it is archived.
    pub archiving: bool,
}

/// Lays out an empty database in `dir`. The control file comes last, so an interrupted attempt
/// can be repeated.
pub fn initialise(dir: &Path) -> Result<()> {
    recovery::initialise(&Directories::new(Arc::new(OsDisk), dir))
}

pub fn is_initialised(dir: &Path) -> bool {
    Directories::new(Arc::new(OsDisk), dir).root.contains(control::FILE_NAME)
}

/// The side of each part that all processes share.
struct SharedParts {
    dirs: Directories,
    tuning: Tuning,
    wakeups: Wakeups,
    files: Arc<FileTable>,
    wal: Arc<SharedWal>,
    proc_array: Arc<ProcArray>,
    commit_log: SharedCommitLog,
    locks: Arc<SharedLocks>,
    invalidations: Shared<InvalidationRing>,
    catalog_filters: CatalogFilters,
    checkpoints: Shared<CheckpointState>,
    hot_pages: Shared<hot_pages::HotPagesState>,
}

impl SharedParts {
    fn new(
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
            hot_pages: arena.place(hot_pages::HotPagesState::default())?,
            dirs,
            tuning,
            wakeups,
        })
    }
}

/// One database, as the postmaster holds it.
#[derive(Clone)]
pub struct Storage {
    shared: Arc<SharedParts>,
    pool: Pool,
}

impl Storage {
    /// Places the shared state. One process must then run [`StorageHandle::recovery`] before any
    /// other uses the database.
    pub fn new(config: Config, arena: &Arena, pool: Pool, processes: ProcessTable) -> Result<Self> {
        Self::on_disk(Arc::new(OsDisk), config, arena, pool, processes)
    }

    /// For one process, in slot 0, to work on a directory that no server uses.
    fn offline(dir: &Path) -> Result<Self> {
        const POOL_BYTES: u64 = 32 << 20;
        let no_memory = |cause: &dyn std::error::Error| {
            Error::new(SqlState::OUT_OF_MEMORY, format!("could not allocate memory: {cause}"))
        };
        let frames = Frames::from_bytes(POOL_BYTES).expect("a legal size");
        let config = PoolConfig::new(frames, frames).huge_pages(HugePages::Off).participants(1);
        let pool = Pool::new(config).map_err(|cause| no_memory(&cause))?;
        let arena = main_arena().map_err(|cause| no_memory(&cause))?;
        let processes = ProcessTable::new(&arena, 1).map_err(|cause| no_memory(&cause))?;
        let config = Config { dir: dir.to_owned(), direct_io: false, archiving: false };
        Self::new(config, &arena, pool, processes)
    }

    fn on_disk(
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
}

/// Ends the process when going on could lose a commit. The postmaster then recovers from the WAL.
#[cold]
fn fatal(error: &Error) -> ! {
    tracing::error!("{error}; stopping, because committed data would otherwise be at risk");
    std::process::abort()
}

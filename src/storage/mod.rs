//! Durable, transactional tables and indexes, read through the pool.
//!
//! A row is a list of nullable byte fields whose `memcmp` order is their SQL order, so this layer
//! derives index keys, vacuums and verifies without knowing any type. `design/storage.md` has the
//! disk formats, the lock order and the crash cases.

mod background;
mod btree;
mod bulk;
mod bytes;
mod catalog;
mod check;
mod checkpoint;
mod control;
mod crc;
mod cursor;
mod ddl;
mod disk;
mod edit;
mod files;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod heap;
mod index;
mod page;
mod recovery;
mod row;
mod shared;
mod shared_scan;
mod store;
#[cfg(test)]
mod tests;
mod txn;
mod vacuum;
mod wal;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

pub use background::Duty;
pub use btree::Direction;
pub use bulk::Loader;
pub use catalog::{Index, IndexColumn, IndexDefinition, IndexId, KeyForm, Table, TableId};
pub use check::check;
pub use cursor::Cursor;
pub use heap::Outcome;
pub use index::{Duplicate, KeyRange};
pub use row::{Row, RowId};
pub use shared_scan::SharedScan;
pub use store::PageFiles;
pub use txn::{LockMode, Snapshot};
pub use wal::Segment;

use crate::error::{Error, Result};
use crate::pool::{Handle, Pool};
use crate::runtime::{ProcessTable, SlotId};
use crate::shmem::{Arena, Shared};
use disk::{Disk, Layout, OsDisk};

/// What is fixed while the server runs.
#[derive(Clone, Debug)]
pub struct Config {
    pub dir: PathBuf,
    /// Bypass the kernel's cache for table files.
    pub direct_io: bool,
    /// Log all that a copy needs to roll forward, and keep each segment until it is archived.
    pub archiving: bool,
}

/// What a reload may change.
#[derive(Clone, Copy, Debug)]
pub struct Tunables {
    pub fsync: bool,
    /// In bytes.
    pub max_wal_size: u64,
    pub checkpoint_timeout: Duration,
}

impl Default for Tunables {
    fn default() -> Self {
        Self { fsync: true, max_wal_size: 1 << 30, checkpoint_timeout: Duration::from_secs(300) }
    }
}

#[derive(Default)]
struct SharedTunables {
    fsync: AtomicBool,
    /// Set at the start and when `fsync` comes on: any file may have writes that were never synced.
    in_arrears: AtomicBool,
    max_wal_size: AtomicU64,
    checkpoint_timeout_ms: AtomicU64,
}

/// Lays out an empty database in `dir`. The control file comes last, so an interrupted attempt
/// can be repeated.
pub fn initialise(dir: &Path) -> Result<()> {
    recovery::initialise(&Layout::new(Arc::new(OsDisk), dir))
}

pub fn is_initialised(dir: &Path) -> bool {
    Layout::new(Arc::new(OsDisk), dir).root.contains(control::FILE_NAME)
}

/// The state that all processes share.
struct Engine {
    dirs: Layout,
    direct_io: bool,
    archiving: bool,
    tunables: Shared<SharedTunables>,
    processes: ProcessTable,
    files: files::FileTable,
    wal: wal::Wal,
    running: txn::Running,
    aborts: txn::Aborts,
    locks: txn::Locks,
    key_locks: index::KeyLocks,
    catalog_version: Shared<AtomicU64>,
    checkpoints: Shared<checkpoint::Checkpoints>,
    duties: Shared<background::Duties>,
}

impl Engine {
    fn fsync(&self) -> bool {
        self.tunables.fsync.load(Relaxed)
    }

    fn max_wal_size(&self) -> u64 {
        self.tunables.max_wal_size.load(Relaxed)
    }

    fn checkpoint_timeout(&self) -> Duration {
        Duration::from_millis(self.tunables.checkpoint_timeout_ms.load(Relaxed))
    }
}

/// One database, as the postmaster holds it.
#[derive(Clone)]
pub struct Storage {
    engine: Arc<Engine>,
    pool: Pool,
}

impl Storage {
    /// Places the shared state. One session must then run [`Session::recover`] before any other
    /// does anything.
    pub fn new(config: Config, arena: &Arena, pool: Pool, processes: ProcessTable) -> Result<Self> {
        Self::on_disk(Arc::new(OsDisk), config, arena, pool, processes)
    }

    fn on_disk(
        disk: Arc<dyn Disk>,
        config: Config,
        arena: &Arena,
        pool: Pool,
        processes: ProcessTable,
    ) -> Result<Self> {
        let slots = processes.len();
        let place = || -> std::io::Result<Engine> {
            Ok(Engine {
                dirs: Layout::new(disk, &config.dir),
                direct_io: config.direct_io,
                archiving: config.archiving,
                tunables: arena.place(SharedTunables::default())?,
                processes,
                files: files::FileTable::new(arena)?,
                wal: wal::Wal::new(arena)?,
                running: txn::Running::new(arena, slots)?,
                aborts: txn::Aborts::new(arena)?,
                locks: txn::Locks::new(arena, slots)?,
                key_locks: index::KeyLocks::new(arena)?,
                catalog_version: arena.place(AtomicU64::new(0))?,
                checkpoints: arena.place(checkpoint::Checkpoints::default())?,
                duties: arena.place(background::Duties::default())?,
            })
        };
        let engine = place().map_err(|cause| Error::io("allocate shared memory", &cause))?;
        let storage = Self { engine: Arc::new(engine), pool };
        storage.tune(Tunables::default());
        Ok(storage)
    }

    pub fn tune(&self, tunables: Tunables) {
        let shared = &self.engine.tunables;
        let timeout_ms = u64::try_from(tunables.checkpoint_timeout.as_millis()).unwrap_or(u64::MAX);
        if !shared.fsync.swap(tunables.fsync, SeqCst) && tunables.fsync {
            shared.in_arrears.store(true, SeqCst);
        }
        shared.max_wal_size.store(tunables.max_wal_size, Relaxed);
        shared.checkpoint_timeout_ms.store(timeout_ms, Relaxed);
        self.engine.wake(Duty::Checkpointer);
    }

    /// Joins as the process in `slot`. Long loops and lock waits call `interrupts`, and stop with
    /// its error.
    pub fn connect(&self, slot: SlotId, interrupts: Rc<dyn Fn() -> Result<()>>) -> Result<Session> {
        let engine = Arc::clone(&self.engine);
        let pool = self.pool.attach(PageFiles::new(Arc::clone(&engine))).map_err(|cause| {
            Error::new(crate::error::SqlState::INSUFFICIENT_RESOURCES, cause.to_string())
        })?;
        Ok(Session {
            snapshots: txn::Snapshots::new(&engine.running, slot),
            engine,
            pool,
            slot,
            interrupts,
            txn: txn::Transaction::default(),
            catalog: catalog::Cache::default(),
            schedule: background::Schedule::default(),
            record: RefCell::default(),
            duplicate: RefCell::default(),
        })
    }
}

/// One process's access to the database. A transaction starts by itself at first use.
///
/// A write that fails may be half done: the transaction must then be aborted.
pub struct Session {
    engine: Arc<Engine>,
    pool: Handle<PageFiles>,
    slot: SlotId,
    interrupts: Rc<dyn Fn() -> Result<()>>,
    txn: txn::Transaction,
    snapshots: Rc<txn::Snapshots>,
    catalog: catalog::Cache,
    schedule: background::Schedule,
    /// Where WAL records are put together.
    record: RefCell<Vec<u8>>,
    duplicate: RefCell<Option<Duplicate>>,
}

impl Session {
    pub fn pool(&self) -> &Handle<PageFiles> {
        &self.pool
    }

    fn store(&self) -> &PageFiles {
        self.pool.store()
    }

    /// The caller holds no page.
    fn check_interrupts(&self) -> Result<()> {
        self.report_dirty_evictions();
        (self.interrupts)()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // After a panic, shared state may be half changed. Recovery will undo the transaction.
        if !std::thread::panicking() {
            self.abort();
        }
    }
}

/// Ends the process when going on could lose a commit. The postmaster then recovers from the WAL.
#[cold]
fn fatal(error: &Error) -> ! {
    tracing::error!("{error}; stopping, because committed data would otherwise be at risk");
    std::process::abort()
}

//! One process's access to the database.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::archiving::Archiving;
use super::background::{Autovacuum, BackgroundTask, Checkpointer, WalWriter};
use super::buffers::{BufferManager, InterruptCheck};
use super::catalog::{Catalog, CatalogCache};
use super::checkpoint::Checkpoints;
use super::definition::Table;
use super::disk::{File, Open};
use super::files::{FileId, offset_of};
use super::hot_pages::HotPages;
use super::parts::SharedParts;
use super::recovery::Recovery;
use super::sequences::{Sequence, Sequences};
use super::store::PageFiles;
use super::table::TableAccess;
use super::txn::{CommitLog, Invalidations, LockManager, Transaction};
use super::vacuum::Vacuum;
use super::wakeups::Duty;
use super::wal::Wal;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Handle, PageId, Pool};
use crate::runtime::SlotId;

/// Owns one process's side of each part of storage, and hands the parts out.
pub struct StorageHandle {
    pub(super) shared: Arc<SharedParts>,
    pub(super) slot: SlotId,
    wal: Rc<Wal>,
    buffers: Rc<BufferManager>,
    transaction: Transaction,
    catalog_cache: RefCell<CatalogCache>,
}

impl StorageHandle {
    pub(super) fn new(
        shared: &Arc<SharedParts>,
        pool: &Pool,
        slot: SlotId,
        interrupts: InterruptCheck,
    ) -> Result<Self> {
        let SharedParts { wakeups, files, proc_array, .. } = &**shared;
        let wal = Rc::new(Wal::new(&shared.wal, slot));
        let pool = pool
            .attach(PageFiles::new(files, &wal))
            .map_err(|cause| Error::new(SqlState::INSUFFICIENT_RESOURCES, cause.to_string()))?;
        let buffers = Rc::new(BufferManager::new(pool, files, &wal, wakeups, &interrupts));
        let transaction = Transaction::new(
            slot,
            &buffers,
            proc_array,
            CommitLog::new(&shared.commit_log, &buffers),
            LockManager::new(&shared.locks, proc_array, slot, interrupts),
            Invalidations::new(&shared.invalidations),
            wakeups,
        );
        let (shared, catalog_cache) = (Arc::clone(shared), RefCell::default());
        Ok(Self { shared, slot, wal, buffers, transaction, catalog_cache })
    }

    pub fn pool(&self) -> &Handle<PageFiles> {
        self.buffers.pool()
    }

    /// The file that holds a page, and the page's offset in it.
    pub fn place_of(&self, page: PageId) -> (PathBuf, u64) {
        (self.shared.files.path_of(FileId::of(page)), offset_of(page.block))
    }

    pub fn buffers(&self) -> &BufferManager {
        &self.buffers
    }

    pub fn wal(&self) -> &Wal {
        &self.wal
    }

    pub fn transaction(&self) -> &Transaction {
        &self.transaction
    }

    pub fn catalog(&self) -> Catalog<'_> {
        let SharedParts { catalog_filters, dirs, .. } = &*self.shared;
        Catalog::new(&self.transaction, &self.catalog_cache, catalog_filters, &dirs.scratch)
    }

    /// The rows of a table that the transaction has opened.
    pub fn table<'a>(&'a self, table: &'a Table) -> TableAccess<'a> {
        TableAccess::new(&self.transaction, table)
    }

    /// The sequences of a table that the transaction has opened.
    pub fn sequences(&self, table: &Table) -> Sequences<'_> {
        Sequences::new(&self.transaction, table)
    }

    /// The position of a sequence, which the transaction has opened as a table.
    pub fn sequence(&self, table: &Table) -> Sequence<'_> {
        Sequence::new(&self.transaction, table)
    }

    /// A file without a name, which the kernel frees on close, also after an error or a crash.
    pub fn temp_file(&self) -> Result<File> {
        let (dir, name) = (&self.shared.dirs.scratch, format!("spill.{}", self.slot.0));
        let file = dir.open(&name, Open::Empty)?;
        dir.remove(&name).map(|()| file)
    }

    /// The process ids of those who wait for a table, a row or a key.
    pub fn lock_waiters(&self) -> Vec<u32> {
        self.shared.locks.sleepers()
    }

    pub fn vacuum(&self) -> Vacuum<'_> {
        Vacuum::new(&self.transaction, self.catalog(), &self.shared.dirs.scratch)
    }

    pub fn checkpoints(&self) -> Checkpoints<'_> {
        Checkpoints {
            state: &self.shared.checkpoints,
            root: &self.shared.dirs.root,
            buffers: &self.buffers,
            proc_array: &self.shared.proc_array,
            commit_log: self.transaction.commit_log(),
            tuning: &self.shared.tuning,
            wakeups: &self.shared.wakeups,
            hot_pages: self.hot_pages(),
        }
    }

    pub fn archiving(&self) -> Archiving<'_> {
        Archiving(self.checkpoints())
    }

    pub fn hot_pages(&self) -> HotPages<'_> {
        let SharedParts { hot_pages, dirs, tuning, .. } = &*self.shared;
        HotPages { state: hot_pages, root: &dirs.root, buffers: &self.buffers, tuning }
    }

    pub fn recovery(&self) -> Recovery<'_> {
        Recovery::new(&self.shared.dirs, &self.transaction, self.catalog(), self.checkpoints())
    }

    pub fn wake(&self, duty: Duty) {
        self.shared.wakeups.wake(duty);
    }

    /// Makes this the process that does `duty`, so that work for it sets this process's latch.
    pub fn background_task(&self, duty: Duty) -> BackgroundTask<'_> {
        let wakeups = &self.shared.wakeups;
        wakeups.register(duty, self.slot);
        match duty {
            Duty::Checkpointer => {
                let latch = wakeups.latch_of(self.slot);
                BackgroundTask::Checkpointer(Checkpointer::new(self.checkpoints(), latch))
            }
            Duty::Writer => BackgroundTask::Writer(&self.buffers),
            Duty::WalWriter => BackgroundTask::WalWriter(WalWriter::new(&self.wal)),
            Duty::Vacuum => {
                let SharedParts { files, proc_array, .. } = &*self.shared;
                BackgroundTask::Vacuum(Autovacuum::new(self.vacuum(), files, proc_array, wakeups))
            }
        }
    }
}

//! Making a database, and bringing one back to where its WAL ends.

mod inventory;
mod prefetch;
mod replay;
mod restore;

use std::collections::HashSet;
use std::time::Instant;

pub use inventory::FileInventory;
pub use replay::Replay;
use restore::Restore;
pub use restore::{Purpose, RestoreSource, RestoreTarget};

use super::catalog::Catalog;
use super::checkpoint::Checkpoints;
use super::control::{ControlFile, FORMAT_VERSION};
use super::dead_tuples::DeadTupleCounts;
use super::disk::{Directories, Open};
use super::files::{FIRST_USER_FILE, FileId, SYSTEM_FILES};
use super::position::{Lsn, SEGMENT_SIZE, WalPosition};
use super::txn::Transaction;
use super::wal::{self, History, Parting, RecordKind, WalReader};
use super::xid::{Xid, XidRange};
use crate::error::{Result, SqlState};

/// Not zero, which is the LSN of a page that has never been logged.
const WAL_START: Lsn = Lsn(SEGMENT_SIZE);

pub fn initialise(dirs: &Directories) -> Result<()> {
    for dir in [&dirs.root, &dirs.tables, &dirs.wal, &dirs.scratch] {
        dir.create()?;
    }
    for file in SYSTEM_FILES {
        dirs.tables.open(&file.to_string(), Open::Empty)?;
    }
    dirs.tables.sync();
    let redo = WalPosition { lsn: WAL_START, previous_crc: 0 };
    wal::create_first_segment(&dirs.wal, redo.lsn)?;
    dirs.root.sync();
    let control = ControlFile {
        version: FORMAT_VERSION,
        redo,
        next_xid: Xid::FIRST,
        newest_aborted: Xid::NONE,
        next_file: FIRST_USER_FILE,
        unfinished: Vec::new(),
        files: Vec::new(),
        history: History::default(),
        is_copy: false,
    };
    control.create(&dirs.root)
}

/// Runs at every start, clean or not. A crash in the middle of it only means running it again.
pub struct Recovery<'a> {
    dirs: &'a Directories,
    /// Reads the catalog once the WAL has been replayed.
    txn: &'a Transaction,
    catalog: Catalog<'a>,
    checkpoints: Checkpoints<'a>,
}

impl<'a> Recovery<'a> {
    pub(super) fn new(
        dirs: &'a Directories,
        txn: &'a Transaction,
        catalog: Catalog<'a>,
        checkpoints: Checkpoints<'a>,
    ) -> Self {
        Self { dirs, txn, catalog, checkpoints }
    }

    /// Recovers from the directory's own WAL.
    pub fn run(self) -> Result<()> {
        self.recover(None)
    }

    /// Recovers, and where the directory's own WAL ends goes on with an archive's.
    pub fn roll_forward(self, source: RestoreSource) -> Result<()> {
        self.recover(Some(source))
    }

    fn recover(&self, source: Option<RestoreSource>) -> Result<()> {
        let (buffers, started) = (self.txn.buffers(), Instant::now());
        let (wal, files) = (buffers.wal(), buffers.files());
        let stored = ControlFile::read(&self.dirs.root)?;
        let inventory = FileInventory::take(files, &stored)?;
        let mut control = stored.clone();
        if self.is_backup_of_version_2(&control)? {
            control.is_copy = true;
            // Recovery is about to remove the sign.
            control.write(&self.dirs.root, files.fsync())?;
        }
        self.checkpoints.sync_everything_if_requested()?;

        let mut reader = WalReader::new(&self.dirs.wal, control.redo)?;
        wal.segments().discover(control.redo.lsn)?;
        let mut replay = Replay::new(buffers, &control);
        let (dirs, durably) = (self.dirs, files.fsync());
        let mut restore =
            source.map(|source| Restore { source, dirs, wal, control: &mut control, durably });
        replay.run(&mut reader, |end| restore.as_mut().map_or(Ok(false), |it| it.extend(end)))?;

        let first_unarchived = wal.archive().resume(reader.position().lsn)?;
        wal.resume(control.redo.lsn, &mut reader)?;
        self.checkpoints.state.set_last_redo(control.redo.lsn);
        self.txn.proc_array().resume(replay.next_xid);
        self.txn.commit_log().raise_newest_aborted(control.newest_aborted);
        self.abort_unfinished(&replay)?;

        self.catalog.build_filters()?;
        let tables = self.catalog.tables()?;
        let owned = tables.iter().flat_map(|table| table.files()).map(|(file, _)| file);
        let wanted: HashSet<FileId> = owned.chain(SYSTEM_FILES).collect();
        wanted.iter().try_for_each(|&file| inventory.expect_whole(file))?;
        if control.unfinished.iter().any(|xids| replay.unfinished.contains_key(&xids.transaction)) {
            // What that transaction inserted before the redo point could be in any table.
            tables.iter().for_each(|table| self.count_aborted(table.file, u32::MAX.into()));
        }
        let end = reader.position().lsn;
        self.remove_orphans(&wanted, source.is_some(), end)?;
        if std::mem::take(&mut control.is_copy) {
            let parting = if source.is_some() { Parting::RolledForward } else { Parting::Opened };
            control.history.branch([first_unarchived, end.segment()], replay.next_xid, parting)?;
            let timeline = control.history.timeline;
            tracing::info!("this data directory is a copy, and goes on as timeline {timeline}");
        }
        if control.version < FORMAT_VERSION || control.history != stored.history {
            // From here on the directory may hold what an older release would misread.
            control.write(&self.dirs.root, durably)?;
        }
        if control.version < FORMAT_VERSION {
            tracing::info!("upgraded the data directory to format version {FORMAT_VERSION}");
        }
        wal.archive().set_history(control.history);
        self.dirs.scratch.create()?;
        for name in self.dirs.scratch.list()? {
            self.dirs.scratch.remove(&name)?;
        }

        self.checkpoints.hot_pages.note_recovered(files.next_id());

        if replay.records > 0 {
            if files.fsync() {
                // Replay may have made files, and a checkpoint syncs only their contents.
                files.dir().sync();
            }
            let (from, to) = (control.redo.lsn, reader.position().lsn);
            let (records, elapsed) = (replay.records, started.elapsed());
            tracing::info!("replayed {records} WAL records from {from} to {to} in {elapsed:.1?}");
        }
        Ok(())
    }

    /// Such a backup does not say that it is one. But every start makes a second segment.
    fn is_backup_of_version_2(&self, control: &ControlFile) -> Result<bool> {
        Ok(control.version == 2
            && control.redo.lsn > WAL_START
            && self.dirs.wal.list()? == [wal::name_of(control.redo.lsn.segment())])
    }

    fn abort_unfinished(&self, replay: &Replay<'_>) -> Result<()> {
        let commit_log = self.txn.commit_log();
        for (&xid, unfinished) in &replay.unfinished {
            for &xids in unfinished.xids.iter().chain([&XidRange::of(xid)]) {
                match commit_log.write_abort(xids.ids()) {
                    Err(error) if error.code == SqlState::DISK_FULL => {
                        commit_log.defer_abort(xids);
                    }
                    result => result?,
                }
            }
            unfinished.changes.iter().for_each(|(&heap, &count)| self.count_aborted(heap, count));
        }
        Ok(())
    }

    /// Vacuum needs no wake-up for these, because it looks at every table when it starts.
    fn count_aborted(&self, heap: FileId, aborted: u64) {
        let state = self.txn.buffers().files().state(heap);
        state.dead_tuples.add(DeadTupleCounts { deleted: 0, aborted });
    }

    /// Removes the files that the catalog does not name, and makes the WAL, which replay has read
    /// up to `end`, ready for writing.
    fn remove_orphans(
        &self,
        wanted: &HashSet<FileId>,
        rolled_forward: bool,
        end: Lsn,
    ) -> Result<()> {
        let buffers = self.txn.buffers();
        let present = buffers.files().iter().map(|(file, _)| file);
        let orphans: Vec<FileId> = present.filter(|file| !wanted.contains(file)).collect();
        // Crash recovery frees the space first, because a full disk may be why it runs.
        if !rolled_forward {
            buffers.remove_files(&orphans);
        }
        buffers.wal().secure_space_after(end)?;
        if rolled_forward || !orphans.is_empty() {
            self.diverge_from_archive();
        }
        if rolled_forward {
            buffers.remove_files(&orphans);
        }
        Ok(())
    }

    /// Ends the WAL with a record of this directory's own. No archived segment continues it then,
    /// so none can go on with work that recovery has undone.
    fn diverge_from_archive(&self) {
        let wal = self.txn.buffers().wal();
        wal.flush(wal.insert(RecordKind::Padding, Xid::NONE, &[]));
    }
}

//! Copying the directory of a running server, from another process.
//!
//! The files are copied between two checkpoints, so pages may be stale or torn. Replaying the WAL
//! from the first redo point to the second mends them. That leaves the directory as if the server
//! had been killed just as the second checkpoint began and had lost nothing, so its WAL can still be
//! continued from the archive.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::control::{CheckpointedFile, ControlFile};
use super::database::Storage;
use super::disk::{Dir, Directories, File, FileSystem, Open, OsDisk};
use super::files::FileId;
use super::position::{Lsn, SEGMENT_SIZE};
use super::recovery::{FileInventory, Replay};
use super::wal::{self, Parting, WalReader};
use crate::error::Result;
use crate::runtime::SlotId;

const CHUNK_BYTES: usize = 1 << 20;

/// The server must have a hold for it throughout: see `Wal::hold_for_backup`.
pub struct Backup {
    source: Directories,
    copy: Directories,
    /// Of the first checkpoint.
    start: ControlFile,
    /// The table files that there were after that checkpoint. Later ones are whole in the WAL.
    names: Vec<String>,
}

impl Backup {
    /// Called after a checkpoint that began under the hold. `copy` has no database.
    pub fn begin(source: &Path, copy: &Path) -> Result<Self> {
        let disk: Arc<dyn FileSystem> = Arc::new(OsDisk);
        let [source, copy] = [source, copy].map(|root| Directories::new(Arc::clone(&disk), root));
        for dir in [&copy.tables, &copy.wal, &copy.scratch] {
            dir.create()?;
        }
        let start = ControlFile::read(&source.root)?;
        let mut names = source.tables.list()?;
        names.retain(|name| FileId::from_name(name).is_some());
        Ok(Self { source, copy, start, names })
    }

    /// The size of the table files, as of now.
    pub fn total_bytes(&self) -> Result<u64> {
        let size = |name: &String| {
            self.source.tables.open_if_present(name)?.map_or(Ok(0), |file| file.size())
        };
        self.names.iter().map(size).sum()
    }

    /// `progress` is told the bytes of each piece.
    pub fn copy_files(&self, mut progress: impl FnMut(u64)) -> Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        for name in &self.names {
            // A file that is gone, or that shrinks meanwhile, has been dropped.
            if let Some(file) = self.source.tables.open_if_present(name)? {
                copy_start(
                    &file,
                    file.size()?,
                    &self.copy.tables,
                    name,
                    &mut buffer,
                    &mut progress,
                )?;
            }
        }
        Ok(())
    }

    /// Called after a checkpoint that began when the files had been copied. The control file comes
    /// last, and all is durable on return.
    pub fn finish(self) -> Result<BackupEnd> {
        let end = ControlFile::read(&self.source.root)?;
        let storage = Storage::offline(self.copy.root.path())?;
        let handle = storage.connect(SlotId(0), Rc::new(|| Ok(())))?;
        let (buffers, files) = (handle.buffers(), handle.buffers().files());
        FileInventory::take(files, &self.start)?;
        let mut reader = WalReader::new(&self.source.wal, self.start.redo)?;
        Replay::new(buffers, &self.start).run_to(&mut reader, end.redo)?;
        buffers.pool().flush()?;
        self.copy.tables.sync_with(self.copy.tables.list()?)?;

        let name = wal::name_of(end.redo.lsn.segment());
        let (segment, length) =
            (self.source.wal.open(&name, Open::Existing)?, end.redo.lsn.0 % SEGMENT_SIZE);
        let mut buffer = vec![0; CHUNK_BYTES];
        copy_start(&segment, length, &self.copy.wal, &name, &mut buffer, |_| {})?
            .resize(SEGMENT_SIZE)?;
        self.copy.wal.sync_with([name])?;

        // The checkpoint counted pages and files that were added after its redo point.
        let as_copied = |file: &CheckpointedFile| {
            files.find(file.id).map(|_| CheckpointedFile { blocks: files.blocks(file.id), ..*file })
        };
        let files = end.files.iter().filter_map(as_copied).collect();
        let mut control = ControlFile { files, is_copy: true, ..end };
        // Whoever backs a server up wants its history, and not that of one which it was copied from.
        control.history.branches_mut().for_each(|branch| branch.parting = Parting::Chosen);
        control.create(&self.copy.root)?;
        Ok(BackupEnd { wal: self.source.wal, lsn: control.redo.lsn })
    }
}

/// Where a backup ends in the server's WAL.
pub struct BackupEnd {
    wal: Dir,
    lsn: Lsn,
}

impl BackupEnd {
    /// Whether the server has archived its WAL up to here.
    pub fn is_archived(&self) -> Result<bool> {
        Ok(wal::read_mark(&self.wal)? >= Some(Lsn(self.lsn.0 - 1).segment()))
    }
}

/// Copies the first `length` bytes of `from`, or as many as it has, to a new file.
fn copy_start(
    from: &File,
    length: u64,
    dir: &Dir,
    name: &str,
    buffer: &mut [u8],
    mut progress: impl FnMut(u64),
) -> Result<File> {
    let (to, mut offset) = (dir.open(name, Open::Empty)?, 0);
    while let wanted = (length - offset).min(buffer.len() as u64) as usize
        && let count @ 1.. = from.read(&mut buffer[..wanted], offset)?
    {
        to.write(&[&buffer[..count]], offset)?;
        if count == buffer.len() {
            to.start_writeback(offset, count as u64);
        }
        offset += count as u64;
        progress(count as u64);
    }
    Ok(to)
}

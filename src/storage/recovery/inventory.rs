//! The table files that a start finds on disk, compared with what the last checkpoint recorded.

use std::collections::HashSet;

use crate::error::{Error, Result, SqlState};
use crate::pool::PAGE_SIZE;
use crate::storage::control::ControlFile;
use crate::storage::disk::Open;
use crate::storage::files::{FileId, FileTable};

pub struct FileInventory<'a> {
    files: &'a FileTable,
    /// Files that are shorter than at the checkpoint. That is damage unless they have been dropped.
    shortened: HashSet<FileId>,
}

impl<'a> FileInventory<'a> {
    /// Registers each file of the directory in the empty table `files`.
    pub fn take(files: &'a FileTable, control: &ControlFile) -> Result<Self> {
        files.skip_ids_below(control.next_file);
        for name in files.dir().list()? {
            let Some(id) = FileId::from_name(&name) else { continue };
            let file = files.dir().open(&name, Open::Existing)?;
            if files.register(id, file.size()?.div_ceil(PAGE_SIZE as u64) as u32).is_none() {
                let message = format!("file \"{}\" does not belong here", file.path().display());
                return Err(Error::new(SqlState::DATA_CORRUPTED, message)
                    .with_hint("Move files that the server did not make out of that directory."));
            }
            files.skip_ids_through(id);
        }
        let mut shortened = HashSet::new();
        for file in &control.files {
            let Some(state) = files.find(file.id) else { continue };
            shortened.extend((files.blocks(file.id) < file.blocks).then_some(file.id));
            state.note_synced(file.id, file.blocks);
            state.dead_tuples.add(file.dead_tuples);
        }
        Ok(Self { files, shortened })
    }

    /// For a file that the catalog names.
    pub fn expect_whole(&self, file: FileId) -> Result<()> {
        let fault = match self.files.find(file) {
            None => "is missing",
            Some(_) if self.shortened.contains(&file) => "has been cut short",
            Some(_) => return Ok(()),
        };
        let message = format!("file \"{}\" {fault}", self.files.path_of(file).display());
        Err(Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore the data directory from a backup."))
    }
}

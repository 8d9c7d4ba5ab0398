//! The directory that a backup fills: what goes there besides the database, and when it may start.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::{PID_FILE, failed, lock_directory, refused, sync_with_ancestors};
use crate::error::Result;

/// Present from before the first file is copied until all are durable.
const UNFINISHED_BACKUP: &str = "backup.unfinished";
/// What storage copies by itself, and what only a running server needs.
const LEFT_OUT: [&str; 8] =
    ["base", "control", "control.new", "lost+found", "pg_dynshmem", "pg_wal", PID_FILE, "scratch"];

pub fn refuse_unfinished_backup(dir: &Path) -> Result<()> {
    if dir.join(UNFINISHED_BACKUP).exists() {
        let hint = "Remove the directory, and run `elasticbuf backup` again.";
        return Err(refused(dir, "is a backup that did not finish", hint));
    }
    Ok(())
}

/// Tells one running server from any other. Empty if this user cannot read the directory.
pub fn server_identity(dir: &Path) -> String {
    let text = fs::read_to_string(dir.join(PID_FILE)).unwrap_or_default();
    // The process id, the directory, the time of the start and the port.
    text.lines().take(4).collect::<Vec<_>>().join("\n")
}

/// Unless [`finish`](Self::finish) is called, no server will start in it.
pub struct BackupDirectory {
    path: PathBuf,
    _lock: File,
}

impl BackupDirectory {
    /// `path` must be empty or missing, and outside `source`.
    pub fn create(path: &Path, source: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).map_err(failed("find", path))?;
        let existing = absolute.ancestors().find_map(|dir| dir.canonicalize().ok());
        if existing.zip(source.canonicalize().ok()).is_some_and(|(dir, own)| dir.starts_with(own)) {
            return Err(refused(path, "is inside the server's own", "Give one somewhere else."));
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(failed("create", path))?;
        refuse_unfinished_backup(path)?;
        let mut entries = fs::read_dir(path).map_err(failed("read", path))?;
        if entries.any(|entry| entry.is_ok_and(|entry| entry.file_name() != "lost+found")) {
            return Err(refused(path, "is not empty", "Give an empty or missing directory."));
        }
        let directory = Self { path: path.to_owned(), _lock: lock_directory(path)? };
        fs::set_permissions(path, Permissions::from_mode(0o700))
            .map_err(failed("set the permissions of", path))?;
        let marker = path.join(UNFINISHED_BACKUP);
        File::create_new(&marker).map_err(failed("create", &marker))?;
        sync_with_ancestors(path).map(|()| directory)
    }

    /// Copies the settings, certificates and whatever else the user keeps in `source`.
    pub fn copy_other_files(&self, source: &Path) -> Result<()> {
        copy_entries(source, &self.path, &LEFT_OUT)
    }

    pub fn finish(self) -> Result<()> {
        let marker = self.path.join(UNFINISHED_BACKUP);
        fs::remove_file(&marker).map_err(failed("remove", &marker))?;
        sync_directory(&self.path)
    }
}

fn sync_directory(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed("sync", dir))
}

fn copy_entries(from: &Path, to: &Path, left_out: &[&str]) -> Result<()> {
    for entry in fs::read_dir(from).map_err(failed("read", from))? {
        let name = entry.map_err(failed("read", from))?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        let copied = if left_out.iter().any(|other| name == *other) {
            Ok(())
        } else if from.is_file() {
            fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all())
        } else if from.is_symlink() {
            fs::read_link(&from).and_then(|target| symlink(target, &to))
        } else if from.is_dir() {
            DirBuilder::new().mode(0o700).create(&to).map_err(failed("create", &to))?;
            copy_entries(&from, &to, &[])?;
            Ok(())
        } else {
            // A socket.
            Ok(())
        };
        match copied {
            // A temporary file has been renamed since it was listed.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            result => result.map_err(failed("copy", &from))?,
        }
    }
    sync_directory(to)
}

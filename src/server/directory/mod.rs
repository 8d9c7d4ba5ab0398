//! The data directory: its lock, its first contents and `postmaster.pid`.

mod backup;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{io, process, thread};

pub use backup::{BackupDirectory, refuse_unfinished_backup, server_identity};
use nix::unistd::{AccessFlags, access, geteuid, syncfs};

use super::listeners::Listeners;
use super::settings;
use crate::error::{Error, Result, SqlState};
use crate::runtime::procfs;
use crate::storage;

const PID_FILE: &str = "postmaster.pid";
/// Present while the directory is being filled, so that a start that was cut short can be repeated.
const UNFINISHED: &str = "initialising";
/// What a directory may hold and still count as empty.
const HARMLESS: [&str; 4] = ["postgresql.conf", "postgresql.auto.conf", PID_FILE, "lost+found"];
/// The parts that a user may have moved to another disk, leaving a link.
const LINKABLE: [&str; 2] = ["pg_wal", "base"];
/// In such a part, the path of the data directory that last used it.
const LINKED_FROM: &str = "linked_from";

/// Locks a data directory against other servers for as long as the result is open.
///
/// Children inherit the lock. So it outlasts a killed postmaster until the last of them is dead,
/// and no new server can write beside a survivor of the old one.
pub fn lock_directory(dir: &Path) -> Result<File> {
    let file = File::open(dir).map_err(failed("open data directory", dir))?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(failed("lock", dir)(cause)),
        }
        // The processes of a killed server take a moment to give back their memory and files.
        let owner = recorded_pid(dir).filter(|&pid| procfs::is_running(pid));
        if start.elapsed() > Duration::from_secs(if owner.is_some() { 1 } else { 10 }) {
            let holder = match owner {
                Some(pid) => format!("another server (PID {pid})"),
                None => "another process".to_owned(),
            };
            let message = format!("data directory \"{}\" is in use by {holder}", dir.display());
            return Err(Error::new(SqlState::LOCK_FILE_EXISTS, message)
                .with_hint("Stop it first, or give another directory with -D."));
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn recorded_pid(dir: &Path) -> Option<u32> {
    fs::read_to_string(dir.join(PID_FILE)).ok()?.lines().next()?.parse().ok()
}

/// A locked directory that holds a database, or may be given one.
pub struct DataDirectory {
    path: PathBuf,
    _lock: File,
}

impl DataDirectory {
    /// Creates the directory if it is missing, and changes no database.
    pub fn claim(path: &Path) -> Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
        if created.is_err() && path.exists() {
            return Err(refused(path, "is not a directory", "Give a directory with -D."));
        }
        created.map_err(failed("create data directory", path))?;
        refuse_unfinished_backup(path)?;
        let directory = Self { path: path.to_owned(), _lock: lock_directory(path)? };
        if storage::is_initialised(path) {
            directory.check_owner()?;
            LINKABLE.into_iter().try_for_each(|name| directory.claim_link(name))?;
        } else {
            directory.check_empty()?;
        }
        Ok(directory)
    }

    /// Files that root added to another user's database would lock that user out.
    fn check_owner(&self) -> Result<()> {
        let owner = fs::metadata(&self.path).map_err(failed("examine", &self.path))?.uid();
        if geteuid().is_root() && owner != 0 {
            let hint = format!("Run the server as user {owner}, or change the directory's owner.");
            return Err(refused(&self.path, "belongs to another user", &hint));
        }
        Ok(())
    }

    /// `cp -a` copies a link and not what it leads to, so such a copy would write to the original's.
    fn claim_link(&self, name: &str) -> Result<()> {
        let (link, note) = (self.path.join(name), self.path.join(name).join(LINKED_FROM));
        let (true, Ok(own), Ok(target)) =
            (link.is_symlink(), self.path.canonicalize(), link.canonicalize())
        else {
            return Ok(());
        };
        let last = PathBuf::from(OsString::from_vec(fs::read(&note).unwrap_or_default()));
        if last.canonicalize().is_ok_and(|last| last == own) {
            return Ok(());
        }
        if last.is_absolute() && last.join(name).canonicalize().is_ok_and(|other| other == target) {
            let reason = format!("shares its {name} with \"{}\"", last.display());
            let hint = "Copy a data directory with `cp -aL`, which follows links. If this one is \
                        to take the other's place, remove the other first.";
            return Err(refused(&self.path, &reason, hint));
        }
        // The server must start on a full disk too.
        let _ = fs::write(note, own.as_os_str().as_encoded_bytes());
        Ok(())
    }

    fn check_empty(&self) -> Result<()> {
        if self.path.join(UNFINISHED).exists() {
            return Ok(());
        }
        for entry in fs::read_dir(&self.path).map_err(failed("read", &self.path))? {
            let name = entry.map_err(failed("read", &self.path))?.file_name();
            if !HARMLESS.iter().any(|harmless| name == *harmless) {
                let hint = "Give an empty or missing directory, or one that elasticbuf made.";
                return Err(refused(&self.path, "is not empty and holds no database", hint)
                    .with_detail(format!("It contains \"{}\".", name.display())));
            }
        }
        self.check_owner()
    }

    /// Makes the directory private, and gives it a database if it has none.
    pub fn prepare(&self) -> Result<()> {
        let dir = &self.path;
        fs::set_permissions(dir, Permissions::from_mode(0o700))
            .map_err(failed("set the permissions of", dir))?;
        let marker = dir.join(UNFINISHED);
        if !storage::is_initialised(dir) {
            File::create(&marker).map_err(failed("create", &marker))?;
            sync_with_ancestors(dir)?;
            settings::write_initial_files(dir)?;
            storage::initialise(dir)?;
            tracing::info!("initialised data directory \"{}\"", dir.display());
        }
        match fs::remove_file(&marker) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.map_err(failed("remove", &marker)),
        }
    }
}

/// `postmaster.pid`, in PostgreSQL's layout. It informs; the lock is on the directory.
pub struct PidFile {
    path: PathBuf,
    /// Every line but the last, which is the status.
    facts: String,
}

impl PidFile {
    pub fn create(dir: &Path, started: SystemTime, listeners: &Listeners) -> Result<Self> {
        let facts = [
            process::id().to_string(),
            dir.display().to_string(),
            started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string(),
            listeners.port().to_string(),
            listeners.socket_directory().map(|dir| dir.display().to_string()).unwrap_or_default(),
            listeners.host().map(|host| host.to_string()).unwrap_or_default(),
            // PostgreSQL's System V shared memory key.
            String::new(),
        ];
        let file = Self { path: dir.join(PID_FILE), facts: facts.join("\n") };
        file.write("starting")?;
        Ok(file)
    }

    pub fn set_status(&self, status: &str) {
        if let Err(error) = self.write(status) {
            super::log::warning(&error);
        }
    }

    /// Overwrites in place: a reader never finds it empty, and a full disk does not matter.
    fn write(&self, status: &str) -> Result<()> {
        let text = format!("{}\n{status:<8}\n", self.facts);
        let opened = File::options().write(true).create(true).truncate(false).open(&self.path);
        let written = opened.and_then(|mut file| {
            io::Write::write_all(&mut file, text.as_bytes())?;
            file.set_len(text.len() as u64)
        });
        written.map_err(failed("write", &self.path))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Makes a directory's entries durable, and the path that leads to it, any part of which may be new.
fn sync_with_ancestors(dir: &Path) -> Result<()> {
    let real = dir.canonicalize().map_err(failed("find", dir))?;
    let device = |dir: &Path| fs::metadata(dir).map(|metadata| metadata.dev()).ok();
    for ancestor in real.ancestors().take_while(|ancestor| device(ancestor) == device(&real)) {
        let synced = match File::open(ancestor) {
            // Nothing in a directory that this user may not change was made just now.
            Err(_) if access(ancestor, AccessFlags::W_OK).is_err() => Ok(()),
            Err(_) => File::open(&real).and_then(|dir| Ok(syncfs(dir)?)),
            Ok(ancestor) => ancestor.sync_all(),
        };
        synced.map_err(failed("sync", ancestor))?;
    }
    Ok(())
}

fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format_args!("{action} \"{}\"", path.display()), &cause)
}

fn refused(path: &Path, reason: &str, hint: &str) -> Error {
    let message = format!("data directory \"{}\" {reason}", path.display());
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint)
}

//! Every file operation of storage goes through here, so that tests can substitute a disk that
//! loses writes.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    Existing,
    /// An existing file, past the kernel's cache: buffers and offsets must be aligned to 4 kB.
    Direct,
    /// A new file, or an old one emptied.
    Empty,
}

/// What tells a file from a copy of it. It survives a rename, a change of owner and a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileIdentity {
    pub inode: u64,
    /// Zero if the file system does not keep it.
    pub birth_ns: u64,
}

/// Nothing is durable before its file is synced, and no name before its directory is.
pub trait FileSystem: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn DiskFile>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Swaps two names in one step. A file system that cannot do that renames `from` to `to`.
    fn exchange(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

pub trait DiskFile {
    /// Reads less than asked only at the end of the file.
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Like `read`, into several buffers in turn.
    fn read_parts(&self, parts: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        parts.iter_mut().try_fold(0, |done, part| Ok(done + self.read(part, offset + done as u64)?))
    }
    /// A hint that a range will soon be read.
    fn start_read(&self, _offset: u64, _length: u64) {}
    fn write(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// The disk space that it has, in bytes.
    fn allocated_size(&self) -> io::Result<u64>;
    fn identity(&self) -> io::Result<FileIdentity>;
    /// From its making to its last change, if that is known. It is negative after `cp -a`.
    fn seconds_in_use(&self) -> Option<f64> {
        None
    }
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Sets disk space aside without changing the file's size.
    fn reserve(&self, offset: u64, length: u64) -> io::Result<()>;
    /// A hint that a range is final and will be synced.
    fn start_writeback(&self, offset: u64, length: u64);
}

pub struct OsDisk;

impl FileSystem for OsDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Box<dyn DiskFile>> {
        let mut options = fs::OpenOptions::new();
        options.read(true).write(true).mode(0o600);
        match how {
            Open::Existing => &mut options,
            Open::Direct => options.custom_flags(libc::O_DIRECT),
            Open::Empty => options.create(true).truncate(true),
        };
        Ok(Box::new(options.open(path)?))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn exchange(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rename_exchange(from, to) {
            Err(Errno::EINVAL | Errno::ENOSYS) => self.rename(from, to),
            result => Ok(result?),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }
}

/// `nix` has `renameat2` only for glibc.
#[allow(unsafe_code)]
fn rename_exchange(from: &Path, to: &Path) -> nix::Result<()> {
    let (here, flags) = (libc::AT_FDCWD, libc::RENAME_EXCHANGE);
    let result = from.with_nix_path(|from| {
        // SAFETY: both paths are C strings that outlive the call.
        to.with_nix_path(|to| unsafe {
            libc::syscall(libc::SYS_renameat2, here, from.as_ptr(), here, to.as_ptr(), flags)
        })
    })??;
    Errno::result(result).map(drop)
}

fn uninterrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl DiskFile for fs::File {
    fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        uninterrupted(|| self.read_at(buffer, offset))
    }

    fn read_parts(&self, parts: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        uninterrupted(|| Ok(nix::sys::uio::preadv(self, parts, offset as i64)?))
    }

    fn start_read(&self, offset: u64, length: u64) {
        let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
        let _ = posix_fadvise(self, offset as i64, length as i64, advice);
    }

    fn write(&self, parts: &[&[u8]], mut offset: u64) -> io::Result<()> {
        let mut slices: Vec<_> =
            parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = uninterrupted(|| Ok(nix::sys::uio::pwritev(self, rest, offset as i64)?))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn allocated_size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.blocks() * 512)
    }

    fn identity(&self) -> io::Result<FileIdentity> {
        let metadata = self.metadata()?;
        let birth = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let birth_ns = birth.map_or(0, |birth| birth.as_nanos() as u64);
        Ok(FileIdentity { inode: metadata.ino(), birth_ns })
    }

    fn seconds_in_use(&self) -> Option<f64> {
        let file = self.metadata().ok()?;
        let span = file.modified().ok()?.duration_since(file.created().ok()?);
        Some(span.map_or_else(|back| -back.duration().as_secs_f64(), |span| span.as_secs_f64()))
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn reserve(&self, offset: u64, length: u64) -> io::Result<()> {
        let keep_size = FallocateFlags::FALLOC_FL_KEEP_SIZE;
        uninterrupted(|| match fallocate(self, keep_size, offset as i64, length as i64) {
            Err(Errno::EOPNOTSUPP) => Ok(()),
            result => Ok(result?),
        })
    }

    fn start_writeback(&self, offset: u64, length: u64) {
        // Linux starts to write the dirty pages of the range, and keeps them cached meanwhile.
        let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
        let _ = posix_fadvise(self, offset as i64, length as i64, advice);
    }
}

pub const WAL_DIR: &str = "pg_wal";

/// The directories of a database.
pub struct Directories {
    pub root: Dir,
    pub tables: Dir,
    pub wal: Dir,
    pub scratch: Dir,
}

impl Directories {
    pub fn new(disk: Arc<dyn FileSystem>, root: &Path) -> Self {
        let dir = |path| Dir { disk: Arc::clone(&disk), path };
        Self {
            root: dir(root.to_owned()),
            tables: dir(root.join("base")),
            wal: dir(root.join(WAL_DIR)),
            scratch: dir(root.join("scratch")),
        }
    }
}

fn failure(action: &str, path: &Path, cause: &io::Error) -> Error {
    let error = Error::io(format_args!("{action} \"{}\"", path.display()), cause);
    match cause.kind() {
        io::ErrorKind::StorageFull => error.with_hint("Free some disk space."),
        _ => error,
    }
}

/// A directory whose errors name the file.
#[derive(Clone)]
pub struct Dir {
    disk: Arc<dyn FileSystem>,
    path: PathBuf,
}

impl Dir {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn create(&self) -> Result<()> {
        self.disk.create_dir(&self.path).map_err(|e| failure("create directory", &self.path, &e))
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.disk.list(&self.path).map_err(|e| failure("read directory", &self.path, &e))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.list().is_ok_and(|names| names.iter().any(|other| other == name))
    }

    pub fn open(&self, name: &str, how: Open) -> Result<File> {
        let path = self.path_of(name);
        match self.disk.open(&path, how) {
            Ok(inner) => Ok(File { inner, path }),
            Err(e) if how == Open::Direct && e.kind() == io::ErrorKind::InvalidInput => {
                Err(failure("open file", &path, &e)
                    .with_hint("This file system has no direct I/O. Set direct_io=off."))
            }
            Err(e) => Err(failure("open file", &path, &e)),
        }
    }

    pub fn open_if_present(&self, name: &str) -> Result<Option<File>> {
        let path = self.path_of(name);
        match self.disk.open(&path, Open::Existing) {
            Ok(inner) => Ok(Some(File { inner, path })),
            Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(e) => Err(failure("open file", &path, &e)),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path_of(name);
        self.disk.remove(&path).map_err(|e| failure("remove file", &path, &e))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path_of(from);
        self.disk.rename(&from, &self.path_of(to)).map_err(|e| failure("rename file", &from, &e))
    }

    /// Gives the file `from` the name `to`, and where possible the file that had it the name `from`.
    pub fn exchange(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path_of(from);
        self.disk.exchange(&from, &self.path_of(to)).map_err(|e| failure("rename file", &from, &e))
    }

    pub fn remove_if_present(&self, name: &str) -> Result<()> {
        if self.open_if_present(name)?.is_some() { self.remove(name) } else { Ok(()) }
    }

    /// Fails as [`File::sync`] does.
    pub fn sync(&self) {
        if let Err(cause) = self.disk.sync_dir(&self.path) {
            fatal(&failure("fsync directory", &self.path, &cause));
        }
    }

    /// Syncs those of the named files that exist, and then the directory.
    pub fn sync_with(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        for name in names {
            if let Some(file) = self.open_if_present(&name)? {
                file.sync();
            }
        }
        self.sync();
        Ok(())
    }
}

/// An open file whose errors name it.
pub struct File {
    inner: Box<dyn DiskFile>,
    path: PathBuf,
}

impl File {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads less than asked only at the end of the file.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.inner.read(buffer, offset).map_err(|e| failure("read file", &self.path, &e))
    }

    /// Like [`read`](Self::read), into several buffers in turn.
    pub fn read_parts(&self, parts: &mut [IoSliceMut<'_>], offset: u64) -> Result<usize> {
        self.inner.read_parts(parts, offset).map_err(|e| failure("read file", &self.path, &e))
    }

    pub fn start_read(&self, offset: u64, length: u64) {
        self.inner.start_read(offset, length);
    }

    pub fn read_exact(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if self.read(buffer, offset)? < buffer.len() {
            return Err(failure("read file", &self.path, &io::ErrorKind::UnexpectedEof.into()));
        }
        Ok(())
    }

    pub fn write(&self, parts: &[&[u8]], offset: u64) -> Result<()> {
        self.inner.write(parts, offset).map_err(|e| failure("write to file", &self.path, &e))
    }

    /// A failure ends the process. The kernel may have dropped the data and would report success
    /// the next time, so only replaying the WAL is safe.
    pub fn sync(&self) {
        if let Err(cause) = self.inner.sync() {
            fatal(&failure("fsync file", &self.path, &cause));
        }
    }

    pub fn size(&self) -> Result<u64> {
        self.inner.size().map_err(|e| failure("find the size of file", &self.path, &e))
    }

    pub fn allocated_size(&self) -> Result<u64> {
        self.inner.allocated_size().map_err(|e| failure("find the size of file", &self.path, &e))
    }

    pub fn identity(&self) -> Result<FileIdentity> {
        self.inner.identity().map_err(|e| failure("examine file", &self.path, &e))
    }

    pub fn seconds_in_use(&self) -> Option<f64> {
        self.inner.seconds_in_use()
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.inner.resize(size).map_err(|e| failure("resize file", &self.path, &e))
    }

    pub fn reserve(&self, offset: u64, length: u64) -> Result<()> {
        self.inner.reserve(offset, length).map_err(|e| failure("extend file", &self.path, &e))
    }

    pub fn start_writeback(&self, offset: u64, length: u64) {
        self.inner.start_writeback(offset, length);
    }
}

/// Ends the process when going on could lose a commit. The postmaster then recovers from the WAL.
#[cold]
pub fn fatal(error: &Error) -> ! {
    tracing::error!("{error}; stopping, because committed data would otherwise be at risk");
    std::process::abort()
}

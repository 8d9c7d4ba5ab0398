//! The named object behind a dynamic segment, in each of its three kinds.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use nix::fcntl::OFlag;
use nix::sys::mman::{shm_open, shm_unlink};
use nix::sys::stat::Mode;

use super::DsmId;
use crate::runtime::sysv::{SysvMapping, SysvSegment};
use crate::sys::mapping::{self, Mapping};
use crate::sys::memory;

/// The numbers are kept in the control segment, for the next start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DynamicKind {
    Posix = 1,
    Sysv = 2,
    /// A file beside the control segment.
    Mmap = 3,
}

impl DynamicKind {
    pub(super) fn from_number(number: u64) -> Option<Self> {
        [Self::Posix, Self::Sysv, Self::Mmap].into_iter().find(|&kind| kind as u64 == number)
    }
}

pub enum DsmMapping {
    File(Mapping),
    Sysv(SysvMapping),
}

impl DsmMapping {
    /// Maps the first `bytes` of a file that is at least that long.
    pub fn of_file(file: &File, bytes: usize) -> io::Result<Self> {
        let page = memory::small_page_bytes();
        let range = 0..(bytes as u64).next_multiple_of(page);
        let mapping = Mapping::reserve(file, range.clone(), page)?;
        mapping.open(range)?;
        Ok(Self::File(mapping))
    }

    pub fn base(&self) -> NonNull<u8> {
        match self {
            Self::File(mapping) => mapping.base(),
            Self::Sysv(mapping) => mapping.base(),
        }
    }
}

/// All that it takes to find an object again, even after its creator has died.
pub struct Object<'a> {
    pub kind: DynamicKind,
    pub dir: &'a Path,
    pub id: DsmId,
    pub creator: u32,
    pub bytes: usize,
}

impl Object<'_> {
    /// Fails if the name is taken, and leaves nothing behind if it fails.
    pub fn create(&self) -> io::Result<DsmMapping> {
        let memory = if self.kind == DynamicKind::Sysv {
            SysvSegment::create(self.key(), self.bytes)?.attach().map(DsmMapping::Sysv)
        } else {
            let file = self.file(true)?;
            // With the space taken now, a full file system is an error here and not SIGBUS later.
            mapping::allocate(&file, 0..self.bytes as u64)
                .and_then(|()| DsmMapping::of_file(&file, self.bytes))
        };
        memory.inspect_err(|_| self.remove())
    }

    pub fn open(&self) -> io::Result<DsmMapping> {
        if self.kind == DynamicKind::Sysv {
            return self.sysv_segment()?.attach().map(DsmMapping::Sysv);
        }
        let file = self.file(false)?;
        if file.metadata()?.len() < self.bytes as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        DsmMapping::of_file(&file, self.bytes)
    }

    /// A failure is logged: nothing that the server does depends on the object's being gone.
    pub fn remove(&self) {
        let removed = match self.kind {
            DynamicKind::Posix => shm_unlink(self.posix_name().as_str()).map_err(io::Error::from),
            DynamicKind::Sysv => self.sysv_segment().and_then(SysvSegment::remove),
            DynamicKind::Mmap => fs::remove_file(self.path()),
        };
        let id = self.id;
        match removed {
            Ok(()) => {}
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                tracing::info!("dynamic shared memory segment {id} is already gone");
            }
            Err(cause) => {
                tracing::warn!("could not remove dynamic shared memory segment {id}: {cause}");
            }
        }
    }

    fn file(&self, create: bool) -> io::Result<File> {
        if self.kind == DynamicKind::Mmap {
            let mut options = File::options();
            return options.read(true).write(true).create_new(create).mode(0o600).open(self.path());
        }
        let mut flags = OFlag::O_RDWR | OFlag::O_CLOEXEC;
        flags.set(OFlag::O_CREAT | OFlag::O_EXCL, create);
        Ok(shm_open(self.posix_name().as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }

    fn posix_name(&self) -> String {
        format!("/elasticbuf.{}", self.id)
    }

    fn path(&self) -> PathBuf {
        self.dir.join(format!("mmap.{}", self.id))
    }

    /// Never `IPC_PRIVATE`, since an id is odd.
    fn key(&self) -> libc::key_t {
        self.id.get() as libc::key_t
    }

    /// A key is too short to prove whose segment it names, so the creator and size must match too.
    fn sysv_segment(&self) -> io::Result<SysvSegment> {
        let segment = SysvSegment::find(self.key())?;
        let is_ours = segment.origin()? == (self.creator, self.bytes);
        is_ours.then_some(segment).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

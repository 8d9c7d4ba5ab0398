//! The files other than memfds that `shared_memory_type` can put behind the pool.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::mman::{shm_open, shm_unlink};
use nix::sys::stat::Mode;

use crate::shmem::{Backing, PageKind, SegmentFiles};

/// POSIX shared memory objects. Each loses its name at once, so that, like a memfd, it goes with the
/// last process that has it open.
#[derive(Debug)]
pub struct PosixFiles;

impl SegmentFiles for PosixFiles {
    fn create(&self, name: &str, backing: Backing) -> io::Result<File> {
        if backing.kind == PageKind::Hugetlb {
            return Err(no_such_huge_pages());
        }
        let suffix = getrandom::u64().map_err(|cause| io::Error::other(cause.to_string()))?;
        let name = format!("/{name}.{suffix:016x}");
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = shm_open(name.as_str(), flags, Mode::from_bits_truncate(0o600))?;
        shm_unlink(name.as_str())?;
        Ok(file.into())
    }

    fn directory(&self) -> Option<&Path> {
        Some("/dev/shm".as_ref())
    }
}

/// Ordinary files in this directory.
#[derive(Debug)]
pub struct DiskFiles(pub PathBuf);

impl SegmentFiles for DiskFiles {
    fn create(&self, _name: &str, backing: Backing) -> io::Result<File> {
        if backing.kind != PageKind::Small {
            return Err(no_such_huge_pages());
        }
        tempfile::tempfile_in(&self.0)
    }

    fn directory(&self) -> Option<&Path> {
        Some(&self.0)
    }
}

fn no_such_huge_pages() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "this kind of file cannot have such huge pages")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::pool::tests::{Store, config, fill, resize};
    use crate::pool::{HugePages, Pool};

    #[test]
    fn every_kind_of_file_resizes_and_leaves_no_name_behind() {
        let directory = tempfile::tempdir().unwrap();
        let kinds: [Arc<dyn SegmentFiles>; 2] =
            [Arc::new(PosixFiles), Arc::new(DiskFiles(directory.path().into()))];
        for files in kinds {
            let mut config = config(16).huge_pages(HugePages::Try);
            config.files = files;
            let pool = Pool::new(config).unwrap();
            let handle = pool.attach(Store::default()).unwrap();
            for frames in [1000, 100] {
                resize(&handle, frames);
                fill(&handle, 0..frames);
                assert_eq!(handle.audit(), Ok(()));
            }
            assert!(pool.segments()[0].resident_size <= 2 << 20);
        }
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}

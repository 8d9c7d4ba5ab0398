//! What a path that the user gave for output stands for.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::{self, Path, PathBuf};

use nix::sys::statfs::{PROC_SUPER_MAGIC, statfs};
use tempfile::NamedTempFile;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub enum Destination {
    /// A pipe, a device or an open descriptor, which is written where it stands.
    Stream(File),
    /// A regular file or none yet, past any symbolic links.
    File(PathBuf),
}

impl Destination {
    pub fn standard_output() -> io::Result<Self> {
        Self::duplicate(io::stdout().as_fd())
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        let append = |path| File::options().append(true).open(path).map(Self::Stream);
        let mut path = path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let Ok(target) = fs::read_link(&path) else {
                let is_special = path.metadata().is_ok_and(|found| !found.is_file());
                return if is_special { append(path) } else { Ok(Self::File(path)) };
            };
            let directory = fs::canonicalize(path.parent().expect("the root is no link"))?;
            // There a link stands for an open file, and not for the name that it shows. /dev/stdout
            // and /dev/fd lead there.
            if statfs(&directory)?.filesystem_type() == PROC_SUPER_MAGIC {
                let is_own = directory.starts_with(fs::canonicalize("/proc/self")?);
                return match descriptor_number(&path).filter(|_| is_own) {
                    // Opening it again would lose its position, and fails for a socket.
                    #[allow(unsafe_code)]
                    // SAFETY: it has a link, so it is open, and nothing here closes it.
                    Some(number) => Self::duplicate(unsafe { BorrowedFd::borrow_raw(number) }),
                    None => append(path),
                };
            }
            path = directory.join(target);
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }

    fn duplicate(descriptor: BorrowedFd) -> io::Result<Self> {
        Ok(Self::Stream(descriptor.try_clone_to_owned()?.into()))
    }
}

fn descriptor_number(link: &Path) -> Option<RawFd> {
    link.file_name()?.to_str()?.parse().ok()
}

/// Is written beside a file and then renamed, so that a failure leaves that file as it was.
pub struct Replacement {
    file: NamedTempFile,
    path: PathBuf,
}

impl Replacement {
    pub fn of(path: PathBuf) -> io::Result<Self> {
        let file = NamedTempFile::with_prefix_in(".elasticbuf-dump-", directory_of(&path))?;
        Ok(Self { file, path })
    }

    pub fn as_file(&self) -> &File {
        self.file.as_file()
    }

    pub fn finish(self) -> io::Result<()> {
        self.as_file().sync_all()?;
        self.file.persist(&self.path)?;
        File::open(directory_of(&self.path))?.sync_all()
    }
}

fn directory_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

//! Which page a buffer holds, and where that is on disk.

use std::ffi::{CStr, OsStr};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use elasticbuf_core::settings::BLOCK_BYTES;
use pgrx::pg_sys::{self, BufferTag};

/// A buffer's tag. Pages sort in the order in which they lie in their files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Page {
    /// The tablespace, database, relation and fork.
    pub fork: [u32; 4],
    pub block: u32,
}

// A tag is these five words in every version, under names that differ.
const _: () = assert!(size_of::<BufferTag>() == size_of::<[u32; 5]>());
const _: () = assert!(std::mem::offset_of!(BufferTag, blockNum) == size_of::<[u32; 4]>());

impl Page {
    /// What `ClearBufferTag` leaves.
    pub(super) const NONE: Self = Self { fork: [0, 0, 0, u32::MAX], block: u32::MAX };

    pub(super) fn from_tag([space, database, relation, fork, block]: [u32; 5]) -> Self {
        Self { fork: [space, database, relation, fork], block }
    }

    pub(super) fn tag(self) -> [u32; 5] {
        let [space, database, relation, fork] = self.fork;
        [space, database, relation, fork, self.block]
    }

    /// A fork is kept in files of 1GB each.
    fn file_number(self) -> u32 {
        self.block / pg_sys::RELSEG_SIZE
    }

    pub fn is_in_file_of(self, other: Self) -> bool {
        self.fork == other.fork && self.file_number() == other.file_number()
    }

    /// From the start of its file, in bytes.
    pub fn offset(self) -> u64 {
        u64::from(self.block % pg_sys::RELSEG_SIZE) * BLOCK_BYTES
    }

    /// From the data directory.
    pub fn path(self) -> PathBuf {
        match self.file_number() {
            0 => self.path_of_fork(),
            number => self.path_of_fork().with_extension(number.to_string()),
        }
    }

    fn path_of_fork(self) -> PathBuf {
        const NOT_TEMPORARY: i32 = -1;
        let [space, database, relation, fork] = self.fork;
        let owned = |path: &CStr| OsStr::from_bytes(path.to_bytes()).into();
        // SAFETY: it only formats its arguments, and the fork's number came from a valid tag.
        unsafe {
            let path = pg_sys::GetRelationPath(
                database.into(),
                space.into(),
                relation.into(),
                NOT_TEMPORARY,
                fork as i32,
            );
            #[cfg(any(feature = "pg18", feature = "pg19"))]
            let path = path.str_.as_ptr();
            let copy = owned(CStr::from_ptr(path));
            #[cfg(not(any(feature = "pg18", feature = "pg19")))]
            pg_sys::pfree(path.cast());
            copy
        }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {} of relation {}", self.block, self.path_of_fork().display())
    }
}

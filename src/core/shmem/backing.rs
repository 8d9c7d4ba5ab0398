//! The kinds of page and of file that can be behind a segment.

use std::fs::File;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::{fmt, io};

use super::error::MemoryError;
use super::page_size::PageSize;
use crate::sys::{mapping, memory};

/// Makes the file behind each segment. A file keeps no name, so it does not outlive its processes.
pub trait SegmentFiles: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// Fails with `Unsupported` if this kind of file cannot have the backing's kind of page.
    fn create(&self, name: &str, backing: Backing) -> io::Result<File>;

    /// A directory of the file system whose size limits the files, if there is one.
    fn directory(&self) -> Option<&Path>;
}

#[derive(Debug)]
pub struct Memfds;

impl SegmentFiles for Memfds {
    fn create(&self, name: &str, backing: Backing) -> io::Result<File> {
        match backing.kind {
            PageKind::Hugetlb => mapping::hugetlb_file(name, backing.page.bytes()),
            PageKind::Transparent | PageKind::Small => mapping::memory_file(name),
        }
    }

    fn directory(&self) -> Option<&Path> {
        None
    }
}

/// The kind of page in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    /// Pages that the administrator has set aside with `vm.nr_hugepages`.
    Hugetlb,
    /// Transparent huge pages, with small ones wherever the kernel has none to give.
    Transparent,
    /// The machine's ordinary pages.
    Small,
}

impl fmt::Display for PageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hugetlb => "hugetlb",
            Self::Transparent => "transparent",
            Self::Small => "small",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backing {
    pub kind: PageKind,
    pub page: PageSize,
}

impl Backing {
    pub fn small() -> Self {
        let page =
            PageSize::new(memory::small_page_bytes()).expect("a page size is a power of two");
        Self { kind: PageKind::Small, page }
    }

    /// hugetlb pages of the given size, or of the system's default one.
    pub fn hugetlb(page_bytes: Option<u64>) -> Result<Self, MemoryError> {
        let page_bytes = page_bytes.or_else(memory::default_hugetlb_page_bytes);
        let page = page_bytes
            .filter(|bytes| memory::hugetlb_page_sizes().contains(bytes))
            .and_then(PageSize::new);
        page.map(|page| Self { kind: PageKind::Hugetlb, page }).ok_or(MemoryError::NoHugetlb)
    }
}

//! Which kind of page backs a segment, and whether there is room for more of them.

use std::fs::File;
use std::panic::RefUnwindSafe;
use std::path::Path;
use std::{fmt, io};

use super::page_size::PageSize;
use crate::sizing::{MemoryLimits, approximate_size};
use crate::sys::mapping::{self, Mapping};
use crate::sys::memory;

/// Whether to use huge pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HugePages {
    /// hugetlb pages, or fail.
    On,
    /// hugetlb pages if there are enough for the maximum size, else transparent huge pages, else
    /// small ones.
    #[default]
    Try,
    /// Small pages.
    Off,
}

/// Makes the file behind each segment. A file keeps no name, so it does not outlive its processes.
pub trait SegmentFiles: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// Fails with `Unsupported` if this kind of file cannot have the backing's kind of page.
    fn create(&self, name: &str, backing: Backing) -> io::Result<File>;
}

#[derive(Debug)]
pub struct Memfds;

impl SegmentFiles for Memfds {
    fn create(&self, name: &str, backing: Backing) -> io::Result<File> {
        let hugetlb = (backing.kind == PageKind::Hugetlb).then_some(backing.page.bytes());
        mapping::memory_file(name, hugetlb)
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

/// Why shared memory could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MemoryError {
    /// There is less left than is needed.
    #[error("not enough {resource}: {} needed, {} available", approximate_size(*needed), approximate_size(*available))]
    Exhausted {
        /// What ran out, in words.
        resource: &'static str,
        /// In bytes.
        needed: u64,
        /// In bytes.
        available: u64,
    },
    /// The address space for the maximum size could not be reserved, as under `RLIMIT_AS`.
    #[error("could not reserve {} of address space: {source}", approximate_size(*bytes))]
    AddressSpace {
        /// The size of the reservation.
        bytes: u64,
        /// What the kernel said.
        source: io::Error,
    },
    /// The kernel has no hugetlb pages of the size asked for.
    #[error("this kernel has no hugetlb pages of the size asked for")]
    NoHugetlb,
    /// Another system call failed.
    #[error("could not {action} shared memory: {source}")]
    System {
        /// What was being done, as a verb.
        action: &'static str,
        /// What the kernel said.
        source: io::Error,
    },
}

impl MemoryError {
    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::System { action, source }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backing {
    pub kind: PageKind,
    pub page: PageSize,
}

impl Backing {
    /// Calls `make` with the best backing that `wish` allows. `hugetlb_bytes` says how much the
    /// maximum size would take: with fewer hugetlb pages than that, a later grow would fail.
    pub fn choose<T>(
        wish: HugePages,
        hugetlb_page_bytes: Option<u64>,
        hugetlb_bytes: impl Fn(PageSize) -> u64,
        make: impl Fn(Self) -> Result<T, MemoryError>,
    ) -> Result<T, MemoryError> {
        let hugetlb_if_roomy = || {
            let backing = Self::hugetlb(hugetlb_page_bytes)?;
            Budget::new(None).check(backing, hugetlb_bytes(backing.page))?;
            make(backing)
        };
        match wish {
            HugePages::On => make(Self::hugetlb(hugetlb_page_bytes)?),
            HugePages::Try => {
                hugetlb_if_roomy().or_else(|_| match make(Self::transparent_or_small()) {
                    Err(MemoryError::System { source, .. })
                        if source.kind() == io::ErrorKind::Unsupported =>
                    {
                        make(Self::small())
                    }
                    result => result,
                })
            }
            HugePages::Off => make(Self::small()),
        }
    }

    pub fn small() -> Self {
        let page =
            PageSize::new(memory::small_page_bytes()).expect("a page size is a power of two");
        Self { kind: PageKind::Small, page }
    }

    /// Transparent huge pages if this kernel will collapse one for us, or else small pages.
    fn transparent_or_small() -> Self {
        let page = memory::transparent_page_bytes()
            .and_then(PageSize::new)
            .filter(|&page| probe_collapse(page).is_ok());
        page.map_or_else(Self::small, |page| Self { kind: PageKind::Transparent, page })
    }

    /// hugetlb pages of the given size, or of the system's default one.
    pub fn hugetlb(page_bytes: Option<u64>) -> Result<Self, MemoryError> {
        let page_bytes = page_bytes.or_else(memory::default_hugetlb_page_bytes);
        let page = page_bytes
            .filter(|&bytes| memory::hugetlb_available_bytes(bytes).is_some())
            .and_then(PageSize::new);
        page.map(|page| Self { kind: PageKind::Hugetlb, page }).ok_or(MemoryError::NoHugetlb)
    }
}

fn probe_collapse(page: PageSize) -> io::Result<()> {
    let file = mapping::memory_file("elasticbuf-probe", None)?;
    if page.bytes() > memory::file_size_limit() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.set_len(page.bytes())?;
    mapping::allocate(&file, 0..1)?;
    Mapping::reserve(&file, 0..page.bytes(), page.bytes())?.collapse(0..page.bytes())
}

/// Says whether an allocation fits, before it is tried.
#[derive(Clone, Debug)]
pub struct Budget(MemoryLimits);

impl Budget {
    /// The most that is kept back for private memory and the kernel; a sixteenth of a small limit.
    const MARGIN_BYTES: u64 = 256 << 20;

    pub fn new(cgroup: Option<&Path>) -> Self {
        Self(MemoryLimits::new(cgroup))
    }

    pub fn check(&self, backing: Backing, needed: u64) -> Result<(), MemoryError> {
        let (resource, available) = if backing.kind == PageKind::Hugetlb {
            ("hugetlb pages", memory::hugetlb_available_bytes(backing.page.bytes()).unwrap_or(0))
        } else {
            let reading = self.0.read();
            (
                "memory",
                reading
                    .available_bytes
                    .saturating_sub(Self::MARGIN_BYTES.min(reading.limit_bytes / 16)),
            )
        };
        if needed > available {
            Err(MemoryError::Exhausted { resource, needed, available })
        } else {
            Ok(())
        }
    }
}

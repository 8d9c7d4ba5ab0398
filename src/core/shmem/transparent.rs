//! Gets transparent huge pages for a file, and keeps track of those that the kernel refused.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use super::arena::{Arena, Shared};
use super::error::MemoryError;
use super::page_size::PageSize;
use super::system_error;
use crate::sizing::format_size;
use crate::sys::mapping::{self, Mapping};
use crate::sys::memory;

/// Memory that is on small pages, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SmallPages {
    /// How much.
    pub bytes: u64,
    /// Why. If there are several causes, this is the latest.
    pub cause: SmallPageCause,
}

/// Why memory is not on huge pages. It prints as a clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SmallPageCause {
    /// They were not asked for.
    TurnedOff,
    /// The kernel has no transparent huge pages, or `/sys` is not mounted.
    NotInKernel,
    /// The file is on a disk.
    KindOfFile,
    /// Rounding up to the machine's transparent huge page would waste too much.
    PageTooLarge {
        /// The size of that page.
        page_bytes: u64,
    },
    /// The size fitted the limits only without being rounded up.
    NoRoomToRoundUp,
    /// `MADV_COLLAPSE` failed.
    Refused {
        /// What the kernel said.
        errno: i32,
    },
}

impl fmt::Display for SmallPageCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errno = match *self {
            Self::TurnedOff => return f.write_str("huge_pages is off"),
            Self::NotInKernel => {
                return f.write_str("the kernel shows no /sys/kernel/mm/transparent_hugepage");
            }
            Self::KindOfFile => return f.write_str("a file on disk cannot have huge pages"),
            Self::PageTooLarge { page_bytes } => {
                let size = format_size(page_bytes);
                return write!(f, "transparent huge pages of {size} are too large for this pool");
            }
            Self::NoRoomToRoundUp => {
                return f.write_str("there was no room to round the size up to huge pages");
            }
            Self::Refused { errno } => errno,
        };
        f.write_str(match errno {
            libc::EINVAL => {
                "the kernel refuses MADV_COLLAPSE, as it does before Linux 6.1, with shmem_enabled = \
                 deny and under PR_SET_THP_DISABLE"
            }
            libc::ENOMEM => "the kernel had no free huge page, because memory is short or fragmented",
            libc::EBUSY => "the cgroup had no room for a huge page",
            libc::EAGAIN => "the kernel was busy with the memory",
            _ => return write!(f, "MADV_COLLAPSE failed: {}", io::Error::from_raw_os_error(errno)),
        })
    }
}

/// Whether this kernel will ever collapse a page for us. That it has none free just now is no reason
/// to do without them for good.
pub fn probe(page: PageSize) -> Result<(), SmallPageCause> {
    if page.bytes() > memory::file_size_limit() {
        return Err(SmallPageCause::NoRoomToRoundUp);
    }
    let collapsed = mapping::memory_file("elasticbuf-probe").and_then(|file| {
        file.set_len(page.bytes())?;
        collapse(&file, 0..page.bytes())
    });
    match collapsed.map_err(errno) {
        Ok(()) | Err(libc::ENOMEM | libc::EBUSY | libc::EAGAIN) => Ok(()),
        Err(errno) => Err(SmallPageCause::Refused { errno }),
    }
}

/// Seeds a huge page with one small page and collapses it. That works without privileges and under
/// `shmem_enabled = never`, and is several times faster than filling it first.
fn collapse(file: &File, extent: Range<u64>) -> io::Result<()> {
    let page_bytes = extent.end - extent.start;
    mapping::allocate(file, extent.start..extent.start + 1)?;
    // Up to Linux 6.12 the call fails unless the seed is mapped. How much of the segment's own
    // mapping is open is its owner's affair, so this makes another.
    let window = Mapping::reserve(file, extent, page_bytes)?;
    window.open(0..page_bytes)?;
    window.populate(0..1)?;
    window.collapse(0..page_bytes)
}

fn errno(error: io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// The huge pages of one segment.
#[derive(Debug)]
pub struct Extents {
    page: PageSize,
    /// For each huge page: zero, or the error with which it was refused when it was last allocated.
    /// Written by whoever grows the segment, and only reported by others.
    refusals: Shared<[AtomicU8]>,
}

impl Extents {
    pub fn new(page: PageSize, reserved_bytes: u64) -> Result<Self, MemoryError> {
        let count = (reserved_bytes / page.bytes()) as usize;
        let refusals = Arena::with_capacity("extents", count)?.zeroed(count);
        Ok(Self { page, refusals: refusals.map_err(system_error("lay out"))? })
    }

    /// Backs whole pages of the file: with a huge page where the kernel agrees, else with small ones.
    pub fn allocate(&self, file: &File, range: Range<u64>) -> io::Result<()> {
        let page_bytes = self.page.bytes();
        for start in range.step_by(page_bytes as usize) {
            let extent = start..start + page_bytes;
            let mut collapsed = collapse(file, extent.clone()).map_err(errno);
            if collapsed == Err(libc::EAGAIN) {
                // The seed was still in another processor's batch of new pages, or locked.
                collapsed = collapse(file, extent.clone()).map_err(errno);
            }
            let refusal = collapsed.err().map_or(0, |errno| errno as u8);
            self.refusals[(start / page_bytes) as usize].store(refusal, Relaxed);
            if collapsed.is_err() {
                mapping::allocate(file, extent)?;
            }
        }
        Ok(())
    }

    /// What was refused of the first `bytes`.
    pub fn refused(&self, bytes: u64) -> Option<SmallPages> {
        let extents = &self.refusals[..(bytes / self.page.bytes()) as usize];
        let errors =
            extents.iter().map(|refusal| refusal.load(Relaxed)).filter(|&errno| errno != 0);
        errors.enumerate().last().map(|(index, errno)| SmallPages {
            bytes: (index as u64 + 1) * self.page.bytes(),
            cause: SmallPageCause::Refused { errno: errno.into() },
        })
    }
}

//! A resizable segment: a memfd, mapped once at its maximum size.
//!
//! The file's length is shared by all processes; how much of the mapping is open is each one's own
//! affair. Keeping the two in step is the caller's job, so a segment hands out only a raw pointer.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use super::backing::{Backing, PageKind, SegmentFiles};
use super::error::{FILE_SIZE_ROOM, FILE_SYSTEM_ROOM, HUGETLB_PAGES, MEMORY, MemoryError};
use super::system_error;
use super::transparent::{Extents, SmallPages};
use crate::sys::mapping::{self, Mapping};
use crate::sys::memory;

/// The sizes of one segment, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SegmentStats {
    /// What the segment holds.
    pub name: &'static str,
    /// The length of its file.
    pub size: u64,
    /// The address space set aside for it.
    pub reserved_size: u64,
    /// The memory that the kernel holds for it.
    pub resident_size: u64,
    /// What the kernel has moved to swap, and so is not resident.
    pub swapped_size: u64,
    /// The unit to which its size is rounded.
    pub page_size: u64,
}

/// For shared memory that a host has made for itself, on small pages.
pub fn fixed_segment_stats(size: u64, resident_size: u64, swapped_size: u64) -> SegmentStats {
    let (name, page_size) = ("fixed", memory::small_page_bytes());
    SegmentStats { name, size, reserved_size: size, resident_size, swapped_size, page_size }
}

#[derive(Debug)]
pub struct Segment {
    name: &'static str,
    file: File,
    mapping: Mapping,
    backing: Backing,
    reserved_bytes: u64,
    is_in_file_system: bool,
    /// Only on transparent huge pages.
    extents: Option<Box<Extents>>,
}

impl Segment {
    /// Reserves room for `max_bytes`. The segment starts empty and shut.
    pub fn new(
        name: &'static str,
        max_bytes: u64,
        backing: Backing,
        files: &dyn SegmentFiles,
    ) -> Result<Self, MemoryError> {
        let no_room = |source| MemoryError::AddressSpace { bytes: max_bytes, source };
        let reserved_bytes = backing.page.round_up(max_bytes.max(1));
        let reserved_bytes =
            reserved_bytes.ok_or_else(|| no_room(io::ErrorKind::OutOfMemory.into()))?;
        let file =
            files.create(&format!("elasticbuf-{name}"), backing).map_err(system_error("create"))?;
        let mapping =
            Mapping::reserve(&file, 0..reserved_bytes, backing.page.bytes()).map_err(no_room)?;
        let extents = (backing.kind == PageKind::Transparent)
            .then(|| Extents::new(backing.page, reserved_bytes).map(Box::new));
        let (extents, is_in_file_system) = (extents.transpose()?, files.directory().is_some());
        Ok(Self { name, file, mapping, backing, reserved_bytes, is_in_file_system, extents })
    }

    pub fn base(&self) -> NonNull<u8> {
        self.mapping.base()
    }

    pub fn backing(&self) -> Backing {
        self.backing
    }

    /// The file length that holds `bytes`, which must be within the maximum.
    pub fn rounded(&self, bytes: u64) -> u64 {
        let rounded =
            self.backing.page.round_up(bytes).filter(|&rounded| rounded <= self.reserved_bytes);
        rounded.expect("a size within the segment's maximum")
    }

    /// Grows from `from_bytes` to `to_bytes` of real, zeroed memory. On failure nothing is kept.
    pub fn grow(&self, from_bytes: u64, to_bytes: u64) -> Result<(), MemoryError> {
        let added = self.rounded(from_bytes)..self.rounded(to_bytes);
        if added.is_empty() {
            return Ok(());
        }
        self.set_len(to_bytes)?;
        let Err(source) = self.allocate(added.clone()) else { return Ok(()) };

        // A failed fallocate keeps the hugetlb pages that it got.
        let obtained = self.allocated_bytes().saturating_sub(added.start);
        self.set_len(from_bytes)?;
        let resource = match (source.kind(), self.backing.kind) {
            (io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory, PageKind::Hugetlb) => {
                HUGETLB_PAGES
            }
            (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded, _)
                if self.is_in_file_system =>
            {
                FILE_SYSTEM_ROOM
            }
            // A memfd says ENOSPC when it meets CommitLimit.
            (io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory, _) => MEMORY,
            _ => return Err(MemoryError::System { action: "allocate", source }),
        };
        Err(MemoryError::Exhausted {
            resource,
            needed: added.end - added.start,
            available: obtained,
        })
    }

    fn allocate(&self, pages: Range<u64>) -> io::Result<()> {
        match &self.extents {
            Some(extents) => extents.allocate(&self.file, pages),
            None => mapping::allocate(&self.file, pages),
        }
    }

    /// Backs the holes in a range of the file, and leaves the contents of the rest alone.
    pub fn fill(&self, range: Range<u64>) -> Result<(), MemoryError> {
        let start = range.start - range.start % self.backing.page.bytes();
        self.allocate(start..self.rounded(range.end)).map_err(system_error("allocate"))
    }

    pub fn may_be_in_swap(&self) -> bool {
        mapping::may_be_in_swap(&self.file)
    }

    /// Exchanges a range for zeroed memory if any of it is in swap, without reading it back. A range
    /// that is not whole small pages is left alone.
    pub fn replace_if_swapped(&self, range: Range<u64>) -> Result<(), MemoryError> {
        let is_whole = |bytes: u64| bytes.is_multiple_of(memory::small_page_bytes());
        if !is_whole(range.start) || !is_whole(range.end) || self.mapping.is_resident(range.clone())
        {
            return Ok(());
        }
        mapping::punch_hole(&self.file, range.clone())
            .and_then(|()| mapping::allocate(&self.file, range))
            .map_err(system_error("allocate"))
    }

    /// Gives back the memory between two sizes, ahead of a truncation that will cover it. Done slice
    /// by slice, that is cheaper than truncating each time: `ftruncate` walks every process's page
    /// tables from the new end of the file to the end of the mapping.
    pub fn release(&self, from_bytes: u64, to_bytes: u64) {
        let removed = self.rounded(to_bytes)..self.rounded(from_bytes);
        if !removed.is_empty() {
            // Where the file system cannot do this, the truncation does all the work.
            let _ = mapping::punch_hole(&self.file, removed);
        }
    }

    /// Sets the file's length without backing it. Shrinking gives the memory back, and from then on
    /// any process that touches the part cut off gets SIGBUS.
    pub fn set_len(&self, bytes: u64) -> Result<(), MemoryError> {
        let (needed, available) = (self.rounded(bytes), memory::file_size_limit());
        // Checked here because the kernel would answer with SIGXFSZ.
        if needed > available && needed > self.len() {
            return Err(MemoryError::Exhausted { resource: FILE_SIZE_ROOM, needed, available });
        }
        self.file.set_len(needed).map_err(system_error("resize"))
    }

    /// Moves the end of this process's open prefix. Never extends the file, as a fresh writable
    /// mapping of hugetlb memory would.
    pub fn remap(&self, from_bytes: u64, to_bytes: u64) -> io::Result<()> {
        match (self.rounded(from_bytes), self.rounded(to_bytes)) {
            (from, to) if from < to => self.mapping.open(from..to),
            (from, to) if from > to => self.mapping.shut(to..from),
            _ => Ok(()),
        }
    }

    /// Gives this process the page tables for a range that is open and backed.
    pub fn map_ahead(&self, range: Range<u64>) {
        /// The least that one page table covers, or one huge page.
        const STEP_BYTES: usize = 2 << 20;
        let mut pages = (self.rounded(range.start)..range.end).step_by(STEP_BYTES);
        // What fails here is left to the first touch.
        let _ = pages.try_for_each(|at| self.mapping.populate(at..at + 1));
    }

    /// The length of the file.
    #[expect(clippy::len_without_is_empty, reason = "it is the length of a file")]
    pub fn len(&self) -> u64 {
        self.metadata().len()
    }

    /// In memory or in swap.
    pub fn allocated_bytes(&self) -> u64 {
        self.metadata().blocks() * 512
    }

    fn metadata(&self) -> Metadata {
        self.file.metadata().expect("fstat of an open memory file")
    }

    /// The whole segment, which has no huge pages for `cause`.
    pub fn all_on_small_pages(&self, cause: super::SmallPageCause) -> SmallPages {
        SmallPages { bytes: self.len(), cause }
    }

    /// The part of a segment on transparent huge pages for which the kernel had none.
    pub fn refused_huge_pages(&self) -> Option<SmallPages> {
        self.extents.as_ref()?.refused(self.len())
    }

    pub fn stats(&self) -> SegmentStats {
        let allocated = self.allocated_bytes();
        let swapped_size = self.mapping.swapped_bytes().min(allocated);
        SegmentStats {
            name: self.name,
            size: self.len(),
            reserved_size: self.reserved_bytes,
            resident_size: allocated - swapped_size,
            swapped_size,
            page_size: self.backing.page.bytes(),
        }
    }
}

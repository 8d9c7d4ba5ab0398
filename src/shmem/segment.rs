//! A resizable segment: a memfd, mapped once at its maximum size.
//!
//! The file's length is shared by all processes; how much of the mapping is open is each one's own
//! affair. Keeping the two in step is the caller's job, so a segment hands out only a raw pointer.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;

use super::backing::{Backing, MemoryError, PageKind, SegmentFiles};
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
    /// The unit to which its size is rounded.
    pub page_size: u64,
}

#[derive(Debug)]
pub struct Segment {
    name: &'static str,
    file: File,
    mapping: Mapping,
    backing: Backing,
    reserved_bytes: u64,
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
        let file = files
            .create(&format!("elasticbuf-{name}"), backing)
            .map_err(MemoryError::system("create"))?;
        let mapping =
            Mapping::reserve(&file, 0..reserved_bytes, backing.page.bytes()).map_err(no_room)?;
        Ok(Self { name, file, mapping, backing, reserved_bytes })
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
        let result = match self.backing.kind {
            PageKind::Transparent => self.allocate_collapsed(added.clone()),
            PageKind::Hugetlb | PageKind::Small => mapping::allocate(&self.file, added.clone()),
        };
        let Err(source) = result else { return Ok(()) };

        // A failed fallocate keeps the hugetlb pages that it got.
        let obtained = self.stats().resident_size.saturating_sub(added.start);
        self.set_len(from_bytes)?;
        Err(match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::OutOfMemory => MemoryError::Exhausted {
                resource: if self.backing.kind == PageKind::Hugetlb {
                    "hugetlb pages"
                } else {
                    "memory"
                },
                needed: added.end - added.start,
                available: obtained,
            },
            _ => MemoryError::System { action: "allocate", source },
        })
    }

    /// Seeds each huge page with one small page and collapses it. That works without privileges
    /// and whatever `shmem_enabled` says, and is several times faster than filling it first.
    fn allocate_collapsed(&self, range: Range<u64>) -> io::Result<()> {
        let page_bytes = self.backing.page.bytes();
        for start in range.step_by(page_bytes as usize) {
            let extent = start..start + page_bytes;
            mapping::allocate(&self.file, start..start + 1)?;
            // An old kernel or fragmented memory refuses. The extent must be backed all the same.
            if self.mapping.collapse(extent.clone()).is_err() {
                mapping::allocate(&self.file, extent)?;
            }
        }
        Ok(())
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
        if needed > available && needed > self.stats().size {
            return Err(MemoryError::Exhausted {
                resource: "room under the file size limit",
                needed,
                available,
            });
        }
        self.file.set_len(needed).map_err(MemoryError::system("resize"))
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

    pub fn stats(&self) -> SegmentStats {
        let metadata = self.file.metadata().expect("fstat of an open memory file");
        SegmentStats {
            name: self.name,
            size: metadata.len(),
            reserved_size: self.reserved_bytes,
            resident_size: metadata.blocks() * 512,
            page_size: self.backing.page.bytes(),
        }
    }
}

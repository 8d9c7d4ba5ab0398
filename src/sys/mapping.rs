//! Memory files, and shared mappings of them at a fixed address.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use memfd::{HugetlbSize, MemfdOptions};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};

/// Missing from `libc` for musl.
const MADV_COLLAPSE: libc::c_int = 25;

/// Creates an empty memfd, on hugetlb pages of the given size if there is one.
pub fn memory_file(name: &str, hugetlb_page_bytes: Option<u64>) -> io::Result<File> {
    let hugetlb = hugetlb_page_bytes.map(hugetlb_size).transpose()?;
    match MemfdOptions::new().hugetlb(hugetlb).create(name) {
        Ok(memfd) => Ok(memfd.into_file()),
        Err(memfd::Error::Create(cause)) => Err(cause),
        Err(other) => Err(io::Error::other(other)),
    }
}

fn hugetlb_size(bytes: u64) -> io::Result<HugetlbSize> {
    Ok(match bytes.is_power_of_two().then(|| bytes.ilog2()) {
        Some(16) => HugetlbSize::Huge64KB,
        Some(19) => HugetlbSize::Huge512KB,
        Some(20) => HugetlbSize::Huge1MB,
        Some(21) => HugetlbSize::Huge2MB,
        Some(23) => HugetlbSize::Huge8MB,
        Some(24) => HugetlbSize::Huge16MB,
        Some(28) => HugetlbSize::Huge256MB,
        Some(30) => HugetlbSize::Huge1GB,
        Some(31) => HugetlbSize::Huge2GB,
        Some(34) => HugetlbSize::Huge16GB,
        _ => return Err(io::Error::new(io::ErrorKind::InvalidInput, "no such huge page size")),
    })
}

/// Gives a range of the file real memory.
pub fn allocate(file: &File, range: Range<u64>) -> io::Result<()> {
    change_allocation(file, FallocateFlags::empty(), range)
}

/// Takes the memory from a range of the file, which then reads as zeroes.
pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    change_allocation(file, mode, range)
}

fn change_allocation(file: &File, mode: FallocateFlags, range: Range<u64>) -> io::Result<()> {
    let (offset, len) = (file_offset(range.start)?, file_offset(range.end - range.start)?);
    loop {
        match fallocate(file, mode, offset, len) {
            Err(Errno::EINTR) => {}
            result => return Ok(result?),
        }
    }
}

fn file_offset(bytes: u64) -> io::Result<libc::off_t> {
    bytes.try_into().map_err(|_| Errno::EFBIG.into())
}

/// A shared mapping that starts out `PROT_NONE` and may run far past the end of its file.
///
/// It hands out only a raw pointer, so changing its protection cannot invalidate a reference
/// that safe code holds.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<c_void>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and no method touches the memory.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `range` of `file` at an address aligned to `align`, which must divide both its ends.
    pub fn reserve(file: &File, range: Range<u64>, align: u64) -> io::Result<Self> {
        let length = |bytes: u64| {
            usize::try_from(bytes).ok().and_then(NonZeroUsize::new).ok_or(Errno::ENOMEM)
        };
        let (len, align) = (length(range.end - range.start)?, length(align)?.get());
        let padded = len.checked_add(align).ok_or(Errno::ENOMEM)?;
        let offset = file_offset(range.start)?;

        // The kernel aligns a mapping only to the small page, so claim extra and trim both ends.
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mman::mmap_anonymous(None, padded, ProtFlags::PROT_NONE, flags) }?;
        let before = start.addr().get().next_multiple_of(align) - start.addr().get();
        // SAFETY: `before` is less than `align`, so both trimmed parts lie inside the range just
        // mapped, which nothing else knows of.
        let mapping = unsafe {
            let base = start.byte_add(before);
            if before > 0 {
                mman::munmap(start, before)?;
            }
            mman::munmap(base.byte_add(len.get()), align - before)?;
            Self { base, len: len.get() }
        };

        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: this replaces exactly the range that `mapping` owns. A core dump would try to
        // include all of it, and the advice changes no contents.
        unsafe {
            mman::mmap(Some(mapping.base.addr()), len, ProtFlags::PROT_NONE, flags, file, offset)?;
            mman::madvise(mapping.base, mapping.len, MmapAdvise::MADV_DONTDUMP)?;
        }
        Ok(mapping)
    }

    pub fn base(&self) -> NonNull<u8> {
        self.base.cast()
    }

    /// Makes a range readable and writable in this process.
    pub fn open(&self, range: Range<u64>) -> io::Result<()> {
        self.protect(range, ProtFlags::PROT_READ | ProtFlags::PROT_WRITE)
    }

    /// Makes any access to a range fault in this process.
    pub fn shut(&self, range: Range<u64>) -> io::Result<()> {
        self.protect(range, ProtFlags::PROT_NONE)
    }

    fn protect(&self, range: Range<u64>, protection: ProtFlags) -> io::Result<()> {
        let (start, len) = self.locate(range);
        // SAFETY: the range lies inside this mapping.
        Ok(unsafe { mman::mprotect(start, len, protection) }?)
    }

    /// Asks the kernel to back a range with transparent huge pages. Needs Linux 6.1, and at least
    /// one small page already present in each huge one.
    pub fn collapse(&self, range: Range<u64>) -> io::Result<()> {
        let (start, len) = self.locate(range);
        // SAFETY: the range lies inside this mapping, and collapsing keeps its contents.
        Errno::result(unsafe { libc::madvise(start.as_ptr(), len, MADV_COLLAPSE) })?;
        Ok(())
    }

    fn locate(&self, range: Range<u64>) -> (NonNull<c_void>, usize) {
        assert!(range.start <= range.end && range.end <= self.len as u64);
        // SAFETY: the offset was just checked against the mapping's length.
        (unsafe { self.base.byte_add(range.start as usize) }, (range.end - range.start) as usize)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever made references into it borrowed from its owner.
        // A failure would leak address space and nothing else.
        let _ = unsafe { mman::munmap(self.base, self.len) };
    }
}

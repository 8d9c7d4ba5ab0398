//! Memory files, and shared mappings of them at a fixed address.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use memfd::MemfdOptions;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::sysinfo::sysinfo;

use super::memory;

/// Missing from `libc` for musl.
const MADV_COLLAPSE: libc::c_int = 25;

/// Creates an empty memfd.
pub fn memory_file(name: &str) -> io::Result<File> {
    match MemfdOptions::new().create(name) {
        Ok(memfd) => Ok(memfd.into_file()),
        Err(memfd::Error::Create(cause)) => Err(cause),
        Err(other) => Err(io::Error::other(other)),
    }
}

/// Creates an empty memfd on hugetlb pages of the given size, a power of two. Not through the `memfd`
/// crate, whose list of sizes lacks arm64's 32 MB and 512 MB.
pub fn hugetlb_file(name: &str, page_bytes: u64) -> io::Result<File> {
    let size = MFdFlags::from_bits_retain(page_bytes.ilog2() << libc::MFD_HUGE_SHIFT);
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_HUGETLB | size)?.into())
}

/// How much of a file of this length the kernel has in its cache.
pub fn cached_bytes(file: &File, length: u64) -> u64 {
    const PART_BYTES: u64 = 1 << 30;
    let page_bytes = memory::small_page_bytes();
    let in_part = |start: u64| {
        let bytes = (length - start).min(PART_BYTES).next_multiple_of(page_bytes);
        let mapping = Mapping::reserve(file, start..start + bytes, page_bytes).ok()?;
        Some(mapping.residency(0..bytes)?.filter(|&is_resident| is_resident).count() as u64)
    };
    (0..length).step_by(PART_BYTES as usize).filter_map(in_part).sum::<u64>() * page_bytes
}

/// Whether the machine has anything in swap, and the file is of a kind that goes there: a memfd or a
/// POSIX shared memory object, without hugetlb pages.
pub fn may_be_in_swap(file: &File) -> bool {
    sysinfo().is_ok_and(|machine| machine.swap_free() < machine.swap_total())
        && fstatfs(file).is_ok_and(|figures| figures.filesystem_type() == TMPFS_MAGIC)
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
        let mapping = Self::anonymous(range.end - range.start, align)?;
        mapping.show(file, range.start)?;
        Ok(mapping)
    }

    /// Address space with no file behind it yet.
    pub fn anonymous(bytes: u64, align: u64) -> io::Result<Self> {
        let length = |bytes: u64| {
            usize::try_from(bytes).ok().and_then(NonZeroUsize::new).ok_or(Errno::ENOMEM)
        };
        let (len, align) = (length(bytes)?, length(align)?.get());
        let padded = len.checked_add(align).ok_or(Errno::ENOMEM)?;

        // The kernel aligns a mapping only to the small page, so claim extra and trim both ends.
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mman::mmap_anonymous(None, padded, ProtFlags::PROT_NONE, flags) }?;
        let before = start.addr().get().next_multiple_of(align) - start.addr().get();
        // SAFETY: `before` is less than `align`, so both trimmed parts lie inside the range just
        // mapped, which nothing else knows of.
        unsafe {
            let base = start.byte_add(before);
            if before > 0 {
                mman::munmap(start, before)?;
            }
            mman::munmap(base.byte_add(len.get()), align - before)?;
            Ok(Self { base, len: len.get() })
        }
    }

    /// Puts `file`, from `offset` on, behind the whole mapping, and leaves all of it shut.
    pub fn show(&self, file: &File, offset: u64) -> io::Result<()> {
        let (offset, len) =
            (file_offset(offset)?, NonZeroUsize::new(self.len).ok_or(Errno::EINVAL)?);
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED | MapFlags::MAP_NORESERVE;
        // SAFETY: this replaces exactly the range that the mapping owns. A core dump would try to
        // include all of it, and the advice changes no contents.
        unsafe {
            mman::mmap(Some(self.base.addr()), len, ProtFlags::PROT_NONE, flags, file, offset)?;
            mman::madvise(self.base, self.len, MmapAdvise::MADV_DONTDUMP)?;
        }
        Ok(())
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

    /// Maps the pages of an open range, as reading them would, but with an error in place of SIGBUS.
    pub fn populate(&self, range: Range<u64>) -> io::Result<()> {
        self.advise(range, libc::MADV_POPULATE_READ)
    }

    /// Asks the kernel to back a range with transparent huge pages. Needs Linux 6.1, and at least
    /// one small page already present in each huge one.
    pub fn collapse(&self, range: Range<u64>) -> io::Result<()> {
        self.advise(range, MADV_COLLAPSE)
    }

    fn advise(&self, range: Range<u64>, advice: libc::c_int) -> io::Result<()> {
        let (start, len) = self.locate(range);
        // SAFETY: the range lies inside this mapping, and neither kind of advice changes its contents.
        Errno::result(unsafe { libc::madvise(start.as_ptr(), len, advice) })?;
        Ok(())
    }

    /// How much of the mapped file is in swap, whether or not this process has touched it.
    pub fn swapped_bytes(&self) -> u64 {
        let start = self.base.addr().get();
        memory::swapped_bytes(start..start + self.len)
    }

    /// False if the kernel says that some page of the range is not in memory.
    pub fn is_resident(&self, range: Range<u64>) -> bool {
        self.residency(range).is_none_or(|mut pages| pages.all(|is_resident| is_resident))
    }

    /// Whether each small page of the range is in memory, unless the kernel will not say.
    fn residency(&self, range: Range<u64>) -> Option<impl Iterator<Item = bool> + use<>> {
        let (start, len) = self.locate(range);
        let mut pages = vec![0; len.div_ceil(memory::small_page_bytes() as usize)];
        // SAFETY: the range lies inside this mapping, and `pages` has a byte for each page of it.
        let result = unsafe { libc::mincore(start.as_ptr(), len, pages.as_mut_ptr()) };
        (result == 0).then(|| pages.into_iter().map(|page| page & 1 != 0))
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

//! PostgreSQL's own shared memory. It has the descriptors, and room for the pages that goes unused.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::shmem::{SegmentStats, fixed_segment_stats};
use elasticbuf_core::sys::memory::{self, small_page_bytes};
use pgrx::pg_sys;

use super::{Descriptors, image, stock_settings};
use crate::size::Size;

/// `ShmemIndexEnt`, which is a row of `pg_shmem_allocations`.
#[repr(C)]
struct IndexEntry {
    name: [u8; 48],
    location: usize,
    size: AtomicUsize,
    allocated_size: AtomicUsize,
}

pub struct MainSegment {
    pub descriptors: Descriptors,
    /// Before and after the room for the pages.
    used: [Range<usize>; 2],
    pages_entry: &'static IndexEntry,
}

impl MainSegment {
    /// Has the buffers' pages be at `pages`. The postmaster calls this before there is any other process.
    pub fn take_over(pages: NonNull<u8>) -> io::Result<Self> {
        let descriptors = Descriptors::of_new_shared_memory();
        // SAFETY: a global, which nothing has used yet.
        let room =
            unsafe { (&raw mut pg_sys::BufferBlocks).replace(pages.as_ptr().cast()) } as usize;
        let (start, end) = image::mapping_of(room)?.address;
        let (page, room_bytes) = (small_page_bytes() as usize, descriptors.ceiling().bytes());
        let unused = room.next_multiple_of(page)..(room + room_bytes as usize) / page * page;
        let used = [start as usize..unused.start, unused.end..end as usize];

        // A touch would take memory for the room. Core dumps leave out what replaces it, and the NUMA
        // report goes by the index.
        let pages_entry = find_pages_entry(start as usize..room)?;
        pages_entry.allocated_size.store(0, Relaxed);
        let reserved = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: nothing points into the room any more, and no other process has the rest mapped.
        unsafe {
            map(unused.start, unused.len(), libc::PROT_NONE, reserved)?;
            // The kernel charges for all of the original mapping while any part of it is left.
            if memory::is_commit_limit_enforced() && stock_settings::may_move_shared_memory() {
                used.iter().try_for_each(|part| move_to_own_mapping(part))?;
            }
        }
        Ok(Self { descriptors, used, pages_entry })
    }

    /// Retires the buffers beyond `size`, before any has been used.
    pub fn start_at(&self, size: Size) {
        self.descriptors.start_at(size);
        self.show_size_of_pages(size);
    }

    /// In `pg_shmem_allocations`.
    pub fn show_size_of_pages(&self, size: Size) {
        self.pages_entry.size.store(size.bytes() as usize, Relaxed);
    }

    pub fn stats(&self) -> io::Result<SegmentStats> {
        let page = small_page_bytes() as usize;
        let (mut size, mut resident, mut swapped) = (0, 0, 0);
        for part in self.used.clone() {
            let mut flags = vec![0_u8; part.len() / page];
            // SAFETY: it touches none of the pages, and writes one flag for each.
            check(unsafe { libc::mincore(part.start as _, part.len(), flags.as_mut_ptr()) })?;
            size += part.len() as u64;
            resident += (flags.iter().filter(|&flag| flag & 1 != 0).count() * page) as u64;
            swapped += memory::swapped_bytes(part);
        }
        Ok(fixed_segment_stats(size, resident, swapped))
    }
}

/// No function gives an entry of the index, which is near the start of the segment.
fn find_pages_entry(before_pages: Range<usize>) -> io::Result<&'static IndexEntry> {
    const ALIGNMENT: usize = 4096;
    let name = usize::from_ne_bytes(*b"Buffer B");
    let is_for_pages = |entry: &&IndexEntry| {
        entry.name.starts_with(b"Buffer Blocks\0")
            && before_pages.end.wrapping_sub(entry.location) < ALIGNMENT
    };
    // SAFETY: the segment is readable and goes on past the range, and any bits make an entry.
    let entries = unsafe { image::find(before_pages.clone(), [name]).map(|name| &*name.cast()) };
    { entries }.find(is_for_pages).ok_or(io::Error::other("its index has no entry for the pages"))
}

/// # Safety
/// With `MAP_FIXED`, nothing uses the range.
unsafe fn map(at: usize, bytes: usize, access: c_int, flags: c_int) -> io::Result<*mut c_void> {
    // SAFETY: the caller vouches for the range.
    let start = unsafe { libc::mmap(at as _, bytes, access, flags | libc::MAP_ANONYMOUS, -1, 0) };
    check(-c_int::from(start == libc::MAP_FAILED)).map(|()| start)
}

/// Replaces a part of shared memory with a copy at the same address.
///
/// # Safety
/// The part is mapped, and nothing else reads or writes it meanwhile or knows its pages.
unsafe fn move_to_own_mapping(part: &Range<usize>) -> io::Result<()> {
    const PIECE_BYTES: usize = 8 << 20;
    // SAFETY: the copy is as long as the part. Each piece is given back once it is copied.
    unsafe {
        let copy = map(0, part.len(), libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)?;
        for from in part.clone().step_by(PIECE_BYTES) {
            let bytes = PIECE_BYTES.min(part.end - from);
            copy.byte_add(from - part.start).copy_from_nonoverlapping(from as _, bytes);
            check(libc::madvise(from as _, bytes, libc::MADV_REMOVE))?;
        }
        let onto = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let moved = libc::mremap(copy, part.len(), part.len(), onto, part.start as *mut c_void);
        check(-c_int::from(moved == libc::MAP_FAILED))
    }
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

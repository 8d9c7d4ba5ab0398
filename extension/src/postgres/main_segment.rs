//! PostgreSQL's own shared memory. It has the descriptors, and room for the pages that goes unused.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::shmem::{SegmentStats, fixed_segment_stats};
use elasticbuf_core::sys::memory::{self, small_page_bytes};
use pgrx::pg_sys;

use super::{Descriptors, image};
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
    /// Starts new shared memory with `size` buffers, whose pages are at `pages`. The postmaster calls
    /// this before there is any other process.
    pub fn take_over(pages: NonNull<u8>, size: Size) -> io::Result<Self> {
        let descriptors = Descriptors::of_new_shared_memory();
        // SAFETY: a global, which nothing has used yet.
        let room =
            unsafe { (&raw mut pg_sys::BufferBlocks).replace(pages.as_ptr().cast()) } as usize;
        let (start, end) = image::mapping_of(room)?.address;
        let (page, room_bytes) = (small_page_bytes() as usize, descriptors.ceiling().bytes());
        let unused = room.next_multiple_of(page)..(room + room_bytes as usize) / page * page;

        // A touch would take memory for it, so keep out core dumps and the NUMA report, and any other.
        let pages_entry = find_pages_entry(start as usize..room)?;
        pages_entry.allocated_size.store(0, Relaxed);
        // SAFETY: nothing points into the range any more.
        unsafe {
            check(libc::madvise(unused.start as _, unused.len(), libc::MADV_DONTDUMP))?;
            check(libc::mprotect(unused.start as _, unused.len(), libc::PROT_NONE))?;
        }

        descriptors.start_at(size);
        let used = [start as usize..unused.start, unused.end..end as usize];
        let segment = Self { descriptors, used, pages_entry };
        segment.show_size_of_pages(size);
        Ok(segment)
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

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

//! The kernel's side of PostgreSQL's main shared memory.

use std::io;
use std::ops::Range;

use pgrx::pg_sys;
use procfs::process::Process;

use crate::size::BUFFER_BYTES;

/// The most bytes in one system call, during which backends' page faults may have to wait.
const SLICE_BYTES: u64 = 8 << 20;

/// The mapping that holds the buffers' pages, among much else.
#[derive(Clone, Copy)]
pub struct Mapping {
    start: u64,
    end: u64,
    /// The address of the first buffer's page. Before PostgreSQL 16 it is not on a page boundary.
    blocks: u64,
    page_bytes: u64,
}

impl Mapping {
    pub fn find() -> io::Result<Self> {
        // SAFETY: a global.
        let blocks = unsafe { pg_sys::BufferBlocks } as u64;
        let maps = Process::myself().and_then(|own| own.smaps()).map_err(io::Error::other)?;
        let map = maps.into_iter().find(|map| (map.address.0..map.address.1).contains(&blocks));
        let found = map.and_then(|map| {
            let page_bytes = *map.extension.map.get("KernelPageSize")?;
            Some(Self { start: map.address.0, end: map.address.1, blocks, page_bytes })
        });
        found.ok_or_else(|| io::Error::other("/proc/self/smaps does not describe shared memory"))
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    pub fn page_bytes(&self) -> u64 {
        self.page_bytes
    }

    pub fn is_hugetlb(&self) -> bool {
        self.page_bytes > procfs::page_size()
    }

    /// The kernel pages that lie wholly within a run of buffers (rule 4).
    fn pages_within(&self, buffers: Range<u32>) -> Range<u64> {
        let address = |buffer: u32| self.blocks + u64::from(buffer) * BUFFER_BYTES;
        let start = address(buffers.start).next_multiple_of(self.page_bytes);
        start..(address(buffers.end) / self.page_bytes * self.page_bytes).max(start)
    }

    /// Gives the memory of a run of buffers back to the kernel. It reads as zeroes afterwards.
    ///
    /// # Safety
    /// No buffer in the run may hold a page, or be given one meanwhile.
    pub(super) unsafe fn punch(&self, buffers: Range<u32>) -> io::Result<()> {
        slices(self.pages_within(buffers)).try_for_each(|(address, length)| {
            // SAFETY: the caller vouches for the buffers, and the slice lies within them.
            check(unsafe { libc::madvise(address, length, libc::MADV_REMOVE) })
        })
    }

    /// How much of a run of buffers is in memory, by the kernel's count.
    pub fn resident_bytes_of(&self, buffers: Range<u32>) -> io::Result<u64> {
        count_resident(self.pages_within(buffers))
    }

    /// The same for all of the mapping that is not among the pages of these buffers.
    pub fn resident_bytes_around(&self, buffers: Range<u32>) -> io::Result<u64> {
        let within = self.pages_within(buffers);
        Ok(count_resident(self.start..within.start)? + count_resident(within.end..self.end)?)
    }
}

fn count_resident(addresses: Range<u64>) -> io::Result<u64> {
    let page_bytes = procfs::page_size();
    let count = |(address, length): (*mut libc::c_void, usize)| {
        let mut flags = vec![0_u8; length.div_ceil(page_bytes as usize)];
        // SAFETY: it touches none of the pages, and writes one flag for each.
        check(unsafe { libc::mincore(address, length, flags.as_mut_ptr()) })?;
        Ok(flags.iter().filter(|&flag| flag & 1 != 0).count() as u64 * page_bytes)
    };
    slices(addresses).map(count).sum()
}

fn slices(addresses: Range<u64>) -> impl Iterator<Item = (*mut libc::c_void, usize)> {
    let end = addresses.end;
    let slice = move |start: u64| (start as *mut _, SLICE_BYTES.min(end - start) as usize);
    addresses.step_by(SLICE_BYTES as usize).map(slice)
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_wholly_within_the_run_are_chosen() {
        let pages = |blocks, page_bytes, buffers| {
            Mapping { start: 0, end: u64::MAX, blocks, page_bytes }.pages_within(buffers)
        };
        assert_eq!(pages(4096, 4096, 1..3), 12_288..28_672);
        assert_eq!(pages(128, 4096, 1..2), 12_288..16_384);
        assert_eq!(pages(4096, 65_536, 1..16), 65_536..131_072);
        assert!(pages(4096, 65_536, 1..15).is_empty());
        assert!(pages(4096, 65_536, 1..2).is_empty());
    }
}

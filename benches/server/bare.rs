//! What the kernel alone takes for the work of a resize, in milliseconds.
#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use memfd::{HugetlbSize, MemfdOptions};
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::mman::{self, MapFlags, ProtFlags};

use crate::Result;

const HUGE_PAGE: usize = 2 << 20;

/// Backs a fresh memfd in the way that suits the server's `huge_pages`.
pub fn grow(bytes: usize, huge_pages: &str) -> Result<f64> {
    let hugetlb = (huge_pages == "on").then_some(HugetlbSize::Huge2MB);
    let file = MemfdOptions::new().hugetlb(hugetlb).create("bare")?.into_file();
    let started = Instant::now();
    file.set_len(bytes as u64)?;
    if huge_pages == "try" {
        seed_and_collapse(&file, bytes)?;
    } else {
        fallocate(&file, FallocateFlags::empty(), 0, bytes as i64)?;
    }
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

fn seed_and_collapse(file: &File, bytes: usize) -> Result<()> {
    let len = NonZeroUsize::new(bytes).ok_or("nothing to allocate")?;
    let padded = len.saturating_add(HUGE_PAGE);
    // SAFETY: the kernel picks an unused range, the file is mapped inside it, and nothing reads it.
    unsafe {
        let start =
            mman::mmap_anonymous(None, padded, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        let aligned = NonZeroUsize::new(start.addr().get().next_multiple_of(HUGE_PAGE));
        let base = mman::mmap(
            aligned,
            len,
            ProtFlags::PROT_NONE,
            MapFlags::MAP_SHARED | MapFlags::MAP_FIXED,
            file,
            0,
        )?;
        for offset in (0..bytes).step_by(HUGE_PAGE) {
            fallocate(file, FallocateFlags::empty(), offset as i64, 1)?;
            if libc::madvise(base.byte_add(offset).as_ptr(), HUGE_PAGE, libc::MADV_COLLAPSE) != 0 {
                fallocate(file, FallocateFlags::empty(), offset as i64, HUGE_PAGE as i64)?;
            }
        }
        Ok(mman::munmap(start, padded.get())?)
    }
}

/// Writes a new file from as much memory, and then overwrites it, for which the kernel has its cache
/// ready. Like an eviction, neither time includes a sync.
pub fn write_and_overwrite(directory: &Path, bytes: usize) -> Result<(f64, f64)> {
    const RUN: usize = 256 << 10;
    let (file, memory) = (tempfile::tempfile_in(directory)?, vec![1; bytes]);
    let pass = || -> Result<f64> {
        let started = Instant::now();
        let mut runs = memory.chunks(RUN).zip((0..).step_by(RUN));
        runs.try_for_each(|(run, offset)| file.write_all_at(run, offset))?;
        let milliseconds = started.elapsed().as_secs_f64() * 1e3;
        file.sync_all()?;
        Ok(milliseconds)
    };
    Ok((pass()?, pass()?))
}

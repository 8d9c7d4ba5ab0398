//! Memory of last resort, in a temporary file, for allocations that the system has refused.
//!
//! Rust aborts when an allocation fails, and an abort restarts every session. A shared mapping of a
//! file counts against neither `RLIMIT_DATA` nor `CommitLimit`, so the step that is under way can
//! finish on it. Its statement then fails at the next check, and gives the memory back.
//!
//! The allocator calls this, so nothing here may allocate or panic.

use std::alloc::Layout;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::{Mutex, OnceLock, PoisonError};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::{process, procfs};
use crate::sys::mapping::{self, Mapping};

/// The unit in which the file gains and loses space.
const CHUNK_BYTES: usize = 1 << 20;
const MAX_CHUNKS: usize = 4096;

static OVERFLOW: OnceLock<Overflow> = OnceLock::new();
/// Apart from `OVERFLOW` so that its pages stay untouched until they are needed.
static CHUNKS: Mutex<Chunks> = Mutex::new(Chunks::new());

struct Overflow {
    directory: CString,
    space: Mapping,
    chunk_count: usize,
    /// Made at the first refusal.
    file: OnceLock<File>,
}

/// Sets address space aside, which could not be had later under `RLIMIT_AS`. The file will be made
/// in `directory`, with no name. Call it after `fork`: a child would share the file.
pub fn prepare(directory: &Path) -> io::Result<()> {
    let free_bytes = process::address_space_limit()
        .map_or(u64::MAX, |limit| limit.saturating_sub(procfs::own_address_space().unwrap_or(0)));
    let chunk_count = (free_bytes / 2 / CHUNK_BYTES as u64).min(MAX_CHUNKS as u64) as usize;
    let space = Mapping::anonymous((chunk_count * CHUNK_BYTES) as u64, CHUNK_BYTES as u64)?;
    let directory = CString::new(directory.as_os_str().as_bytes())?;
    OVERFLOW.get_or_init(|| Overflow { directory, space, chunk_count, file: OnceLock::new() });
    Ok(())
}

/// A block whose bytes are unspecified.
pub fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    let overflow = OVERFLOW.get().filter(|_| layout.align() <= CHUNK_BYTES)?;
    let mut chunks = CHUNKS.lock().unwrap_or_else(PoisonError::into_inner);
    let file = overflow.file().ok()?;
    let block = chunks.find_room(layout, overflow.chunk_count)?;
    // With the space taken now, a full disk is a failure here and not SIGBUS later.
    for chunk in chunks_of(&block).filter(|&chunk| chunks.blocks[chunk] == 0) {
        mapping::allocate(file, bytes_of(chunk)).ok()?;
    }
    let start = block.start;
    chunks.take(block);
    NonNull::new(overflow.space.base().as_ptr().wrapping_add(start))
}

/// Whether the block came from [`allocate`].
#[inline]
pub fn holds(block: *mut u8) -> bool {
    OVERFLOW.get().is_some_and(|it| it.offset_of(block) < it.chunk_count * CHUNK_BYTES)
}

/// Takes back a block for which [`holds`] is true.
#[cold]
pub fn free(block: *mut u8, layout: Layout) {
    let Some((overflow, file)) = OVERFLOW.get().and_then(|it| Some((it, it.file.get()?))) else {
        return;
    };
    let start = overflow.offset_of(block);
    let mut chunks = CHUNKS.lock().unwrap_or_else(PoisonError::into_inner);
    // Where the file system cannot punch holes, the space is kept until the process ends.
    chunks.give_back(start..start + layout.size(), |chunk| {
        let _ = mapping::punch_hole(file, bytes_of(chunk));
    });
}

impl Overflow {
    #[inline]
    fn offset_of(&self, block: *mut u8) -> usize {
        block.addr().wrapping_sub(self.space.base().addr().get())
    }

    /// The caller holds the lock on `CHUNKS`.
    fn file(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let flags = OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC;
        let file = File::from(open(&*self.directory, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        self.space.show(&file, 0)?;
        self.space.open(0..(self.chunk_count * CHUNK_BYTES) as u64)?;
        Ok(self.file.get_or_init(|| file))
    }
}

fn chunks_of(block: &Range<usize>) -> Range<usize> {
    block.start / CHUNK_BYTES..block.end.div_ceil(CHUNK_BYTES)
}

fn bytes_of(chunk: usize) -> Range<u64> {
    (chunk * CHUNK_BYTES) as u64..((chunk + 1) * CHUNK_BYTES) as u64
}

/// Places blocks one after another while they fit a chunk, and otherwise in the first run of free
/// chunks. A chunk is used again once all its blocks have gone.
struct Chunks {
    /// How many blocks overlap each chunk.
    blocks: [u32; MAX_CHUNKS],
    /// The unused end of the chunk in which the latest block ends.
    rest: Range<usize>,
}

impl Chunks {
    const fn new() -> Self {
        Self { blocks: [0; MAX_CHUNKS], rest: 0..0 }
    }

    fn find_room(&self, layout: Layout, chunk_count: usize) -> Option<Range<usize>> {
        let mut start = self.rest.start.next_multiple_of(layout.align());
        if start + layout.size() > self.rest.end {
            let mut runs = self.blocks[..chunk_count].windows(layout.size().div_ceil(CHUNK_BYTES));
            start = runs.position(|run| run.iter().all(|&blocks| blocks == 0))? * CHUNK_BYTES;
        }
        Some(start..start + layout.size())
    }

    fn take(&mut self, block: Range<usize>) {
        chunks_of(&block).for_each(|chunk| self.blocks[chunk] += 1);
        self.rest = block.end..block.end.next_multiple_of(CHUNK_BYTES);
    }

    fn give_back(&mut self, block: Range<usize>, mut emptied: impl FnMut(usize)) {
        for chunk in chunks_of(&block) {
            self.blocks[chunk] -= 1;
            if self.blocks[chunk] == 0 {
                emptied(chunk);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn blocks_never_overlap_and_every_chunk_comes_back(
            steps in prop::collection::vec((1..4_usize << 20, 0..22_u32, 0..13_u32, any::<bool>()), 1..200),
        ) {
            let (mut chunks, mut live) = (Chunks::new(), Vec::<Range<usize>>::new());
            for (bytes, shift, align, frees) in steps {
                if frees && !live.is_empty() {
                    chunks.give_back(live.swap_remove(bytes % live.len()), |_| {});
                    continue;
                }
                let layout = Layout::from_size_align((bytes >> shift).max(1), 1 << align).unwrap();
                let Some(block) = chunks.find_room(layout, 16) else { continue };
                prop_assert!(block.start % layout.align() == 0 && block.end <= 16 * CHUNK_BYTES);
                prop_assert!(live.iter().all(|other| other.end <= block.start || block.end <= other.start));
                chunks.take(block.clone());
                live.push(block);
            }
            live.into_iter().for_each(|block| chunks.give_back(block, |_| {}));
            let all = Layout::from_size_align(16 * CHUNK_BYTES, 1).unwrap();
            prop_assert_eq!(chunks.find_room(all, 16), Some(0..all.size()));
        }
    }
}

//! The list of cached pages that each checkpoint saves, and that `autoprewarm` loads again.
//!
//! The file holds [`MAGIC`], each page's file and block from the hottest down, and a checksum, all
//! little-endian. It is only a hint, so it is not synced, and whatever is wrong with it is passed over.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::buffers::BufferManager;
use super::crc;
use super::disk::{Dir, Open};
use super::files::FileId;
use super::tuning::Tuning;
use crate::error::Result;
use crate::pool::{Frames, PageId};

const FILE_NAME: &str = "autoprewarm.blocks";
const NEW_FILE_NAME: &str = "autoprewarm.blocks.new";
const MAGIC: &[u8; 8] = b"EBHOT\0\0\x01";
const ENTRY_BYTES: usize = 8;
/// The file is read and written in parts of this many entries.
const PART_ENTRIES: usize = 8192;

#[derive(Default)]
pub struct HotPagesState {
    /// Files from this id on are newer than the start. One of them may be being written past the pool,
    /// and a list from elsewhere may name it.
    first_new_file: AtomicU32,
    /// Until then the pool says less than the old list does, and so must not replace it.
    is_loaded: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct HotPages<'a> {
    pub(super) state: &'a HotPagesState,
    pub(super) root: &'a Dir,
    pub(super) buffers: &'a BufferManager,
    pub(super) tuning: &'a Tuning,
}

/// Consecutive blocks of the list.
pub struct HotRun {
    file: FileId,
    blocks: Range<u32>,
}

impl HotPages<'_> {
    pub(super) fn note_recovered(self, next_file: FileId) {
        self.state.first_new_file.store(next_file.0, SeqCst);
    }

    pub fn is_loaded(self) -> bool {
        self.state.is_loaded.load(SeqCst)
    }

    pub fn note_loaded(self) {
        self.state.is_loaded.store(true, SeqCst);
    }

    /// The caller holds the checkpoint lock.
    pub(super) fn save(self) {
        if self.tuning.autoprewarm()
            && self.is_loaded()
            && let Err(error) = self.write()
        {
            tracing::info!("could not save the list of hot pages: {error}");
            let _ = self.root.remove_if_present(NEW_FILE_NAME);
        }
    }

    fn write(self) -> Result<()> {
        let file = self.root.open(NEW_FILE_NAME, Open::Empty)?;
        file.write(&[MAGIC], 0)?;
        let (mut offset, mut checksum) = (MAGIC.len() as u64, crc::of(MAGIC));
        for part in self.buffers.pool().hottest_pages().chunks(PART_ENTRIES) {
            let numbers = part.iter().flat_map(|id| [id.file, id.block]);
            let bytes: Vec<u8> = numbers.flat_map(u32::to_le_bytes).collect();
            file.write(&[&bytes], offset)?;
            (offset, checksum) = (offset + bytes.len() as u64, crc::append(checksum, &bytes));
        }
        file.write(&[&checksum.to_le_bytes()], offset)?;
        self.root.rename(NEW_FILE_NAME, FILE_NAME)
    }

    /// The hottest pages of the list that still exist and fit in `size`, in the order to load them.
    pub fn runs(self, size: Frames) -> Vec<HotRun> {
        let pages = self.read(size.get() as usize).unwrap_or_else(|error| {
            tracing::info!("{error}");
            None
        });
        in_runs(&pages.unwrap_or_default())
    }

    fn read(self, most: usize) -> Result<Option<Vec<PageId>>> {
        let Some(file) = self.root.open_if_present(FILE_NAME)? else { return Ok(None) };
        let end = file.size()?.saturating_sub(size_of::<u32>() as u64);
        let (mut pages, mut part) = (Vec::new(), vec![0; PART_ENTRIES * ENTRY_BYTES]);
        let mut checksum = crc::of(MAGIC);
        for offset in (MAGIC.len() as u64..end).step_by(part.len()) {
            part.truncate((end - offset).min(part.len() as u64) as usize);
            file.read_exact(&mut part, offset)?;
            checksum = crc::append(checksum, &part);
            let ids = part.as_chunks::<ENTRY_BYTES>().0.iter().map(|&entry| {
                let bits = u64::from_le_bytes(entry);
                PageId { file: bits as u32, block: (bits >> 32) as u32 }
            });
            let room = most - pages.len();
            pages.extend(ids.filter(|&id| self.exists(id)).take(room));
        }
        // The checksum covers the magic, so it also tells a file of another format.
        let mut stored = [0; size_of::<u32>()];
        file.read(&mut stored, end)?;
        let is_intact = stored == checksum.to_le_bytes();
        if !is_intact {
            tracing::info!("\"{}\" is damaged, and is ignored", file.path().display());
        }
        Ok(is_intact.then_some(pages))
    }

    fn exists(self, id: PageId) -> bool {
        let (files, file) = (self.buffers.files(), FileId::of(id));
        id.file < self.state.first_new_file.load(SeqCst)
            && files.find(file).is_some()
            && id.block < files.blocks(file)
    }

    /// Loads at most `room` pages of a run, and returns how many. It takes no lock on the table: if
    /// that is being dropped, a clean page or two stay behind under a file id that is never used again.
    pub fn load(self, HotRun { file, blocks }: &HotRun, room: u32) -> Result<u32> {
        let blocks = blocks.start..blocks.end.min(blocks.start.saturating_add(room));
        if !self.exists(file.page(blocks.start)) {
            return Ok(0);
        }
        self.buffers.prewarm_blocks(*file, blocks.clone()).map(|()| blocks.len() as u32)
    }
}

/// Each page brings along those of the list that lie in the same 32 blocks of its file. So the hottest
/// come first, and still the reads are long.
fn in_runs(pages: &[PageId]) -> Vec<HotRun> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for id in pages {
        let first = PageId { block: id.block - id.block % u32::BITS, ..*id };
        let place = *places.entry(first).or_insert_with(|| {
            groups.push((first, 0_u32));
            groups.len() - 1
        });
        groups[place].1 |= 1 << (id.block - first.block);
    }
    let mut runs = Vec::new();
    for (first, mut members) in groups {
        while members != 0 {
            let start = members.trailing_zeros();
            let end = start + (members >> start).trailing_ones();
            members &= u32::MAX.unbounded_shl(end);
            runs.push(HotRun {
                file: FileId::of(first),
                blocks: first.block + start..first.block + end,
            });
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_begin_with_the_hottest_page_s_neighbours_and_cover_the_list() {
        let blocks = [70, 3, 64, 71, 95, 96].into_iter().chain(4..32).chain(0..3);
        let pages: Vec<_> = blocks.map(|block| PageId { file: 1, block }).collect();
        let runs: Vec<_> = in_runs(&pages).into_iter().map(|run| run.blocks).collect();
        assert_eq!(runs, [64..65, 70..72, 95..96, 0..32, 96..97]);
    }
}

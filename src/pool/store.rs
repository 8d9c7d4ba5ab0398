//! What a pool asks of the place where its pages are kept.

use super::page::{Page, PageId};

/// Where pages live when they are not cached. Every handle of a pool has a store of its own, and
/// all of them must reach the same pages. A store must not call the pool.
pub trait PageStore {
    /// Why a read or write failed. A page whose write fails stays cached and dirty.
    type Error: std::error::Error;

    /// Fills the whole of `page`.
    fn read(&self, id: PageId, page: &mut Page) -> Result<(), Self::Error>;

    /// Fills consecutive blocks, starting at `first`, for [`Handle::read_ahead`](super::Handle::read_ahead). A store over files
    /// should make this one `preadv`.
    fn read_run(&self, first: PageId, pages: &mut [&mut Page]) -> Result<(), Self::Error> {
        let mut blocks = pages.iter_mut().zip(first.block..);
        blocks.try_for_each(|(page, block)| self.read(PageId { block, ..first }, page))
    }

    /// Like [`read_run`](Self::read_run), but the blocks whose place is `None` are not wanted. It is
    /// called to [read around](Self::blocks_to_read_around) a miss. A store over a disk does well to
    /// read them all at once, and to ignore what the unwanted ones hold, which may be being written.
    fn read_sparse_run(
        &self,
        first: PageId,
        pages: &mut [Option<&mut Page>],
    ) -> Result<(), Self::Error> {
        let mut block = first.block;
        pages.split_mut(Option::is_none).try_for_each(|part| {
            let start = PageId { block, ..first };
            block = block.wrapping_add(part.len() as u32 + 1);
            let mut run: Vec<_> = part.iter_mut().filter_map(|page| page.as_deref_mut()).collect();
            if run.is_empty() { Ok(()) } else { self.read_run(start, &mut run) }
        })
    }

    /// Hears from [`Handle::prefetch`](super::Handle::prefetch) that these blocks will soon be read. It should start that
    /// without waiting, as `POSIX_FADV_WILLNEED` does.
    fn prefetch(&self, first: PageId, blocks: u32) {
        let _ = (first, blocks);
    }

    /// How many of a file's first blocks the pool may read unasked, to refill itself after a grow. That
    /// pays if each read waits for a disk. None of them may be changed or removed except through the pool.
    fn blocks_to_read_around(&self, file: u32) -> u32 {
        let _ = file;
        0
    }

    /// Writes consecutive blocks, starting at `first`. The pages are private copies, so this is the
    /// place to stamp a checksum, and to flush a write-ahead log first.
    fn write(&self, first: PageId, pages: &mut [Page]) -> Result<(), Self::Error>;

    /// What a shrink calls in place of [`write`](Self::write) while memory is short. A store over
    /// files should use `O_DIRECT` here: a cgroup is charged for the kernel's page cache, and over
    /// `memory.high` each charge can put the writer to sleep for seconds.
    fn write_uncached(&self, first: PageId, pages: &mut [Page]) -> Result<(), Self::Error> {
        self.write(first, pages)
    }

    /// Called when a page is found in the pool, with the page locked, so that a store can keep
    /// statistics for each file. It must be quick, and must not use the pool.
    #[inline]
    fn note_hit(&self, _id: PageId) {}
}

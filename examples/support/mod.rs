//! What the two page cache examples share: a store over one file, a load, and a schedule.

use std::error::Error;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use elasticbuf::pool::{Frames, Handle, PAGE_SIZE, Page, PageId, PageStore, Pool, PoolConfig};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

pub const WORKERS: u32 = 3;
const PAGES: u32 = 2048;
const UPDATES_EACH: u32 = 30_000;

pub struct FileStore<'a>(pub &'a File);

impl PageStore for FileStore<'_> {
    type Error = io::Error;

    fn read(&self, id: PageId, page: &mut Page) -> io::Result<()> {
        self.0.read_exact_at(&mut page[..], offset(id.block))
    }

    fn write(&self, first: PageId, pages: &mut [Page]) -> io::Result<()> {
        pages
            .iter()
            .zip(first.block..)
            .try_for_each(|(page, block)| self.0.write_all_at(&page[..], offset(block)))
    }
}

fn offset(block: u32) -> u64 {
    u64::from(block) * PAGE_SIZE as u64
}

fn megabytes(count: u64) -> Result<Frames> {
    Ok(Frames::from_bytes(count << 20).ok_or("not a possible size")?)
}

pub fn create() -> Result<(Pool, File)> {
    let file = tempfile::tempfile()?;
    file.set_len(offset(PAGES))?;
    Ok((Pool::new(PoolConfig::new(megabytes(4)?, megabytes(1024)?))?, file))
}

fn counter(page: &Page) -> u32 {
    u32::from_le_bytes([page[0], page[1], page[2], page[3]])
}

/// Adds one to the counters of pages all over the file.
pub fn work(pool: &Pool, file: &File, worker: u32) -> Result<()> {
    let handle = pool.attach(FileStore(file))?;
    for step in 0..UPDATES_EACH {
        let mut page = handle.write(PageId { file: 0, block: step * (2 * worker + 7) % PAGES })?;
        let next = counter(&page) + 1;
        page[..4].copy_from_slice(&next.to_le_bytes());
    }
    Ok(())
}

pub fn resize_back_and_forth(handle: &Handle<FileStore<'_>>) -> Result<()> {
    for size in [32, 1, 16, 2] {
        let report = handle
            .resize(megabytes(size)?, Duration::from_secs(10), |_| ControlFlow::Continue(()))?;
        println!(
            "{} to {} in {:.1?}: {} pages moved, {} evicted",
            report.from, report.to, report.duration, report.pages_moved, report.pages_evicted
        );
    }
    Ok(())
}

/// Checks that the file holds every update.
pub fn verify(handle: &Handle<FileStore<'_>>) -> Result<()> {
    handle.flush()?;
    let (mut page, mut total) = (Page::default(), 0);
    for block in 0..PAGES {
        handle.store().read(PageId { file: 0, block }, &mut page)?;
        total += counter(&page);
    }
    assert_eq!(total, WORKERS * UPDATES_EACH);
    println!("all {total} updates are in the file");
    Ok(())
}

//! Where in the files the load is. The kernel does not say which of its cache is hot, but the pool holds
//! the pages that were used last.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

const SAMPLES: usize = 2048;

/// Gives the file and the offset of some page that the pool has, chosen at random.
pub type PageInPool<'a> = &'a dyn Fn() -> Option<(PathBuf, u64)>;

/// The device, the inode and the offset of each page in a sample.
#[derive(Debug, Default)]
pub struct HotPages(BTreeSet<(u64, u64, u64)>);

impl HotPages {
    pub fn sample(page_in_pool: PageInPool, deadline: Instant) -> Self {
        let locate = |(path, offset): (PathBuf, u64)| {
            path.metadata().ok().map(|file| (file.dev(), file.ino(), offset))
        };
        let draws = (0..SAMPLES).take_while(|_| Instant::now() < deadline);
        Self(draws.filter_map(|_| page_in_pool().and_then(locate)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count_in(&self, file: &Metadata, offsets: Range<u64>) -> usize {
        let at = |offset| (file.dev(), file.ino(), offset);
        self.0.range(at(offsets.start)..at(offsets.end)).count()
    }
}

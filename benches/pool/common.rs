//! The pool and the loads that its measures share.

use std::convert::Infallible;
use std::hint::black_box;
use std::time::Instant;

use elasticbuf::pool::{Frames, Handle, PAGE_SIZE, Page, PageId, PageStore, Pool, PoolConfig};
use elasticbuf_harness::Rng;

pub struct NoStore;

impl PageStore for NoStore {
    type Error = Infallible;

    fn read(&self, _: PageId, _: &mut Page) -> Result<(), Infallible> {
        Ok(())
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        Ok(())
    }
}

pub fn id(block: u32) -> PageId {
    PageId { file: 1, block }
}

pub fn frames(count: u32) -> Frames {
    Frames::new(count).expect("a possible size")
}

pub fn pool(count: u32) -> (Pool, Handle<NoStore>) {
    let pool =
        Pool::new(PoolConfig::new(frames(count), frames(1 << 20))).expect("memory for the pool");
    let handle = pool.attach(NoStore).expect("a free slot");
    (pool, handle)
}

/// Close to a Zipf distribution with an exponent of 0.8.
fn skewed(random: &mut Rng) -> u32 {
    (random.f64().powi(5) * f64::from(DATA_PAGES)) as u32
}

pub fn nanoseconds_each(count: u32, mut step: impl FnMut(u32) -> u32) -> f64 {
    let started = Instant::now();
    black_box((0..count).fold(0, |at, _| step(at)));
    started.elapsed().as_secs_f64() * 1e9 / f64::from(count)
}

pub const DATA_PAGES: u32 = 100_000;

/// The page of the reference with the given number.
pub type Load = fn(&mut Rng, u32) -> u32;

pub const SKEWED: (&str, Load) = ("Skewed", |random, _| skewed(random));
/// Every third reference belongs to an endless scan that does not say it is one.
pub const POLLUTED: (&str, Load) =
    (
        "Scan-polluted",
        |random, step| if step % 3 == 0 { DATA_PAGES + step } else { skewed(random) },
    );
pub const SHIFTING: (&str, Load) =
    ("Shifting", |random, step| step / 500_000 * DATA_PAGES / 4 + skewed(random));

/// The share of misses in 2M references, after 1M to warm up.
pub fn miss_ratio(load: Load, mut misses: impl FnMut(u32) -> bool) -> f64 {
    let mut random = Rng::with_seed(7);
    (0..3_000_000).filter(|&step| misses(load(&mut random, step)) && step >= 1_000_000).count()
        as f64
        / 2e6
}

pub fn pool_miss_ratio(load: Load, size: u32) -> f64 {
    let ((pool, handle), mut random) = (pool(size), Rng::with_seed(7));
    let mut run = |steps: std::ops::Range<u32>| {
        steps.for_each(|step| drop(handle.read(id(load(&mut random, step)))));
        pool.stats().reads
    };
    let warm = run(0..1_000_000);
    (run(1_000_000..3_000_000) - warm) as f64 / 2e6
}

/// The successor of each page, in one random cycle. If each page names its successor, no read can
/// start before the last has ended.
pub fn random_cycle(pages: u32) -> Vec<u32> {
    let (mut next, mut random): (Vec<u32>, _) = ((0..pages).collect(), Rng::with_seed(1));
    (1..pages).rev().for_each(|last| next.swap(last as usize, random.usize(..last as usize)));
    next
}

pub const WORDS: usize = PAGE_SIZE / 8;

/// Which word of a page names its successor. If it were the same one, all would share a cache set.
pub fn word(block: u32) -> usize {
    block as usize * 8 % WORDS
}

pub fn write_link(page: &mut [u8], block: u32, next: u32) {
    page[word(block) * 8..][..4].copy_from_slice(&next.to_le_bytes());
}

pub fn read_link(page: &[u8], block: u32) -> u32 {
    u32::from_le_bytes(*page[word(block) * 8..].first_chunk().expect("a word within the page"))
}

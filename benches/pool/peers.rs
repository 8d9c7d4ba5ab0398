//! The pool beside `quick_cache` and `foyer` holding 8 kB values: the cost of a hit, hit ratios, and a
//! shrink to a quarter.

use std::env;
use std::ops::ControlFlow;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use elasticbuf::pool::{Handle, PAGE_SIZE, Pool};
use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{field, stdout_of};

use crate::common::{
    Load, NoStore, frames, id, miss_ratio, nanoseconds_each, pool, random_cycle, read_link,
    write_link,
};

/// 2GB. Only seven eighths are filled, so that no shard of a cache evicts.
const CAPACITY: u32 = 1 << 18;
const PAGES: u32 = CAPACITY / 8 * 7;

trait PageCache {
    fn put(&self, block: u32, page: [u8; PAGE_SIZE]);
    /// What the page names as its successor, if it is cached.
    fn follow(&self, block: u32) -> Option<u32>;
    fn shrink(&self, pages: u32);
}

impl PageCache for (Handle<NoStore>, Pool) {
    fn put(&self, block: u32, page: [u8; PAGE_SIZE]) {
        let Ok(mut frame) = self.0.create(id(block));
        frame.copy_from_slice(&page);
    }

    fn follow(&self, block: u32) -> Option<u32> {
        let Ok(page) = self.0.read(id(block));
        Some(read_link(&page[..], block))
    }

    fn shrink(&self, pages: u32) {
        let (patience, go_on) = (Duration::from_secs(60), |_: &_| ControlFlow::Continue(()));
        self.0.resize(frames(pages), patience, go_on).expect("a shrink");
    }
}

impl PageCache for quick_cache::sync::Cache<u32, Arc<[u8; PAGE_SIZE]>> {
    fn put(&self, block: u32, page: [u8; PAGE_SIZE]) {
        self.insert(block, Arc::new(page));
    }

    fn follow(&self, block: u32) -> Option<u32> {
        self.get(&block).map(|page| read_link(&page[..], block))
    }

    fn shrink(&self, pages: u32) {
        self.set_capacity(pages.into());
    }
}

impl PageCache for foyer_memory::Cache<u32, Box<[u8; PAGE_SIZE]>> {
    fn put(&self, block: u32, page: [u8; PAGE_SIZE]) {
        self.insert(block, Box::new(page));
    }

    fn follow(&self, block: u32) -> Option<u32> {
        self.get(&block).map(|page| read_link(&page[..], block))
    }

    fn shrink(&self, pages: u32) {
        self.resize(pages as usize).expect("a shrink");
    }
}

pub const NAMES: [&str; 3] = ["elasticbuf", "quick_cache", "foyer"];

/// Each with its default settings.
fn cache(name: &str, pages: u32) -> Box<dyn PageCache> {
    match name {
        "quick_cache" => Box::new(quick_cache::sync::Cache::new(pages as usize)),
        "foyer" => Box::new(foyer_memory::CacheBuilder::new(pages as usize).build()),
        _ => {
            let (pool, handle) = pool(pages);
            Box::new((handle, pool))
        }
    }
}

fn filled(name: &str) -> Box<dyn PageCache> {
    let cache = cache(name, CAPACITY);
    for (block, next) in (0..).zip(random_cycle(PAGES)) {
        let mut page = [1; PAGE_SIZE];
        write_link(&mut page, block, next);
        cache.put(block, page);
    }
    cache
}

pub fn miss_ratio_of(name: &str, load: Load, size: u32) -> f64 {
    let cache = cache(name, size);
    miss_ratio(load, |block| {
        let is_miss = cache.follow(block).is_none();
        is_miss.then(|| cache.put(block, [1; PAGE_SIZE])).is_some()
    })
}

/// A process that has a cache's name in this variable only calls [`shrink`].
pub const SHRINK: &str = "ELASTICBUF_BENCH_SHRINK";

const SHRINK_ROWS: [(&str, &str); 3] =
    [("Shrinking to 512MB", "ms"), ("Resident before", "MB"), ("Resident after", "MB")];

/// Prints the values of [`SHRINK_ROWS`]. The pages that are in use lie all over the cache's memory.
pub fn shrink(name: &str) {
    let resident_mb = || field("/proc/self/status", "VmRSS:") >> 10;
    let cache = filled(name);
    (0..3 * PAGES).step_by(8).for_each(|step| assert!(cache.follow(step % PAGES).is_some()));
    let (before, started) = (resident_mb(), Instant::now());
    cache.shrink(CAPACITY / 4);
    println!("{} {before} {}", started.elapsed().as_millis(), resident_mb());
}

pub fn compare(figures: &mut Figures) {
    let caches = NAMES.map(filled);
    for (cache, name) in (0..9).flat_map(|_| caches.iter().zip(NAMES)) {
        let hit = nanoseconds_each(2 * PAGES, |block| cache.follow(block).expect("a hit"));
        figures.add_in(name, "A hit in 2GB", hit, "ns");
    }
    drop(caches);
    // Each in a process of its own, whose allocator holds nothing from another.
    for name in [NAMES; 3].concat() {
        let output = Command::new(env::current_exe().unwrap()).env(SHRINK, name).output();
        let values = stdout_of(output.unwrap());
        for ((row, unit), value) in SHRINK_ROWS.into_iter().zip(values.split_whitespace()) {
            figures.add_in(name, row, value.parse().unwrap(), unit);
        }
    }
}

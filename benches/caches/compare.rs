//! The pool beside `quick_cache` and `foyer` holding 8 kB values: the cost of a hit, hit ratios, and a
//! shrink to a quarter.
//!
//! `cargo run --release --manifest-path benches/caches/Cargo.toml`

#[path = "../pool/common.rs"]
mod common;

use std::ops::ControlFlow;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use elasticbuf::pool::{Handle, PAGE_SIZE, Pool};

use self::common::{
    NoStore, POLLUTED, SHIFTING, SKEWED, frames, id, miss_ratio, nanoseconds_each, pool,
    pool_miss_ratio, random_cycle, read_link, summary, write_link,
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

const NAMES: [&str; 3] = ["elasticbuf", "quick_cache", "foyer"];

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

fn hit() {
    let (caches, mut rounds) = (NAMES.map(filled), NAMES.map(|_| Vec::new()));
    for _ in 0..9 {
        for (cache, times) in caches.iter().zip(&mut rounds) {
            times.push(nanoseconds_each(2 * PAGES, |block| cache.follow(block).expect("a hit")));
        }
    }
    for (name, times) in NAMES.iter().zip(rounds) {
        println!("{name:<12} hit, ns  {}", summary(times));
    }
}

fn replacement() {
    println!("{:<14} {:>7} {NAMES:?}", "hit ratio, %", "pages");
    for (load_name, load) in [SKEWED, POLLUTED, SHIFTING] {
        for size in [2_000, 10_000, 40_000] {
            let misses = |name| {
                let cache = cache(name, size);
                miss_ratio(load, |block| {
                    let is_miss = cache.follow(block).is_none();
                    is_miss.then(|| cache.put(block, [1; PAGE_SIZE])).is_some()
                })
            };
            let ratios = [pool_miss_ratio(load, size), misses(NAMES[1]), misses(NAMES[2])];
            println!("{load_name:<14} {size:>7} {:.1?}", ratios.map(|it| 100.0 * (1.0 - it)));
        }
    }
}

fn resident_megabytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("procfs");
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    field.and_then(|text| text.trim().parse::<u64>().ok()).expect("a size") >> 10
}

/// The pages that are in use lie all over the cache's memory.
fn shrink(name: &str) {
    let cache = filled(name);
    (0..3 * PAGES).step_by(8).for_each(|step| assert!(cache.follow(step % PAGES).is_some()));
    let (before, started) = (resident_megabytes(), Instant::now());
    cache.shrink(CAPACITY / 4);
    let (time, after) = (started.elapsed(), resident_megabytes());
    println!("{name:<12} 2GB to 512MB in {time:.0?}; resident: {before}MB, then {after}MB");
}

fn main() {
    if let Some(name) = env::args().nth(1) {
        return shrink(&name);
    }
    hit();
    replacement();
    // Each in a process of its own, whose allocator holds nothing from another.
    for name in [NAMES; 3].concat() {
        let status = env::current_exe().and_then(|this| Command::new(this).arg(name).status());
        assert!(status.expect("a process").success());
    }
}

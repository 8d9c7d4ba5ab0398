//! The pool without the server: the cost of a hit, the replacement policy beside a plain clock,
//! and how well the miss curve predicts.
//!
//! `cargo bench --bench pool [-- hit | replacement | advice]`

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, thread};

use elasticbuf::pool::{
    Frames, Handle, HugePages, PAGE_SIZE, Page, PageId, PageStore, Pool, PoolConfig,
};
use elasticbuf::segment::SharedArray;

struct NoStore;

impl PageStore for NoStore {
    type Error = Infallible;

    fn read(&self, _: PageId, _: &mut Page) -> Result<(), Infallible> {
        Ok(())
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        Ok(())
    }
}

fn id(block: u32) -> PageId {
    PageId { file: 1, block }
}

fn frames(count: u32) -> Frames {
    Frames::new(count).expect("a possible size")
}

fn pool(count: u32) -> (Pool, Handle<NoStore>) {
    let pool =
        Pool::new(PoolConfig::new(frames(count), frames(1 << 20))).expect("memory for the pool");
    let handle = pool.attach(NoStore).expect("a free slot");
    (pool, handle)
}

struct Random(u64);

impl Random {
    /// From 0 up to 1.
    fn unit(&mut self) -> f64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1_u64 << 53) as f64
    }

    fn below(&mut self, bound: u32) -> u32 {
        (self.unit() * f64::from(bound)) as u32
    }

    /// Close to a Zipf distribution with an exponent of 0.8.
    fn skewed(&mut self, bound: u32) -> u32 {
        (self.unit().powi(5) * f64::from(bound)) as u32
    }
}

fn nanoseconds_each(count: u32, mut step: impl FnMut(u32) -> u32) -> f64 {
    let started = Instant::now();
    black_box((0..count).fold(0, |at, _| step(at)));
    started.elapsed().as_secs_f64() * 1e9 / f64::from(count)
}

fn summary(mut rounds: Vec<f64>) -> String {
    rounds.sort_by(f64::total_cmp);
    format!("{:.2} ({:.2} to {:.2})", rounds[rounds.len() / 2], rounds[0], rounds[rounds.len() - 1])
}

/// Each page names the next, in one random cycle, so that no read can start before the last ends.
fn hit() {
    const PAGES: u32 = 1 << 18;
    const WORDS: usize = PAGE_SIZE / 8;
    let (mut next, mut random): (Vec<u32>, _) = ((0..PAGES).collect(), Random(1));
    (1..PAGES).rev().for_each(|last| next.swap(last as usize, random.below(last) as usize));
    // The word lies at a different place in each page. At one place, all would share a cache set.
    let word = |block: u32| block as usize * 8 % WORDS;

    let (pool, handle) = pool(PAGES);
    let array = SharedArray::<AtomicU64>::new(PAGES as usize * WORDS, HugePages::Try)
        .expect("address space");
    let mut plain = array.attach().expect("a free slot");
    plain.resize(PAGES as usize * WORDS, Duration::ZERO).expect("memory for the array");
    let plain = plain.view();
    for (block, &next) in (0..).zip(&next) {
        let Ok(mut page) = handle.create(id(block));
        page[word(block) * 8..][..4].copy_from_slice(&next.to_le_bytes());
        plain[block as usize * WORDS + word(block)].store(next.into(), Relaxed);
    }
    let follow = |handle: &Handle<NoStore>, block: u32| {
        let Ok(page) = handle.read(id(block));
        u32::from_le_bytes(*page[word(block) * 8..].first_chunk().expect("a word within the page"))
    };

    let (mut hits, mut reads) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        hits.push(nanoseconds_each(2 * PAGES, |block| follow(&handle, block)));
        reads.push(nanoseconds_each(2 * PAGES, |block| {
            plain[block as usize * WORDS + word(block)].load(Relaxed) as u32
        }));
    }
    println!("2GB on {} pages; median of 9 rounds, with the range", pool.page_kind());
    println!(
        "  ratio           {}",
        summary(hits.iter().zip(&reads).map(|(hit, read)| hit / read).collect())
    );
    println!("  hit, ns         {}", summary(hits));
    println!("  plain read, ns  {}", summary(reads));
    for readers in [1, 2] {
        let one_reader = || {
            let handle = pool.attach(NoStore).expect("a free slot");
            nanoseconds_each(2_000_000, |_| follow(&handle, 0))
        };
        let round = || {
            thread::scope(|scope| {
                (0..readers).map(|_| scope.spawn(one_reader)).collect::<Vec<_>>().remove(0).join()
            })
        };
        println!(
            "  {readers} on one page, ns  {}",
            summary((0..9).map(|_| round().expect("no panic")).collect())
        );
    }
}

const DATA_PAGES: u32 = 100_000;

/// The page of the reference with the given number.
type Load = fn(&mut Random, u32) -> u32;

const UNIFORM: (&str, Load) = ("uniform", |random, _| random.below(DATA_PAGES));
const SKEWED: (&str, Load) = ("skewed", |random, _| random.skewed(DATA_PAGES));
/// Every third reference belongs to an endless scan that does not say it is one.
const POLLUTED: (&str, Load) =
    (
        "scan-polluted",
        |random, step| if step % 3 == 0 { DATA_PAGES + step } else { random.skewed(DATA_PAGES) },
    );
const SHIFTING: (&str, Load) =
    ("shifting", |random, step| step / 500_000 * DATA_PAGES / 4 + random.skewed(DATA_PAGES));

/// The share of misses in 2M references, after 1M to warm up.
fn miss_ratio(load: Load, mut misses: impl FnMut(u32) -> bool) -> f64 {
    let mut random = Random(7);
    (0..3_000_000).filter(|&step| misses(load(&mut random, step)) && step >= 1_000_000).count()
        as f64
        / 2e6
}

fn pool_miss_ratio(load: Load, size: u32) -> f64 {
    let ((pool, handle), mut random) = (pool(size), Random(7));
    let mut run = |steps: std::ops::Range<u32>| {
        steps.for_each(|step| drop(handle.read(id(load(&mut random, step)))));
        pool.stats().reads
    };
    let warm = run(0..1_000_000);
    (run(1_000_000..3_000_000) - warm) as f64 / 2e6
}

/// A clock whose counts go up to `most`: 1 is the plain one, and 5 is PostgreSQL's.
fn clock_miss_ratio(load: Load, size: u32, most: u8) -> f64 {
    let (mut slots, mut table, mut hand) = (vec![(u32::MAX, 0); size as usize], HashMap::new(), 0);
    miss_ratio(load, |page| {
        if let Some(&slot) = table.get(&page) {
            let (_, count): &mut (u32, u8) = &mut slots[slot];
            *count = most.min(*count + 1);
            return false;
        }
        while slots[hand].1 > 0 {
            slots[hand].1 -= 1;
            hand = (hand + 1) % slots.len();
        }
        table.remove(&slots[hand].0);
        table.insert(page, hand);
        slots[hand] = (page, 1);
        hand = (hand + 1) % slots.len();
        true
    })
}

fn replacement() {
    println!(
        "{:<14} {:>7} {:>11} {:>12} {:>11}",
        "hit ratio, %", "frames", "elasticbuf", "plain clock", "clock to 5"
    );
    for (name, load) in [SKEWED, POLLUTED, SHIFTING] {
        for size in [2_000, 10_000, 40_000] {
            let [ours, plain, counting] = [
                pool_miss_ratio(load, size),
                clock_miss_ratio(load, size, 1),
                clock_miss_ratio(load, size, 5),
            ]
            .map(|misses| 100.0 * (1.0 - misses));
            println!("{name:<14} {size:>7} {ours:>11.1} {plain:>12.1} {counting:>11.1}");
        }
    }
}

fn advice() {
    println!(
        "{:<14} {:>7} {:>10} {:>9}   (seen from 20000 frames)",
        "miss ratio, %", "frames", "predicted", "measured"
    );
    for (name, load) in [UNIFORM, SKEWED, SHIFTING] {
        let ((pool, handle), mut random) = (pool(20_000), Random(3));
        (0..6_000_000).for_each(|step| drop(handle.read(id(load(&mut random, step)))));
        let curve = pool.miss_curve();
        for size in [5_000, 20_000, 50_000, 90_000] {
            println!(
                "{name:<14} {size:>7} {:>10.1} {:>9.1}",
                100.0 * curve.miss_ratio(frames(size)),
                100.0 * pool_miss_ratio(load, size)
            );
        }
    }
}

fn main() {
    let wanted: Vec<_> =
        env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, run) in [("hit", hit as fn()), ("replacement", replacement), ("advice", advice)] {
        if wanted.is_empty() || wanted.iter().any(|argument| argument == name) {
            run();
        }
    }
}

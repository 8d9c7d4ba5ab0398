//! The pool without the server: the cost of a hit, the replacement policy beside others, and how
//! well the miss curve predicts.
//!
//! `cargo bench --workspace --bench pool [--features peers] -- [--no-record] [MEASURE]...`

mod common;
#[cfg(feature = "peers")]
mod peers;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use elasticbuf::pool::{Handle, HugePages};
use elasticbuf::segment::SharedArray;
use elasticbuf_harness::Rng;
use elasticbuf_harness::figures::Figures;

use self::common::{
    DATA_PAGES, Load, NoStore, POLLUTED, SHIFTING, SKEWED, WORDS, frames, id, miss_ratio,
    nanoseconds_each, pool, pool_miss_ratio, random_cycle, read_link, word, write_link,
};

fn hit(figures: &mut Figures) {
    const PAGES: u32 = 1 << 18;
    let next = random_cycle(PAGES);
    let (pool, handle) = pool(PAGES);
    let array = SharedArray::<AtomicU64>::new(PAGES as usize * WORDS, HugePages::Try)
        .expect("address space");
    let mut plain = array.attach().expect("a free slot");
    plain.resize(PAGES as usize * WORDS, Duration::ZERO).expect("memory for the array");
    let plain = plain.view();
    for (block, &next) in (0..).zip(&next) {
        let Ok(mut page) = handle.create(id(block));
        write_link(&mut page[..], block, next);
        plain[block as usize * WORDS + word(block)].store(next.into(), Relaxed);
    }
    let follow = |handle: &Handle<NoStore>, block: u32| {
        let Ok(page) = handle.read(id(block));
        read_link(&page[..], block)
    };

    println!("2GB on {} pages", pool.page_kind());
    for _ in 0..9 {
        let hit = nanoseconds_each(2 * PAGES, |block| follow(&handle, block));
        let read = nanoseconds_each(2 * PAGES, |block| {
            plain[block as usize * WORDS + word(block)].load(Relaxed) as u32
        });
        figures.add("A hit", hit, "ns");
        figures.add("Over a plain read of as much memory", hit / read, "×");
    }
    for (readers, row) in [(1, "A hit on a single page"), (2, "For each of two threads on it")] {
        let one_reader = || {
            let handle = pool.attach(NoStore).expect("a free slot");
            nanoseconds_each(2_000_000, |_| follow(&handle, 0))
        };
        let round = || {
            thread::scope(|scope| {
                (0..readers).map(|_| scope.spawn(one_reader)).collect::<Vec<_>>().remove(0).join()
            })
        };
        (0..9).for_each(|_| figures.add(row, round().expect("no panic"), "ns"));
    }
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

fn replacement(figures: &mut Figures) {
    for (name, load) in [SKEWED, POLLUTED, SHIFTING] {
        for size in [2_000, 10_000, 40_000] {
            let row = format!("{name}, {size} frames");
            let mut add =
                |policy, misses| figures.add_in(policy, &row, 100.0 * (1.0 - misses), "%");
            add("elasticbuf", pool_miss_ratio(load, size));
            add("Plain clock", clock_miss_ratio(load, size, 1));
            add("PostgreSQL's clock", clock_miss_ratio(load, size, 5));
            #[cfg(feature = "peers")]
            for &peer in &peers::NAMES[1..] {
                add(peer, peers::miss_ratio_of(peer, load, size));
            }
        }
    }
}

/// The curve is taken in a pool of 20,000 frames.
fn miss_curve(figures: &mut Figures) {
    let uniform: (_, Load) = ("Uniform", |random, _| random.u32(..DATA_PAGES));
    for (name, load) in [uniform, SKEWED, SHIFTING] {
        let ((pool, handle), mut random) = (pool(20_000), Rng::with_seed(3));
        (0..6_000_000).for_each(|step| drop(handle.read(id(load(&mut random, step)))));
        let curve = pool.miss_curve();
        for size in [5_000, 20_000, 50_000, 90_000] {
            let error = curve.miss_ratio(frames(size)) - pool_miss_ratio(load, size);
            figures.add_in(name, &format!("{size} frames"), 100.0 * error, "points");
        }
    }
}

type Measure = (&'static str, fn(&mut Figures));

const MEASURES: &[Measure] = &[
    ("hit", hit),
    ("replacement", replacement),
    ("miss-curve", miss_curve),
    #[cfg(feature = "peers")]
    ("caches", peers::compare),
];

fn main() {
    #[cfg(feature = "peers")]
    if let Ok(name) = env::var(peers::SHRINK) {
        return peers::shrink(&name);
    }
    let (flags, chosen): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|it| it.starts_with('-'));
    let find = |name: &String| {
        MEASURES.iter().find(|it| it.0 == name).unwrap_or_else(|| panic!("no measure {name}"))
    };
    let measures: Vec<_> = if chosen.is_empty() {
        MEASURES.iter().collect()
    } else {
        chosen.iter().map(find).collect()
    };
    for (name, measure) in measures {
        let mut figures = Figures::default();
        measure(&mut figures);
        figures.report(name, !flags.iter().any(|flag| flag == "--no-record"));
    }
}

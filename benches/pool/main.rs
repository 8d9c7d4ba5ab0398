//! The pool without the server: the cost of a hit, the replacement policy beside a plain clock,
//! and how well the miss curve predicts.
//!
//! `cargo bench --bench pool [-- hit | replacement | advice]`

mod common;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use elasticbuf::pool::{Handle, HugePages};
use elasticbuf::segment::SharedArray;

use self::common::{
    DATA_PAGES, Load, NoStore, POLLUTED, Random, SHIFTING, SKEWED, WORDS, frames, id, miss_ratio,
    nanoseconds_each, pool, pool_miss_ratio, random_cycle, read_link, summary, word, write_link,
};

fn hit() {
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

const UNIFORM: (&str, Load) = ("uniform", |random, _| random.below(DATA_PAGES));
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

//! The pool as a whole, over a store in memory, with threads as its participants.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, process, thread};

use fastrand::Rng;
use parking_lot::Mutex;
use proptest::prelude::*;

use super::*;

mod hot_pages;
mod on_demand;
mod reading_ahead;
mod shrinking;
mod slips;

/// Keeps one number per page, which a page holds at both ends so that a torn copy shows.
#[derive(Clone, Default)]
pub struct Store(Arc<Disk>);

#[derive(Default)]
struct Disk {
    values: Mutex<HashMap<PageId, u64>>,
    runs: Mutex<Vec<(PageId, usize)>>,
    read_runs: Mutex<Vec<(u32, usize)>>,
    prefetches: Mutex<Vec<(u32, u32)>>,
    uncached_pages: AtomicU64,
    blocks_to_read_around: AtomicU32,
    broken: AtomicBool,
    /// Only writes fail.
    full: AtomicBool,
}

impl Store {
    fn value(&self, id: PageId) -> u64 {
        self.0.values.lock().get(&id).copied().unwrap_or(0)
    }

    fn check(&self) -> io::Result<()> {
        if self.0.broken.load(Relaxed) { Err(io::Error::other("broken")) } else { Ok(()) }
    }
}

impl PageStore for Store {
    type Error = io::Error;

    fn read(&self, id: PageId, page: &mut Page) -> io::Result<()> {
        self.check().map(|()| put(page, self.value(id)))
    }

    fn read_run(&self, first: PageId, pages: &mut [&mut Page]) -> io::Result<()> {
        self.0.read_runs.lock().push((first.block, pages.len()));
        pages.iter_mut().zip(first.block..).try_for_each(|(page, block)| self.read(id(block), page))
    }

    fn prefetch(&self, first: PageId, blocks: u32) {
        self.0.prefetches.lock().push((first.block, blocks));
    }

    fn blocks_to_read_around(&self, _: u32) -> u32 {
        self.0.blocks_to_read_around.load(Relaxed)
    }

    fn write(&self, first: PageId, pages: &mut [Page]) -> io::Result<()> {
        self.check()?;
        if self.0.full.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.runs.lock().push((first, pages.len()));
        self.0.values.lock().extend(
            pages
                .iter()
                .zip(first.block..)
                .map(|(page, block)| (PageId { block, ..first }, get(page))),
        );
        Ok(())
    }

    fn write_uncached(&self, first: PageId, pages: &mut [Page]) -> io::Result<()> {
        self.0.uncached_pages.fetch_add(pages.len() as u64, Relaxed);
        self.write(first, pages)
    }
}

fn put(page: &mut Page, value: u64) {
    page[..8].copy_from_slice(&value.to_le_bytes());
    page[PAGE_SIZE - 8..].copy_from_slice(&value.to_le_bytes());
}

fn get(page: &Page) -> u64 {
    assert_eq!(page[..8], page[PAGE_SIZE - 8..], "torn page");
    u64::from_le_bytes(page[..8].try_into().unwrap())
}

fn id(block: u32) -> PageId {
    PageId { file: 1, block }
}

pub fn config(frames: u32) -> PoolConfig {
    PoolConfig::new(Frames(frames), Frames(1 << 16)).huge_pages(HugePages::Off)
}

fn pool(frames: u32) -> (Pool, Handle<Store>, Store) {
    let (pool, store) = (Pool::new(config(frames)).unwrap(), Store::default());
    (pool.clone(), pool.attach(store.clone()).unwrap(), store)
}

fn resize_within(
    handle: &Handle<Store>,
    frames: u32,
    timeout: Duration,
) -> Result<ResizeReport, ResizeError<io::Error>> {
    handle.resize(Frames(frames), timeout, go_on)
}

fn go_on(_: &Progress) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

pub fn resize(handle: &Handle<Store>, frames: u32) -> ResizeReport {
    resize_within(handle, frames, Duration::from_secs(120)).unwrap()
}

fn touch(handle: &Handle<Store>, blocks: impl Iterator<Item = u32>) {
    blocks.for_each(|block| drop(handle.read(id(block)).unwrap()));
}

pub fn fill(handle: &Handle<Store>, blocks: impl Iterator<Item = u32>) {
    blocks.for_each(|block| put(&mut handle.create(id(block)).unwrap(), u64::from(block) + 1));
}

fn assert_filled(handle: &Handle<Store>, blocks: impl Iterator<Item = u32>) {
    blocks
        .for_each(|block| assert_eq!(get(&handle.read(id(block)).unwrap()), u64::from(block) + 1));
}

fn reads_during(pool: &Pool, work: impl FnOnce()) -> u64 {
    let before = pool.stats().reads;
    work();
    pool.stats().reads - before
}

/// Ends the threads of a scope even if the test panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[derive(Clone, Debug)]
enum Op {
    Read(u32),
    Write(u32, u64),
    ReadAhead(u32),
    Flush,
    FlushPage(u32),
    CleanAhead,
    Discard(u32),
    DiscardPage(u32),
    ResizeOnDemand(u32),
    BackAhead,
    Resize(u32),
    /// Cancels at the given call of the observer.
    CancelledResize(u32, u32),
    Break(bool),
}

fn ops() -> impl Strategy<Value = Vec<Op>> {
    let (block, size) = (0..150_u32, prop_oneof![4 => 16..200_u32, 1 => 200..600_u32]);
    let op = prop_oneof![
        20 => block.clone().prop_map(Op::Read),
        30 => (block.clone(), any::<u64>()).prop_map(|(block, value)| Op::Write(block, value)),
        3 => block.clone().prop_map(Op::ReadAhead),
        1 => Just(Op::Flush),
        1 => block.clone().prop_map(Op::FlushPage),
        1 => block.clone().prop_map(Op::DiscardPage),
        1 => size.clone().prop_map(Op::ResizeOnDemand),
        1 => Just(Op::BackAhead),
        1 => Just(Op::CleanAhead),
        1 => block.prop_map(Op::Discard),
        2 => size.clone().prop_map(Op::Resize),
        2 => (size, 0..12_u32).prop_map(|(size, at)| Op::CancelledResize(size, at)),
        2 => prop::bool::weighted(0.2).prop_map(Op::Break),
    ];
    prop::collection::vec(op, 0..400)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(crate::test_rounds(64)))]

    #[test]
    fn the_pool_behaves_like_a_map(ops in ops()) {
        let (pool, handle, store) = pool(32);
        let mut model = HashMap::new();
        for op in ops {
            let broken = store.0.broken.load(Relaxed);
            let succeeded = match op {
                Op::Read(block) => handle.read(id(block)).map(|page| assert_eq!(get(&page), model.get(&block).copied().unwrap_or(0))).is_ok(),
                Op::Write(block, value) => handle.write(id(block)).map(|mut page| put(&mut page, value)).map(|()| model.insert(block, value)).is_ok(),
                Op::Flush => handle.flush().map(|()| assert!(model.iter().all(|(&block, &value)| store.value(id(block)) == value))).is_ok(),
                Op::ReadAhead(block) => handle.read_ahead(id(block), 150 - block, Access::Normal) > 0,
                Op::FlushPage(block) => handle.flush_page(id(block)).map(|()| assert_eq!(store.value(id(block)), model.get(&block).copied().unwrap_or(0))).is_ok(),
                Op::DiscardPage(block) => {
                    handle.discard_page(id(block));
                    model.insert(block, store.value(id(block)));
                    true
                }
                Op::ResizeOnDemand(frames) => handle.resize_on_demand(Frames(frames), Duration::ZERO, go_on).map(|_| assert_eq!(pool.size(), Frames(frames))).is_ok(),
                Op::BackAhead => handle.back_ahead(Duration::ZERO, go_on).is_ok(),
                Op::CleanAhead => handle.clean_ahead(16).is_ok(),
                Op::Discard(from) => {
                    handle.discard(|id| id.block >= from);
                    model.extend((from..150).map(|block| (block, store.value(id(block)))));
                    true
                }
                Op::Resize(frames) | Op::CancelledResize(frames, _) => {
                    let mut calls = 0..if let Op::CancelledResize(_, at) = op { at } else { u32::MAX };
                    let before = pool.size();
                    let result = handle.resize(Frames(frames), Duration::ZERO, |_| calls.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(())));
                    prop_assert_eq!(pool.size(), if result.is_ok() { Frames(frames) } else { before });
                    prop_assert_eq!(handle.audit(), Ok(()));
                    matches!(result, Ok(_) | Err(ResizeError::Cancelled))
                }
                Op::Break(broken) => {
                    store.0.broken.store(broken, Relaxed);
                    true
                }
            };
            prop_assert!(succeeded || broken, "{op:?} failed");
        }
        store.0.broken.store(false, Relaxed);
        for (block, value) in model {
            prop_assert_eq!(get(&handle.read(id(block)).unwrap()), value);
        }
        prop_assert_eq!(handle.audit(), Ok(()));
    }
}

#[test]
fn the_kernel_holds_what_the_size_needs() {
    let (pool, handle, _) = pool(16);
    for frames in [4096, 100, 5001, 16] {
        resize(&handle, frames);
        assert_eq!(
            pool.segments()[0].resident_size.next_multiple_of(PAGE_SIZE as u64),
            Frames(frames).bytes()
        );
        assert_eq!(handle.audit(), Ok(()));
        assert_eq!(pool.0.control.table.buckets(), Frames(frames).buckets());
    }
}

#[test]
fn a_grown_pool_uses_every_new_frame_before_it_evicts() {
    let (pool, handle, _) = pool(64);
    touch(&handle, 0..64);
    resize(&handle, 512);
    touch(&handle, 0..512);
    assert_eq!((pool.stats().reads, pool.stats().evictions), (512, 0));
}

#[test]
fn a_large_scan_leaves_the_hot_pages_cached() {
    for access in [Access::Bulk, Access::Normal] {
        let (pool, handle, _) = pool(1024);
        (0..4).for_each(|_| touch(&handle, 0..768));
        (10_000..30_000).for_each(|block| drop(handle.read_with(id(block), access).unwrap()));
        assert_eq!(reads_during(&pool, || touch(&handle, 0..768)), 0, "{access:?}");
    }
}

#[test]
fn a_new_working_set_takes_over_a_full_pool() {
    let (pool, handle, _) = pool(1024);
    (0..4).for_each(|_| touch(&handle, 0..1024));
    (0..12).for_each(|_| touch(&handle, 5000..5600));
    assert!(reads_during(&pool, || touch(&handle, 5000..5600)) < 30);
}

#[test]
fn the_miss_curve_predicts_sizes_above_and_below_the_present_one() {
    let (pool, handle, _) = pool(4096);
    let mut random = Rng::with_seed(1);
    touch(&handle, (0..200_000).map(|_| random.u32(..8192)));
    let curve = pool.miss_curve();
    for (frames, expected) in [(1024, 0.875), (4096, 0.5), (6144, 0.25), (16384, 0.0)] {
        let predicted = curve.miss_ratio(Frames(frames));
        assert!((predicted - expected).abs() < 0.1, "{predicted} at {frames}");
    }
}

#[test]
fn the_miss_curve_allows_for_the_policy_on_a_skewed_load() {
    let run = |frames| {
        let ((pool, handle, _), mut random) = (pool(frames), Rng::with_seed(1));
        let mut skewed = || (random.f64().powi(5) * 4e4) as u32;
        touch(&handle, (0..100_000).map(|_| skewed()));
        let warm = pool.stats().reads;
        touch(&handle, (0..200_000).map(|_| skewed()));
        (pool.miss_curve(), (pool.stats().reads - warm) as f64 / 2e5)
    };
    let ((small_curve, small), (large_curve, large)) = (run(2000), run(8000));
    for (curve, frames, measured) in [(small_curve, 8000, large), (large_curve, 2000, small)] {
        let predicted = curve.miss_ratio(Frames(frames));
        assert!((predicted - measured).abs() < 0.04, "{predicted} for {measured} at {frames}");
    }
}

#[test]
fn a_scan_counts_as_a_reason_for_more_frames_only_when_it_keeps_coming_back() {
    for access in [Access::Normal, Access::Bulk] {
        let (pool, handle, _) = pool(1024);
        let gain_after = |scans| {
            for block in (0..scans).flat_map(|_| 0..16_000) {
                handle.read_with(id(block), access).unwrap();
            }
            let curve = pool.miss_curve();
            curve.miss_ratio(Frames(1024)) - curve.miss_ratio(Frames(32_000))
        };
        assert!(gain_after(2) < 0.01, "{access:?}");
        assert!(gain_after(6) > 0.3, "{access:?}");
    }
}

#[test]
fn a_held_guard_times_a_resize_out_and_a_retry_works() {
    // Whether the holder ignores the barrier, or absorbs it and merely sits on a frame of the tail.
    for absorbs in [false, true] {
        let (pool, handle, store) = pool(4096);
        fill(&handle, 0..4096);
        let (stop, (held, is_held)) = (AtomicBool::new(false), mpsc::channel());
        thread::scope(|scope| {
            let _stop = Stop(&stop);
            scope.spawn(|| {
                let holder = pool.attach(store.clone()).unwrap();
                let _guard = holder.read(id(3000)).unwrap();
                held.send(()).unwrap();
                while !stop.load(Relaxed) {
                    if absorbs {
                        holder.safe_point();
                    }
                    thread::yield_now();
                }
            });
            is_held.recv().unwrap();
            let result = resize_within(&handle, 2048, Duration::from_millis(100));
            assert!(
                matches!(result, Err(ResizeError::TimedOut { pid: Some(pid) }) if pid == process::id()),
                "{result:?}"
            );
            assert_eq!((pool.size(), handle.audit()), (Frames(4096), Ok(())));
        });
        resize(&handle, 2048);
        assert_filled(&handle, 0..4096);
    }
}

#[test]
fn a_rehash_times_out_only_where_it_gets_no_further() {
    // The first bucket to be merged is of the last partition.
    for (partition, gets_further) in [(geometry::PARTITIONS - 1, false), (0, true)] {
        let (pool, handle, _) = pool(16384);
        let (active, mut once, mut held) = (handle.me.enter(), Some(partition), Vec::new());
        let result = handle.resize(Frames(8192), Duration::ZERO, |progress| {
            // Held from the start of the rehash until the next report.
            held.clear();
            let partition = once.take_if(|_| progress.phase == Phase::Rehashing);
            held.extend(partition.map(|partition| table::Partition::of_bucket(&active, partition)));
            ControlFlow::Continue(())
        });
        assert_eq!(matches!(result, Err(ResizeError::TimedOut { .. })), !gets_further);
        assert_eq!(pool.size(), Frames(if gets_further { 8192 } else { 16384 }));
    }
}

#[test]
fn a_page_that_is_never_free_of_readers_still_moves() {
    let (pool, handle, store) = pool(2048);
    fill(&handle, 0..2048);
    let (stop, turns) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for _ in 0..3 {
            scope.spawn(|| {
                let reader = pool.attach(store.clone()).unwrap();
                while !stop.load(Relaxed) {
                    let guard = reader.read(id(2047)).unwrap();
                    turns.fetch_add(1, Relaxed);
                    thread::sleep(Duration::from_micros(100));
                    assert_eq!(get(&guard), 2048);
                }
            });
        }
        while turns.load(Relaxed) < 200 {
            thread::yield_now();
        }
        resize(&handle, 1024);
    });
    assert_eq!(pool.stats().reads, 0);
}

#[test]
fn an_unwritable_page_does_not_fail_every_miss() {
    let (_pool, handle, store) = pool(16);
    touch(&handle, 0..16);
    fill(&handle, 100..101);
    store.0.full.store(true, Relaxed);
    assert_eq!((200..1200).filter(|&block| handle.read(id(block)).is_err()).count(), 1);
    assert_filled(&handle, 100..101);
}

#[test]
fn those_who_wait_for_a_stalled_holder_do_not_use_up_the_permits() {
    let (pool, handle, store) = pool(16);
    let stalled = handle.write(id(0)).unwrap();
    thread::scope(|scope| {
        let visit = |block| {
            let visitor = pool.attach(store.clone()).unwrap();
            scope.spawn(move || touch(&visitor, block..block + 1))
        };
        let waiter = visit(0);
        let admitted = || pool.0.control.admitted.0.load(Relaxed);
        // The waiter takes the second and last permit. If it kept it, none of these would finish.
        for block in 1..200 {
            visit(block).join().unwrap();
            assert!(admitted() <= 2);
        }
        assert!(!waiter.is_finished());
        drop(stalled);
    });
}

#[test]
fn a_second_resize_is_refused_while_the_first_runs() {
    let (pool, handle, store) = pool(64);
    let (other, mut refusals) = (pool.attach(store).unwrap(), 0);
    let try_another = |_: &Progress| {
        refusals += u32::from(matches!(
            resize_within(&other, 32, Duration::ZERO),
            Err(ResizeError::Busy { .. })
        ));
        ControlFlow::Continue(())
    };
    handle.resize(Frames(128), Duration::ZERO, try_another).unwrap();
    assert!(refusals > 0);
    assert_eq!(pool.size(), Frames(128));
}

#[test]
fn a_grow_that_runs_out_of_memory_halfway_changes_nothing() {
    let cgroup = tempfile::tempdir().unwrap();
    let set = |name: &str, bytes: u64| {
        std::fs::write(cgroup.path().join(name), bytes.to_string()).unwrap()
    };
    set("memory.max", 256 << 20);
    set("memory.current", 0);
    let pool = Pool::new(config(16).cgroup(cgroup.path())).unwrap();
    let (handle, before) = (pool.attach(Store::default()).unwrap(), pool.segments());
    let result = handle.resize(Frames(8192), Duration::ZERO, |progress| {
        if progress.bytes_done > 0 {
            set("memory.current", 230 << 20);
        }
        ControlFlow::Continue(())
    });
    assert_eq!(result.unwrap_err().to_string(), "not enough memory: 64.2MB needed, 18MB available");
    assert_eq!(pool.segments()[..3], before[..3]);
}

#[test]
fn an_audit_finds_a_page_that_cannot_be_looked_up() {
    let (_pool, handle, _) = pool(64);
    touch(&handle, 0..8);
    handle.me.enter().descriptor(geometry::FrameId(40)).set_page(id(99));
    assert!(handle.audit().unwrap_err().to_string().contains("frame 40 cannot be looked up"));
}

/// Many threads, each holding several pages at once, on pools down to the smallest. A flush that
/// overlaps a shrink must still write every change that was made before it began.
#[test]
fn no_update_is_lost_while_threads_flush_and_resize() {
    const PAGES: u32 = 600;
    let (pool, handle, store) = pool(256);
    store.0.blocks_to_read_around.store(PAGES, Relaxed);
    let counts: Vec<_> = (0..PAGES).map(|_| AtomicU64::new(0)).collect();
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for mut random in (1..=12).map(Rng::with_seed) {
            let (worker, counts, stop) = (pool.attach(store.clone()).unwrap(), &counts, &stop);
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    let first = random.u32(..PAGES - MAX_PINS as u32);
                    let mut guards = Vec::new();
                    for block in first..=first + random.u32(..MAX_PINS as u32) {
                        let mut page = worker.write(id(block)).unwrap();
                        let value = get(&page);
                        put(&mut page, value + 1);
                        assert_eq!(
                            counts[block as usize]
                                .swap(value + 1, std::sync::atomic::Ordering::Release),
                            value
                        );
                        guards.push(page);
                    }
                    drop(guards);
                    thread::yield_now();
                }
            });
        }
        scope.spawn(|| {
            let flusher = pool.attach(store.clone()).unwrap();
            while !stop.load(Relaxed) {
                let before: Vec<_> = counts
                    .iter()
                    .map(|count| count.load(std::sync::atomic::Ordering::Acquire))
                    .collect();
                flusher.flush().unwrap();
                assert!(
                    before.iter().zip(0..).all(|(&count, block)| store.value(id(block)) >= count)
                );
                assert_eq!(flusher.audit(), Ok(()));
            }
        });
        scope.spawn(|| {
            let helper = pool.attach(store.clone()).unwrap();
            while !stop.load(Relaxed) {
                helper.help_shrink().unwrap();
                thread::yield_now();
            }
        });
        let mut random = Rng::with_seed(99);
        for _ in 0..100 {
            resize(&handle, 16 + (random.u32(..2000) >> random.u32(..12)));
            assert_eq!(handle.audit(), Ok(()));
        }
    });
    for (count, block) in counts.iter().zip(0..) {
        assert_eq!(get(&handle.read(id(block)).unwrap()), count.load(Relaxed));
    }
}

#[test]
fn a_pool_shrinks_within_the_last_extent_of_its_maximum() {
    for (max, target) in [(100, 50), (300, 270), (300, 256), (513, 512)] {
        let config = PoolConfig::new(Frames(max), Frames(max)).huge_pages(HugePages::Off);
        let handle = Pool::new(config).unwrap().attach(Store::default()).unwrap();
        fill(&handle, 0..max);
        assert_eq!(resize(&handle, target).to, Frames(target));
        assert_filled(&handle, 0..max);
    }
}

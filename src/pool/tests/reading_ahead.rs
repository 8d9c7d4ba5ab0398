//! Runs of reads, and hints to the store.

use super::*;

fn scan(handle: &Handle<Store>, blocks: std::ops::Range<u32>, access: Access) {
    let mut covered = blocks.start;
    for block in blocks.clone() {
        if block == covered {
            covered += handle.read_ahead(id(block), blocks.end - block, access);
        }
        handle.read_with(id(block), access).unwrap();
    }
}

#[test]
fn a_scan_reads_the_missing_pages_in_runs_and_counts_each_once() {
    let (pool, handle, store) = pool(4096);
    touch(&handle, 40..42);
    scan(&handle, 0..70, Access::Normal);
    assert_eq!(*store.0.read_runs.lock(), [(0, 32), (32, 8), (42, 22), (64, 6)]);
    assert_eq!((pool.stats().reads, pool.stats().hits), (70, 2));
    assert_eq!(handle.stats(), pool.stats());
}

#[test]
fn a_scan_that_reads_ahead_reads_nothing_twice_and_leaves_the_hot_pages_cached() {
    for access in [Access::Bulk, Access::Normal] {
        let (pool, handle, _) = pool(1024);
        (0..4).for_each(|_| touch(&handle, 0..768));
        assert_eq!(reads_during(&pool, || scan(&handle, 10_000..30_000, access)), 20_000);
        assert_eq!(reads_during(&pool, || touch(&handle, 0..768)), 0, "{access:?}");
    }
}

#[test]
fn a_run_that_fails_leaves_no_page_and_its_use_reports_the_error() {
    let (pool, handle, store) = pool(4096);
    store.0.broken.store(true, Relaxed);
    assert_eq!(handle.read_ahead(id(0), 100, Access::Normal), 32);
    assert!(handle.try_read(id(5)).is_none() && handle.read(id(5)).is_err());
    store.0.broken.store(false, Relaxed);
    touch(&handle, 0..4096);
    assert_eq!((pool.stats().evictions, handle.audit()), (0, Ok(())));
}

#[test]
fn a_page_that_was_read_ahead_can_be_changed_and_written_in_every_way() {
    let (_pool, handle, store) = pool(4096);
    let _guards: Vec<_> =
        (100..100 + MAX_PINS as u32).map(|block| handle.read(id(block))).collect();
    handle.read_ahead(id(0), 32, Access::Normal);
    drop(_guards);
    put(&mut handle.try_write(id(0)).unwrap(), 7);
    put(&mut handle.write(id(1)).unwrap(), 7);
    put(&mut handle.create(id(2)).unwrap(), 7);
    handle.flush().unwrap();
    assert_eq!([0, 1, 2, 3].map(|block| store.value(id(block))), [7, 7, 7, 0]);
}

#[test]
fn the_store_hears_only_of_pages_that_are_not_cached() {
    let (pool, handle, store) = pool(64);
    touch(&handle, [0, 3, 4].into_iter());
    assert_eq!(reads_during(&pool, || handle.prefetch(id(0), 10)), 0);
    assert_eq!(*store.0.prefetches.lock(), [(1, 2), (5, 5)]);
}

#[test]
fn after_a_grow_a_miss_loads_the_rest_of_a_run_that_is_in_use() {
    let (pool, handle, store) = pool(4096);
    store.0.blocks_to_read_around.store(50, Relaxed);
    assert_eq!(reads_during(&pool, || touch(&handle, 0..12)), 12, "it has never been full");
    touch(&handle, 1000..6000);
    handle.discard(|id| id.block < 64);
    touch(&handle, 6000..12_000);
    assert_eq!(reads_during(&pool, || touch(&handle, (0..12).chain(32..39))), 19, "it is full");

    resize(&handle, 8192);
    assert_eq!(reads_during(&pool, || drop(handle.read_with(id(12), Access::Bulk))), 1);
    touch(&handle, [20, 39].into_iter());
    assert_eq!(*store.0.read_runs.lock(), [(13, 19)], "7 pages of the second run were too few");
    touch(&handle, [50, 45].into_iter());
    assert_eq!(*store.0.read_runs.lock(), [(13, 19), (40, 10)]);
    assert_eq!(reads_during(&pool, || touch(&handle, 0..51)), 0);
}

const EVEN_PAGES: u32 = 4096;

fn even_blocks() -> impl Iterator<Item = u32> {
    (0..2 * EVEN_PAGES).step_by(2)
}

/// It has had to evict, and holds the even blocks in order.
fn full_of_even_blocks() -> (Pool, Handle<Store>) {
    let (pool, handle, store) = pool(EVEN_PAGES);
    touch(&handle, 0..=EVEN_PAGES);
    handle.discard(|_| true);
    touch(&handle, even_blocks());
    store.0.blocks_to_read_around.store(2 * EVEN_PAGES, Relaxed);
    (pool, handle)
}

#[test]
fn reading_around_evicts_nothing() {
    let (pool, handle) = full_of_even_blocks();
    // After these the pool cannot tell that the frames above them are in use.
    [0, 2].into_iter().for_each(|block| handle.discard_page(id(block)));
    let evictions = pool.stats().evictions;
    touch(&handle, 127..128);
    assert!(pool.stats().evictions - evictions <= 1);
}

#[test]
fn pages_that_were_read_around_and_never_used_go_first_in_a_shrink() {
    let (pool, handle) = full_of_even_blocks();
    resize(&handle, 4 * EVEN_PAGES);
    let one_of_each_run = (1..2 * EVEN_PAGES).step_by(32);
    assert_eq!(reads_during(&pool, || touch(&handle, one_of_each_run)), u64::from(EVEN_PAGES));
    resize(&handle, EVEN_PAGES + EVEN_PAGES / 16);
    assert_eq!(reads_during(&pool, || touch(&handle, even_blocks())), 0);
}

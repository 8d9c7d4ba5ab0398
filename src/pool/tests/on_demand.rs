//! A grow that takes its memory only as the load needs it.

use std::fs;
use std::sync::atomic::AtomicBool;

use super::*;

const STEP: u32 = 4096;

fn grow_on_demand(handle: &Handle<Store>, frames: u32) -> Result<(), ResizeError<io::Error>> {
    handle.resize_on_demand(Frames(frames), Duration::ZERO, go_on).map(drop)
}

fn meet_demand(pool: &Pool, handle: &Handle<Store>) -> Result<(), ResizeError<io::Error>> {
    if pool.wait_for_demand(Some(Duration::ZERO)) {
        while handle.back_ahead(Duration::ZERO, go_on)? {}
    }
    Ok(())
}

fn held(pool: &Pool) -> Frames {
    Frames::holding(pool.segments()[0].resident_size)
}

#[test]
fn memory_is_taken_a_short_way_ahead_of_the_load_and_not_before() {
    let (pool, handle, _) = pool(STEP);
    touch(&handle, 0..STEP);
    grow_on_demand(&handle, 5 * STEP + 7).unwrap();
    touch(&handle, 0..STEP);
    meet_demand(&pool, &handle).unwrap();
    assert_eq!((pool.size(), held(&pool)), (Frames(5 * STEP + 7), Frames(STEP)));

    for block in STEP..5 * STEP {
        touch(&handle, block..block + 1);
        meet_demand(&pool, &handle).unwrap();
        assert!((block..=block + 2 * STEP).contains(&pool.sizes().current.0));
    }
    assert_eq!(held(&pool), pool.size());
    // The first miss came before any new frame, and this thread cannot wait for itself.
    assert_eq!((pool.stats().evictions, handle.audit()), (1, Ok(())));
    touch(&handle, 100_000..100_100);
    assert!(!pool.wait_for_demand(Some(Duration::ZERO)));
}

#[test]
fn any_resize_may_follow_while_a_part_has_no_memory() {
    let (pool, handle, _) = pool(1024);
    fill(&handle, 0..1024);
    for (size, on_demand, backed) in [
        (8192, true, 1024),
        (4096, true, 1024),
        (512, true, 512),
        (4096, true, 512),
        (2048, false, 2048),
    ] {
        if on_demand {
            grow_on_demand(&handle, size).unwrap();
        } else {
            resize(&handle, size);
        }
        assert_eq!((pool.size(), held(&pool)), (Frames(size), Frames(backed)));
        assert_eq!(handle.audit(), Ok(()));
    }
    assert_filled(&handle, 0..1024);
}

#[test]
fn memory_that_has_gone_meanwhile_leaves_the_pool_where_it_is() {
    let cgroup = tempfile::tempdir().unwrap();
    let set =
        |name, megabytes: u64| fs::write(cgroup.path().join(name), (megabytes << 20).to_string());
    set("memory.max", 256).and(set("memory.current", 0)).unwrap();
    let pool = Pool::new(config(1024).cgroup(cgroup.path())).unwrap();
    let handle = pool.attach(Store::default()).unwrap();
    assert!(matches!(grow_on_demand(&handle, 40_000), Err(ResizeError::Memory(_))));
    assert_eq!(pool.size(), Frames(1024));
    grow_on_demand(&handle, 16_384).unwrap();

    set("memory.current", 250).unwrap();
    fill(&handle, 0..2000);
    assert!(matches!(meet_demand(&pool, &handle), Err(ResizeError::Memory(_))));
    assert_eq!((pool.size(), held(&pool)), (Frames(16_384), Frames(1024)));
    grow_on_demand(&handle, 16_000).unwrap();

    set("memory.current", 8).unwrap();
    assert_filled(&handle, 0..2000);
    meet_demand(&pool, &handle).unwrap();
    assert_eq!((held(&pool), handle.audit()), (Frames(2 * STEP), Ok(())));
}

#[test]
fn loads_that_outrun_the_backing_wait_for_it_even_with_guards_and_evict_nothing() {
    let (pool, handle, store) = pool(1024);
    touch(&handle, 0..1024);
    grow_on_demand(&handle, 5 * STEP).unwrap();
    let done = AtomicBool::new(false);
    let attach = || pool.attach(store.clone()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let backer = attach();
            while !done.load(Relaxed) {
                pool.wait_for_demand(Some(Duration::from_millis(20)));
                while backer.back_ahead(Duration::from_secs(60), go_on).unwrap() {}
            }
        });
        let loads = [1, 3].map(|part| {
            scope.spawn(move || {
                let handle = attach();
                let _held = handle.write(id(part)).unwrap();
                for block in (part * STEP..(part + 2) * STEP).step_by(8) {
                    handle.read_ahead(id(block), 4, Access::Bulk);
                    touch(&handle, block..block + 8);
                }
            })
        });
        let results = loads.map(|load| load.join());
        done.store(true, Relaxed);
        results.into_iter().for_each(Result::unwrap);
    });
    assert_eq!((pool.stats().evictions, handle.audit()), (0, Ok(())));
}

#[test]
fn if_nobody_backs_frames_one_miss_waits_and_the_rest_evict() {
    let (pool, handle, _) = pool(1024);
    grow_on_demand(&handle, 5 * STEP).unwrap();
    touch(&handle, 0..1025);
    assert!(!pool.0.control.demand.0.is_worth_waiting_for());
    touch(&handle, 1025..3000);
    assert_eq!((pool.stats().evictions, held(&pool)), (3000 - 1024, Frames(1024)));

    std::thread::scope(|scope| {
        let backer = pool.attach(Store::default()).unwrap();
        scope.spawn(move || backer.back_ahead(Duration::ZERO, go_on).unwrap());
    });
    assert!(pool.0.control.demand.0.is_worth_waiting_for());
}

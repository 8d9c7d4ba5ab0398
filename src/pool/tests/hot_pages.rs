//! What keeps many cores from writing to the same memory.

use super::frame::{Heat, Tick};
use super::geometry::FrameId;
use super::*;

/// Has two readers meet at a page until its lock is biased.
fn bias(handle: &Handle<Store>, other: &Handle<Store>, block: u32) {
    let guard = handle.read(id(block)).unwrap();
    while !guard.0.descriptor().lock.is_biased() {
        other.read(id(block)).unwrap();
    }
}

#[test]
fn readers_of_a_hot_page_leave_its_lock_alone_and_still_keep_writers_out() {
    let (pool, handle, store) = pool(4096);
    let other = pool.attach(store).unwrap();
    fill(&handle, 0..4096);
    bias(&handle, &other, 4000);

    let guard = handle.read(id(4000)).unwrap();
    assert_eq!(guard.0.descriptor().lock.holders(), 0);
    assert_eq!(other.buffer(guard.0.frame().0).unwrap().pins, 1);
    assert!(other.try_write(id(4000)).is_none() && other.try_read(id(4000)).is_some());
    let shrink = other.resize(Frames(2048), Duration::from_millis(20), |_| {
        handle.safe_point();
        ControlFlow::Continue(())
    });
    assert!(matches!(shrink, Err(ResizeError::TimedOut { pid: Some(_) })), "{shrink:?}");
    assert_eq!(get(&guard), 4001);
    drop(guard);
    assert!(!other.try_write(id(4000)).unwrap().0.descriptor().lock.is_biased());
}

#[test]
fn no_reader_sees_a_torn_page_while_its_bias_comes_and_goes() {
    let (pool, handle, store) = pool(2048);
    let (other, stop) = (pool.attach(store.clone()).unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        for _ in 0..2 {
            scope.spawn(|| {
                let (reader, mut latest) = (pool.attach(store.clone()).unwrap(), 0);
                while !stop.load(Relaxed) {
                    let value = get(&reader.read(id(0)).unwrap());
                    assert!(value >= std::mem::replace(&mut latest, value));
                }
            });
        }
        for value in 1..=200 {
            bias(&handle, &other, 0);
            let mut page = handle.write(id(0)).unwrap();
            page[..8].fill(0xff);
            thread::yield_now();
            put(&mut page, value);
        }
    });
}

#[test]
fn a_large_pool_advances_its_clock_seldom() {
    let (_pool, handle, _) = pool(1 << 15);
    let mut times: Vec<_> =
        (0..1 << 15).map(|_| (handle.read(id(0)).is_ok(), handle.me.now())).collect();
    times.dedup();
    assert_eq!((times.len(), handle.me.now()), (1 + (1 << 15) / 512, Tick((1 << 15) / 64)));
}

#[test]
fn a_page_that_is_never_used_again_never_passes_for_young() {
    let (pool, handle, _) = pool(16);
    touch(&handle, 0..1);
    for _ in 0..40 {
        pool.0.control.tick.0.fetch_add(1 << 26, Relaxed);
        (0..16 * Tick::ACCESSES).for_each(|_| touch(&handle, 1..2));
        let (heat, now) = (handle.me.enter().descriptor(FrameId(0)).heat(), handle.me.now());
        assert!(heat.coldness(now) > Heat::new(Tick(now.0.wrapping_sub(1 << 20)), 0).coldness(now));
    }
}

#[test]
fn the_loser_of_a_race_for_a_page_sends_nobody_searching_for_its_frame() {
    let (pool, handle, _) = pool(4096);
    touch(&handle, 0..4096);
    let active = handle.me.enter();
    let lost = handle.assign_frame(&active, id(4095), Access::Normal);
    assert!(matches!(lost, Ok(super::handle::FrameAssignment::AlreadyCached)));
    assert_eq!(pool.0.control.hands.free_frames(pool.size()), Frames(0));
    touch(&handle, 5000..5001);
    assert_eq!(pool.stats().evictions, 1);
}

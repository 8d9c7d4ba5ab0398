//! A user's mistakes within one process. `tests/dead_processes.rs` has those that take several.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::ipc::LockMode;

#[test]
fn taking_one_page_twice_panics_or_is_refused() {
    let (_pool, handle, _) = pool(64);
    let take = |is_write| {
        if is_write { handle.write(id(1)).unwrap().0 } else { handle.read(id(1)).unwrap().0 }
    };
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        let _other = handle.read(id(0)).unwrap();
        let _held = take(first);
        assert!(catch_unwind(AssertUnwindSafe(|| drop(take(second)))).is_err());
        assert!(handle.try_read(id(1)).is_none() && handle.try_write(id(1)).is_none());
    }
    assert_eq!(handle.pins_held(), 0);
}

#[test]
fn a_downgraded_guard_admits_readers_but_no_writer() {
    let (pool, handle, store) = pool(4096);
    let other = pool.attach(store.clone()).unwrap();
    let mut page = handle.write(id(0)).unwrap();
    put(&mut page, 7);
    assert!(other.try_read(id(0)).is_none());
    let page = page.downgrade();
    assert_eq!(get(&other.try_read(id(0)).unwrap()), get(&page));
    assert!(other.try_write(id(0)).is_none());
    other.flush_page(id(0)).unwrap();
    assert_eq!(store.value(id(0)), 7);
}

#[test]
fn a_resize_that_panicked_at_any_point_is_put_right_by_the_next() {
    for target in [4096, 24] {
        for reports in 0.. {
            let (pool, handle, _) = pool(1500);
            fill(&handle, 0..1500);
            let mut left = 0..reports;
            let observe = |_: &Progress| {
                left.next().expect("the observer slips");
                ControlFlow::Continue(())
            };
            let first = || handle.resize(Frames(target), Duration::ZERO, observe).unwrap();
            if catch_unwind(AssertUnwindSafe(first)).is_ok() {
                break;
            }
            assert_filled(&handle, 0..1500);
            resize(&handle, 2000);
            assert_eq!((pool.sizes().active, handle.audit()), (Frames(2000), Ok(())));
            assert_eq!(pool.segments()[0].resident_size, Frames(2000).bytes());
            assert_filled(&handle, 0..1500);
        }
    }
}

#[test]
fn a_partition_that_was_left_halfway_through_a_move_is_repaired() {
    let (_pool, handle, _) = pool(4096);
    fill(&handle, 0..4096);
    handle.discard_page(id(0));
    let active = handle.me.enter();
    let partition = table::Partition::of(&active, id(4000));
    let [source, destination] = [4000, 0].map(|frame| active.descriptor(geometry::FrameId(frame)));
    let mut pin = guard::Pin::try_new(&active, geometry::FrameId(0), LockMode::Exclusive).unwrap();
    put(pin.page_mut(), 4001);
    destination.inherit(source);
    active.window().bucket(table::bucket_of(id(4000), Frames(4096).buckets())).set(None);
    std::mem::forget(partition);

    table::Partition::repair_inherited(&active);
    assert_eq!(source.page(), None);
    drop(pin);
    drop(active);
    assert_eq!(handle.audit(), Ok(()));
    assert_filled(&handle, 1..4096);
}

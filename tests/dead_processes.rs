//! The pool and the array go on after a forked process has died, or has dropped what it inherited.
//!
//! It has its own `main`, because forking is safe only while there is one thread.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicU8;
use std::time::Duration;
use std::{mem, thread};

use elasticbuf::pool::{
    Frames, Handle, HugePages, Page, PageId, PageStore, Phase, Pool, PoolConfig, PoolError,
    ResizeError, ResizeReport,
};
use elasticbuf::segment::SharedArray;
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{ForkResult, fork};

/// Every page reads as sevens.
#[derive(Clone, Copy, PartialEq)]
enum Store {
    Sound,
    /// Kills its process in the middle of a call.
    Fatal,
}

impl PageStore for Store {
    type Error = Infallible;

    fn read(&self, _: PageId, page: &mut Page) -> Result<(), Infallible> {
        page[..100].fill(7);
        self.write(id(0), &mut []).map(|()| page.fill(7))
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        if *self == Self::Fatal { die() } else { Ok(()) }
    }
}

fn die() -> ! {
    raise(Signal::SIGKILL).unwrap();
    unreachable!()
}

/// Returns the pid of a child that has run `work`, and has died without dropping what that returned.
/// It is left a zombie.
fn after_child<T>(work: impl FnOnce() -> T) -> u32 {
    // SAFETY: this program has one thread.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            let _kept = work();
            die()
        }
        ForkResult::Parent { child } => {
            assert_eq!(
                waitid(Id::Pid(child), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT),
                Ok(WaitStatus::Signaled(child, Signal::SIGKILL, false))
            );
            child.as_raw() as u32
        }
    }
}

fn id(block: u32) -> PageId {
    PageId { file: 1, block }
}

fn frames(count: u32) -> Frames {
    Frames::new(count).unwrap()
}

/// Full of dirty pages, each of which starts with a one.
fn pool(size: u32, participants: usize) -> (Pool, Handle<Store>) {
    let config = PoolConfig::new(frames(size), frames(8192)).huge_pages(HugePages::Off);
    let pool = Pool::new(config.participants(participants)).unwrap();
    let handle = pool.attach(Store::Sound).unwrap();
    (0..size).for_each(|block| handle.create(id(block)).unwrap()[0] = 1);
    (pool, handle)
}

fn resize(handle: &Handle<Store>, size: u32) -> Result<ResizeReport, ResizeError<Infallible>> {
    handle.resize(frames(size), Duration::from_millis(100), |_| ControlFlow::Continue(()))
}

fn attach_for_good(pool: &Pool, store: Store) -> &'static Handle<Store> {
    Box::leak(Box::new(pool.attach(store).unwrap()))
}

fn a_child_that_drops_an_inherited_handle_does_not_free_the_slot() {
    let (pool, handle) = pool(64, 1);
    let mut guard = handle.write(id(0)).ok();
    after_child(|| drop(guard.take()));
    assert_eq!(handle.buffer(0).unwrap().pins, 1);
    drop(guard);
    let mut handle = Some(handle);
    after_child(|| drop(handle.take()));
    assert!(matches!(pool.attach(Store::Sound), Err(PoolError::TooManyParticipants(1))));
    drop(handle);
    pool.attach(Store::Sound).unwrap();
}

fn the_slots_pins_and_permits_of_dead_readers_come_back() {
    let (pool, handle) = pool(16, 3);
    for _ in 0..5 {
        after_child(|| attach_for_good(&pool, Store::Sound));
        after_child(|| attach_for_good(&pool, Store::Sound).read(id(3)));
        handle.write(id(3)).unwrap();
    }
    // These two take all of the permits.
    after_child(|| attach_for_good(&pool, Store::Sound).read(id(4)));
    after_child(|| attach_for_good(&pool, Store::Sound).read(id(5)));
    handle.read(id(6)).unwrap();
    after_child(|| attach_for_good(&pool, Store::Sound).read(id(15)));
    resize(&handle, 64).unwrap();
    assert_eq!(handle.audit(), Ok(()));
}

fn a_page_that_a_dead_process_was_reading_or_writing_out_is_not_taken_for_done() {
    let (pool, handle) = pool(64, 4);
    handle.discard_page(id(0));
    after_child(|| attach_for_good(&pool, Store::Fatal).read(id(0)));
    assert_eq!(**handle.read(id(0)).unwrap(), [7; 8192]);
    after_child(|| attach_for_good(&pool, Store::Fatal).flush());
    handle.flush().unwrap();
    assert_eq!((handle.stats().writes, handle.audit()), (63, Ok(())));
}

fn a_dead_flusher_or_evictor_holds_up_no_miss_and_loses_no_page() {
    let (small, handle) = pool(16, 2);
    after_child(|| attach_for_good(&small, Store::Fatal).flush());
    handle.read(id(100)).unwrap();

    let (pool, handle) = pool(64, 2);
    after_child(|| attach_for_good(&pool, Store::Fatal).read(id(100)));
    assert!((0..64).all(|block| handle.read(id(block)).unwrap()[0] == 1));
}

fn a_writer_that_died_waiting_does_not_keep_readers_out() {
    let (pool, handle) = pool(64, 4);
    let guard = handle.read(id(0)).unwrap();
    after_child(|| {
        let (writer, prober) =
            (pool.attach(Store::Sound).unwrap(), pool.attach(Store::Sound).unwrap());
        thread::spawn(move || writer.write(id(0)).map(drop));
        while prober.try_read(id(0)).is_some() {
            thread::yield_now();
        }
    });
    drop(guard);
    handle.read(id(0)).unwrap();
}

fn a_page_that_a_dead_process_was_changing_stays_locked_in_its_name() {
    let (pool, handle) = pool(64, 4);
    let dead = after_child(|| {
        let mut page = attach_for_good(&pool, Store::Sound).write(id(63)).unwrap();
        page[0] = 2;
        page
    });
    let shrink = resize(&handle, 32);
    assert!(
        matches!(shrink, Err(ResizeError::TimedOut { pid }) if pid == Some(dead)),
        "{shrink:?}"
    );
    assert!(handle.try_read(id(63)).is_none());
    resize(&handle, 128).unwrap();
}

fn a_dead_resizer_does_not_leave_the_pool_busy() {
    use Phase::{Allocating, Barrier, Moving, Ranking, Rehashing, Releasing};
    let grows = [Allocating, Barrier, Rehashing].map(|phase| (4096, Some(phase)));
    let shrinks = [Ranking, Moving, Rehashing, Barrier, Releasing].map(|phase| (512, Some(phase)));
    for (target, last_phase) in grows.into_iter().chain(shrinks).chain([(512, None)]) {
        let (pool, handle) = pool(2048, 4);
        after_child(|| {
            let store = if last_phase.is_some() { Store::Sound } else { Store::Fatal };
            attach_for_good(&pool, store).resize(frames(target), Duration::MAX, |progress| {
                if Some(progress.phase) == last_phase { die() } else { ControlFlow::Continue(()) }
            })
        });
        for size in [256, 3000] {
            resize(&handle, size).unwrap();
            assert_eq!(pool.segments()[0].resident_size, frames(size).bytes());
            assert_eq!((pool.sizes().active, handle.audit()), (frames(size), Ok(())));
        }
    }
}

fn a_dead_process_s_view_does_not_hold_off_a_shrink() {
    let array = SharedArray::<AtomicU8>::new(1 << 20, HugePages::Off).unwrap();
    let mut handle = array.attach().unwrap();
    handle.resize(1 << 20, Duration::ZERO).unwrap();
    after_child(|| {
        let holder = array.attach().unwrap();
        mem::forget(holder.view());
        holder
    });
    handle.resize(10, Duration::ZERO).unwrap();
    assert_eq!(handle.view().len(), 10);
}

fn main() {
    macro_rules! trials {
        ($($test:ident,)*) => {
            vec![$(libtest_mimic::Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })),*]
        };
    }
    let trials = trials![
        a_child_that_drops_an_inherited_handle_does_not_free_the_slot,
        the_slots_pins_and_permits_of_dead_readers_come_back,
        a_page_that_a_dead_process_was_reading_or_writing_out_is_not_taken_for_done,
        a_dead_flusher_or_evictor_holds_up_no_miss_and_loses_no_page,
        a_writer_that_died_waiting_does_not_keep_readers_out,
        a_page_that_a_dead_process_was_changing_stays_locked_in_its_name,
        a_dead_resizer_does_not_leave_the_pool_busy,
        a_dead_process_s_view_does_not_hold_off_a_shrink,
    ];
    let arguments = libtest_mimic::Arguments::from_args();
    libtest_mimic::run(&libtest_mimic::Arguments { test_threads: Some(1), ..arguments }, trials)
        .exit();
}

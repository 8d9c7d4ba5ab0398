//! The real lock, latch and barrier code under loom's memory model, with a bound on preemptions.
//!
//! loom reports two unordered accesses to a cell as a failure, so "memory" here is a cell, and
//! truncating it is a write.

#[path = "../../src/core/ipc/barrier.rs"]
mod barrier;
#[path = "../../src/core/ipc/event.rs"]
mod event;
#[path = "../../src/core/ipc/latch.rs"]
mod latch;
mod primitives;
#[path = "../../src/core/ipc/raw_lock.rs"]
mod raw_lock;
#[path = "../../src/core/ipc/raw_mutex.rs"]
mod raw_mutex;
#[path = "../../src/storage/txn/seqlock.rs"]
mod seqlock;

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use loom::cell::Cell;
use loom::thread;

use barrier::{Barrier, BarrierSlot, Generation};
use event::EventCount;
use latch::Latch;
use primitives::{AtomicU32, BULLETIN_WORDS, MEETINGS_TO_BIAS};
use raw_lock::LockMode::{self, Exclusive, Shared};
use raw_lock::RawLock;
use raw_mutex::RawMutex;
use seqlock::SequenceNumber;

/// Runs the threads together over fresh state, and then `check`.
fn model<T: 'static>(state: fn() -> T, threads: &[fn(&T)], check: fn(&T)) {
    let threads = threads.to_vec();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(if threads.len() > 2 { 2 } else { 4 });
    builder.check(move || {
        let state = Rc::new(state());
        let spawn = |&body: &fn(&T)| {
            let state = Rc::clone(&state);
            thread::spawn(move || body(&state))
        };
        let others: Vec<_> = threads[1..].iter().map(spawn).collect();
        threads[0](&state);
        others.into_iter().for_each(|other| other.join().unwrap());
        check(&state);
    });
}

type Frame = (RawLock, Cell<u32>);

/// Without a timeout, so that a lost wake-up shows as a deadlock.
fn acquire(lock: &RawLock, mode: LockMode) {
    while !lock.try_lock(mode) && !lock.lock_or_give_up(mode, None) {}
}

fn read((lock, page): &Frame) {
    acquire(lock, Shared);
    page.get();
    lock.unlock(Shared);
}

fn write((lock, page): &Frame) {
    acquire(lock, Exclusive);
    page.set(page.get() + 1);
    lock.unlock(Exclusive);
}

fn is_free((lock, _): &Frame) {
    assert_eq!(lock.holders(), 0);
    assert!(lock.try_lock(Shared), "the frame was left closed");
}

#[test]
fn a_pin_excludes_writers_and_no_sleeper_is_forgotten() {
    model(Frame::default, &[read, write, write], |frame| assert_eq!(frame.1.get(), 2));
    model(Frame::default, &[read, read, write], is_free);
}

#[test]
fn a_mover_that_gives_up_reopens_the_frame() {
    let try_to_move: fn(&Frame) = |(lock, page)| {
        if lock.lock_or_give_up(Exclusive, Some(Duration::ZERO)) {
            page.set(7);
            lock.unlock(Exclusive);
        }
    };
    model(Frame::default, &[read, try_to_move, read], is_free);
    model(Frame::default, &[read, try_to_move, write], is_free);
}

#[test]
fn readers_see_a_loaded_page_once_its_lock_is_downgraded() {
    let load: fn(&Frame) = |(lock, page)| {
        acquire(lock, Exclusive);
        page.set(1);
        lock.downgrade();
        page.get();
        lock.unlock(Shared);
    };
    model(Frame::default, &[load, read, write], is_free);
}

/// A frame at which readers have met often enough, with the cell of one reader.
type BiasedFrame = (Frame, AtomicU32);

#[test]
fn a_writer_never_overlaps_a_reader_that_left_the_lock_word_alone() {
    let biased = || {
        let (frame, cell): BiasedFrame = Default::default();
        (0..=MEETINGS_TO_BIAS).for_each(|_| acquire(&frame.0, Shared));
        (0..=MEETINGS_TO_BIAS).for_each(|_| frame.0.unlock(Shared));
        assert!(frame.0.is_biased());
        (frame, cell)
    };
    let read_twice: fn(&BiasedFrame) = |((lock, page), cell)| {
        for _ in 0..2 {
            if lock.try_lock_biased(cell, 1) {
                page.get();
                cell.store(0, Release);
            }
        }
    };
    // One look stands for a writer's last. If that finds the reader, it gives up.
    let write_twice: fn(&BiasedFrame) = |((lock, page), cell)| {
        for _ in 0..2 {
            acquire(lock, Exclusive);
            if lock.try_revoke_bias(|| cell.load(Acquire) != 0) {
                page.set(1);
            }
            lock.unlock(Exclusive);
        }
    };
    model(biased, &[write_twice, read_twice], |(frame, _)| is_free(frame));
}

#[test]
fn a_mutex_excludes_and_wakes_every_waiter_in_turn() {
    let add: fn(&(RawMutex, Cell<u32>)) = |(mutex, count)| {
        mutex.acquire();
        count.set(count.get() + 1);
        mutex.release();
    };
    model(Default::default, &[add, add, add], |(mutex, count)| {
        assert_eq!((mutex.is_held(), count.get()), (false, 3))
    });
}

#[test]
fn a_latch_loses_no_wake_up() {
    let post: fn(&(Latch, AtomicU32)) = |(latch, work)| {
        work.fetch_add(1, Relaxed);
        latch.set();
    };
    let serve: fn(&(Latch, AtomicU32)) = |(latch, work)| {
        while work.load(Relaxed) < 2 {
            latch.wait(None);
        }
    };
    model(Default::default, &[serve, post, post], |_| {});
}

#[test]
fn an_event_count_loses_no_wake_up() {
    type State = (EventCount, AtomicU32);
    let wait: fn(&State) = |(event, done)| {
        loop {
            let seen = event.observe();
            if done.load(Relaxed) == 1 {
                return;
            }
            event.wait(seen, None);
        }
    };
    let tell_one: fn(&State) = |(event, done)| {
        done.store(1, Relaxed);
        event.notify_one();
    };
    let tell_all: fn(&State) = |(event, done)| {
        done.store(1, Relaxed);
        event.notify_all();
    };
    model(State::default, &[wait, tell_one], |_| {});
    model(State::default, &[wait, wait, tell_all], |_| {});
}

/// A pool with a tail that the bulletin says is live, or not.
struct Shrinking {
    barrier: Barrier,
    slot: BarrierSlot,
    first: Generation,
    tail: Cell<u32>,
}

impl Shrinking {
    fn new() -> Self {
        let barrier = Barrier::default();
        let first = barrier.publish([1; BULLETIN_WORDS]);
        Self { barrier, slot: BarrierSlot::default(), first, tail: Cell::new(0) }
    }

    fn shrink(&self) {
        let generation = self.barrier.publish([0; BULLETIN_WORDS]);
        // One look stands for the resizer's last: any earlier ones only made it wait.
        if !self.slot.lags(generation) {
            self.tail.set(1);
        }
    }

    fn absorb(&self) -> (Generation, bool) {
        let (generation, bulletin) = self.barrier.latest();
        self.slot.acknowledge(generation);
        (generation, bulletin[0] == 1)
    }

    /// Unparks, uses the tail if it may, passes a safe point, uses it again, and parks.
    fn work(&self, mut known: (Generation, bool)) -> (Generation, bool) {
        if self.slot.unpark(&self.barrier, known.0) != known.0 {
            known = self.absorb();
        }
        assert!(!known.1 || self.tail.get() == 0);
        if self.barrier.generation() != known.0 {
            known = self.absorb();
        }
        assert!(!known.1 || self.tail.get() == 0);
        assert!(self.slot.is_active());
        self.slot.park();
        known
    }
}

#[test]
fn a_participant_that_unparks_during_a_barrier_never_touches_truncated_memory() {
    let work_twice: fn(&Shrinking) = |pool| {
        pool.work(pool.work((pool.first, true)));
    };
    model(Shrinking::new, &[Shrinking::shrink, work_twice], |_| {});
}

#[test]
fn nor_does_one_that_joins_in_the_slot_of_one_that_leaves() {
    let leave_then_join: fn(&Shrinking) = |pool| {
        pool.work((pool.first, true));
        pool.work((Generation::default(), false));
    };
    model(Shrinking::new, &[Shrinking::shrink, leave_then_join], |_| {});
}

/// A pool whose size has been published ahead of the memory for its tail.
struct GrowingOnDemand {
    barrier: Barrier,
    demand: Latch,
    tail: Cell<u32>,
}

#[test]
fn a_miss_wakes_the_resizer_and_finds_new_frames_only_once_they_are_backed() {
    let pool = || {
        let (barrier, demand, tail) = Default::default();
        GrowingOnDemand { barrier, demand, tail }
    };
    let back_ahead: fn(&GrowingOnDemand) = |pool| {
        while !pool.demand.wait(None) {}
        pool.tail.set(1);
        pool.barrier.publish([1; BULLETIN_WORDS]);
    };
    let miss: fn(&GrowingOnDemand) = |pool| match pool.barrier.latest().1[0] {
        1 => assert_eq!(pool.tail.get(), 1),
        _ if pool.demand.is_set() => {}
        _ => pool.demand.set(),
    };
    model(pool, &[back_ahead, miss, miss], |_| {});
}

#[test]
fn a_bulletin_is_never_read_torn() {
    let publish: fn(&Barrier) =
        |barrier| (1..=2).for_each(|n| _ = barrier.publish([n; BULLETIN_WORDS]));
    let read: fn(&Barrier) = |barrier| {
        let (_, bulletin) = barrier.latest();
        assert_eq!(bulletin, [bulletin[0]; BULLETIN_WORDS]);
    };
    model(Barrier::default, &[publish, read], |_| {});
}

#[test]
fn a_sequence_number_lets_no_torn_read_through() {
    type State = (SequenceNumber, [AtomicU32; 2]);
    let write: fn(&State) = |(sequence, words)| {
        sequence.write(|| words.iter().for_each(|word| word.store(1, Relaxed)));
    };
    let read: fn(&State) = |(sequence, words)| {
        let seen = sequence.try_read(|| words.each_ref().map(|word| word.load(Relaxed)));
        assert!(seen.is_none_or(|[first, second]| first == second));
    };
    model(State::default, &[write, read], |_| {});
}

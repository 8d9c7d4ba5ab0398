//! Rule 1, under seeded schedules. The roster, the barrier, the protocol and its driver are the real
//! ones. The processes are models: between any two steps of a resize they are forked, take a signal,
//! fill a buffer, stop, go on, exit or vanish. `tests/loom` has the finer interleavings of the barrier.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use elasticbuf_core::ipc::{Registration, Roster};
use elasticbuf_core::jobs::Failure;
use elasticbuf_core::resize::{
    Blocked, Driver, Layout, PhaseStatus, Reach, Resizable, ResizeGoal, Slice,
};
use elasticbuf_core::shmem::{Arena, MemoryError};
use fastrand::Rng;

use super::resize::next_size;
use crate::size::Size;

/// Sizes count buffers here.
const CEILING: u64 = 32;
/// Few, so that some processes find the roster full.
const SLOTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Buffer {
    Retired,
    Free,
    HasPage,
}

struct Process {
    nbuffers: u64,
    registration: Option<Registration>,
    /// It has joined the roster, but has yet to become active there.
    is_joining: bool,
    is_stopped: bool,
}

struct Cluster {
    random: Rng,
    roster: Arc<Roster>,
    buffers: Vec<Buffer>,
    file_length: u64,
    processes: Vec<Process>,
    /// The slots of processes that have ended without leaving the roster.
    vanished: Vec<Registration>,
    has_faults: bool,
    broken_rule: Option<&'static str>,
}

impl Cluster {
    fn run_processes(&mut self) {
        for _ in 0..self.random.u32(..6) {
            self.step();
            let least_believed = self.processes.iter().map(|process| process.nbuffers).min();
            let end = self.buffers.iter().rposition(|&buffer| buffer == Buffer::HasPage);
            let end = end.map_or(0, |last| last as u64 + 1);
            if end > least_believed.unwrap_or(CEILING) {
                self.broken_rule = Some("a page lies beyond some process's NBuffers");
            } else if end > self.file_length {
                self.broken_rule = Some("a page lies beyond the end of the file");
            }
        }
    }

    fn step(&mut self) {
        let index = self.random.usize(..=self.processes.len().min(SLOTS + 1));
        let Some(process) = self.processes.get_mut(index) else {
            let (registration, is_joining, is_stopped) = (self.roster.join(), true, false);
            return self.processes.push(Process {
                nbuffers: CEILING,
                registration,
                is_joining,
                is_stopped,
            });
        };
        match self.random.u32(..20) {
            0 => process.is_stopped = self.has_faults && !process.is_stopped,
            1 => self.vanished.extend(self.processes.swap_remove(index).registration),
            _ if process.is_stopped => {}
            2 => drop(self.processes.swap_remove(index)),
            3..10 => {
                let buffer = &mut self.buffers[self.random.usize(..process.nbuffers as usize)];
                if *buffer == Buffer::Free {
                    *buffer = Buffer::HasPage;
                }
            }
            _ => match &process.registration {
                Some(registration) if std::mem::take(&mut process.is_joining) => {
                    registration.unpark();
                }
                Some(registration) => {
                    let taken = registration.absorb(|_| true).expect("it is accepted");
                    process.nbuffers = <Layout>::from(taken).mapped;
                }
                None => {}
            },
        }
    }
}

/// Does what `Resizing` does. Without `WAITS`, a grow skips its barrier.
struct Model<'a, const WAITS: bool> {
    cluster: &'a RefCell<Cluster>,
    roster: &'a Roster,
}

impl<const WAITS: bool> Resizable for Model<'_, WAITS> {
    type Error = Failure;
    const REACH: Reach = if WAITS { Reach::SharedLinks } else { Reach::OwnLayout };

    fn roster(&self) -> &Roster {
        self.roster
    }

    /// The driver asks whenever it has to wait, and looks again if told yes. So this stands for time.
    fn reclaim(&self, _slot: usize) -> bool {
        let mut cluster = self.cluster.borrow_mut();
        cluster.vanished.pop();
        cluster.run_processes();
        !cluster.has_faults || cluster.random.u32(..3) > 0
    }

    fn timed_out(_: Blocked) -> Failure {
        Failure::TimedOut(String::new())
    }

    fn grow(&self, slice: Slice) -> Result<(), MemoryError> {
        self.cluster.borrow_mut().file_length = slice.whole.end;
        Ok(())
    }

    fn release(&self, slice: Range<u64>) {
        self.cluster.borrow_mut().file_length = slice.start;
    }

    fn truncate(&self, size: u64) -> Result<(), MemoryError> {
        self.cluster.borrow_mut().file_length = size;
        Ok(())
    }

    fn observe(&mut self, _: PhaseStatus) -> Result<(), Failure> {
        let mut cluster = self.cluster.borrow_mut();
        cluster.run_processes();
        let is_cancelled = cluster.has_faults && cluster.random.u32(..40) == 0;
        if is_cancelled { Err(Failure::Cancelled) } else { Ok(()) }
    }

    fn published(&self, before: Layout, now: Layout) {
        let mut cluster = self.cluster.borrow_mut();
        for index in before.allocatable..now.allocatable {
            if cluster.buffers[index as usize] == Buffer::Retired {
                cluster.buffers[index as usize] = Buffer::Free;
            }
        }
        if now.mapped > 2 * now.allocatable {
            cluster.broken_rule = Some("over half of NBuffers is retired");
        }
        cluster.run_processes();
    }

    fn drain(driver: &mut Driver<Self>, size: u64) -> Result<(), Failure> {
        for index in (size..<Layout>::from(driver.subject.roster.latest().1).live).rev() {
            driver.subject.cluster.borrow_mut().buffers[index as usize] = Buffer::Retired;
            driver.advance(1)?;
        }
        Ok(())
    }
}

/// Resizes at random with faults, and then once without, which must succeed.
fn broken_rule<const WAITS: bool>(seed: u64) -> Option<&'static str> {
    let arena = Arena::with_capacity("model", 1 << 16).unwrap();
    let roster = Arc::new(Roster::new(&arena, SLOTS + 1, None, None).unwrap());
    roster.publish(Layout::at_rest(CEILING, <Layout>::UNLIMITED).into());
    let resizer = roster.join().unwrap();
    let turn = resizer.take_turn(|_| {}).unwrap();
    let cluster = RefCell::new(Cluster {
        random: Rng::with_seed(seed),
        roster: Arc::clone(&roster),
        buffers: vec![Buffer::Free; CEILING as usize],
        file_length: CEILING,
        processes: Vec::new(),
        vanished: Vec::new(),
        has_faults: true,
        broken_rule: None,
    });
    let live = || Size(<Layout>::from(roster.latest().1).live as u32);
    let resize_at_random = || {
        let target = Size(cluster.borrow_mut().random.u32(1..=CEILING as u32));
        let model = Model::<WAITS> { cluster: &cluster, roster: &roster };
        let mut driver = Driver::new(model, Duration::ZERO);
        while live() != target {
            driver.run(&turn, |_| Ok(ResizeGoal::upfront(next_size(live(), target).0.into())))?;
        }
        Ok::<_, Failure>(())
    };
    (0..20).for_each(|_| _ = resize_at_random());
    cluster.borrow_mut().has_faults = false;
    assert_eq!(resize_at_random(), Ok(()), "with seed {seed}");
    cluster.into_inner().broken_rule
}

#[test]
fn no_page_ever_lies_beyond_what_a_process_believes() {
    for seed in 0..elasticbuf_core::test_rounds(500).into() {
        assert_eq!(broken_rule::<true>(seed), None, "with seed {seed}");
    }
}

#[test]
fn the_model_notices_a_grow_that_does_not_wait() {
    assert!((0..10).any(|seed| broken_rule::<false>(seed).is_some()));
}

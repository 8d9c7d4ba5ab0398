//! A seeded simulation of the protocol against participants that do anything the rules allow.
//!
//! Steps fail at random, halfway or not at all, and so does taking memory back in an undo.
//! Meanwhile participants park, stall and hold on to stale numbers. None may ever hold a number that
//! is unbacked or unmapped. Once the faults stop, a resize must finish. Sizes here count frames.

use proptest::prelude::*;

use super::layout::Layout;
use super::protocol::{Protocol, Reach, ResizeStep};

const PARTICIPANTS: usize = 4;
const PINS_EACH: u64 = 8;

fn at_rest(size: u64) -> Layout {
    Layout::at_rest(size, (size / PINS_EACH).min(PARTICIPANTS as u64) as u32)
}

#[derive(Clone, Copy)]
struct Actor {
    active: bool,
    /// An index into `Simulation::layouts`.
    absorbed: usize,
    /// The highest frame, or frame's worth of buckets, that it has come across since its last safe point.
    highest: u64,
}

struct Simulation {
    seed: u64,
    reach: Reach,
    layouts: Vec<Layout>,
    /// The length of the segments.
    allocated: u64,
    /// The frames from here to `allocated` are retired, and their pages have no memory.
    retired: Option<u64>,
    /// The size that the lookup table suits.
    table: u64,
    /// One more than the highest frame that holds a page.
    occupied: u64,
    /// Participants are threads of one process, which is the harder case: they share one mapping.
    open: u64,
    actors: [Actor; PARTICIPANTS],
    /// Leaves out the wait of this barrier, counted from zero, to show that each is needed.
    skip_wait: Option<usize>,
    barriers: usize,
}

impl Simulation {
    fn new(seed: u64, reach: Reach, size: u64) -> Self {
        Self {
            seed: seed | 1,
            reach,
            layouts: vec![at_rest(size)],
            allocated: size,
            retired: None,
            table: size,
            occupied: 0,
            open: size,
            actors: [Actor { active: false, absorbed: 0, highest: 0 }; PARTICIPANTS],
            skip_wait: None,
            barriers: 0,
        }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.seed ^= self.seed << 13;
        self.seed ^= self.seed >> 7;
        self.seed ^= self.seed << 17;
        (self.seed >> 32) % bound
    }

    fn layout(&self) -> Layout {
        self.layouts[self.layouts.len() - 1]
    }

    /// The frames that one who has absorbed `layout` can give a page.
    fn usable(&self, layout: Layout) -> u64 {
        layout.allocatable.min(self.retired.unwrap_or(u64::MAX))
    }

    /// Lets some participants take a step each, then checks them all.
    fn run_participants(&mut self) -> Result<(), &'static str> {
        for _ in 0..self.below(4) {
            let index = self.below(PARTICIPANTS as u64) as usize;
            let mut me = self.actors[index];
            let layout = self.layouts[me.absorbed];
            match self.below(6) {
                action if !me.active || action == 0 => {
                    me = Actor { active: true, absorbed: self.layouts.len() - 1, highest: 0 };
                    self.open = self.layout().mapped;
                }
                1 => me.active = false,
                action if action == 2 || self.reach == Reach::OwnLayout => {
                    me.highest = me.highest.max(layout.live);
                }
                3 => me.highest = me.highest.max(self.table).max(self.occupied),
                _ => {
                    self.occupied = self.occupied.max(self.usable(layout));
                    me.highest = me.highest.max(layout.allocatable);
                }
            }
            self.actors[index] = me;
        }
        self.check()
    }

    fn check(&self) -> Result<(), &'static str> {
        for me in self.actors.iter().filter(|me| me.active) {
            let layout = self.layouts[me.absorbed];
            if me.highest > self.allocated {
                return Err("a participant holds an unbacked frame");
            } else if me.highest > self.open.min(layout.mapped) {
                return Err("a participant holds an unmapped frame");
            } else if u64::from(layout.permits) * PINS_EACH > self.usable(self.layout()) {
                return Err("more may hold pins than there are frames for");
            }
        }
        if self.occupied > self.layout().live { Err("a scan would miss a page") } else { Ok(()) }
    }

    /// Returns whether the step succeeded.
    fn perform(&mut self, step: ResizeStep, fails: bool) -> Result<bool, &'static str> {
        let partway = |from: u64, to: u64| if fails { from.midpoint(to) } else { to };
        let backed = self.retired.unwrap_or(self.allocated);
        match step {
            ResizeStep::Allocate(size) | ResizeStep::Release(size) => {
                self.allocated = partway(self.allocated, size);
            }
            ResizeStep::Rehash(size) => self.table = partway(self.table, size),
            ResizeStep::Drain(size) => {
                self.retired = Some(backed.min(partway(backed, size)));
                self.occupied = self.occupied.min(partway(backed, size));
            }
            ResizeStep::Restore(layout) => {
                self.retired = Some(backed.max(partway(backed, layout.allocatable)));
                self.layouts.extend((!fails).then_some(layout));
            }
            ResizeStep::Publish(layout) => self.layouts.push(layout),
            ResizeStep::Barrier(layout) => {
                self.layouts.push(layout);
                let waits = !fails && self.skip_wait != Some(self.barriers);
                self.barriers += 1;
                let latest = self.layouts.len() - 1;
                while waits && self.actors.iter().any(|me| me.active && me.absorbed < latest) {
                    self.run_participants()?;
                }
            }
        }
        self.retired.take_if(|retired| *retired >= self.allocated);
        self.check().map(|()| !fails)
    }

    fn resize(&mut self, to: u64, faults: bool) -> Result<(), &'static str> {
        let old = self.layout();
        let mut protocol = Protocol::new(old, to, |size| at_rest(size).permits, self.reach);
        let (mut size, mut may_be_fenced) = (to, false);
        while let Some((step, tentative)) = protocol.advance() {
            self.run_participants()?;
            let fails = faults
                && match step {
                    ResizeStep::Publish(_) => false,
                    ResizeStep::Restore(_) => self.below(2) == 0,
                    _ => tentative && self.below(8) == 0,
                };
            if !self.perform(step, fails)? {
                may_be_fenced |= matches!(step, ResizeStep::Restore(_));
                if tentative {
                    protocol.fail();
                    size = old.live;
                    may_be_fenced |= old.allocatable < old.live && to < old.live;
                }
            }
        }
        let layout = self.layout();
        if [layout.mapped, layout.live, self.allocated, self.table] != [size; 4] {
            Err("the pool is not at a whole size")
        } else if layout != at_rest(size) && !may_be_fenced {
            Err("the pool has its memory, but does not use it")
        } else if self.usable(layout) < layout.allocatable {
            Err("a retired frame counts as allocatable")
        } else {
            Ok(())
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(crate::test_rounds(512)))]

    #[test]
    fn faults_never_expose_memory_and_resizes_finish_once_they_stop(
        seed: u64,
        reach in prop::sample::select(vec![Reach::OwnLayout, Reach::SharedLinks]),
        sizes in prop::collection::vec(16..64_u64, 2..40),
    ) {
        let mut simulation = Simulation::new(seed, reach, 32);
        for &size in &sizes {
            prop_assert_eq!(simulation.resize(size, true), Ok(()));
        }
        prop_assert_eq!(simulation.resize(sizes[0], false), Ok(()));
        prop_assert_eq!(simulation.layout(), at_rest(sizes[0]));
    }
}

#[test]
fn leaving_out_the_wait_of_any_barrier_is_caught() {
    // The barrier of a grow, then the two of a shrink that needs admission.
    for skipped in 0..3 {
        let caught = (1..2000_u64).any(|seed| {
            let seed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mut simulation = Simulation::new(seed, Reach::SharedLinks, 32);
            simulation.skip_wait = Some(skipped);
            [64, 16, 16].into_iter().any(|size| simulation.resize(size, false).is_err())
        });
        assert!(caught, "barrier {skipped}");
    }
}

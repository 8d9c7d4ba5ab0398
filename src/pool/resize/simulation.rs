//! A seeded simulation of the protocol against participants that do anything the rules allow.
//!
//! Steps fail at random, halfway or not at all, while participants park, stall and hold on to stale
//! numbers. None may ever hold a number that is unbacked or unmapped. Once the faults stop, a resize
//! must finish.

use proptest::prelude::*;

use super::protocol::{Protocol, Step};
use crate::pool::geometry::Frames;
use crate::pool::layout::Layout;

const PARTICIPANTS: usize = 4;

#[derive(Clone, Copy)]
struct Participant {
    active: bool,
    /// An index into `World::layouts`.
    absorbed: usize,
    /// The highest frame, or frame's worth of buckets, that it has come across since its last safe point.
    reach: u32,
}

struct World {
    seed: u64,
    layouts: Vec<Layout>,
    backed: u32,
    /// The size that the lookup table suits.
    table: u32,
    /// One more than the highest frame that holds a page.
    occupied: u32,
    /// Participants are threads of one process, which is the harder case: they share one mapping.
    open: u32,
    participants: [Participant; PARTICIPANTS],
    /// Leaves out the wait of this barrier, counted from zero, to show that each is needed.
    skip_wait: Option<usize>,
    barriers: usize,
}

impl World {
    fn new(seed: u64, size: u32) -> Self {
        let layouts = vec![Layout::steady(Frames(size), PARTICIPANTS)];
        let participants = [Participant { active: false, absorbed: 0, reach: 0 }; PARTICIPANTS];
        Self {
            seed: seed | 1,
            layouts,
            backed: size,
            table: size,
            occupied: 0,
            open: size,
            participants,
            skip_wait: None,
            barriers: 0,
        }
    }

    fn below(&mut self, bound: u32) -> u32 {
        self.seed ^= self.seed << 13;
        self.seed ^= self.seed >> 7;
        self.seed ^= self.seed << 17;
        (self.seed >> 32) as u32 % bound
    }

    fn layout(&self) -> Layout {
        self.layouts[self.layouts.len() - 1]
    }

    /// Lets some participants take a step each, then checks them all.
    fn run_participants(&mut self) -> Result<(), &'static str> {
        for _ in 0..self.below(4) {
            let index = self.below(PARTICIPANTS as u32) as usize;
            let mut me = self.participants[index];
            let layout = self.layouts[me.absorbed];
            match self.below(6) {
                action if !me.active || action == 0 => {
                    me = Participant { active: true, absorbed: self.layouts.len() - 1, reach: 0 };
                    self.open = self.layout().mapped.0;
                }
                1 => me.active = false,
                2 => me.reach = me.reach.max(self.table).max(self.occupied),
                3 => me.reach = me.reach.max(layout.live.0),
                _ => {
                    self.occupied = self.occupied.max(layout.allocatable.0);
                    me.reach = me.reach.max(layout.allocatable.0);
                }
            }
            self.participants[index] = me;
        }
        self.check()
    }

    fn check(&self) -> Result<(), &'static str> {
        for me in self.participants.iter().filter(|me| me.active) {
            let layout = self.layouts[me.absorbed];
            if me.reach > self.backed {
                return Err("a participant holds an unbacked frame");
            } else if me.reach > self.open.min(layout.mapped.0) {
                return Err("a participant holds an unmapped frame");
            }
        }
        if self.occupied > self.layout().live.0 { Err("a scan would miss a page") } else { Ok(()) }
    }

    /// Returns whether the step succeeded.
    fn perform(&mut self, step: Step, fails: bool) -> Result<bool, &'static str> {
        let partway = |from: u32, to: Frames| if fails { from.midpoint(to.0) } else { to.0 };
        match step {
            Step::Allocate(size) | Step::Release(size) => self.backed = partway(self.backed, size),
            Step::Rehash(size) => self.table = partway(self.table, size),
            Step::Drain(size) => self.occupied = self.occupied.min(partway(self.occupied, size)),
            Step::Publish(layout) => self.layouts.push(layout),
            Step::Barrier(layout) => {
                self.layouts.push(layout);
                let waits = !fails && self.skip_wait != Some(self.barriers);
                self.barriers += 1;
                while waits
                    && self
                        .participants
                        .iter()
                        .any(|me| me.active && me.absorbed < self.layouts.len() - 1)
                {
                    self.run_participants()?;
                }
            }
        }
        self.check().map(|()| !fails)
    }

    fn resize(&mut self, to: u32, faults: bool) -> Result<(), &'static str> {
        let (old, new) = (self.layout(), Layout::steady(Frames(to), PARTICIPANTS));
        let (mut protocol, mut expected) = (Protocol::new(old, new), new);
        while let Some((step, tentative)) = protocol.advance() {
            self.run_participants()?;
            let fails = faults && tentative && self.below(8) == 0;
            if !self.perform(step, fails)? {
                protocol.fail();
                expected = old;
            }
        }
        let size = expected.live.0;
        if (self.layout(), self.backed, self.table) == (expected, size, size) {
            Ok(())
        } else {
            Err("the pool is not at a whole size")
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(crate::test_rounds(256)))]

    #[test]
    fn faults_never_expose_memory_and_resizes_finish_once_they_stop(seed: u64, sizes in prop::collection::vec(16..64_u32, 2..40)) {
        let mut world = World::new(seed, 32);
        for &size in &sizes {
            prop_assert_eq!(world.resize(size, true), Ok(()));
        }
        prop_assert_eq!(world.resize(sizes[0], false), Ok(()));
        prop_assert_eq!(world.layout().live, Frames(sizes[0]));
    }
}

#[test]
fn leaving_out_the_wait_of_any_barrier_is_caught() {
    // The barrier of a grow, then the two of a shrink.
    for skipped in 0..3 {
        let caught = (1..2000_u64).any(|seed| {
            let mut world = World::new(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15), 32);
            world.skip_wait = Some(skipped);
            [64, 32, 32].into_iter().any(|size| world.resize(size, false).is_err())
        });
        assert!(caught, "barrier {skipped}");
    }
}

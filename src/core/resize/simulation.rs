//! A seeded simulation of the protocol against participants that do anything the rules allow.
//!
//! Steps fail at random, halfway or not at all, and so does taking memory back in an undo. The resizer
//! may die at any step. Grows are up front or on demand, with steps that back the latter in between.
//! Meanwhile participants park, stall and hold on to stale numbers. None may ever hold a number that
//! is unbacked or unmapped. Once the faults stop, a resize must finish. Sizes here count frames.

use proptest::prelude::*;

use super::layout::Layout;
use super::protocol::{Protocol, Reach, ResizeGoal, ResizeStep};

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
    random: fastrand::Rng,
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
    /// Whether a resizer has died, and no other has yet recovered from that.
    is_unfinished: bool,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Upfront(u64),
    OnDemand(u64),
    BackAhead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunEnd {
    Done,
    Undone,
    Died,
}

impl Simulation {
    fn new(seed: u64, reach: Reach, size: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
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
            is_unfinished: false,
        }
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
        for _ in 0..self.random.u8(..4) {
            let index = self.random.usize(..PARTICIPANTS);
            let mut me = self.actors[index];
            let layout = self.layouts[me.absorbed];
            match self.random.u8(..6) {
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
        let Layout { size, live, .. } = self.layout();
        if self.occupied > live {
            Err("a scan would miss a page")
        } else if live > size {
            Err("the pool has more frames than its size")
        } else {
            Ok(())
        }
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

    /// Returns how it ended, and whether memory could not be taken back on the way.
    fn follow(
        &mut self,
        mut protocol: Protocol,
        faults: bool,
    ) -> Result<(RunEnd, bool), &'static str> {
        let (mut end, mut restore_failed) = (RunEnd::Done, false);
        while let Some((step, tentative)) = protocol.advance() {
            self.run_participants()?;
            if faults && self.random.u8(..32) == 0 {
                if self.random.u8(..2) == 0 {
                    self.perform(step, true)?;
                }
                return Ok((RunEnd::Died, restore_failed));
            }
            let fails = faults
                && match step {
                    ResizeStep::Publish(_) => false,
                    ResizeStep::Restore(_) => self.random.u8(..2) == 0,
                    _ => tentative && self.random.u8(..8) == 0,
                };
            if !self.perform(step, fails)? {
                restore_failed |= matches!(step, ResizeStep::Restore(_));
                if tentative {
                    protocol.fail();
                    end = RunEnd::Undone;
                }
            }
        }
        Ok((end, restore_failed))
    }

    fn resize(&mut self, request: Request, faults: bool) -> Result<(), &'static str> {
        if self.is_unfinished
            && self.follow(Protocol::recovery(self.layout()), faults)?.0 != RunEnd::Done
        {
            return Ok(());
        }
        let old = self.layout();
        let goal = match request {
            Request::Upfront(size) => ResizeGoal::upfront(size),
            Request::OnDemand(size) => ResizeGoal::on_demand(old, size),
            Request::BackAhead => ResizeGoal::further(old, 8),
        };
        let protocol = Protocol::new(old, goal, |size| at_rest(size).permits, self.reach);
        let (end, restore_failed) = self.follow(protocol, faults)?;
        self.is_unfinished = end == RunEnd::Died;
        let (ResizeGoal { size, backed }, may_be_fenced) = match end {
            RunEnd::Died => return Ok(()),
            RunEnd::Done => (goal, restore_failed),
            RunEnd::Undone => {
                let stays_fenced = old.allocatable < old.live && goal.backed < old.live;
                // A resizer that died may have lowered the permits for a shrink.
                let stays_gated = old.permits < at_rest(old.live).permits;
                (
                    ResizeGoal { size: old.size, backed: old.live },
                    restore_failed || stays_fenced || stays_gated,
                )
            }
        };
        let layout = self.layout();
        if layout.size != size
            || [layout.mapped, layout.live, self.allocated, self.table] != [backed; 4]
        {
            Err("the pool is not at a whole size")
        } else if layout != (Layout { size, ..at_rest(backed) }) && !may_be_fenced {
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
        requests in prop::collection::vec(request(), 2..40),
        last in 16..64_u64,
    ) {
        let mut simulation = Simulation::new(seed, reach, 32);
        for request in requests {
            prop_assert_eq!(simulation.resize(request, true), Ok(()));
        }
        prop_assert_eq!(simulation.resize(Request::OnDemand(last), false), Ok(()));
        for _ in 0..last / 8 {
            prop_assert_eq!(simulation.resize(Request::BackAhead, false), Ok(()));
        }
        prop_assert_eq!(simulation.layout(), at_rest(last));
    }
}

fn request() -> impl Strategy<Value = Request> {
    prop_oneof![
        2 => (16..64_u64).prop_map(Request::Upfront),
        1 => (16..64_u64).prop_map(Request::OnDemand),
        1 => Just(Request::BackAhead),
    ]
}

#[test]
fn an_undo_after_a_resizers_death_lowers_no_permits() {
    use Request::{OnDemand, Upfront};
    let mut simulation = Simulation::new(7_483_078_204_634_051_444, Reach::SharedLinks, 32);
    let shrinks = [16, 24, 32, 24].map(Upfront);
    for request in [Upfront(52), OnDemand(37), OnDemand(37)].into_iter().chain(shrinks) {
        assert_eq!(simulation.resize(request, true), Ok(()));
    }
    assert_eq!(simulation.resize(OnDemand(16), false), Ok(()));
}

#[test]
fn leaving_out_the_wait_of_any_barrier_is_caught() {
    // The barrier of a grow, then the two of a shrink that needs admission.
    for skipped in 0..3 {
        let caught = (1..2000_u64).any(|seed| {
            let mut simulation = Simulation::new(seed, Reach::SharedLinks, 32);
            simulation.skip_wait = Some(skipped);
            [64, 16, 16]
                .into_iter()
                .any(|size| simulation.resize(Request::Upfront(size), false).is_err())
        });
        assert!(caught, "barrier {skipped}");
    }
}

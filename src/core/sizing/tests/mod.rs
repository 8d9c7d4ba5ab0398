//! The policy in a closed loop with a model of the pool, and on a recorded trace.

mod both_caches;
mod sessions;

use std::time::Duration;

use proptest::prelude::*;

use super::headroom::Headroom;
use super::model::{IDLE, Load, MB, ModelPool, uniform};
use super::observation::{Circumstances, Observation};
use super::policy::{Policy, SizingPlan};
use super::pressure::Pressure;
use super::reason::Rule;
use super::{
    AUTOSIZE_INTERVAL as INTERVAL, AutosizeConfig, AutosizeState, Reason, Traffic, Workload,
};

fn megabytes(count: u64) -> u64 {
    count * MB
}

/// A least-recently-used pool in a cgroup.
struct World {
    policy: Policy,
    config: AutosizeConfig,
    size: u64,
    unbacked: u64,
    limit_mb: u64,
    others_mb: u64,
    surge_per_second: u64,
    pressure: Pressure,
    circumstances: Circumstances,
    resizes_fail: bool,
    pool: ModelPool,
    plan: Option<SizingPlan>,
    decisions: Vec<Reason>,
}

impl World {
    fn new(size_mb: u64) -> Self {
        let shrink_delay = Duration::from_secs(20);
        Self {
            policy: Policy::default(),
            config: AutosizeConfig::new(megabytes(16), megabytes(2048), shrink_delay),
            size: megabytes(size_mb),
            unbacked: 0,
            limit_mb: 16_384,
            others_mb: 100,
            surge_per_second: 0,
            pressure: Pressure::default(),
            circumstances: Circumstances::default(),
            resizes_fail: false,
            pool: ModelPool::new(1),
            plan: None,
            decisions: Vec::new(),
        }
    }

    fn settled(load: Load) -> Self {
        let mut world = Self::new(16);
        world.run(90.0, load);
        world
    }

    fn size_mb(&self) -> u64 {
        self.size / MB
    }

    /// Returns how many resizes were asked for.
    fn run(&mut self, seconds: f64, load: Load) -> usize {
        let before = self.decisions.len();
        for _ in 0..(seconds / INTERVAL.as_secs_f64()) as u32 {
            let (workload, is_full) = self.serve(load);
            self.observe(INTERVAL, workload, is_full);
        }
        self.decisions.len() - before
    }

    fn serve(&mut self, load: Load) -> (Workload, bool) {
        let memory = self.limit_mb.saturating_sub(self.others_mb) * MB;
        self.pool.kernel_cache = self.circumstances.prices.kernel_cache(memory, self.size);
        self.pool.serve(self.size, load)
    }

    fn state(&self) -> AutosizeState {
        self.plan.as_ref().unwrap().state
    }

    fn observe(&mut self, elapsed: Duration, workload: Workload, is_full: bool) {
        let (size, unbacked, pressure) = (self.size, self.unbacked, self.pressure);
        let headroom = Headroom::of(self.limit_mb * MB, self.others_mb * MB + size);
        let seen = Observation {
            elapsed,
            size,
            unbacked,
            workload,
            circumstances: self.circumstances,
            is_full,
            pressure,
            headroom,
            surge_per_second: self.surge_per_second,
            ..Observation::default()
        };
        let decision = self.plan.insert(self.policy.step(&self.config, &seen)).decision;
        if let Some(decision) = decision {
            assert_ne!(decision.target_bytes, size, "{}", decision.reason);
            self.decisions.push(decision.reason);
            self.size = if self.resizes_fail { size } else { decision.target_bytes };
        }
    }
}

#[test]
fn the_hit_ratio_recovers_soon_after_the_working_set_grows_fourfold() {
    let mut world = World::settled(uniform(100));
    assert!((100..=150).contains(&world.size_mb()), "{}", world.size);
    assert!(world.run(15.0, uniform(400)) <= 5, "{:?}", world.decisions);
    assert!(world.pool.miss_ratio < 0.02, "{}", world.pool.miss_ratio);
    assert!((400..=600).contains(&world.size_mb()), "{}", world.size);
}

#[test]
fn memory_goes_back_after_the_delay_and_not_before() {
    for (load, expected_mb) in [(uniform(100), 100..=150), (IDLE, 16..=16)] {
        let mut world = World::settled(uniform(400));
        assert_eq!(world.run(19.5, load), 0);
        world.run(10.0, load);
        assert!(expected_mb.contains(&world.size_mb()), "{}", world.size);
        assert_eq!(world.run(60.0, load), 0);
    }
}

#[test]
fn a_steady_load_causes_no_resize() {
    for (per_second, table_mb, skew) in
        [(20_000, 200, 1), (20_000, 300, 5), (5_000, 200, 20), (2_000, 60, 1), (100, 20, 1)]
    {
        let load = Load { per_second, table_mb, skew };
        let mut world = World::settled(load);
        // A long tail takes minutes to fill the pool.
        world.run(if skew > 10 { 480.0 } else { 240.0 }, load);
        assert_eq!(world.run(300.0, load), 0, "{load:?}: {:?}", world.decisions);
        assert!(world.pool.miss_ratio < 0.01, "{load:?}");
    }
}

#[test]
fn a_load_that_alternates_quickly_keeps_the_larger_size() {
    for lull in [uniform(20), IDLE] {
        let mut world = World::settled(uniform(200));
        let resizes: usize =
            (0..15).map(|_| world.run(10.0, lull) + world.run(10.0, uniform(200))).sum();
        assert_eq!(resizes, 0, "{:?}", world.decisions);
    }
}

#[test]
fn misses_that_no_allowed_size_would_avoid_cause_no_growth() {
    let mut world = World::new(16);
    for _ in 0..100 {
        let reuses = vec![(4096 * MB, 5000)];
        let traffic =
            Traffic { sampling: 32, references: 10_000, reads: 10_000, first_uses: 5000, reuses };
        world.observe(INTERVAL, traffic.into(), true);
    }
    assert_eq!(world.decisions, []);
}

#[test]
fn a_lowered_limit_is_met_in_one_step_and_a_raised_one_is_used() {
    let mut world = World::settled(uniform(400));
    world.limit_mb = 300;
    assert_eq!(world.run(0.5, uniform(400)), 1);
    assert!(matches!(world.decisions.last(), Some(Reason(Rule::NearLimit(_)))));
    assert!((150..=170).contains(&world.size_mb()), "{}", world.size);
    assert_eq!(world.run(120.0, uniform(400)), 0);
    world.limit_mb = 4096;
    world.run(10.0, uniform(400));
    assert!(world.size_mb() >= 400, "{}", world.size);
}

fn stalls(millis: u64, file_cache_mb: u64, swap_ins: u64) -> Pressure {
    let stalled = Duration::from_millis(millis);
    Pressure { stalled, swap_ins, file_cache_bytes: megabytes(file_cache_mb) }
}

#[test]
fn swapping_shrinks_the_pool_once_in_each_window_and_it_grows_back() {
    let mut world = World::settled(uniform(200));
    world.pressure = stalls(20, 0, 50_000);
    assert_eq!(world.run(10.0, uniform(200)), 0);
    world.pressure = stalls(250, 0, 50_000);
    assert_eq!(world.run(8.0, uniform(200)), 4);
    assert!(world.size_mb() < 180, "{}", world.size);
    assert_eq!(world.state(), AutosizeState::ShortOfMemory);
    world.pressure = Pressure::default();
    world.run(10.0, uniform(200));
    assert!(world.size_mb() >= 200, "{}", world.size);
}

#[test]
fn a_shrink_for_stalls_gives_up_memory_that_the_pool_has() {
    let mut world = World::new(800);
    (world.unbacked, world.pressure) = (640 * MB, stalls(250, 0, 50_000));
    assert_eq!((world.run(0.5, IDLE), world.size_mb()), (1, 140));

    let mut world = World::new(800);
    (world.unbacked, world.config.shrink_delay) = (640 * MB, Duration::from_secs(3600));
    world.run(20.0, uniform(160));
    world.pressure = stalls(250, 50, 0);
    assert_eq!(world.run(10.0, uniform(160)), 0, "all that it has is in use");
}

#[test]
fn stalls_from_its_own_misses_leave_the_pool_at_the_largest_size_that_fits() {
    let mut world = World::new(16);
    (world.limit_mb, world.others_mb) = (300, 10);
    for _ in 0..240 {
        world.pressure = stalls(100, 290 - world.size_mb(), 3);
        world.run(0.5, uniform(600));
    }
    assert!((216..=230).contains(&world.size_mb()), "{}", world.size);
    assert!(world.decisions.iter().all(|reason| matches!(reason.0, Rule::Misses { .. })));

    let SizingPlan { state, wanted, .. } = world.plan.unwrap();
    assert_eq!(state, AutosizeState::WantingMore);
    assert!((600..=800).contains(&(wanted.size_bytes / MB)), "{wanted:?}");
    assert!((wanted.hit_ratio_gain - world.pool.miss_ratio).abs() < 0.03, "{wanted:?}");
}

#[test]
fn the_stalls_of_others_take_only_memory_that_saves_no_reads() {
    let mut world = World::new(400);
    world.config.shrink_delay = Duration::from_secs(3600);
    world.run(20.0, uniform(200));
    world.pressure = stalls(250, 1600, 0);
    assert_eq!(world.run(10.0, uniform(200)), 0, "the kernel has more to drop than the pool has");
    world.pressure = stalls(250, 50, 0);
    world.run(60.0, uniform(200));
    assert!((190..=230).contains(&world.size_mb()), "{}", world.size);
}

#[test]
fn stalls_with_no_file_cache_left_are_a_shortage() {
    let mut world = World::settled(uniform(400));
    world.limit_mb = (world.size_mb() + world.others_mb) * 100 / 85;
    assert_eq!(world.run(5.0, uniform(400)), 0);
    world.pressure = stalls(250, 0, 0);
    assert_eq!(world.run(20.0, uniform(400)), 1);
}

#[test]
fn a_pause_holds_the_size_until_memory_is_short() {
    let mut world = World::new(200);
    world.policy.pause();
    assert_eq!(world.run(30.0, uniform(400)) + world.run(60.0, IDLE), 0);
    assert_eq!(world.state(), AutosizeState::Paused);
    world.limit_mb = 250;
    assert_eq!((world.run(0.5, IDLE), world.state()), (1, AutosizeState::ShortOfMemory));
    assert_eq!((world.run(60.0, IDLE), world.state()), (0, AutosizeState::Paused));
    world.policy.resume();
    assert_eq!((world.run(19.0, IDLE), world.run(2.0, IDLE)), (0, 1));
}

#[test]
fn a_neighbour_that_keeps_taking_the_memory_is_not_fought() {
    let mut world = World::settled(uniform(400));
    world.limit_mb = 800;
    let mut cycle = || {
        [(2.0, 500), (18.0, 100)].map(|(seconds, others_mb)| {
            world.others_mb = others_mb;
            world.run(seconds, uniform(400))
        })
    };
    let resizes: usize = (0..30).flat_map(|_| cycle()).sum();
    assert!(resizes <= 24, "{resizes}");
}

#[test]
fn a_resize_that_fails_is_tried_less_and_less_often() {
    let mut world = World::new(16);
    world.resizes_fail = true;
    assert!((5..=8).contains(&world.run(600.0, uniform(50))));
}

/// Logged at `debug2` by a server under pgbench, which looked up 50,000 accounts (7.3MB with the
/// index), then 200,000 (29MB), 50,000 and none, for about 15 s each.
#[test]
fn a_recorded_trace_is_followed_up_and_down() {
    let mut world = World::new(4);
    world.config.min = world.size;
    world.config.shrink_delay = Duration::from_secs(8);
    let mut sizes_mb = Vec::new();
    for phase in include_str!("pgbench.trace").split("\n\n") {
        for line in phase.lines() {
            let (mut traffic, mut elapsed) = (Traffic::default(), Duration::ZERO);
            for (name, value) in line.split(' ').filter_map(|word| word.split_once('=')) {
                let value = value.parse().unwrap();
                match name {
                    "ms" => elapsed = Duration::from_millis(value),
                    "sampling" => traffic.sampling = value as u32,
                    "references" => traffic.references = value,
                    "new" => traffic.first_uses = value,
                    kilobytes => {
                        traffic.reuses.push((kilobytes.parse::<u64>().unwrap() << 10, value))
                    }
                }
            }
            let is_full = traffic.reuses.iter().any(|reuse| reuse.0 > world.size);
            world.observe(elapsed, traffic.into(), is_full);
        }
        sizes_mb.push(world.size_mb());
    }
    assert!(matches!(sizes_mb[..], [8..=10, 30..=43, 8..=10, 4]), "{sizes_mb:?}");
    assert!(world.decisions.len() <= 10, "{:?}", world.decisions);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn the_pool_stays_within_its_range_and_the_limit(
        phases in prop::collection::vec((1..20_u32, 0..8000_u64, 1..300_u64, 1..6, 64..600_u64), 1..8),
    ) {
        let mut world = World::new(64);
        world.config.max = megabytes(200);
        for (seconds, per_second, table_mb, skew, limit_mb) in phases {
            world.limit_mb = limit_mb;
            for _ in 0..2 * seconds {
                world.run(0.5, Load { per_second, table_mb, skew });
                let fits = world.size_mb() + world.others_mb <= limit_mb - limit_mb / 10;
                prop_assert!(world.size_mb() == 16 || fits && (16..=200).contains(&world.size_mb()));
            }
        }
    }
}

//! The policy in a closed loop with a model of the pool, and on a recorded trace.

use std::time::Duration;

use proptest::prelude::*;

use super::policy::{AutosizeConfig, Memory, Observation, Policy};
use super::reason::Rule;
use super::{AUTOSIZE_INTERVAL as INTERVAL, LimitSource, MemoryReading, Reason, Traffic};

const MB: u64 = 1 << 20;
const SAMPLING: u64 = 32;
/// What one followed page stands for.
const SAMPLE_BYTES: u64 = SAMPLING * 8192;

fn megabytes(count: u64) -> u64 {
    count * MB
}

/// Lookups by key: each makes three references that always hit, and one to a table.
#[derive(Clone, Copy, Debug)]
struct Load {
    per_second: u64,
    table_mb: u64,
    /// 1 is uniform.
    skew: i32,
}

const IDLE: Load = Load { per_second: 0, table_mb: 1, skew: 1 };

fn uniform(table_mb: u64) -> Load {
    Load { per_second: 20_000, table_mb, skew: 1 }
}

/// A least-recently-used pool in a cgroup.
struct World {
    policy: Policy,
    config: AutosizeConfig,
    size: u64,
    limit_mb: u64,
    others_mb: u64,
    stalled: Duration,
    resizes_fail: bool,
    /// When each followed page was last used, or zero.
    last_uses: Vec<u64>,
    /// The same times in order. The pages of the last `cached` are in the pool.
    stack: Vec<u64>,
    cached: usize,
    random: u64,
    miss_ratio: f64,
    decisions: Vec<Reason>,
}

impl World {
    fn new(size_mb: u64) -> Self {
        let shrink_delay = Duration::from_secs(20);
        Self {
            policy: Policy::default(),
            config: AutosizeConfig { min: megabytes(16), max: megabytes(2048), shrink_delay },
            size: megabytes(size_mb),
            limit_mb: 16_384,
            others_mb: 100,
            stalled: Duration::ZERO,
            resizes_fail: false,
            last_uses: vec![0; (1024 * MB / SAMPLE_BYTES) as usize],
            stack: Vec::new(),
            cached: 0,
            random: 1,
            miss_ratio: 0.0,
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
            let (traffic, is_full) = self.serve(load);
            self.observe(INTERVAL, traffic, is_full);
        }
        self.decisions.len() - before
    }

    fn serve(&mut self, load: Load) -> (Traffic, bool) {
        let lookups = (load.per_second as f64 * INTERVAL.as_secs_f64()) as u64;
        let mut traffic =
            Traffic { sampling: SAMPLING as u32, references: 4 * lookups, ..Traffic::default() };
        let capacity = (self.size / SAMPLE_BYTES) as usize;
        self.cached = self.cached.min(capacity);
        let mut misses = 0;
        for _ in 0..lookups.div_ceil(SAMPLING) {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let unit = (self.random >> 11) as f64 / (1_u64 << 53) as f64;
            let page = (unit.powi(load.skew) * (load.table_mb * MB / SAMPLE_BYTES) as f64) as u64;
            let now = self.stack.last().map_or(1, |latest| latest + 1);
            let last_use = std::mem::replace(&mut self.last_uses[page as usize], now);
            let depth =
                self.stack.binary_search(&last_use).ok().map(|at| self.stack.len() - 1 - at);
            if let Some(depth) = depth {
                self.stack.remove(self.stack.len() - 1 - depth);
                // The sampler keeps four significant bits.
                let step = 1 << (depth | 8).ilog2() >> 3;
                let middle = (depth as u64 / step * 2 + 1) * step * SAMPLE_BYTES / 2;
                traffic.reuses.push((middle, SAMPLING));
            } else {
                traffic.first_uses += SAMPLING;
            }
            self.stack.push(now);
            if depth.is_none_or(|depth| depth >= self.cached) {
                misses += SAMPLING;
                self.cached += 1;
            }
        }
        self.miss_ratio = misses as f64 / traffic.references.max(1) as f64;
        (traffic, self.cached > capacity)
    }

    fn observe(&mut self, elapsed: Duration, traffic: Traffic, is_full: bool) {
        let (limit_bytes, used) = (self.limit_mb * MB, self.others_mb * MB + self.size);
        let memory = Memory::Ordinary(MemoryReading {
            limit_bytes,
            source: LimitSource::CgroupMax,
            available_bytes: limit_bytes.saturating_sub(used),
            excess_bytes: used.saturating_sub(limit_bytes),
        });
        let (size, stalled) = (self.size, self.stalled);
        let seen = Observation { elapsed, size, traffic, is_full, stalled, memory };
        let (policy, decision) = std::mem::take(&mut self.policy).step(&self.config, &seen);
        self.policy = policy;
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
    assert!(world.miss_ratio < 0.02, "{}", world.miss_ratio);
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
        world.run(120.0, load);
        assert_eq!(world.run(300.0, load), 0, "{load:?}: {:?}", world.decisions);
        assert!(world.miss_ratio < 0.01, "{load:?}");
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
        let traffic = Traffic { sampling: 32, references: 10_000, first_uses: 5000, reuses };
        world.observe(INTERVAL, traffic, true);
    }
    assert_eq!(world.decisions, []);
}

#[test]
fn a_lowered_limit_is_met_in_one_step_and_a_raised_one_is_used() {
    let mut world = World::settled(uniform(400));
    world.limit_mb = 300;
    assert_eq!(world.run(0.5, uniform(400)), 1);
    assert!(matches!(world.decisions.last(), Some(Reason(Rule::NearLimit { .. }))));
    assert!((150..=170).contains(&world.size_mb()), "{}", world.size);
    assert_eq!(world.run(120.0, uniform(400)), 0);
    world.limit_mb = 4096;
    world.run(10.0, uniform(400));
    assert!(world.size_mb() >= 400, "{}", world.size);
}

#[test]
fn stalls_shrink_the_pool_once_in_each_window_and_it_grows_back() {
    let mut world = World::settled(uniform(200));
    world.stalled = Duration::from_millis(20);
    assert_eq!(world.run(10.0, uniform(200)), 0);
    world.stalled = Duration::from_millis(250);
    assert_eq!(world.run(8.0, uniform(200)), 4);
    assert!(world.size_mb() < 180, "{}", world.size);
    world.stalled = Duration::ZERO;
    world.run(10.0, uniform(200));
    assert!(world.size_mb() >= 200, "{}", world.size);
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
            world.observe(elapsed, traffic, is_full);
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

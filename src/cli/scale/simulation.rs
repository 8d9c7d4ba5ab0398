//! The policy against a model of an API server, a kubelet and a database, a second at a time.

use std::time::Duration;

use super::policy::{
    Demand, Hindrance, LOWERING_PATIENCE, Limits, Pending, Policy, RETRY_INTERVAL, Rules, Verdict,
};

const MB: u64 = 1 << 20;
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const NONE: [u64; 0] = [];
const RULES: Rules = Rules {
    min: 256 * MB,
    max: 8192 * MB,
    delay: Duration::from_secs(MINUTE),
    hold_off: Duration::from_secs(HOUR),
};

/// Sizes are in megabytes, and times in seconds.
struct World {
    policy: Policy,
    now: u64,
    asked: u64,
    asked_at: u64,
    enforced: u64,
    pending: Option<Pending>,
    /// A raise above it is deferred.
    room: u64,
    /// A raise above it is infeasible.
    node: u64,
    /// The API server refuses a limit outside it.
    allowed: (u64, u64),
    /// The kubelet enforces no lower limit.
    in_use: u64,
    /// `None` while the database is down.
    wanted: Option<u64>,
    /// Changes what the database says.
    quirk: fn(&mut Demand),
    /// Each limit that was asked for, whether or not the API server took it.
    requests: Vec<u64>,
    hindrances: Vec<Hindrance>,
}

impl World {
    fn at(limit: u64) -> Self {
        Self {
            policy: Policy::new(RULES, Duration::ZERO, None),
            now: 0,
            asked: limit,
            asked_at: 0,
            enforced: limit,
            pending: None,
            room: u64::MAX,
            node: u64::MAX,
            allowed: (0, u64::MAX),
            in_use: 0,
            wanted: Some(limit),
            quirk: |_| (),
            requests: Vec::new(),
            hindrances: Vec::new(),
        }
    }

    /// Returns the requests made meanwhile.
    fn want(&mut self, wanted: u64, seconds: u64) -> Vec<u64> {
        self.wanted = Some(wanted);
        self.run(seconds)
    }

    fn run(&mut self, seconds: u64) -> Vec<u64> {
        let earlier = self.requests.len();
        for _ in 0..seconds {
            self.now += 1;
            self.play_the_kubelet();
            self.look();
        }
        self.requests[earlier..].to_vec()
    }

    /// For 2 s the conditions are those of the last resize, and for 25 s its figure of the use is old.
    fn play_the_kubelet(&mut self) {
        let waited = self.now - self.asked_at;
        if waited < 3 {
            return;
        }
        self.pending = match self.asked {
            asked if asked > self.node => Some(Pending::Infeasible),
            asked if asked > self.room.max(self.enforced) => Some(Pending::Deferred),
            _ => None,
        };
        let has_room = self.asked > self.enforced || waited > 25 && self.asked > self.in_use;
        if self.pending.is_none() && has_room {
            self.enforced = self.asked;
        }
    }

    fn look(&mut self) {
        let (asked, enforced, pending) = (self.asked * MB, self.enforced * MB, self.pending);
        let limit = asked.min(enforced);
        let mut demand = self.wanted.map(|wanted| wanted * MB).map(|wanted| Demand {
            wanted,
            pool: wanted.min(limit) / 4 * 3,
            limit,
            can_give: true,
        });
        demand.iter_mut().for_each(self.quirk);
        let now = Duration::from_secs(self.now);
        match self.policy.decide(now, Limits { asked, enforced: Some(enforced), pending }, demand) {
            Verdict::Stay => {}
            Verdict::Hindered(hindrance) => self.hindrances.push(hindrance),
            Verdict::Resize(to, _) => {
                assert_ne!(to, asked);
                self.requests.push(to / MB);
                if (self.allowed.0..=self.allowed.1).contains(&(to / MB)) {
                    self.set(to / MB);
                } else {
                    self.policy.refused(now, asked, to);
                }
            }
        }
    }

    fn set(&mut self, limit: u64) {
        (self.asked, self.asked_at) = (limit, self.now);
    }
}

#[test]
fn it_raises_at_the_first_look_and_lowers_after_the_delay() {
    let mut world = World::at(512);
    assert_eq!(world.want(2045, 1), [2048]);
    assert_eq!(world.run(HOUR), NONE);
    assert_eq!(world.want(500, MINUTE), NONE);
    assert_eq!(world.run(1), [504]);
    assert_eq!((world.run(HOUR), world.enforced), (vec![], 504));
    assert_eq!(world.hindrances, []);
}

#[test]
fn a_load_that_wavers_or_pauses_causes_no_resize() {
    let (mut world, mut random) = (World::at(1000), fastrand::Rng::with_seed(1));
    for _ in 0..1000 {
        world.want(random.u64(900..=1024), random.u64(1..=2 * MINUTE));
        world.want(1000, 1);
        world.want(300, random.u64(..MINUTE));
        world.want(1000, 1);
    }
    assert_eq!(world.requests, NONE);
}

#[test]
fn it_lowers_to_the_most_that_was_wanted_during_the_delay() {
    let mut world = World::at(4096);
    world.want(512, 20);
    world.want(2048, 1);
    assert_eq!(world.want(512, 5 * MINUTE), [2048, 512]);
}

#[test]
fn it_keeps_between_the_minimum_and_the_maximum() {
    let mut world = World::at(255);
    world.wanted = None;
    assert_eq!(world.run(10), [256]);
    assert_eq!(world.want(100_000, 2), [8192]);
    assert_eq!(world.hindrances, [Hindrance::WantsMoreThanMaximum(100_000 * MB)]);
    assert_eq!(world.want(1, HOUR), [256]);
    assert_eq!(World::at(8200).want(100_000, HOUR), [8192]);
}

#[test]
fn it_never_asks_for_less_than_the_pool_holds() {
    let mut world = World::at(4096);
    world.quirk = |demand| demand.pool = 2048 * MB;
    assert_eq!(world.want(512, HOUR), [2056]);
    world.quirk = |_| ();
    assert_eq!(world.run(1), [512]);
}

#[test]
fn the_delay_begins_again_after_a_shortage_a_restart_or_a_gap() {
    let interruptions: [fn(&mut World); 3] = [
        |world| world.quirk = |demand| demand.can_give = false,
        |world| world.wanted = None,
        |world| world.now += MINUTE,
    ];
    for interrupt in interruptions {
        let mut world = World::at(4096);
        world.want(512, 50);
        interrupt(&mut world);
        world.run(1);
        world.quirk = |_| ();
        assert_eq!(world.want(512, MINUTE - 1), NONE);
        assert_eq!(world.run(2), [512]);
    }
}

#[test]
fn it_does_not_lower_for_a_database_outside_the_container() {
    let mut world = World::at(4096);
    world.quirk = |demand| demand.limit = 65_536 * MB;
    assert_eq!(world.want(512, HOUR), NONE);
    assert_eq!(world.hindrances.pop(), Some(Hindrance::OutsideContainer(65_536 * MB)));
}

#[test]
fn a_lowering_is_taken_back_if_the_load_returns_or_the_kubelet_never_enforces_it() {
    let mut world = World::at(4096);
    world.in_use = 1000;
    assert_eq!(world.want(512, MINUTE + 5), [512]);
    assert_eq!(world.want(4096, 1), [4096]);
    assert_eq!(world.want(512, MINUTE + LOWERING_PATIENCE.as_secs()), [512]);
    assert_eq!(world.run(LOWERING_PATIENCE.as_secs()), [4096]);
    world.in_use = 0;
    assert_eq!((world.run(HOUR), world.enforced), (vec![512], 512));
}

#[test]
fn a_lowering_is_taken_back_sooner_if_the_database_has_no_limit_file() {
    let mut world = World::at(4096);
    world.in_use = 4000;
    world.quirk = |demand| demand.limit = 4096 * MB;
    assert_eq!(world.want(512, 4 * MINUTE), [512, 4096]);
}

#[test]
fn a_raise_that_does_not_fit_gets_a_part_now_and_the_rest_when_it_fits() {
    let obstacles: [fn(&mut World, u64); 3] = [
        |world, most| world.room = most,
        |world, most| world.node = most,
        |world, most| world.allowed.1 = most,
    ];
    for set_obstacle in obstacles {
        let mut world = World::at(1024);
        set_obstacle(&mut world, 2000);
        assert_eq!(world.want(4096, 2 * MINUTE), [4096, 2560, 1792]);
        assert_eq!(world.enforced, 1792);
        assert!(world.run(HOUR).len() < 80 && world.enforced > 1900, "{:?}", world.requests);
        set_obstacle(&mut world, u64::MAX);
        world.run(RETRY_INTERVAL.as_secs() + 5);
        assert_eq!(world.enforced, 4096);
    }
}

#[test]
fn only_a_deferred_raise_is_left_in_the_spec() {
    let (mut full, mut small) = (World::at(1024), World::at(1024));
    (full.room, small.node) = (1024, 1024);
    assert_eq!(full.want(1280, 4 * MINUTE), [1280, 1152, 1088]);
    assert_eq!(small.want(1280, 4 * MINUTE), [1280, 1152, 1088, 1024]);
}

#[test]
fn a_refused_lowering_is_not_asked_for_again_at_once() {
    let mut world = World::at(4096);
    world.allowed.0 = 4096;
    assert_eq!(world.want(512, MINUTE + RETRY_INTERVAL.as_secs()), [512]);
    assert_eq!(world.run(1), [512]);
}

#[test]
fn it_leaves_someone_elses_limit_alone_also_across_its_own_restart() {
    for (theirs, restarts) in [(512, false), (6000, false), (512, true)] {
        let mut world = World::at(1024);
        world.want(2048, 10);
        world.set(theirs);
        assert_eq!(world.run(HOUR / 2), NONE);
        if restarts {
            let [now, age] = [world.now, HOUR / 2].map(Duration::from_secs);
            world.policy = Policy::new(RULES, now, Some(age));
        }
        assert_eq!(world.run(HOUR / 2 - 1), NONE);
        assert_eq!(world.run(2 * MINUTE), [2048]);
        assert_eq!(world.hindrances, vec![Hindrance::ChangedByOther; 1 + usize::from(restarts)]);
    }
}

/// Safety under faults, and then liveness once they stop.
#[test]
fn after_any_faults_the_limit_comes_to_fit_the_load() {
    for seed in 0..200 {
        let (mut world, mut random) = (World::at(1024), fastrand::Rng::with_seed(seed));
        for _ in 0..40 {
            let size = random.u64(100..10_000);
            match random.u8(..8) {
                0 => world.room = size,
                1 => world.node = size.max(world.enforced),
                2 => world.allowed.1 = size.max(world.enforced).max(world.asked),
                3 => world.in_use = size,
                4 => world.wanted = None,
                5 => world.policy = Policy::new(RULES, Duration::from_secs(world.now), None),
                _ => world.wanted = Some(size),
            }
            world.run(random.u64(..5 * MINUTE));
        }
        assert!(world.requests.iter().all(|limit| (256..=8192).contains(limit)), "seed {seed}");
        assert!(!world.hindrances.contains(&Hindrance::ChangedByOther), "seed {seed}");

        (world.room, world.node, world.allowed.1, world.in_use) = (u64::MAX, u64::MAX, u64::MAX, 0);
        let wanted = random.u64(256..8192);
        world.want(wanted, HOUR / 2);
        let fits = wanted * 96 / 100..=wanted * 10 / 9 + 16;
        assert!(fits.contains(&world.enforced), "seed {seed}: {} for {wanted}", world.enforced);
        assert_eq!(world.run(HOUR), NONE, "seed {seed}");
    }
}

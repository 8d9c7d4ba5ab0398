//! A server's pool, with the kernel's cache behind it or with direct I/O, against pools of fixed size.

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use super::World;
use crate::sizing::demand::Demand;
use crate::sizing::memory_advice::Adviser;
use crate::sizing::model::{IDLE, Io, Load, MB, uniform};
use crate::sizing::peaks::LoadProfile;
use crate::sizing::prices::{Prices, ReadTimes};
use crate::sizing::reason::Rule;
use crate::sizing::{AUTOSIZE_INTERVAL, AutosizeState, Reason, Traffic, Workload};

const LIMIT_MB: u64 = 500;

impl World {
    /// With the default settings.
    pub(super) fn server(uses_direct_io: bool) -> Self {
        let mut world = Self::new(124);
        (world.limit_mb, world.others_mb) = (LIMIT_MB, 20);
        world.circumstances.prices = Prices::new(ReadTimes::default(), uses_direct_io);
        world.config.max_percent = if uses_direct_io { 100 } else { 25 };
        world.config.shrink_delay = Duration::from_secs(300);
        world
    }

    fn wanted_limit_mb(&self) -> u64 {
        self.plan.as_ref().unwrap().wanted_limit.unwrap() / MB
    }

    /// What comes of a load once the caches have settled, with the size left as it is.
    fn measure(&mut self, load: Load) -> Io {
        for looks in [60, 40] {
            self.pool.io = Io::default();
            (0..looks).for_each(|_| _ = self.serve(load));
        }
        self.pool.io
    }
}

fn micros_per_lookup(Io { lookups, copies, disk_reads, disk_writes }: Io) -> f64 {
    25.0 + (6 * copies + 200 * (disk_reads + disk_writes)) as f64 / lookups as f64
}

fn twelve_cases() -> impl Iterator<Item = (Load, bool)> {
    let shapes = |table_mb| {
        [(1, false), (4, false), (1, true)]
            .map(|(skew, updates)| (Load { skew, ..uniform(table_mb) }, updates))
    };
    [5, 9, 15, 40].into_iter().flat_map(move |tenths| shapes(LIMIT_MB * tenths / 10))
}

#[test]
fn it_costs_about_what_the_best_safe_size_does_and_then_stays_put() {
    for (load, is_updating) in twelve_cases() {
        let start = |size| {
            let mut world = World::server(false);
            (world.size, world.pool.is_updating) = (size, is_updating);
            world
        };
        let fixed =
            |percent: u64| micros_per_lookup(start(LIMIT_MB * MB * percent / 100).measure(load));
        let ([small, tenth, quarter], mut world) = ([3, 10, 25].map(fixed), start(16 * MB));
        world.run(60.0, load);
        let later = world.run(120.0, load);
        let own = micros_per_lookup(world.measure(load));
        let case = format!("{load:?}, {is_updating}: {own:.0} µs in {}MB", world.size_mb());
        println!("{case}; fixed {small:.0}, {tenth:.0} and {quarter:.0}; {later} later resizes");
        assert!(own <= 1.15 * small.min(tenth).min(quarter) && quarter >= 0.95 * own, "{case}");
        assert_eq!(later, 0, "{case}: {:?}", world.decisions);
        if (load.table_mb, load.skew, is_updating) == (450, 1, false) {
            assert!(quarter >= 2.0 * own, "{case}");
            assert!(matches!(world.decisions.last(), Some(Reason(Rule::KernelCache { .. }))));
        }
    }
}

#[test]
fn the_pool_takes_at_most_a_quarter_unless_there_is_no_other_cache() {
    let mut world = World::server(false);
    world.run(30.0, uniform(250));
    assert_eq!((world.size_mb(), world.state()), (124, AutosizeState::Steady));
    world.limit_mb = 400;
    assert_eq!((world.run(0.5, uniform(250)), world.size_mb()), (1, 100));

    let mut world = World::server(true);
    world.run(30.0, uniform(450));
    assert_eq!((world.size_mb(), world.state()), (380, AutosizeState::WantingMore));
    assert_eq!(world.run(300.0, Load { skew: 4, ..uniform(450) }), 0);
}

#[test]
fn the_pool_takes_back_what_the_kernels_cache_no_longer_needs() {
    let mut world = World::server(false);
    world.run(30.0, uniform(450));
    assert!(world.size_mb() <= 20);
    world.run(90.0, uniform(80));
    assert!(world.size_mb() >= 80, "{}", world.size_mb());
}

#[test]
fn a_trickle_after_a_heavy_load_is_not_worth_a_grow() {
    let mut world = World::server(false);
    (world.size, world.config.max) = (32 * MB, 32 * MB);
    world.run(10.0, uniform(250));
    let trickle = Load { per_second: 2, ..uniform(250) };
    let mut look = |load| {
        let (mut workload, _) = world.serve(load);
        workload.traffic.reuses.iter_mut().for_each(|reuse| reuse.1 = 1);
        world.observe(AUTOSIZE_INTERVAL, workload, true);
        world.config.max = 1024 * MB;
    };
    (0..2).for_each(|_| look(IDLE));
    (0..200).for_each(|_| look(trickle));
    assert_eq!(world.decisions, []);
}

#[test]
fn a_scan_that_keeps_coming_back_gets_the_pool_that_keeps_it() {
    let mut world = World::server(false);
    (world.limit_mb, world.config.max) = (16_384, 4096 * MB);
    for _ in 0..1000 {
        let traffic = Traffic { sampling: 16, references: 66_000, ..Traffic::default() };
        let mut workload = Workload { ring_scans: vec![(2084 * MB, 66_000)], ..traffic.into() };
        workload.ring_reuses.extend((world.size_mb() < 2084).then_some((521 * MB, 66_000)));
        world.observe(AUTOSIZE_INTERVAL, workload, false);
    }
    assert!(world.decisions.len() == 1 && (2084..3000).contains(&world.size_mb()));
}

#[test]
fn the_wanted_limit_rises_at_once_falls_after_the_delay_and_is_enough() {
    for uses_direct_io in [false, true] {
        let mut world = World::server(uses_direct_io);
        world.run(30.0, uniform(200));
        let low = world.wanted_limit_mb();
        assert!((240..=400).contains(&low), "{low}");
        world.run(20.0, uniform(800));
        let high = world.wanted_limit_mb();
        assert!((900..=1450).contains(&high), "{high}");

        world.limit_mb = high;
        world.run(290.0, uniform(800));
        assert_eq!((world.wanted_limit_mb(), world.state()), (high, AutosizeState::Steady));
        let io = world.measure(uniform(800));
        assert!(io.disk_reads * 200 < io.lookups, "{} of {}", io.disk_reads, io.lookups);
        world.run(280.0, uniform(200));
        assert_eq!(world.wanted_limit_mb(), high);
        world.run(90.0, uniform(200));
        assert!(world.wanted_limit_mb() <= low + low / 4, "{}", world.wanted_limit_mb());

        world.circumstances.weeks_other_bytes = 2000 * MB;
        world.run(0.5, IDLE);
        assert!(world.wanted_limit_mb() > 2400);
    }
}

#[test]
fn a_limit_that_follows_three_seconds_late_stays_ahead_of_a_growing_working_set() {
    let lookups = |table_mb| Load { per_second: 2000, ..uniform(table_mb) };
    let mut world = World::server(false);
    (world.size, world.config.shrink_delay) = (16 * MB, Duration::from_secs(10));
    let mut limits = VecDeque::from([250; 6]);
    let mut live = |seconds, load| {
        world.pool.io = Io::default();
        let mut highest = 0;
        for _ in 0..2 * seconds {
            world.limit_mb = limits.pop_front().unwrap();
            world.run(0.5, load);
            limits.push_back(world.wanted_limit_mb().max(250));
            highest = highest.max(world.limit_mb);
        }
        (world.pool.io.disk_reads / 4, highest, world.limit_mb)
    };
    live(120, lookups(200));
    let (read_mb, highest, _) = live(400, lookups(800));
    assert!((590..=660).contains(&read_mb) && highest <= 1300, "{read_mb} under {highest}");
    // A tenth of the smaller set has yet to come round again when the limit falls.
    let (read_mb, _, limit) = live(100, lookups(200));
    assert!(read_mb <= 40 && limit <= 400, "{read_mb} under {limit}");
}

#[test]
fn advice_foretells_the_reads_from_the_disk_under_another_limit() {
    for load in [uniform(750), Load { skew: 4, ..uniform(2000) }] {
        let mut world = World::server(false);
        world.run(120.0, load);
        let mut demand = Demand::default();
        (0..20).for_each(|_| demand.add(&Demand::of(&world.serve(load).0, AUTOSIZE_INTERVAL), 1.0));
        let profile = LoadProfile::new(UNIX_EPOCH, 0.5, demand.per_second());
        for limit_mb in [250, 500, 1000] {
            let (config, prices) = (&world.config, world.circumstances.prices);
            let advice =
                Adviser { config, prices, other_bytes: 20 * MB }.at_best(&profile, limit_mb * MB);
            (world.limit_mb, world.size) = (limit_mb, advice.pool_bytes);
            let io = world.measure(load);
            let measured = io.disk_reads as f64 / io.lookups as f64;
            let foretold = advice.misses.disk_reads / load.per_second as f64;
            assert!(
                (foretold - measured).abs() < 0.01_f64.max(0.2 * measured),
                "{foretold} for {measured}"
            );
        }
    }
}

//! A group of 100 real autosizers in one real directory. Only their caches are simulated: each replays
//! a curve that was recorded from a server, scaled to a size and a rate of its own, with sampling noise.

use std::cell::Cell;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use elasticbuf::sizing::{
    AUTOSIZE_INTERVAL, AutosizeConfig, Autosizer, Cache, GroupConfig, Traffic,
};

use super::{ACCOUNTS, Group, Lookups, PEAK_MB, skewed, uniform};
use crate::figures::Figures;
use crate::instance::Kind;
use crate::{Options, Result};

const MEMBERS: usize = 100;
const SAMPLING: u32 = 32;
/// Autosize chooses multiples of this.
const GRAIN: u64 = 2 << 20;
const MIN: u64 = 2 * GRAIN;

/// Sizes in bytes, each with a number that falls to zero.
type Points = Vec<(f64, f64)>;

/// The miss ratios that a larger size would avoid, under five kinds of load. The last has a cliff.
fn record_curves(options: &Options) -> Result<Vec<Points>> {
    let lookups = |account| Lookups { account, per_second: None };
    let two_tiers =
        format!("random(1, case when random(1, 10) > 2 then {ACCOUNTS} / 8 else {ACCOUNTS} end)");
    // Each of the 8 clients goes round its own eighth of the pages, in an order that is not a scan's.
    let part = ACCOUNTS / 8;
    let cyclic =
        format!("1 + :client_id * {part} + (:step * 769 % 2003) * 62\n\\set step :step + 1");
    let mut group = Group::new(options, &[Kind::Elasticbuf])?;
    let loads = [
        uniform(ACCOUNTS, None),
        skewed(2, None),
        skewed(8, None),
        lookups(two_tiers),
        lookups(cyclic),
    ];
    let record = |load| {
        group.restart(Some(PEAK_MB), false)?;
        group.run(&[load], options.seconds.div_ceil(2))?;
        let [sizes, ratios] = ["size_bytes", "miss_ratio"].map(|column| {
            let rows = format!("FROM pg_buffer_advice WHERE size_bytes <= {}", 2 * (PEAK_MB << 20));
            group.sessions[0].numbers(&format!("SELECT {column} {rows} ORDER BY size_bytes"))
        });
        let ratios = ratios?;
        let floor = ratios[ratios.len() - 1];
        Ok(sizes?.into_iter().zip(ratios.into_iter().map(|ratio| ratio - floor)).collect())
    };
    loads.into_iter().map(record).collect()
}

struct Replay {
    /// In reads a second.
    curve: Points,
    references_per_second: f64,
    size: Cell<u64>,
    evictions: Cell<u64>,
    random: Cell<u64>,
    taken_at: Cell<Instant>,
}

impl Replay {
    fn reads_at(&self, size: u64) -> f64 {
        let size = size as f64;
        let pair = self.curve.windows(2).find(|pair| size <= pair[1].0);
        pair.map_or(0.0, |pair| {
            let ((left, high), (right, low)) = (pair[0], pair[1]);
            high + (low - high) * (size - left).max(0.0) / (right - left)
        })
    }

    /// How many sampled references there are, if `mean` are expected: a Poisson draw.
    fn draw(&self, mean: f64) -> u64 {
        let mut time = 0.0;
        let arrivals = (0..).take_while(|_| {
            time -= next_unit(&self.random).ln();
            time < mean
        });
        arrivals.count() as u64
    }
}

/// From 0 to 1, without either.
fn next_unit(state: &Cell<u64>) -> f64 {
    state.update(|state| state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    ((state.get() >> 12) as f64 + 0.5) / (1_u64 << 52) as f64
}

impl Cache for &Replay {
    fn size_bytes(&self) -> u64 {
        self.size.get()
    }

    fn evictions(&self) -> u64 {
        self.evictions.get()
    }

    fn take_traffic(&mut self) -> Traffic {
        let seconds = self.taken_at.replace(Instant::now()).elapsed().as_secs_f64();
        let reuses = self.curve.windows(2).map(|pair| {
            let samples = self.draw((pair[0].1 - pair[1].1) * seconds / f64::from(SAMPLING));
            (pair[0].0.midpoint(pair[1].0) as u64, samples * u64::from(SAMPLING))
        });
        let mut traffic = Traffic::default();
        traffic.sampling = SAMPLING;
        traffic.references = (self.references_per_second * seconds) as u64;
        traffic.reads = (self.reads_at(self.size.get()) * seconds) as u64;
        traffic.reuses = reuses.filter(|&(_, count)| count > 0).collect();
        self.evictions.update(|count| count + traffic.reads);
        traffic
    }
}

/// Of any division in whole grains, by dynamic programming.
fn fewest_reads(members: &[Replay], budget: u64) -> f64 {
    let grains = (budget / GRAIN) as usize;
    let with_member = |fewest: Vec<f64>, member: &Replay| {
        let sizes = MIN / GRAIN..=member.curve[member.curve.len() - 1].0 as u64 / GRAIN;
        let options: Vec<_> = sizes.map(|it| (it as usize, member.reads_at(it * GRAIN))).collect();
        let within = |grains: usize| {
            let fitting = options.iter().filter(|option| option.0 <= grains);
            fitting.map(|(size, reads)| fewest[grains - size] + reads).fold(f64::INFINITY, f64::min)
        };
        (0..=grains).map(within).collect()
    };
    members.iter().fold(vec![0.0; grains + 1], with_member)[grains]
}

/// Each round has other members. They start at equal shares of a budget that is 45% of their peaks.
pub fn hundred(options: &Options) -> Result<()> {
    let (curves, mut figures) = (record_curves(options)?, Figures::default());
    let random = Cell::new(1);
    for _ in 0..options.rounds {
        let scales = [(); MEMBERS].map(|()| 0.25 + 0.75 * next_unit(&random));
        let budget = (0.45 * f64::from(PEAK_MB << 20) * scales.iter().sum::<f64>()) as u64;
        let member = |(scale, curve): (&f64, &Points)| {
            let rate = 2000.0 * 100_f64.powf(next_unit(&random));
            Replay {
                curve: curve.iter().map(|(size, ratio)| (size * scale, ratio * rate)).collect(),
                references_per_second: rate,
                size: Cell::new(budget / MEMBERS as u64 / GRAIN * GRAIN),
                evictions: Cell::new(0),
                random: Cell::new(random.get().rotate_left(32)),
                taken_at: Cell::new(Instant::now()),
            }
        };
        let members: Vec<_> = scales.iter().zip(curves.iter().cycle()).map(member).collect();
        let best = fewest_reads(&members, budget);
        let excess = || {
            let reads: f64 = members.iter().map(|member| member.reads_at(member.size.get())).sum();
            100.0 * (reads / best - 1.0)
        };
        figures.add("equal shares: misses beyond the best division's, %", excess());
        let mut millis = live(options, &members, budget)?;
        figures.add("group: misses beyond the best division's, %", excess());
        millis.sort_by(f64::total_cmp);
        figures
            .add("a decision, with its reading and writing: median, ms", millis[millis.len() / 2]);
        figures.add("a decision: p99, ms", millis[millis.len() * 99 / 100]);
    }
    Ok(())
}

/// For three throughput rounds. Returns the milliseconds that each step took.
fn live(options: &Options, members: &[Replay], budget: u64) -> Result<Vec<f64>> {
    let (root, mut autosizers) = (options.scratch()?, Vec::new());
    for (number, member) in members.iter().enumerate() {
        let mut config = AutosizeConfig::new(MIN, budget, Duration::from_secs(3600));
        let (directory, name) = (root.path().join("group"), number.to_string());
        fs::create_dir(config.data_directory.insert(root.path().join(&name)))?;
        config.group = Some(GroupConfig { directory, budget_bytes: Some(budget), name });
        autosizers.push((Autosizer::new(member, &config), config));
    }
    let mut millis = Vec::new();
    for _ in 0..6 * options.seconds {
        let due = Instant::now() + AUTOSIZE_INTERVAL;
        for ((autosizer, config), member) in autosizers.iter_mut().zip(members) {
            let started = Instant::now();
            let decision = autosizer.step(config);
            millis.push(started.elapsed().as_secs_f64() * 1e3);
            if let Some(decision) = decision {
                member.size.set(decision.target_bytes);
                autosizer.resized();
            }
            if members.iter().map(|member| member.size.get()).sum::<u64>() > budget {
                return Err("the group has passed its budget".into());
            }
        }
        sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(millis)
}

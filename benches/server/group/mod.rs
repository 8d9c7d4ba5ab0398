//! Servers that share a budget.
//!
//! Each has 150MB of accounts with their index, so its peak is a pool of 160MB.

mod chart;
pub mod simulated;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::figures::Figures;
use crate::instance::{Instance, Kind, Session};
use crate::pgbench::Script;
use crate::{Options, Result, extension};

const SCALE: u32 = 10;
const ACCOUNTS: u32 = SCALE * 100_000;
const PEAK_MB: u32 = 160;
/// 45% of three peaks.
const BUDGET_MB: u32 = 3 * PEAK_MB * 45 / 100;
/// The memory has followed the load once the busy member has this much.
const FOLLOWED_MB: f64 = 140.0;
const TICK: Duration = Duration::from_millis(500);

/// Lookups of the account that a pgbench expression gives.
#[derive(Clone)]
struct Lookups {
    account: String,
    /// `None` is as fast as 8 clients can.
    per_second: Option<u32>,
}

fn uniform(accounts: u32, per_second: Option<u32>) -> Lookups {
    Lookups { account: format!("random(1, {accounts})"), per_second }
}

fn skewed(power: u32, per_second: Option<u32>) -> Lookups {
    let account = format!("1 + int(pow(random(0, 999999) / 1000000.0, {power}) * {ACCOUNTS})");
    Lookups { account, per_second }
}

impl Lookups {
    /// Returns the transactions a second. The error is text, so that it can leave a thread.
    fn run(&self, server: &Instance, seconds: u32) -> std::result::Result<f64, String> {
        let select = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid;";
        fs::write(
            server.root().join("custom.sql"),
            format!("\\set aid {}\n{select}\n", self.account),
        )
        .map_err(|error| error.to_string())?;
        let rate = self.per_second.map(|rate| rate.to_string());
        let mut arguments = vec!["-M", "prepared", "-D", "step=0"];
        arguments.extend(rate.iter().flat_map(|rate| ["-c", "1", "-j", "1", "-R", rate]));
        server
            .throughput_over(seconds, Script::Custom, &arguments)
            .map_err(|error| error.to_string())
    }
}

/// One member at one moment.
#[derive(Clone, Copy)]
struct MemberSample {
    size_mb: f64,
    transactions: f64,
}

struct Group<'a> {
    servers: Vec<Instance<'a>>,
    sessions: Vec<Session>,
    directory: TempDir,
    timeline: Vec<(Instant, Vec<MemberSample>)>,
}

impl<'a> Group<'a> {
    fn new(options: &'a Options, kinds: &[Kind]) -> Result<Self> {
        let directory = options.scratch()?;
        // PostgreSQL may run as another user.
        fs::set_permissions(directory.path(), Permissions::from_mode(0o1777))?;
        let server = |&kind| {
            let server = Instance::new(options, kind, &[])?;
            server.initialise(SCALE).map(|_| server)
        };
        let servers = kinds.iter().map(server).collect::<Result<_>>()?;
        Ok(Self { servers, sessions: Vec::new(), directory, timeline: Vec::new() })
    }

    /// As one group, or else each at a fixed size. Only elasticbuf can have the latter.
    fn restart(&mut self, fixed_mb: Option<u32>, direct_io: bool) -> Result<()> {
        self.sessions.clear();
        self.timeline.clear();
        self.servers.iter_mut().try_for_each(Instance::stop)?;
        let shared = match fixed_mb {
            Some(size) => vec![format!("shared_buffers={size}MB")],
            None => vec![
                "shared_buffers=32MB".to_owned(),
                "autosize=on".to_owned(),
                "autosize_min=16MB".to_owned(),
                "autosize_shrink_delay=1h".to_owned(),
                format!("autosize_group={}", self.directory.path().display()),
                format!("autosize_group_memory={BUDGET_MB}MB"),
            ],
        };
        for server in &mut self.servers {
            let is_extension = server.kind == Kind::PostgreSQL;
            let prefix = if is_extension { "elasticbuf." } else { "" };
            let mut settings: Vec<_> = shared.iter().map(|it| format!("{prefix}{it}")).collect();
            if is_extension {
                let own = "shared_preload_libraries=pg_elasticbuf shared_buffers=512MB \
                           huge_pages=off max_connections=20";
                settings.extend(own.split_whitespace().map(str::to_owned));
            } else {
                settings.push(format!("direct_io={direct_io}"));
            }
            server.start(&settings.iter().map(String::as_str).collect::<Vec<_>>())?;
            let mut session = server.connect()?;
            if is_extension {
                session.run("CREATE EXTENSION IF NOT EXISTS pg_elasticbuf")?;
            }
            self.sessions.push(session);
        }
        Ok(())
    }

    /// Runs a load on each member, and adds to the timeline. Returns their transactions a second.
    fn run(&mut self, loads: &[Lookups], seconds: u32) -> Result<f64> {
        thread::scope(|scope| {
            let loads: Vec<_> = (self.servers.iter().zip(loads))
                .map(|(server, load)| scope.spawn(move || load.run(server, seconds)))
                .collect();
            let mut due = Instant::now();
            while !loads.iter().all(|load| load.is_finished()) {
                if Instant::now() >= due {
                    due += TICK;
                    let samples = self.sessions.iter_mut().map(sample).collect::<Result<_>>()?;
                    self.timeline.push((Instant::now(), samples));
                }
                sleep(TICK / 25);
            }
            loads.into_iter().map(|load| Ok(load.join().expect("a load does not panic")?)).sum()
        })
    }

    /// `busy` gets one load and the others another. Also returns the seconds until the memory followed.
    fn peak(
        &mut self,
        busy: usize,
        [high, low]: &[Lookups; 2],
        seconds: u32,
    ) -> Result<(f64, f64)> {
        let mut loads = vec![low.clone(); self.servers.len()];
        loads[busy] = high.clone();
        let started = Instant::now();
        let per_second = self.run(&loads, seconds)?;
        let mut since = self.timeline.iter().filter(|(at, _)| *at >= started);
        let followed = since.find(|(_, samples)| samples[busy].size_mb >= FOLLOWED_MB);
        Ok((per_second, followed.map_or(f64::INFINITY, |(at, _)| (*at - started).as_secs_f64())))
    }

    fn resizes(&mut self) -> Result<f64> {
        let count = "SELECT count(*) FROM pg_resize_history WHERE cause = 'autosize'";
        self.sessions.iter_mut().map(|session| session.number(count)).sum()
    }

    fn largest_sum_mb(&self) -> f64 {
        let sum = |samples: &[MemberSample]| samples.iter().map(|sample| sample.size_mb).sum();
        self.timeline.iter().map(|(_, samples)| sum(samples)).fold(0.0, f64::max)
    }
}

fn sample(session: &mut Session) -> Result<MemberSample> {
    let size_mb = session.number("SELECT size / 1048576.0 FROM pg_stat_autosize")?;
    Ok(MemberSample { size_mb, transactions: session.count("xact_commit")? })
}

/// The member that loses the load keeps a tenth of it, on all its accounts, so it still wants its memory.
pub fn follow(options: &Options) -> Result<()> {
    let other = if extension::is_installed(options)? { Kind::PostgreSQL } else { Kind::Elasticbuf };
    let (mut group, mut figures) =
        (Group::new(options, &[Kind::Elasticbuf, other])?, Figures::default());
    let loads = [uniform(ACCOUNTS, Some(4000)), uniform(ACCOUNTS, Some(400))];
    group.restart(None, false)?;
    for turn in 0..2 + 2 * options.rounds {
        let (_, seconds) = group.peak(turn % 2, &loads, 2 * options.seconds)?;
        let which = if turn < 2 { "a load that is new" } else { "a load that returns" };
        let (from, to) = (group.servers[1 - turn % 2].kind, group.servers[turn % 2].kind);
        figures.add(format!("{which}, {from:?} to {to:?}: followed, s"), seconds);
    }
    figures.add(format!("largest sum, of {BUDGET_MB}MB"), group.largest_sum_mb());
    Ok(())
}

/// A peak lasts five throughput rounds. Under fixed equal shares nothing changes within one, so there
/// it lasts one round.
pub fn peaks(options: &Options) -> Result<()> {
    let (mut group, mut figures) =
        (Group::new(options, &[Kind::Elasticbuf; 3])?, Figures::default());
    let loads = [uniform(ACCOUNTS, None), uniform(ACCOUNTS / 20, Some(200))];
    for _ in 0..options.rounds {
        let mut rates = Vec::new();
        for (name, fixed_mb, length) in [
            ("each has all of the budget", Some(BUDGET_MB), 5),
            ("group", None, 5),
            ("equal shares", Some(BUDGET_MB / 3), 1),
        ] {
            group.restart(fixed_mb, true)?;
            // The turn before: a fixed pool is warm, and the group's memory is with the last member.
            for busy in 0..3 {
                group.peak(busy, &loads, options.seconds.div_ceil(2))?;
            }
            group.timeline.clear();
            let mut rate = 0.0;
            for busy in 0..3 {
                let (per_second, seconds) = group.peak(busy, &loads, length * options.seconds)?;
                rate += per_second / 3.0;
                if fixed_mb.is_none() {
                    figures.add("group: the memory has followed, s", seconds);
                }
            }
            figures.add(format!("{name}: transactions/s"), rate);
            rates.push(rate);
            if fixed_mb.is_none() {
                figures
                    .add(format!("group: largest sum, of {BUDGET_MB}MB"), group.largest_sum_mb());
                if let Some(path) = &options.chart {
                    fs::write(path, chart::draw(&group.timeline, rates[0]))?;
                }
            }
        }
        figures.add("group, % of each having all", 100.0 * rates[1] / rates[0]);
        figures.add("group, % of equal shares", 100.0 * rates[1] / rates[2]);
    }
    Ok(())
}

/// Together the members want twice the budget, and two of them have equal claims on it.
pub fn steady(options: &Options) -> Result<()> {
    let (mut group, mut figures) =
        (Group::new(options, &[Kind::Elasticbuf; 3])?, Figures::default());
    let loads =
        [uniform(ACCOUNTS, Some(1000)), uniform(ACCOUNTS, Some(1000)), skewed(5, Some(1000))];
    group.restart(None, false)?;
    group.run(&loads, 9 * options.seconds)?;
    let (settling, seconds) = (group.resizes()?, 30 * options.minutes);
    group.run(&loads, seconds)?;
    figures.add("resizes while settling", settling);
    figures.add(format!("resizes in the next {seconds} s"), group.resizes()? - settling);
    for (member, session) in group.sessions.iter_mut().enumerate() {
        figures.add(format!("size of member {}, MB", member + 1), sample(session)?.size_mb);
    }
    Ok(())
}

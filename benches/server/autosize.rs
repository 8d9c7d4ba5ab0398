//! How good the advice is, and how well autosize follows the load and the memory limit.
//!
//! Every server has a cgroup of plain files, so the machine's own has no say.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, Session, wait_for};
use crate::pgbench::{Load, Script, now};
use crate::{Options, Result};

/// About 300MB with the index.
const SCALE: u32 = 20;
const ACCOUNTS: u32 = SCALE * 100_000;
const SECOND: Duration = Duration::from_secs(1);

struct Subject<'a> {
    server: Instance<'a>,
    session: Session,
    cgroup: TempDir,
    common: Vec<String>,
}

impl<'a> Subject<'a> {
    fn new(options: &'a Options, direct_io: bool) -> Result<Self> {
        let cgroup = options.scratch()?;
        fs::write(cgroup.path().join("memory.current"), "0")?;
        let common = vec![
            format!("cgroup_directory={}", cgroup.path().display()),
            format!("direct_io={direct_io}"),
            "autoprewarm=off".to_owned(),
        ];
        let settings: Vec<_> = common.iter().map(String::as_str).collect();
        let server = Instance::new(options, Kind::Elasticbuf, &settings)?;
        server.initialise(SCALE)?;
        Ok(Self { session: server.connect()?, server, cgroup, common })
    }

    /// With an empty pool that remembers no traffic.
    fn restart(&mut self, settings: &[&str]) -> Result<()> {
        self.server.stop()?;
        let common = self.common.iter().map(String::as_str);
        self.server.start(&common.chain(settings.iter().copied()).collect::<Vec<_>>())?;
        self.session = self.server.connect()?;
        Ok(())
    }

    /// Lookups of the account that a pgbench expression gives.
    fn look_up(&self, account: &str, arguments: &[&str]) -> Result<Load> {
        let script = format!(
            "\\set aid {account}\nSELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n"
        );
        fs::write(self.server.root().join("custom.sql"), script)?;
        self.server.background(Script::Custom, &[&["-M", "prepared"], arguments].concat())
    }

    fn uniform(&self, accounts: u32) -> Result<Load> {
        self.look_up(&format!("random(1, {accounts})"), &[])
    }

    /// In percent, over the time to come.
    fn miss_ratio(&mut self, time: Duration) -> Result<f64> {
        let before = [self.session.count("blks_read")?, self.session.count("blks_hit")?];
        sleep(time);
        let reads = self.session.count("blks_read")? - before[0];
        Ok(100.0 * reads / (reads + self.session.count("blks_hit")? - before[1]))
    }

    fn size_mb(&mut self) -> Result<f64> {
        self.session.number("SELECT current_nbuffers / 128.0 FROM pg_get_buffer_resize_status()")
    }

    fn resizes(&mut self) -> Result<f64> {
        self.session.number("SELECT count(*) FROM pg_resize_history WHERE cause = 'autosize'")
    }

    fn set_limit(&self, limit: &str) -> Result<()> {
        let draft = self.cgroup.path().join("draft");
        fs::write(&draft, limit)?;
        Ok(fs::rename(draft, self.cgroup.path().join("memory.high"))?)
    }
}

fn skewed() -> String {
    format!("1 + int(pow(random(0, 999999) / 1000000.0, 5) * {ACCOUNTS})")
}

pub fn advice(options: &Options) -> Result<()> {
    let (mut subject, mut figures) = (Subject::new(options, false)?, Figures::default());
    let round = SECOND * options.seconds;
    // Each client's window of half the accounts moves on with each transaction.
    let shifting =
        format!("1 + (:step + random(1, {})) % {ACCOUNTS}\n\\set step :step + 4", ACCOUNTS / 2);
    for (name, account) in [
        ("uniform", format!("random(1, {ACCOUNTS})")),
        ("skewed", skewed()),
        ("shifting", shifting),
    ] {
        subject.restart(&["shared_buffers=96MB"])?;
        let load = subject.look_up(&account, &["-D", "step=0"])?;
        sleep(2 * round);
        let sizes_mb = [96, 16, 48, 192, 384];
        let advised = sizes_mb.map(|size| {
            let query = "SELECT 100 * miss_ratio FROM pg_buffer_advice WHERE size_bytes =";
            subject.session.number(&format!("{query} {}", size << 20))
        });
        for (size, advised) in sizes_mb.into_iter().zip(advised) {
            subject.session.resize(&format!("{size}MB"))?;
            sleep(if size > 96 { round } else { round / 5 });
            figures.add(format!("{name}, {size}MB: advised at 96MB, %"), advised?);
            figures.add(format!("{name}, {size}MB: measured, %"), subject.miss_ratio(round / 5)?);
        }
        load.finish()?;
    }
    Ok(())
}

/// The best possible miss ratio is zero, since the pool may grow beyond the data.
pub fn fourfold(options: &Options) -> Result<()> {
    let (mut subject, mut figures) = (Subject::new(options, true)?, Figures::default());
    for _ in 0..options.rounds {
        subject.restart(&["shared_buffers=32MB", "autosize=on"])?;
        let load = subject.uniform(ACCOUNTS / 4)?;
        wait_for("few misses", || Ok((subject.miss_ratio(SECOND)? < 0.2).then_some(())))?;
        figures.add("size before, MB", subject.size_mb()?);
        load.finish()?;

        let (resizes, started) = (subject.resizes()?, Instant::now());
        let load = subject.uniform(ACCOUNTS)?;
        wait_for("few misses", || Ok((subject.miss_ratio(SECOND / 2)? < 2.0).then_some(())))?;
        figures
            .add("until within 2 points of the best hit ratio, s", started.elapsed().as_secs_f64());
        sleep(3 * SECOND);
        figures.add("size after, MB", subject.size_mb()?);
        figures.add("resizes", subject.resizes()? - resizes);
        load.finish()?;
    }
    Ok(())
}

pub fn lowered_limit(options: &Options) -> Result<()> {
    let (mut subject, mut figures) = (Subject::new(options, false)?, Figures::default());
    for round in 0..options.rounds {
        subject.restart(&["shared_buffers=384MB", "autosize=on"])?;
        let load = subject.uniform(ACCOUNTS)?;
        // The rounds meet autosize at different points between two of its looks.
        sleep(5 * SECOND + SECOND.mul_f64(0.5 * round as f64 / options.rounds as f64));
        subject.set_limit(&(200 << 20).to_string())?;
        let started = Instant::now();
        let active = "SELECT active_nbuffers / 128 FROM pg_get_buffer_resize_status()";
        wait_for("a shrink", || Ok((subject.session.number(active)? < 384.0).then_some(())))?;
        figures.add(
            "384MB, limit lowered to 200MB: shrink begun, ms",
            started.elapsed().as_secs_f64() * 1e3,
        );
        wait_for("the memory", || {
            Ok((megabytes(subject.session.resident_bytes()?) < 200.0).then_some(()))
        })?;
        figures.add("memory under the limit, ms", started.elapsed().as_secs_f64() * 1e3);

        // The memory goes back before the size falls.
        wait_for("the shrink to end", || Ok((subject.size_mb()? < 200.0).then_some(())))?;
        subject.set_limit("max")?;
        let started = Instant::now();
        wait_for("a grow", || Ok((subject.size_mb()? >= 290.0).then_some(())))?;
        figures.add("limit lifted: working set fits again, s", started.elapsed().as_secs_f64());
        load.finish()?;
    }
    Ok(())
}

/// The delay is short, which gives noise more chances than the default would.
pub fn steady(options: &Options) -> Result<()> {
    let (mut subject, mut figures) = (Subject::new(options, false)?, Figures::default());
    let round = SECOND * options.seconds;
    for (name, account) in [("uniform", format!("random(1, {ACCOUNTS})")), ("skewed", skewed())] {
        let delay = format!("autosize_shrink_delay={}s", options.seconds);
        subject.restart(&["shared_buffers=32MB", "autosize=on", &delay])?;
        let load = subject.look_up(&account, &[])?;
        sleep(3 * round);
        let (settling, length) = (subject.resizes()?, 30 * options.minutes * SECOND);
        sleep(length);
        figures.add(format!("{name}: resizes while settling"), settling);
        figures
            .add(format!("{name}: resizes in the next {length:?}"), subject.resizes()? - settling);
        figures.add(format!("{name}: size, MB"), subject.size_mb()?);
        load.finish()?;
    }
    Ok(())
}

/// The parts of a day: hours, the percentage of the accounts in use, and the clients. Clients run
/// flat out, so every miss costs transactions.
const DAY: [(u32, u32, &str); 6] =
    [(7, 5, "1"), (2, 40, "4"), (8, 100, "8"), (2, 40, "4"), (3, 20, "2"), (2, 5, "1")];

/// The transactions done and the MB-seconds held.
fn live_a_day(subject: &mut Subject<'_>, hour: Duration) -> Result<(f64, f64)> {
    let (mut transactions, mut memory) = (0.0, 0.0);
    for (hours, percent, clients) in DAY {
        let account = format!("random(1, {})", ACCOUNTS / 100 * percent);
        let (load, start) = (subject.look_up(&account, &["-c", clients])?, now());
        let (length, mut at) = (hour * hours, start);
        while at - start < length.as_micros() as u64 {
            sleep(SECOND / 10);
            let before = std::mem::replace(&mut at, now());
            memory += megabytes(subject.session.resident_bytes()?) * (at - before) as f64 / 1e6;
        }
        let window = start..at;
        transactions += load.finish()?.within(&[window]).per_second * length.as_secs_f64();
    }
    Ok((transactions, memory))
}

/// An hour lasts as long as a throughput round, and so does the shrink delay.
pub fn day(options: &Options) -> Result<()> {
    let (mut subject, mut figures) = (Subject::new(options, true)?, Figures::default());
    let delay = format!("autosize_shrink_delay={}s", options.seconds);
    for _ in 0..options.rounds {
        let mut large = None;
        for (name, settings) in [
            ("fixed 384MB", &["shared_buffers=384MB"][..]),
            ("autosize", &["shared_buffers=32MB", "autosize=on", "autosize_max=384MB", &delay]),
            ("fixed 32MB", &["shared_buffers=32MB"]),
        ] {
            subject.restart(settings)?;
            let (transactions, memory) = live_a_day(&mut subject, SECOND * options.seconds)?;
            let (all_transactions, all_memory) = *large.get_or_insert((transactions, memory));
            figures.add(format!("{name}: transactions"), transactions);
            figures.add(format!("{name}: MB-seconds"), memory);
            figures.add(
                format!("{name}: transactions, % of the large pool's"),
                100.0 * transactions / all_transactions,
            );
            figures
                .add(format!("{name}: memory, % of the large pool's"), 100.0 * memory / all_memory);
            figures.add(format!("{name}: pages read"), subject.session.count("blks_read")?);
            figures.add(format!("{name}: resizes"), subject.resizes()?);
        }
    }
    Ok(())
}

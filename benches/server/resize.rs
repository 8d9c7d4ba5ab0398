//! What a resize takes, and what it costs the clients.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, Session};
use crate::pgbench::{Script, Summary, now};
use crate::{Options, Result, bare};

pub const WINDOW: Duration = Duration::from_secs(3);

/// A virtual machine may hand freed memory to its host within a few seconds, and is then slow to get
/// it back. Waiting this long before each of two timings has both meet memory in the same state.
const SETTLE: Duration = Duration::from_secs(8);

/// No checkpoint may clean the pages that a round has just dirtied.
const SETTINGS: [&str; 4] =
    ["shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h", "max_connections=1100"];

fn loaded(options: &Options, scale: u32) -> Result<(Instance<'_>, Session)> {
    let server = Instance::new(options, Kind::Elasticbuf, &SETTINGS)?;
    server.initialise(scale)?;
    let session = server.connect()?;
    Ok((server, session))
}

pub fn prewarm(session: &mut Session) -> Result<()> {
    session.run("SELECT pg_prewarm('pgbench_accounts_pkey'), pg_prewarm('pgbench_accounts')")
}

/// Empties the pool and loads it in order, so that the hot pages lie at its far end.
fn refill(session: &mut Session, size: &str) -> Result<()> {
    session.resize("1MB")?;
    session.resize(size)?;
    prewarm(session)
}

/// The window that begins with `work`, and lasts three seconds or until that is done.
pub fn window(work: impl FnOnce() -> Result<f64>) -> Result<(Range<u64>, f64)> {
    let start = now();
    let result = work()?;
    sleep(WINDOW.saturating_sub(Duration::from_micros(now() - start)));
    Ok((start..now(), result))
}

pub fn quiet_window() -> Result<Range<u64>> {
    Ok(window(|| Ok(0.0))?.0)
}

pub fn full_shrink(options: &Options) -> Result<()> {
    let (server, mut session) = loaded(options, 100)?;
    let hot_pages = session.number("SELECT (pg_relation_size('pgbench_accounts') + pg_relation_size('pgbench_accounts_pkey')) / 81920")?;
    let mut figures = Figures::default();
    for (name, dirty_above) in
        [("clean", None), ("hot pages dirty", Some(9_000_000)), ("every page dirty", Some(0))]
    {
        for _ in 0..options.rounds {
            session.run("CHECKPOINT")?;
            refill(&mut session, "2GB")?;
            if let Some(aid) = dirty_above {
                // At least one row of every page.
                session.run(&format!("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid > {aid} AND aid % 50 = 0"))?;
                session.run("VACUUM pgbench_accounts")?;
            }
            let load = server.background(Script::Hot, &[])?;
            // Long enough for the load to have come to every hot page.
            sleep(2 * WINDOW);
            let reads = session.count("blks_read")?;
            let shrink = session.resize("512MB")?;
            sleep(WINDOW);
            figures.add(format!("{name}: shrink from 2GB to 512MB, ms"), shrink);
            figures.add(
                format!("{name}: hot pages read again, %"),
                100.0 * (session.count("blks_read")? - reads) / hot_pages,
            );

            let written = 8192.0
                * session.number(
                    "SELECT pages_written FROM pg_resize_history ORDER BY id DESC LIMIT 1",
                )?;
            figures.add(format!("{name}: written, MB"), megabytes(written));
            if dirty_above == Some(0) {
                session.run("CHECKPOINT")?;
                let (write, overwrite) =
                    bare::write_and_overwrite(server.root(), written as usize)?;
                figures.add(format!("{name}: shrink over writing a new file"), shrink / write);
                figures.add(format!("{name}: shrink over a plain overwrite"), shrink / overwrite);
            } else if dirty_above.is_none() {
                figures.add("held beyond 512MB, MB", megabytes(session.resident_bytes()?) - 512.0);
                sleep(SETTLE);
                let bare = bare::grow(1536 << 20, &options.huge_pages)?;
                sleep(SETTLE);
                let grow = session.resize("2GB")?;
                figures.add("grow from 512MB to 2GB, ms", grow);
                figures.add("grow over the bare system calls", grow / bare);
            }
            load.finish()?;
        }
    }
    Ok(())
}

pub fn throughput_kept(options: &Options) -> Result<()> {
    let (server, mut session) = loaded(options, 100)?;
    let mut figures = Figures::default();
    for script in [Script::Hot, Script::TpcB] {
        let load = server.background(script, &[])?;
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            prewarm(&mut session)?;
            sleep(Duration::from_secs(1));
            let (large, (shrink, _)) = (quiet_window()?, window(|| session.resize("512MB"))?);
            let (small, (grow, _)) = (quiet_window()?, window(|| session.resize("2GB"))?);
            rounds.push(([large, small], [shrink, grow]));
        }
        let log = load.finish()?;
        for (quiet, resizing) in rounds {
            let mut add = |name: &str, value| figures.add(format!("{script:?}: {name}"), value);
            let (small, quiet) = (log.within(&quiet[1..]), log.within(&quiet));
            let first_seconds = resizing
                .each_ref()
                .map(|window| window.start..window.start + WINDOW.as_micros() as u64);
            add("quiet, tps", quiet.per_second);
            add("quiet at 512MB, tps", small.per_second);
            let share =
                |windows, of: &Summary| 100.0 * log.within(windows).per_second / of.per_second;
            add("throughput kept in the 3 s windows, %", share(&first_seconds, &quiet));
            // A shrink is soon over, and a grow gives no frame before its end.
            add("the shrink's window over quiet at 512MB, %", share(&resizing[..1], &small));
            add("the whole grow over quiet at 512MB, %", share(&resizing[1..], &small));
            let resizing = log.within(&resizing);
            add("longest gap when quiet, ms", quiet.gap_ms);
            add("longest gap when resizing, ms", resizing.gap_ms);
            add("p99 over the quiet p99", resizing.p99_ms / quiet.p99_ms);
        }
    }
    Ok(())
}

pub fn idle_sessions(options: &Options) -> Result<()> {
    let (server, mut session) = loaded(options, 100)?;
    let mut shrink_and_grow = || -> Result<f64> {
        refill(&mut session, "2GB")?;
        sleep(SETTLE);
        Ok(session.resize("512MB")? + session.resize("2GB")?)
    };
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        let alone = shrink_and_grow()?;
        let open = |number: u32| -> Result<Session> {
            let mut idle = server.connect()?;
            let begin = if number.is_multiple_of(4) { "BEGIN;" } else { "" };
            idle.run(&format!(
                "{begin} SELECT abalance FROM pgbench_accounts WHERE aid = {}",
                number * 9973 + 1
            ))?;
            Ok(idle)
        };
        let _idle = (0..1000).map(open).collect::<Result<Vec<_>>>()?;
        figures.add("shrink and grow with no other session, ms", alone);
        figures.add("with 1,000 idle sessions, over that", shrink_and_grow()? / alone);
    }
    Ok(())
}

/// Needs 17 GB of memory and as much disk.
pub fn large_shrink(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for (scale, from, to, gigabytes) in [(100, "2GB", "512MB", 1.5), (1000, "16GB", "1GB", 15.0)] {
        let (server, mut session) = loaded(options, scale)?;
        for _ in 0..options.rounds {
            refill(&mut session, from)?;
            let load = server.background(Script::Hot, &[])?;
            sleep(WINDOW);
            let (quiet, (shrinking, milliseconds)) =
                (quiet_window()?, window(|| session.resize(to))?);
            let log = load.finish()?;
            figures.add(format!("{from} to {to}: ms per GB given back"), milliseconds / gigabytes);
            figures.add(
                format!("{from} to {to}: longest gap when quiet, ms"),
                log.within(&[quiet]).gap_ms,
            );
            figures.add(
                format!("{from} to {to}: longest gap when shrinking, ms"),
                log.within(&[shrinking]).gap_ms,
            );
        }
    }
    Ok(())
}

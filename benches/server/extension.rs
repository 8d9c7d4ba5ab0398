//! `pg_elasticbuf`, beside the same PostgreSQL without it.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, Session, output_of};
use crate::pgbench::{Script, Summary, now};
use crate::processes::field;
use crate::resize::{WINDOW, prewarm, quiet_window, window};
use crate::{Options, Result};

/// No checkpoint may clean the pages that a round has just dirtied.
const SETTINGS: [&str; 3] = ["huge_pages=off", "max_wal_size=16GB", "checkpoint_timeout=1h"];

/// PostgreSQL sends each backend's counts about once a second.
const STATISTICS_DELAY: Duration = Duration::from_secs(2);

pub fn is_installed(options: &Options) -> Result<bool> {
    let directory = output_of(Command::new(options.program("pg_config")).arg("--pkglibdir"))?;
    Ok(fs::exists(format!("{}/pg_elasticbuf.so", directory.trim()))?)
}

/// `None` if the extension is not installed.
fn loaded(options: &Options, scale: u32) -> Result<Option<Instance<'_>>> {
    if !is_installed(options)? {
        println!("  pg_elasticbuf is not installed in this PostgreSQL");
        return Ok(None);
    }
    let server = Instance::new(options, Kind::PostgreSQL, &SETTINGS)?;
    server.initialise(scale)?;
    Ok(Some(server))
}

/// With the extension, if there is a `size` under the ceiling.
fn restart(server: &mut Instance, ceiling: &str, size: Option<&str>) -> Result<Session> {
    let mut settings = vec![format!("shared_buffers={ceiling}")];
    if let Some(size) = size {
        settings.push("shared_preload_libraries=pg_elasticbuf".to_owned());
        settings.push(format!("elasticbuf.shared_buffers={size}"));
    }
    server.stop()?;
    server.start(&settings.iter().map(String::as_str).chain(SETTINGS).collect::<Vec<_>>())?;
    let mut session = server.connect()?;
    session.run("CREATE EXTENSION IF NOT EXISTS pg_prewarm")?;
    if size.is_some() {
        session.run("CREATE EXTENSION IF NOT EXISTS pg_elasticbuf")?;
    }
    Ok(session)
}

pub fn shrink(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 100)? else { return Ok(()) };
    let mut figures = Figures::default();
    for (name, dirty_above) in
        [("clean", None), ("hot pages dirty", Some(9_000_000)), ("every page dirty", Some(0))]
    {
        for _ in 0..options.rounds {
            let mut session = restart(&mut server, "2GB", Some("2GB"))?;
            prewarm(&mut session)?;
            if let Some(aid) = dirty_above {
                // A lock on at least one row of every page.
                session.run(&format!(
                    "SELECT count(*) FROM (SELECT FROM pgbench_accounts
                     WHERE aid > {aid} AND aid % 50 = 0 FOR UPDATE) AS locked"
                ))?;
            }
            let hot_pages = session.number("SELECT (pg_relation_size('pgbench_accounts') + pg_relation_size('pgbench_accounts_pkey')) / 81920")?;
            let load = server.background(Script::Hot, &[])?;
            sleep(WINDOW + STATISTICS_DELAY);
            let reads = session.count("blks_read")?;
            figures.add(format!("{name}: shrink from 2GB to 512MB, ms"), session.resize("512MB")?);
            sleep(WINDOW);
            let read_again = session.count("blks_read")? - reads;
            figures.add(format!("{name}: hot pages read again, %"), 100.0 * read_again / hot_pages);
            drop(load);
            let written = session.number("SELECT pages_written * 8192 FROM pg_resize_history")?;
            figures.add(format!("{name}: written, MB"), megabytes(written));
            let held = megabytes(session.resident_bytes()?);
            figures.add(format!("{name}: held beyond 512MB, MB"), held - 512.0);
        }
    }
    Ok(())
}

pub fn grow(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 10)? else { return Ok(()) };
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        let mut session = restart(&mut server, "8704MB", Some("512MB"))?;
        let fixed = session.number("SELECT size FROM pg_shmem_segments WHERE name = 'fixed'")?;
        figures.add("shared memory beside a ceiling of 8.5GB, MB", megabytes(fixed));
        let _load = server.background(Script::Hot, &[])?;
        sleep(Duration::from_secs(1));
        figures.add("grow by 8GB, ms", session.resize("8704MB")?);
    }
    Ok(())
}

pub fn throughput_kept(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 100)? else { return Ok(()) };
    let (mut session, mut figures) =
        (restart(&mut server, "2GB", Some("2GB"))?, Figures::default());
    for script in [Script::Hot, Script::TpcB] {
        let (load, mut rounds) = (server.background(script, &[])?, Vec::new());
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
            let (quiet, resizing) = (log.within(&quiet), log.within(&resizing));
            add("quiet, tps", quiet.per_second);
            add("throughput kept, %", 100.0 * resizing.per_second / quiet.per_second);
            add("longest gap when quiet, ms", quiet.gap_ms);
            add("longest gap when resizing, ms", resizing.gap_ms);
            add("p99 over the quiet p99", resizing.p99_ms / quiet.p99_ms);
        }
    }
    Ok(())
}

/// One round of select-only load, after a second in which the clients connect and a small pool fills.
fn select_only(server: &Instance) -> Result<Summary> {
    let load = server.background(Script::SelectOnly, &[])?;
    sleep(Duration::from_secs(1));
    let start = now();
    sleep(Duration::from_secs(server.options.seconds.into()));
    let measured = start..now();
    Ok(load.finish()?.within(&[measured]))
}

pub fn under_a_ceiling(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 30)? else { return Ok(()) };
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        prewarm(&mut restart(&mut server, "128MB", None)?)?;
        let plain = select_only(&server)?;
        figures.add("PostgreSQL at 128MB: tps", plain.per_second);
        figures.add("PostgreSQL at 128MB: p99.99, ms", plain.p9999_ms);
        for ceiling in ["1GB", "8GB"] {
            prewarm(&mut restart(&mut server, ceiling, Some("128MB"))?)?;
            let (under, name) =
                (select_only(&server)?, format!("128MB under {ceiling}, over that"));
            figures.add(format!("{name}: throughput"), under.per_second / plain.per_second);
            figures.add(format!("{name}: p99.99"), under.p9999_ms / plain.p9999_ms);
        }
    }
    Ok(())
}

pub fn at_the_ceiling(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 30)? else { return Ok(()) };
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        prewarm(&mut restart(&mut server, "1GB", None)?)?;
        let plain = select_only(&server)?;
        let mut session = restart(&mut server, "1GB", Some("1GB"))?;
        prewarm(&mut session)?;
        let resizer = session
            .number("SELECT pid FROM pg_stat_activity WHERE backend_type = 'elasticbuf resizer'")?;
        let sleeps = || {
            field(&format!("/proc/{resizer}/status"), "voluntary_ctxt_switches:")
                .ok_or("the resizer has ended")
        };
        let before = sleeps()?;
        figures.add(
            "throughput, over PostgreSQL's",
            select_only(&server)?.per_second / plain.per_second,
        );
        figures.add("the resizer's wake-ups", (sleeps()? - before) as f64);
    }
    Ok(())
}

/// The accounts are three times the pool, and under a quarter of the ceiling. Their index is the hot set.
pub fn scan(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 30)? else { return Ok(()) };
    let (mut figures, hot) = (Figures::default(), "'pgbench_accounts_pkey'");
    for (name, scan) in [
        ("SELECT", "SELECT count(filler) FROM pgbench_accounts"),
        ("COPY", "COPY pgbench_accounts TO '/dev/null'"),
    ] {
        for _ in 0..options.rounds {
            let mut session = restart(&mut server, "8GB", Some("128MB"))?;
            session.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache")?;
            let pages =
                session.number(&format!("SELECT pg_prewarm({hot}) FROM generate_series(1, 3)"))?;
            session.run(scan)?;
            let kept = session.number(&format!(
                "SELECT count(*) FROM pg_buffercache WHERE relfilenode = pg_relation_filenode({hot})"
            ))?;
            figures.add(format!("{name}: hot pages kept, %"), 100.0 * kept / pages);
        }
    }
    Ok(())
}

/// The advice is taken at 128MB, and the miss ratio then measured at that size and at four others.
pub fn advice(options: &Options) -> Result<()> {
    let Some(mut server) = loaded(options, 30)? else { return Ok(()) };
    let skewed = "\\set aid random_exponential(1, 3000000, 5)
                  SELECT abalance FROM pgbench_accounts WHERE aid = :aid;";
    fs::write(server.root().join("custom.sql"), skewed)?;
    let length = Duration::from_secs(options.seconds.into());
    let (sizes, mut figures) = (["128MB", "96MB", "192MB", "256MB", "384MB"], Figures::default());
    let loads = [("uniform", Script::SelectOnly), ("skewed", Script::Custom)];
    for (name, script) in (0..options.rounds).flat_map(|_| loads) {
        let mut session = restart(&mut server, "1GB", Some("128MB"))?;
        let _load = server.background(script, &[])?;
        sleep(4 * length);
        let advised = sizes.iter().map(|size| {
            session.number(&format!(
                "SELECT miss_ratio FROM pg_buffer_advice WHERE size_bytes = pg_size_bytes('{size}')"
            ))
        });
        for (size, advised) in sizes.iter().zip(advised.collect::<Result<Vec<_>>>()?) {
            session.resize(size)?;
            sleep(length + STATISTICS_DELAY);
            let (reads, hits) = (session.count("blks_read")?, session.count("blks_hit")?);
            sleep(length);
            let (reads, hits) =
                (session.count("blks_read")? - reads, session.count("blks_hit")? - hits);
            let measured = reads / (reads + hits);
            figures.add(format!("{name} at {size}: measured miss ratio, %"), 100.0 * measured);
            figures.add(
                format!("{name} at {size}: advised less that, points"),
                100.0 * (advised - measured),
            );
        }
    }
    Ok(())
}

//! Throughput beside PostgreSQL, in alternating rounds.

use std::time::Instant;

use crate::figures::Figures;
use crate::instance::{Instance, Kind};
use crate::pgbench::Script;
use crate::resize::prewarm;
use crate::{Options, Result};

fn compare(
    figures: &mut Figures,
    name: &str,
    [ours, theirs]: &[Instance<'_>; 2],
    measure: impl Fn(&Instance<'_>) -> Result<f64>,
) -> Result<()> {
    for _ in 0..ours.options.rounds {
        let (elasticbuf, postgres) = (measure(ours)?, measure(theirs)?);
        figures.add(format!("{name}: Elasticbuf"), elasticbuf);
        figures.add(format!("{name}: PostgreSQL"), postgres);
        figures.add(format!("{name}: ratio"), elasticbuf / postgres);
    }
    Ok(())
}

/// Scale 100, read in full by each server so that it is cached if it fits.
pub fn loaded_pair<'a>(options: &'a Options, settings: &[&str]) -> Result<[Instance<'a>; 2]> {
    let servers = Instance::pair(options, settings)?;
    for server in &servers {
        server.initialise(100)?;
    }
    warm(&servers)?;
    Ok(servers)
}

fn warm([ours, theirs]: &[Instance<'_>; 2]) -> Result<()> {
    theirs.connect()?.run("CREATE EXTENSION IF NOT EXISTS pg_prewarm")?;
    [ours, theirs].into_iter().try_for_each(|server| prewarm(&mut server.connect()?))
}

fn scripts(figures: &mut Figures, servers: &[Instance<'_>; 2], modes: &[&str]) -> Result<()> {
    for script in [Script::SelectOnly, Script::TpcB] {
        for mode in modes {
            compare(figures, &format!("{script:?}, {mode}, tps"), servers, |server| {
                server.throughput(script, &["-M", mode])
            })?;
        }
    }
    Ok(())
}

pub fn cached(options: &Options) -> Result<()> {
    let servers = Instance::pair(options, &["shared_buffers=2GB", "max_wal_size=8GB"])?;
    let mut figures = Figures::default();
    compare(&mut figures, "pgbench -i -s 100, rows/s", &servers, |server| {
        Ok(1e7 / server.initialise(100)?)
    })?;
    warm(&servers)?;
    scripts(&mut figures, &servers, &["prepared", "simple"])?;
    compare(&mut figures, "TpcB with 1% rollbacks, prepared, tps", &servers, |server| {
        server.throughput(Script::TpcBWithRollbacks, &["-M", "prepared"])
    })
}

pub fn uncached(options: &Options) -> Result<()> {
    scripts(
        &mut Figures::default(),
        &loaded_pair(options, &["shared_buffers=148MB", "max_wal_size=8GB"])?,
        &["prepared"],
    )
}

pub fn connections(options: &Options) -> Result<()> {
    let mut servers = loaded_pair(options, &["shared_buffers=2GB"])?;
    let mut figures = Figures::default();
    let connect = |server: &Instance<'_>| server.throughput(Script::OneRow, &["-C"]);
    compare(&mut figures, "connections/s", &servers, connect)?;

    // As near as a postmaster comes to having no pool mapped.
    let ours = &mut servers[0];
    for _ in 0..options.rounds {
        for (size, max) in [("2GB", "1TB"), ("128kB", "128kB")] {
            ours.stop()?;
            ours.start(&[&format!("shared_buffers={size}"), &format!("max_shared_buffers={max}")])?;
            figures.add(format!("connections/s: {size} of pool, {max} mapped"), connect(ours)?);
        }
    }
    Ok(())
}

pub fn parallel(options: &Options) -> Result<()> {
    let servers = loaded_pair(options, &["shared_buffers=2GB"])?;
    let mut figures = Figures::default();
    for server in (0..options.rounds).flat_map(|_| &servers) {
        let [alone, shared] = [0, 2].map(|workers| aggregate(server, workers));
        let (kind, alone, shared) = (server.kind, alone?, shared?);
        figures.add(format!("{kind:?}: sum of 10M rows in one process, ms"), alone);
        figures.add(format!("{kind:?}: with two workers, ms"), shared);
        figures.add(format!("{kind:?}: times faster"), alone / shared);
    }
    Ok(())
}

/// A sum over 390MB in one process: cached, and from the disk through a pool of 32MB.
pub fn scan(options: &Options) -> Result<()> {
    let (mut servers, mut figures) =
        (Instance::pair(options, &["shared_buffers=1GB"])?, Figures::default());
    servers.iter().try_for_each(|server| server.initialise(30).map(drop))?;
    warm(&servers)?;
    compare(&mut figures, "cached, ms", &servers, |server| aggregate(server, 0))?;
    for (server, direct) in servers.iter_mut().zip(["direct_io=on", "debug_io_direct=data"]) {
        server.stop()?;
        server.start(&["shared_buffers=32MB", direct])?;
    }
    compare(&mut figures, "from the disk, ms", &servers, |server| aggregate(server, 0))
}

/// In milliseconds.
fn aggregate(server: &Instance<'_>, workers: u32) -> Result<f64> {
    let mut session = server.connect()?;
    session.run(&format!("SET max_parallel_workers_per_gather = {workers}"))?;
    let started = Instant::now();
    session.run("SELECT sum(abalance), count(*) FROM pgbench_accounts")?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Each value of one setting, with the other at its default. Point selects make no dynamic segment,
/// so an aggregate is timed too.
pub fn memory_types(options: &Options) -> Result<()> {
    let mut server = Instance::new(options, Kind::Elasticbuf, &[])?;
    server.initialise(20)?;
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        for (pool, dynamic) in [
            ("memfd", "posix"),
            ("posix", "posix"),
            ("file", "posix"),
            ("memfd", "sysv"),
            ("memfd", "mmap"),
        ] {
            server.stop()?;
            server.start(&[
                "shared_buffers=512MB",
                &format!("shared_memory_type={pool}"),
                &format!("dynamic_shared_memory_type={dynamic}"),
            ])?;
            prewarm(&mut server.connect()?)?;
            for clients in ["2", "4", "6", "8", "10"] {
                let seconds = options.seconds.div_ceil(5);
                let tps = server.throughput_over(seconds, Script::SelectOnly, &["-c", clients])?;
                figures.add(format!("{pool} and {dynamic}: {clients} clients, tps"), tps);
            }
            figures.add(format!("{pool} and {dynamic}: aggregate, ms"), aggregate(&server, 2)?);
        }
    }
    Ok(())
}

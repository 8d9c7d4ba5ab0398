//! Throughput beside PostgreSQL, in alternating rounds.

use crate::figures::Figures;
use crate::instance::Instance;
use crate::pgbench::Script;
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
    [ours, theirs].into_iter().try_for_each(|server| crate::resize::prewarm(&mut server.connect()?))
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
    scripts(&mut figures, &servers, &["prepared", "simple"])
}

pub fn uncached(options: &Options) -> Result<()> {
    scripts(
        &mut Figures::default(),
        &loaded_pair(options, &["shared_buffers=148MB", "max_wal_size=8GB"])?,
        &["prepared"],
    )
}

pub fn connections(options: &Options) -> Result<()> {
    let servers = loaded_pair(options, &["shared_buffers=2GB"])?;
    compare(&mut Figures::default(), "connections/s", &servers, |server| {
        server.throughput(Script::SelectOnly, &["-C"])
    })
}

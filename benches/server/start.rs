//! Starting and restarting, and what a large maximum costs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, Session};
use crate::pgbench::Script;
use crate::resize::prewarm;
use crate::{Options, Result, processes};

pub fn start(options: &Options) -> Result<()> {
    let [mut ours, mut theirs] = Instance::pair(options, &[])?;
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        ours.stop()?;
        theirs.stop()?;
        let postgres = theirs.start(&["shared_buffers=16GB"])?;
        theirs.stop()?;
        let elasticbuf = ours.start(&["shared_buffers=16GB", "max_shared_buffers=1TB"])?;
        figures.add("Elasticbuf: exec to first answer at 16GB, ms", elasticbuf.as_secs_f64() * 1e3);
        figures.add("PostgreSQL: exec to first answer at 16GB, ms", postgres.as_secs_f64() * 1e3);
    }
    Ok(())
}

pub fn reservation(options: &Options) -> Result<()> {
    let mut server = Instance::new(options, Kind::Elasticbuf, &[])?;
    server.initialise(20)?;
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        for max in ["1GB", "1TB"] {
            server.stop()?;
            server.start(&["shared_buffers=512MB", &format!("max_shared_buffers={max}")])?;
            let mut session = server.connect()?;
            prewarm(&mut session)?;
            figures.add(
                format!("maximum {max}: select-only, tps"),
                server.throughput(Script::SelectOnly, &[])?,
            );
            let private: f64 =
                server.pids()?.into_iter().filter_map(processes::overhead_bytes).sum();
            figures.add(
                format!("maximum {max}: all memory, MB"),
                megabytes(session.resident_bytes()? + private),
            );
        }
    }
    Ok(())
}

/// The change from 2GB to 512MB under the hot load, by a resize and by a restart.
pub fn restart(options: &Options) -> Result<()> {
    let mut servers = Instance::pair(options, &["shared_buffers=2GB"])?;
    let mut figures = Figures::default();
    for server in &mut servers {
        server.initialise(100)?;
        for _ in 0..options.rounds {
            server.stop()?;
            server.start(&["shared_buffers=2GB"])?;
            let mut session = server.connect()?;
            session.run("SELECT count(*) FROM pgbench_accounts")?;
            let load = server.background(Script::Hot, &[])?;
            sleep(Duration::from_secs(4));
            let before = clients(&mut session)?;

            let (kind, started) = (server.kind, Instant::now());
            let (after, _load) = if kind == Kind::Elasticbuf {
                session.resize("512MB")?;
                (clients(&mut session)?, load)
            } else {
                server.stop()?;
                server.start(&["shared_buffers=512MB"])?;
                figures.add(
                    format!("{kind:?}: without service, ms"),
                    started.elapsed().as_secs_f64() * 1e3,
                );
                session = server.connect()?;
                (clients(&mut session)?, server.background(Script::Hot, &[])?)
            };
            figures.add(
                format!("{kind:?}: sessions dropped"),
                before.iter().filter(|pid| !after.contains(pid)).count() as f64,
            );
            wait_for_hits(&mut session, 99.9)?;
            figures.add(
                format!("{kind:?}: until 99.9% are hits again, s"),
                started.elapsed().as_secs_f64(),
            );
        }
        server.stop()?;
    }
    Ok(())
}

/// A restart under the hot load, with the kernel's cache out of the way.
pub fn warm_start(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    let prewarming = "shared_preload_libraries=pg_prewarm";
    for (kind, settings) in [
        (
            Kind::Elasticbuf,
            [["direct_io=on", "autoprewarm=off"], ["direct_io=on", "autoprewarm=on"]],
        ),
        (
            Kind::PostgreSQL,
            [
                ["debug_io_direct=data", "shared_preload_libraries="],
                ["debug_io_direct=data", prewarming],
            ],
        ),
    ] {
        let mut server = Instance::new(options, kind, &[])?;
        server.initialise(20)?;
        for (settings, name) in settings.iter().zip(["without", "with"]) {
            // The first round only makes the list.
            for round in 0..=options.rounds {
                server.stop()?;
                let started = Instant::now();
                let first_answer =
                    server.start(&[&settings[..], &["shared_buffers=256MB"]].concat())?;
                let _load = server.background(Script::Hot, &[])?;
                wait_for_hits(&mut server.connect()?, 99.0)?;
                if round > 0 {
                    let label = format!("{kind:?} {name} autoprewarm");
                    figures.add(
                        format!("{label}: first answer, ms"),
                        first_answer.as_secs_f64() * 1e3,
                    );
                    figures.add(
                        format!("{label}: until 99% are hits, s"),
                        started.elapsed().as_secs_f64(),
                    );
                }
                sleep(Duration::from_secs(1));
            }
        }
    }
    Ok(())
}

fn clients(session: &mut Session) -> Result<Vec<f64>> {
    session.numbers("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'")
}

/// PostgreSQL reports its counts about once a second, which limits the resolution.
fn wait_for_hits(session: &mut Session, percent: f64) -> Result<()> {
    let mut before = (session.count("blks_hit")?, session.count("blks_read")?);
    for _ in 0..600 {
        sleep(Duration::from_millis(100));
        let counts = (session.count("blks_hit")?, session.count("blks_read")?);
        let (hits, reads) = (counts.0 - before.0, counts.1 - before.1);
        if hits > 5000.0 && 100.0 * hits / (hits + reads) >= percent {
            return Ok(());
        }
        before = counts;
    }
    Err("the hit ratio never came back".into())
}

//! What a grow on demand takes, and what it costs a load that does not need it.

use crate::figures::Figures;
use crate::instance::{Instance, Kind};
use crate::pgbench::Script;
use crate::resize::{prewarm, quiet_window, window};
use crate::{Options, Result};

pub fn grow(options: &Options) -> Result<()> {
    let settings = ["shared_buffers=1GB", "max_wal_size=16GB", "buffer_allocation=on_demand"];
    let server = Instance::new(options, Kind::Elasticbuf, &settings)?;
    server.initialise(30)?;
    let (mut session, mut figures) = (server.connect()?, Figures::default());
    prewarm(&mut session)?;
    for script in [Script::Hot, Script::TpcB] {
        let (load, mut rounds) = (server.background(script, &[])?, Vec::new());
        for size in (0..options.rounds).flat_map(|_| ["2GB", "16GB"]) {
            let (quiet, (growing, milliseconds)) =
                (quiet_window()?, window(|| session.resize(size))?);
            figures.add(format!("{script:?}: grow from 1GB to {size}, ms"), milliseconds);
            rounds.push((quiet, growing));
            session.resize("1GB")?;
        }
        let log = load.finish()?;
        for (quiet, growing) in rounds {
            let (quiet, growing) = (log.within(&[quiet]), log.within(&[growing]));
            let kept = 100.0 * growing.per_second / quiet.per_second;
            figures.add(format!("{script:?}: throughput kept, %"), kept);
            figures
                .add(format!("{script:?}: p99 over the quiet p99"), growing.p99_ms / quiet.p99_ms);
        }
    }
    Ok(())
}

//! A load of TPC-C's shape beside PostgreSQL, in alternating rounds.

mod load;

use self::load::{INCONSISTENCIES, Scale};
use crate::figures::Figures;
use crate::instance::{Instance, output_of, wait_for};
use crate::{Options, Result};

const SCALE: Scale = Scale { warehouses: 4, items: 100_000, customers: 3000 };

pub fn compare(options: &Options) -> Result<()> {
    let servers = Instance::pair(options, &["shared_buffers=1GB", "max_wal_size=8GB"])?;
    for server in &servers {
        let mut session = server.connect()?;
        [&SCALE.schema(), "VACUUM", "CHECKPOINT"]
            .into_iter()
            .try_for_each(|sql| session.run(sql))?;
    }
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        let (ours, theirs) = (round(&servers[0])?, round(&servers[1])?);
        for (at, name) in ["tps", "pages per transaction"].into_iter().enumerate() {
            figures.add(format!("{name}: Elasticbuf"), ours[at]);
            figures.add(format!("{name}: PostgreSQL"), theirs[at]);
            figures.add(format!("{name}: ratio"), ours[at] / theirs[at]);
        }
    }
    for server in &servers {
        for query in INCONSISTENCIES {
            if server.connect()?.number(query)? != 0.0 {
                return Err(format!("{:?} is inconsistent: {query}", server.kind).into());
            }
        }
    }
    Ok(())
}

/// Transactions per second, and pages for each. The pages of attempts that failed count too.
fn round(server: &Instance<'_>) -> Result<[f64; 2]> {
    let mut session = server.connect()?;
    let before = session.count("blks_hit + blks_read")?;
    let mut pgbench = server.pgbench();
    pgbench.args(["-n", "-c", "4", "-j", "2", "-T", &server.options.seconds.to_string()]);
    let report = output_of(pgbench.args(SCALE.pgbench_options(server.root())?))?;
    // PostgreSQL's backends add their counts as they exit.
    let clients = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'";
    wait_for("pgbench's sessions to end", || Ok((session.number(clients)? == 0.0).then_some(())))?;
    let figure = |label: &str| -> Result<f64> {
        let text = report.lines().find_map(|line| line.strip_prefix(label)?.split(' ').next());
        Ok(text.ok_or_else(|| format!("pgbench printed no \"{label}\""))?.parse()?)
    };
    let pages = session.count("blks_hit + blks_read")? - before;
    Ok([figure("tps = ")?, pages / figure("number of transactions actually processed: ")?])
}

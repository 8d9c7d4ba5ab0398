//! The server under pgbench and sysbench, beside PostgreSQL, MariaDB and MySQL.
//! `docs/performance.md` gives the method of each measure.
//!
//! `cargo bench --bench server -- --postgres DIR [--mariadb DIR] [--mysql DIR] [MEASURE]...`

mod autosize;
mod bare;
mod extension;
mod figures;
mod group;
mod innodb;
mod instance;
mod on_demand;
mod pgbench;
mod processes;
mod queries;
mod resize;
mod speed;
mod start;
mod storage;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Options {
    /// What to measure; by default, everything.
    measures: Vec<Measure>,
    /// PostgreSQL's bin directory. Its pgbench drives every server, so this one is required.
    #[arg(long, env = "ELASTICBUF_BENCH_POSTGRES")]
    postgres: PathBuf,
    /// The prefix under which MariaDB is installed.
    #[arg(long, default_value = "/usr")]
    mariadb: PathBuf,
    /// The prefix under which MySQL is installed.
    #[arg(long, default_value = "/usr/local/mysql")]
    mysql: PathBuf,
    /// Where to put data directories; by default, the temporary directory.
    #[arg(long)]
    scratch: Option<PathBuf>,
    /// elasticbuf's huge_pages. `on` needs enough of them reserved.
    #[arg(long, default_value = "try")]
    huge_pages: String,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The length of a throughput round.
    #[arg(long, default_value_t = 10)]
    seconds: u32,
    /// The length of the soak, and of the two steady loads together.
    #[arg(long, default_value_t = 10)]
    minutes: u32,
    /// Where `group-peaks` writes its chart, as SVG.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn program(&self, name: &str) -> PathBuf {
        self.postgres.join(name)
    }

    fn scratch(&self) -> Result<tempfile::TempDir> {
        let parent = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        Ok(tempfile::Builder::new().prefix("elasticbuf-bench").tempdir_in(parent)?)
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Measure {
    Shrink,
    Kept,
    IdleSessions,
    LargeShrink,
    Innodb,
    InnodbOnDemand,
    OnDemand,
    WarmStart,
    Scan,
    Restart,
    Start,
    Reservation,
    Speed,
    Uncached,
    Queries,
    Connections,
    ConnectionCost,
    Idle,
    Parallel,
    MemoryTypes,
    Advice,
    Fourfold,
    LoweredLimit,
    Steady,
    Day,
    GroupFollow,
    GroupPeaks,
    GroupSteady,
    GroupSimulated,
    Soak,
    Space,
    Rollback,
    Vacuum,
    Tables,
    Columns,
    Cancel,
    ExtensionShrink,
    ExtensionGrow,
    ExtensionKept,
    ExtensionUnderCeiling,
    ExtensionAtCeiling,
    ExtensionScan,
    ExtensionAdvice,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let measures =
        if options.measures.is_empty() { Measure::value_variants() } else { &options.measures };
    for measure in measures {
        println!("\n{measure:?}: medians, with the range");
        let run = match measure {
            Measure::Shrink => resize::full_shrink,
            Measure::Kept => resize::throughput_kept,
            Measure::IdleSessions => resize::idle_sessions,
            Measure::LargeShrink => resize::large_shrink,
            Measure::Innodb => innodb::compare,
            Measure::InnodbOnDemand => innodb::compare_on_demand,
            Measure::OnDemand => on_demand::grow,
            Measure::WarmStart => start::warm_start,
            Measure::Scan => speed::scan,
            Measure::Restart => start::restart,
            Measure::Start => start::start,
            Measure::Reservation => start::reservation,
            Measure::Speed => speed::cached,
            Measure::Uncached => speed::uncached,
            Measure::Queries => queries::processor_time,
            Measure::Connections => speed::connections,
            Measure::ConnectionCost => processes::connection_cost,
            Measure::Idle => processes::idle,
            Measure::Parallel => speed::parallel,
            Measure::MemoryTypes => speed::memory_types,
            Measure::Advice => autosize::advice,
            Measure::Fourfold => autosize::fourfold,
            Measure::LoweredLimit => autosize::lowered_limit,
            Measure::Steady => autosize::steady,
            Measure::Day => autosize::day,
            Measure::GroupFollow => group::follow,
            Measure::GroupPeaks => group::peaks,
            Measure::GroupSteady => group::steady,
            Measure::GroupSimulated => group::simulated::hundred,
            Measure::Soak => processes::soak,
            Measure::Space => storage::space,
            Measure::Rollback => storage::rollback,
            Measure::Vacuum => storage::vacuum,
            Measure::Tables => storage::tables,
            Measure::Columns => storage::columns,
            Measure::Cancel => storage::cancel,
            Measure::ExtensionShrink => extension::shrink,
            Measure::ExtensionGrow => extension::grow,
            Measure::ExtensionKept => extension::throughput_kept,
            Measure::ExtensionUnderCeiling => extension::under_a_ceiling,
            Measure::ExtensionAtCeiling => extension::at_the_ceiling,
            Measure::ExtensionScan => extension::scan,
            Measure::ExtensionAdvice => extension::advice,
        };
        run(&options)?;
    }
    Ok(())
}

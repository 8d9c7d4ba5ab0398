//! `elasticbuf bench`: a pgbench-style load through a schedule of resizes.

mod chart;
mod kernel_cache;
mod load;
mod observer;
mod random;
mod report;
mod run;
mod script;
mod tables;
mod workload;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, value_parser};

pub use self::report::RunReport;
pub use self::run::{LoadSource, RunPlan, ScheduledResize, execute};
use self::script::{ScriptMix, is_variable_name};
pub use self::tables::MAX_SCALE;
#[cfg(feature = "engine")]
pub use self::tables::create as create_tables;
pub use self::workload::Workload;
use super::connect::{self, Client};
use super::resize::Size;
use super::{bad_usage, duration, interrupt, output};
use crate::error::{Error, Result, SqlState};

const DEFAULT_SCALE: u32 = 10;
/// How long a run goes on after its last resize, unless told.
const AFTERMATH: Duration = Duration::from_secs(10);
/// How long `--watch` goes on, unless it is told or interrupted.
const LONGEST_WATCH: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct BenchOptions {
    /// What the clients do
    #[arg(short, long, value_enum, default_value_t = Workload::TpcbLike)]
    workload: Workload,
    /// Run this pgbench script. Given several, each transaction is one of them, chosen by weight
    #[arg(short, long, value_name = "FILE[@WEIGHT]", conflicts_with = "workload")]
    file: Vec<String>,
    /// Set a variable for the scripts
    #[arg(short = 'D', long, value_name = "NAME=VALUE", requires = "file", value_parser = definition)]
    define: Vec<(String, String)>,
    /// Run no load, and chart other sessions' until Ctrl-C or --duration
    #[arg(long, conflicts_with_all = ["workload", "file", "define", "clients", "rate", "scale", "init"])]
    watch: bool,
    /// Sessions, each with a thread of its own
    #[arg(short, long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=10_000))]
    clients: u32,
    /// Length of the run [default: 10s past the last resize]
    #[arg(short = 'T', long, value_name = "TIME", value_parser = run_length)]
    duration: Option<Duration>,
    /// Transactions per second, over all clients [default: as many as they can]
    #[arg(short = 'R', long, value_name = "TPS", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// When to resize, and to what, as in 10s:2GB,20s:256MB
    #[arg(long, value_name = "TIME:SIZE", value_delimiter = ',', value_parser = step)]
    resize: Vec<ScheduledResize>,
    /// Size of the tables, in units of 100,000 accounts [default: as they are, or 10]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SCALE))]
    scale: Option<u32>,
    /// Drop pgbench's tables and make them again; a built-in workload makes missing ones anyway
    #[arg(short, long)]
    init: bool,
    /// Write PREFIX.json and PREFIX.svg
    #[arg(short, long, value_name = "PREFIX", default_value = "elasticbuf-bench")]
    output: PathBuf,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: BenchOptions) -> Result<()> {
    let mut schedule = options.resize;
    schedule.sort_by_key(|step| step.at);
    let last = schedule.last().map_or(Duration::ZERO, |step| step.at);
    let usual =
        if options.watch { LONGEST_WATCH } else { Duration::from_secs(last.as_secs()) + AFTERMATH };
    let duration = options.duration.unwrap_or(usual);
    if last >= duration {
        bad_usage(&format!("the run ends before the resize at {last:?}: give a longer --duration"));
    }
    let load = match options.file.as_slice() {
        _ if options.watch => LoadSource::Elsewhere,
        [] => LoadSource::BuiltIn(options.workload),
        files => LoadSource::Scripts(ScriptMix::read(files, options.define)?),
    };
    let endpoint = options.connection.endpoint();
    let files = OutputFiles::new(&options.output)?;
    let mut client = endpoint.connect_to_pool()?;

    interrupt::watch();
    let BenchOptions { clients, rate, scale, init, .. } = options;
    let scale = match (&load, scale) {
        (LoadSource::Elsewhere, _) => 0,
        (LoadSource::Scripts(_), Some(scale)) if !init => scale,
        (LoadSource::Scripts(_), None) if !init => tables::scale(&mut client)?.unwrap_or(1),
        _ => prepare_tables(&mut client, scale, init)?,
    };
    let plan = RunPlan { load, scale, clients, rate, duration, schedule };
    let report = execute(&mut client, &plan)?;
    output::result(&report)?;
    files.write(&report)?;
    report.verdict()
}

/// Makes pgbench's tables if they are missing or are to be made again, and returns their scale.
fn prepare_tables(client: &mut Client, scale: Option<u32>, init: bool) -> Result<u32> {
    let existing = if init { None } else { tables::scale(client)? };
    let scale = scale.or(existing).unwrap_or(DEFAULT_SCALE);
    match existing {
        None => tables::create(client, scale).map(|()| scale),
        Some(existing) if existing == scale => Ok(scale),
        Some(existing) => {
            let message = format!("the tables are at scale {existing}, not {scale}");
            Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Add --init to drop them and make them again, or leave out --scale."))
        }
    }
}

/// Where a run's figures and chart go.
pub struct OutputFiles {
    json: PathBuf,
    chart: PathBuf,
}

impl OutputFiles {
    /// Fails now, and not after the run, if the files cannot be written.
    pub fn new(prefix: &Path) -> Result<Self> {
        let named = prefix.extension().is_some_and(|given| given == "json" || given == "svg");
        let prefix = if named { &prefix.with_extension("") } else { prefix };
        let [json, chart] = ["json", "svg"].map(|extension| prefix.with_added_extension(extension));
        for path in [&json, &chart] {
            let probe = match File::create_new(path) {
                Ok(_) => std::fs::remove_file(path),
                Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
                Err(cause) => Err(cause),
            };
            probe.map_err(|cause| cannot_write(path, &cause))?;
        }
        Ok(Self { json, chart })
    }

    pub fn write(&self, report: &RunReport) -> Result<()> {
        let contents = [output::json(report) + "\n", chart::draw(report)];
        for ((label, path), text) in
            [("figures", &self.json), ("chart", &self.chart)].iter().zip(contents)
        {
            std::fs::write(path, text).map_err(|cause| cannot_write(path, &cause))?;
            let path = std::path::absolute(path).unwrap_or_else(|_| path.to_path_buf());
            output::result(format!("{label:<14}{}", path.display()))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path, cause: &std::io::Error) -> Error {
    Error::io(format!("write \"{}\"", path.display()), cause)
        .with_hint("Choose another place with --output.")
}

pub fn run_length(text: &str) -> Result<Duration, &'static str> {
    let length = duration(text)?;
    if length.is_zero() || length.subsec_nanos() != 0 {
        return Err("a run lasts a whole number of seconds, and at least one");
    }
    Ok(length)
}

fn step(text: &str) -> Result<ScheduledResize, String> {
    let (at, size) = text.split_once(':').ok_or("write a time and a size, as in 10s:2GB")?;
    Ok(ScheduledResize { at: duration(at)?, size: Size::parse(size)? })
}

fn definition(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| is_variable_name(name));
    let (name, value) = pair.ok_or("write a variable's name and its value, as in rows=1000")?;
    Ok((name.to_owned(), value.to_owned()))
}

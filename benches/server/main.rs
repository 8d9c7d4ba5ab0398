//! The server and the extension under pgbench and sysbench, beside PostgreSQL, MariaDB and MySQL.
//! `design/benchmarks.md` says how to run them, and `docs/performance.md` what each measures.

mod autosize;
mod extension;
mod group;
mod innodb;
mod load;
mod processes;
mod resize;
mod shortage;
mod speed;
mod start;
mod subject;

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::pg_programs;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::extension::Extension;

/// PostgreSQL and pgbench are the first in ELASTICBUF_PG_BIN, or else in PATH. Data goes in TMPDIR.
#[derive(Parser)]
struct Options {
    /// What to measure; by default, everything. `extension` stands for all of the extension's.
    #[arg(value_parser = PossibleValuesParser::new(names().chain([EXTENSION])))]
    measures: Vec<String>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of a throughput round.
    #[arg(long, default_value_t = 5)]
    seconds: u32,
    /// The prefix under which MariaDB is installed.
    #[arg(long, default_value = "/usr")]
    mariadb: PathBuf,
    /// The prefix under which MySQL is installed.
    #[arg(long, default_value = "/usr/local/mysql")]
    mysql: PathBuf,
    /// Another build of elasticbuf, to take PostgreSQL's place in speed, uncached, connections,
    /// connection-cost and idle. Nothing is recorded.
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    /// A setting for elasticbuf's server, such as huge_pages=off. Nothing is recorded.
    #[arg(short = 'c', value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Only print the figures.
    #[arg(long)]
    no_record: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

type ServerMeasure = (&'static str, fn(&Options, &mut Figures));
type ExtensionMeasure = (&'static str, fn(&Options, &mut Extension, &mut Figures));

const SERVER_MEASURES: [ServerMeasure; 18] = [
    ("shrink", resize::full_shrink),
    ("kept", resize::throughput_kept),
    ("on-demand", resize::grow_on_demand),
    ("innodb-on-demand", innodb::compare),
    ("restart", start::restart),
    ("warm-start", start::warm_start),
    ("speed", speed::cached),
    ("uncached", speed::uncached),
    ("scan", speed::scan),
    ("connections", speed::connections),
    ("connection-cost", processes::connection_cost),
    ("idle", processes::idle),
    ("advice", autosize::advice),
    ("fourfold", autosize::fourfold),
    ("shortage", shortage::measure),
    ("day", autosize::day),
    ("group-follow", group::follow),
    ("group-peaks", group::peaks),
];

const EXTENSION: &str = "extension";

/// These share one data directory.
const EXTENSION_MEASURES: [ExtensionMeasure; 6] = [
    ("extension-shrink", extension::resize::shrink),
    ("extension-shrink-cold", extension::resize::cold_shrink),
    ("extension-grow", extension::resize::grow),
    ("extension-idle", extension::resize::idle),
    ("extension-huge-pages", extension::beside_plain::huge_pages),
    ("extension-like-plain", extension::beside_plain::like_plain),
];

fn names() -> impl Iterator<Item = &'static str> {
    SERVER_MEASURES.iter().map(|it| it.0).chain(EXTENSION_MEASURES.iter().map(|it| it.0))
}

/// PostgreSQL's `bin` directory.
fn postgresql() -> PathBuf {
    pg_programs("postgres")[0].parent().unwrap().to_owned()
}

impl Options {
    /// Runs the measure, if it has been chosen.
    fn run(&self, name: &str, measure: impl FnOnce(&mut Figures)) {
        let names_it = |word: &String| word == name || word == EXTENSION && name.starts_with(word);
        if !self.measures.is_empty() && !self.measures.iter().any(names_it) {
            return;
        }
        let (mut figures, started) = (Figures::default(), Instant::now());
        measure(&mut figures);
        figures
            .report(name, !self.no_record && self.baseline.is_none() && self.settings.is_empty());
        println!("{name} took {} s", started.elapsed().as_secs());
    }
}

fn main() {
    let options = Options::parse();
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    for (name, measure) in SERVER_MEASURES {
        options.run(name, |figures| measure(&options, figures));
    }
    let mut extension = None;
    for (name, measure) in EXTENSION_MEASURES {
        options.run(name, |figures| match extension.get_or_insert_with(Extension::load) {
            Some(extension) => measure(&options, extension, figures),
            None => println!("pg_elasticbuf is not installed in {}", postgresql().display()),
        });
    }
}

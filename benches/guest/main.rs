//! Autosize under real cgroups, in emulated guests. Their times are far longer than a real machine's, so
//! most figures here are counts. `design/benchmarks.md` says how to run them.

mod bursts;
mod fixed_sizes;
mod memory_high;
mod subject;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::guest::{Guest, is_in_guest};

use crate::subject::Host;

/// Begins each line in which a guest hands a figure to the host.
const FIGURE: &str = "figure: ";

/// PostgreSQL is the first in ELASTICBUF_PG_BIN, and must have the extension.
#[derive(Parser)]
struct Options {
    /// What to measure; by default, everything.
    #[arg(value_parser = PossibleValuesParser::new(MEASURES.map(|measure| measure.0)))]
    measures: Vec<String>,
    /// For bursts and fixed sizes; by default, both.
    #[arg(long)]
    host: Option<Host>,
    /// How often each burst strikes.
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// Print the server's log of each round.
    #[arg(long)]
    log: bool,
    /// Only print the figures.
    #[arg(long)]
    no_record: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Its name, its part on this machine, and its part in a guest.
type Measure = (&'static str, fn(&Options, &str), fn(&Options));

const MEASURES: [Measure; 3] = [
    ("memory-high", memory_high::run, memory_high::measure),
    ("bursts", bursts::run, bursts::measure),
    ("fixed-sizes", fixed_sizes::run, fixed_sizes::measure),
];

/// In a guest.
fn report(column: &str, row: &str, value: f64, unit: &str) {
    println!("{FIGURE}{column}|{row}|{value}|{unit}");
}

impl Options {
    fn hosts(&self) -> Vec<Host> {
        self.host.map_or(Host::BOTH.to_vec(), |host| vec![host])
    }

    /// Runs a measure's other part, and adds what that reports. `row_end` follows each row's name.
    fn run_in(&self, guest: &mut Guest, words: &[&str], row_end: &str, figures: &mut Figures) {
        let rounds = format!("--rounds={}", self.rounds);
        let words = [words, &[&rounds], if self.log { &["--log"] } else { &[] }].concat();
        for line in guest.run_self(&words).lines().filter_map(|line| line.strip_prefix(FIGURE)) {
            let [column, row, value, unit] = line.split('|').collect::<Vec<_>>()[..] else {
                panic!("the guest printed {line}");
            };
            figures.add_in(column, &format!("{row}{row_end}"), value.parse().unwrap(), unit);
        }
    }
}

fn main() {
    let options = Options::parse();
    for (name, on_machine, in_guest) in MEASURES {
        if options.measures.is_empty() || options.measures.iter().any(|chosen| chosen == name) {
            if is_in_guest() { in_guest(&options) } else { on_machine(&options, name) }
        }
    }
}

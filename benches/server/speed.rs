//! Throughput beside PostgreSQL or an older build, in alternating rounds.

use elasticbuf_harness::Sql;
use elasticbuf_harness::figures::Figures;

use crate::Options;
use crate::load::Script;
use crate::subject::{Subject, alternating};

/// Adds a row with a column for each of the pair, and one for their ratio.
fn compare(
    options: &Options,
    figures: &mut Figures,
    (row, unit): (&str, &str),
    pair: &mut [Subject; 2],
    measure: impl Fn(&mut Subject) -> f64,
) {
    for order in alternating(options.rounds) {
        let mut values = [0.0; 2];
        order.into_iter().for_each(|at| values[at] = measure(&mut pair[at]));
        for (subject, value) in pair.iter().zip(values) {
            figures.add_in(subject.name, row, value, unit);
        }
        figures.add_in("Ratio", row, values[0] / values[1], "×");
    }
}

/// Each has read all of its accounts, so that they are cached if they fit.
pub fn warm(pair: [Subject; 2], scale: u32) -> [Subject; 2] {
    let mut pair = pair.map(|subject| subject.with_accounts(scale));
    pair.iter_mut().for_each(Subject::prewarm);
    pair
}

fn scripts(options: &Options, figures: &mut Figures, size: &str, protocols: &[&str]) {
    let settings = [&format!("shared_buffers={size}"), "max_wal_size=8GB"];
    let mut pair = warm(Subject::pair(options, &settings), 100);
    for (name, script) in [("Select-only", Script::SelectOnly), ("TPC-B-like", Script::TpcB)] {
        for protocol in protocols {
            compare(options, figures, (&format!("{name}, {protocol}"), "tps"), &mut pair, |it| {
                script.run(it, options.seconds, &["-M", protocol])
            });
        }
    }
}

pub fn cached(options: &Options, figures: &mut Figures) {
    scripts(options, figures, "2GB", &["prepared", "simple"]);
}

pub fn uncached(options: &Options, figures: &mut Figures) {
    scripts(options, figures, "148MB", &["prepared"]);
}

pub fn connections(options: &Options, figures: &mut Figures) {
    let mut pair = warm(Subject::pair(options, &["shared_buffers=2GB"]), 1);
    compare(options, figures, ("Connections a second", ""), &mut pair, |subject| {
        Script::OneRow.run(subject, options.seconds, &["-C"])
    });
}

/// A sum over 390MB in one process: cached, and from the disk through a pool of 32MB.
pub fn scan(options: &Options, figures: &mut Figures) {
    let settings = ["shared_buffers=1GB"];
    let mut pair = warm([Subject::server(options, &settings), Subject::postgresql(&settings)], 30);
    let sum = |subject: &mut Subject| {
        subject.admin.run("SET max_parallel_workers_per_gather = 0");
        subject.time("SELECT sum(abalance), count(*) FROM pgbench_accounts")
    };
    compare(options, figures, ("Cached", "ms"), &mut pair, sum);
    for (subject, direct_io) in pair.iter_mut().zip(["direct_io=on", "debug_io_direct=data"]) {
        subject.restart(&["shared_buffers=32MB", direct_io]);
    }
    compare(options, figures, ("From the disk", "ms"), &mut pair, sum);
}

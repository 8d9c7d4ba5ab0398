//! The same data directory with the extension and without it, in alternating rounds.

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::like_plain::{CASES, Case, Cost, create_tables};

use super::{Extension, idle_resizer};
use crate::Options;
use crate::load::{Script, WINDOW};
use crate::processes::{page_tables_kb, with_clients};
use crate::subject::alternating;

/// Both have the default `huge_pages`, and no hugetlb page is reserved for them.
pub fn huge_pages(options: &Options, extension: &mut Extension, figures: &mut Figures) {
    const ROWS: [(&str, &str); 4] = [
        ("Select-only, 8 clients", "tps"),
        ("Select-only, 200 clients", "tps"),
        ("Page tables of each of the 200", "kB"),
        ("A new connection for each transaction", "tps"),
    ];
    for order in alternating(options.rounds) {
        let mut values = [[0.0; ROWS.len()]; 2];
        order.into_iter().for_each(|at| values[at] = select_only(extension, at == 0));
        for (at, (row, unit)) in ROWS.into_iter().enumerate() {
            let [ours, plain] = values.map(|values| values[at]);
            figures.add_in("Extension", row, ours, unit);
            figures.add_in("Plain", row, plain, unit);
            figures.add_in("Ratio", row, ours / plain, "×");
        }
    }
}

fn select_only(extension: &mut Extension, is_loaded: bool) -> [f64; 4] {
    let more = ["max_connections=210"];
    let subject = match is_loaded {
        true => extension.restart("2GB", "2GB", &more),
        false => extension.restart_plain("2GB", &more),
    };
    subject.prewarm();
    if is_loaded {
        idle_resizer(subject);
    }
    let (few, _) = with_clients(subject, 8, WINDOW, page_tables_kb);
    // Long enough for each backend to have touched most of the pool's page tables.
    let (many, page_tables) = with_clients(subject, 200, 3 * WINDOW, page_tables_kb);
    [few, many, page_tables, Script::SelectOnly.run(subject, WINDOW.as_secs() as u32, &["-C"])]
}

pub fn like_plain(options: &Options, extension: &mut Extension, figures: &mut Figures) {
    create_tables(&mut extension.restart_plain("128MB", &[]).admin);
    for case in &CASES {
        for order in alternating(options.rounds) {
            let mut costs = order.map(|at| (at, cost(extension, case, at == 0)));
            costs.sort_by_key(|&(at, _)| at);
            let [ours, plain] = costs.map(|(_, cost)| cost);
            let mut add = |column, value, unit| figures.add_in(column, case.name, value, unit);
            add("Processor time", ours.processor_ms, "ms");
            add("Over plain's", ours.processor_ms / plain.processor_ms, "×");
            add("Pages read", ours.pages_read as f64, "");
            add("Plain reads", plain.pages_read as f64, "");
            add("Pages written", ours.pages_written as f64, "");
            add("Plain writes", plain.pages_written as f64, "");
        }
    }
}

/// The session is older than the shrink.
fn cost(extension: &mut Extension, case: &Case, is_loaded: bool) -> Cost {
    // Waiting for the disk costs no processor time, and would only make the run longer.
    let more = ["fsync=off"];
    let subject = match is_loaded {
        true => extension.restart("1GB", case.ceiling, &more),
        false => extension.restart_plain(case.size, &more),
    };
    let mut session = subject.connect();
    if is_loaded {
        subject.resize(case.size);
        idle_resizer(subject);
    }
    case.run(subject, &mut session)
}

//! What a resize takes, and what it costs the clients.

use std::thread::sleep;
use std::time::Duration;

use elasticbuf_harness::Sql;
use elasticbuf_harness::figures::Figures;

use crate::Options;
use crate::load::{Script, Summary, WINDOW, hot_pages, quiet_window, window};
use crate::subject::Subject;

/// No checkpoint may clean the pages that a round has just dirtied.
const SETTINGS: [&str; 3] = ["shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h"];

const LOADS: [(&str, Script); 2] = [("Hot load", Script::Hot), ("TPC-B-like", Script::TpcB)];

pub fn full_shrink(options: &Options, figures: &mut Figures) {
    let mut server = Subject::server(options, &SETTINGS).with_accounts(100);
    let hot_pages = hot_pages(&mut server.admin);
    for (name, dirty_above) in
        [("Clean", None), ("Hot pages dirty", Some(9_000_000)), ("Every page dirty", Some(0))]
    {
        for _ in 0..options.rounds {
            server.admin.run("CHECKPOINT");
            // Emptied first, so that the hot pages come to lie at the pool's far end.
            server.resize("1MB");
            server.resize("2GB");
            server.prewarm();
            if let Some(aid) = dirty_above {
                // At least one row of every page.
                server.admin.run(&format!(
                    "UPDATE pgbench_accounts SET abalance = abalance + 1
                     WHERE aid > {aid} AND aid % 50 = 0"
                ));
                server.admin.run("VACUUM pgbench_accounts");
            }
            let load = Script::Hot.start(&server, &[]);
            // Long enough for the load to have come to every hot page.
            sleep(2 * WINDOW);
            let reads = server.count("blks_read");
            figures.add_in(name, "Time", server.resize("512MB"), "ms");
            sleep(WINDOW);
            let read_again = 100.0 * (server.count("blks_read") - reads) / hot_pages;
            figures.add_in(name, "Hot pages read again", read_again, "%");
            let written = "SELECT pages_written FROM pg_resize_history ORDER BY id DESC LIMIT 1";
            figures.add_in(name, "Written", server.number(written) / 128.0, "MB");
            let beyond = server.resident_mb() - 512.0;
            figures.add_in(name, "Held by the kernel beyond 512MB", beyond, "MB");
            load.stop();
        }
    }
}

pub fn throughput_kept(options: &Options, figures: &mut Figures) {
    let mut server = Subject::server(options, &SETTINGS).with_accounts(100);
    for (name, script) in LOADS {
        let (load, mut rounds) = (script.start(&server, &[]), Vec::new());
        for _ in 0..options.rounds {
            server.prewarm();
            sleep(Duration::from_secs(1));
            let (large, (shrink, _)) = (quiet_window(), window(|| server.resize("512MB")));
            let (small, (grow, time)) = (quiet_window(), window(|| server.resize("2GB")));
            figures.add_in(name, "Grow by 1.5GB", time / 1e3, "s");
            rounds.push([large, shrink, small, grow]);
        }
        let log = load.stop();
        for [large, shrink, small, grow] in &rounds {
            let mut add = |row, value, unit| figures.add_in(name, row, value, unit);
            // A shrink is soon over, and a grow gives no frame before its end.
            let at_512_mb = Summary::of(&log, [small]);
            let kept = |window| Summary::of(&log, [window]).percent_of(&at_512_mb);
            add("Throughput through the grow", kept(grow), "%");
            add("Throughput in a shrink's 3 s", kept(shrink), "%");
            let [quiet, resizing] =
                [[large, small], [shrink, grow]].map(|it| Summary::of(&log, it));
            add("p99 over the quiet p99", resizing.p99_ms / quiet.p99_ms, "×");
            add("Longest gap when resizing", resizing.gap_ms, "ms");
            add("Longest gap when quiet", quiet.gap_ms, "ms");
        }
    }
}

/// The load does not need the grow.
pub fn grow_on_demand(options: &Options, figures: &mut Figures) {
    let settings = ["shared_buffers=1GB", "max_wal_size=16GB", "buffer_allocation=on_demand"];
    let mut server = Subject::server(options, &settings).with_accounts(30);
    server.prewarm();
    for (name, script) in LOADS {
        let (load, mut rounds) = (script.start(&server, &[]), Vec::new());
        for gigabytes in (0..options.rounds).flat_map(|_| [1, 15]) {
            let quiet = quiet_window();
            let (growing, time) = window(|| server.resize(&format!("{}GB", 1 + gigabytes)));
            figures.add_in(name, &format!("Grow by {gigabytes}GB"), time, "ms");
            rounds.push([quiet, growing]);
            server.resize("1GB");
        }
        let log = load.stop();
        for windows in rounds {
            let [quiet, growing] = windows.map(|window| Summary::of(&log, [&window]));
            figures.add_in(name, "Throughput kept", growing.percent_of(&quiet), "%");
            figures.add_in(name, "p99 over the quiet p99", growing.p99_ms / quiet.p99_ms, "×");
        }
    }
}

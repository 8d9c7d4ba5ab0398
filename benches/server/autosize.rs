//! How good the advice is, and how well autosize follows the load.
//!
//! Every server has a cgroup of plain files, so the machine's own has no say.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Pgbench, wait_until};

use crate::Options;
use crate::load::{Script, Summary, now, skewed};
use crate::subject::Subject;

/// About 300MB with the index.
const SCALE: u32 = 20;
const ACCOUNTS: u32 = SCALE * 100_000;
const SECOND: Duration = Duration::from_secs(1);

fn loaded(options: &Options) -> Subject {
    let server = Subject::server(options, &[]).with_accounts(SCALE);
    fs::create_dir(server.root().join("cgroup")).unwrap();
    fs::write(server.root().join("cgroup/memory.current"), "0").unwrap();
    server
}

/// With an empty pool that remembers no traffic.
fn restart(server: &mut Subject, settings: &[&str]) {
    let cgroup = format!("cgroup_directory={}/cgroup", server.root().display());
    server.shut_down();
    _ = fs::remove_file(server.data_dir().join("elasticbuf.hint"));
    server.restart(&[&[&cgroup, "autoprewarm=off"], settings].concat());
}

fn uniform(server: &Subject, accounts: u32, clients: &str) -> Pgbench {
    let options = ["-M", "prepared", "-c", clients];
    Script::Lookups(&format!("random(1, {accounts})")).start(server, &options)
}

/// In percent, over the time to come.
fn miss_ratio(server: &mut Subject, time: Duration) -> f64 {
    let before = [server.count("blks_read"), server.count("blks_hit")];
    sleep(time);
    let reads = server.count("blks_read") - before[0];
    100.0 * reads / (reads + server.count("blks_hit") - before[1])
}

pub fn advice(options: &Options, figures: &mut Figures) {
    let (mut server, round) = (loaded(options), SECOND * options.seconds);
    // Each client's window of half the accounts moves on with each transaction.
    let shifting =
        format!("1 + (:step + random(1, {})) % {ACCOUNTS}\n\\set step :step + 4", ACCOUNTS / 2);
    for (name, account) in [
        ("Uniform", format!("random(1, {ACCOUNTS})")),
        ("Skewed", skewed(ACCOUNTS)),
        ("Shifting", shifting),
    ] {
        restart(&mut server, &["shared_buffers=96MB"]);
        let load = Script::Lookups(&account).start(&server, &["-M", "prepared", "-D", "step=0"]);
        sleep(2 * round);
        let advised = [96, 16, 48, 192, 384].map(|megabytes| {
            let query = "SELECT 100 * miss_ratio FROM pg_buffer_advice WHERE size_bytes =";
            (megabytes, server.number(&format!("{query} {}", megabytes << 20)))
        });
        let errors = advised.map(|(megabytes, advised)| {
            server.resize(&format!("{megabytes}MB"));
            sleep(if megabytes > 96 { round } else { round / 5 });
            (advised - miss_ratio(&mut server, round / 5)).abs()
        });
        figures.add_in(name, "Largest error", errors.into_iter().fold(0.0, f64::max), "points");
        load.stop();
    }
}

/// The best possible miss ratio is zero, since the pool may grow beyond the data.
pub fn fourfold(options: &Options, figures: &mut Figures) {
    let mut server = loaded(options);
    let resizes = "SELECT count(*) FROM pg_resize_history WHERE cause = 'autosize'";
    for _ in 0..options.rounds {
        restart(&mut server, &["shared_buffers=32MB", "autosize=on", "direct_io=on"]);
        let load = uniform(&server, ACCOUNTS / 4, "8");
        wait_until("few misses", || miss_ratio(&mut server, SECOND) < 0.2);
        load.stop();

        let (size, earlier, started) = (server.size_mb(), server.number(resizes), Instant::now());
        let load = uniform(&server, ACCOUNTS, "8");
        wait_until("few misses", || miss_ratio(&mut server, SECOND / 2) < 2.0);
        figures.add("Until 98% are hits", started.elapsed().as_secs_f64(), "s");
        sleep(3 * SECOND);
        figures.add("Size before", size, "MB");
        figures.add("Size after", server.size_mb(), "MB");
        figures.add("Resizes", server.number(resizes) - earlier, "");
        load.stop();
    }
}

/// The parts of a day: hours, the percentage of the accounts in use, and the clients. Clients run
/// flat out, so every miss costs transactions.
const DAY: [(u32, u32, &str); 6] =
    [(7, 5, "1"), (2, 40, "4"), (8, 100, "8"), (2, 40, "4"), (3, 20, "2"), (2, 5, "1")];

/// The mean throughput and the mean of the memory held.
fn live_a_day(server: &mut Subject, hour: Duration) -> (f64, f64) {
    let (mut transactions, mut memory) = (0.0, 0.0);
    for (hours, percent, clients) in DAY {
        let (load, start) = (uniform(server, ACCOUNTS / 100 * percent, clients), now());
        let (length, mut at) = (hour * hours, start);
        while at - start < length.as_micros() as u64 {
            sleep(SECOND / 10);
            let before = std::mem::replace(&mut at, now());
            memory += server.resident_mb() * (at - before) as f64 / 1e6;
        }
        transactions += Summary::of(&load.stop(), [&(start..at)]).per_second * length.as_secs_f64();
    }
    let seconds = 24.0 * hour.as_secs_f64();
    (transactions / seconds, memory / seconds)
}

/// An hour lasts as long as a throughput round, and so does the shrink delay.
pub fn day(options: &Options, figures: &mut Figures) {
    let (mut server, hour) = (loaded(options), SECOND * options.seconds);
    let mut live = |settings: &[&str], hour| {
        restart(&mut server, &[settings, &["direct_io=on"]].concat());
        live_a_day(&mut server, hour)
    };
    let (all_transactions, all_memory) = live(&["shared_buffers=384MB"], hour);
    let delay = format!("autosize_shrink_delay={}s", options.seconds);
    for (name, settings, hour) in [
        (
            "Autosize",
            &["shared_buffers=32MB", "autosize=on", "autosize_max=384MB", &delay][..],
            hour,
        ),
        // So small a pool is warm at once, so a short day shows as much as a long one.
        ("A fixed 32MB", &["shared_buffers=32MB"], hour / 5),
    ] {
        let (transactions, memory) = live(settings, hour);
        figures.add_in(name, "Transactions", 100.0 * transactions / all_transactions, "%");
        figures.add_in(name, "Memory-seconds", 100.0 * memory / all_memory, "%");
    }
}

//! What a lookup costs under autosize and at the fixed sizes that are safe, and how well advice foretells it.

use std::fs;

use elasticbuf_harness::{Pool, Rng, Sql, metric, scrape};
use postgres::Client;

use crate::subject::{
    ACCOUNTS_PER_MB, Host, LIMIT_MB, METRICS_ADDRESS, Subject, on_each_host, size_mb,
};
use crate::{Options, report};

const DATA_PER_LIMIT: [f64; 4] = [0.5, 0.9, 1.5, 4.0];
/// No larger pool survives the bursts.
const SAFE_PERCENTS: [u64; 3] = [3, 10, 25];
const OTHER_LIMITS_MB: [u64; 2] = [320, 640];
/// Many lookups share a statement, which spares the emulator.
const BATCH: u64 = 50;
const MEASURED_LOOKUPS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Uniform,
    Updating,
    Skewed,
}

struct Load {
    shape: Shape,
    accounts: u64,
    random: Rng,
}

/// Pages, for each lookup.
#[derive(Clone, Copy)]
struct Counts {
    reads: f64,
    writes: f64,
    disk_reads: f64,
    disk_writes: f64,
}

impl Counts {
    fn micros(self) -> f64 {
        25.0 + 6.0 * (self.reads + self.writes) + 200.0 * (self.disk_reads + self.disk_writes)
    }
}

impl Load {
    fn run(&mut self, client: &mut Client, lookups: u64) {
        let exponent = if self.shape == Shape::Skewed { 4 } else { 1 };
        for _ in 0..lookups / BATCH {
            let id = |_| {
                ((self.random.f64().powi(exponent) * self.accounts as f64) as u64 + 1).to_string()
            };
            let ids = Vec::from_iter((0..BATCH).map(id)).join(",");
            client.run(&match self.shape {
                Shape::Updating => format!(
                    "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid IN ({ids})"
                ),
                _ => format!("SELECT sum(abalance) FROM pgbench_accounts WHERE aid IN ({ids})"),
            });
        }
    }

    fn measure(&mut self, subject: &Subject, client: &mut Client) -> Counts {
        let before = totals(subject, client);
        self.run(client, MEASURED_LOOKUPS);
        let after = totals(subject, client);
        let [reads, writes, disk_reads, disk_writes] =
            [0, 1, 2, 3].map(|it| (after[it] - before[it]).max(0.0) / MEASURED_LOOKUPS as f64);
        Counts { reads, writes, disk_reads, disk_writes }
    }
}

/// The fields of [`Counts`] since the start. WAL is left out, since no size changes it.
fn totals(subject: &Subject, client: &mut Client) -> [f64; 4] {
    let [writes, wal_bytes] = if subject.host == Host::Server {
        let metrics = scrape(METRICS_ADDRESS.parse().unwrap());
        ["pool_writes_total", "wal_bytes_total"].map(|name| metric(&metrics, name))
    } else {
        client.run("SELECT pg_stat_force_next_flush()");
        ["sum(writes) FROM pg_stat_io WHERE object = 'relation'", "pg_current_wal_lsn() - '0/0'"]
            .map(|figure| client.number(&format!("SELECT {figure}")) as f64)
    };
    let disk = fs::read_to_string("/sys/block/nvme0n1/stat").unwrap();
    let pages = |field| disk.split_whitespace().nth(field).unwrap().parse::<f64>().unwrap() / 16.0;
    let reads = client.number("SELECT sum(blks_read) FROM pg_stat_database") as f64;
    [reads, writes, pages(2), pages(6) - wal_bytes / 8192.0]
}

pub fn run(options: &Options, measure: &str) {
    on_each_host(options, measure, 4 * LIMIT_MB);
}

pub fn measure(options: &Options) {
    let mut subject = Subject::new(options);
    let client = &mut subject.start(&[]);
    for (name, shape) in
        [("Uniform", Shape::Uniform), ("Skewed", Shape::Skewed), ("Updating", Shape::Updating)]
    {
        for data in DATA_PER_LIMIT {
            let data_mb = (LIMIT_MB as f64 * data) as u64;
            let mut load = Load {
                shape,
                accounts: data_mb * ACCOUNTS_PER_MB,
                random: Rng::with_seed(data_mb),
            };
            let (row, logged) =
                (format!("{name}, {data} times the limit"), subject.instance.log().len());
            client.run("CHECKPOINT");
            client.resize(&format!("{}MB", LIMIT_MB / 4));
            subject.set_autosize(client, true);
            // The first load of all has every page to read, and the last has dear lookups.
            let rounds = if shape == Shape::Uniform { 3 } else { 1 };
            load.run(client, rounds * 128 * data_mb.min(LIMIT_MB));
            let own = load.measure(&subject, client);
            report("Autosize's pool", &row, size_mb(client) as f64, "MB");
            report("Its cost", &row, own.micros(), "µs");
            if shape != Shape::Updating && data == 1.5 {
                foretell(&subject, client, &mut load, own, &row);
            }

            subject.set_autosize(client, false);
            let fixed = SAFE_PERCENTS.map(|percent| {
                client.resize(&format!("{}MB", (LIMIT_MB * percent / 100).max(16)));
                load.run(client, 2 * MEASURED_LOOKUPS);
                load.measure(&subject, client).micros()
            });
            println!("{row}: fixed {fixed:.0?}");
            report(
                "Over the best safe size",
                &row,
                own.micros() / fixed.into_iter().fold(f64::MAX, f64::min),
                "×",
            );
            report("25% over it", &row, fixed[2] / own.micros(), "×");
            if options.log {
                print!("{}", &subject.instance.log()[logged..]);
            }
        }
    }
    subject.instance.kill();
}

/// The advice gives rates, which the pool's reads turn into shares of the lookups.
fn foretell(subject: &Subject, client: &mut Client, load: &mut Load, present: Counts, row: &str) {
    let advised = |client: &mut Client, column: &str, which: &str| -> f64 {
        let sql = format!("SELECT {column} FROM pg_memory_advice WHERE period = 'now' AND {which}");
        client.value(&sql).parse().unwrap()
    };
    let lookups_per_second = advised(client, "reads_per_second", "is_present") / present.reads;
    let foretold = OTHER_LIMITS_MB.map(|limit_mb| {
        let which = format!("memory_limit = {}", limit_mb << 20);
        advised(client, "disk_reads_per_second", &which) / lookups_per_second
    });
    for (limit_mb, foretold) in OTHER_LIMITS_MB.into_iter().zip(foretold) {
        subject.cgroup.set("memory.max", limit_mb << 20);
        load.run(client, if limit_mb > LIMIT_MB { 15 } else { 3 } * MEASURED_LOOKUPS);
        let measured = load.measure(subject, client).disk_reads;
        report(&format!("From the disk under {limit_mb}MB: foretold"), row, 100.0 * foretold, "%");
        report(&format!("Measured under {limit_mb}MB"), row, 100.0 * measured, "%");
    }
    subject.cgroup.set("memory.max", LIMIT_MB << 20);
}

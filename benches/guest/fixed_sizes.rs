//! What a lookup costs under autosize and at the fixed sizes that are safe, and how well advice foretells it.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, thread};

use elasticbuf_harness::{Pool, Rng, Sql, metric, scrape};
use postgres::Client;

use crate::subject::{
    ACCOUNTS_PER_MB, Host, LIMIT_MB, METRICS_ADDRESS, Subject, measure_in_guest, size_mb,
};
use crate::{Options, report};

const DATA_PER_LIMIT: [f64; 4] = [0.5, 0.9, 1.5, 4.0];
/// No larger pool survives the bursts.
const SAFE_PERCENTS: [u64; 3] = [3, 10, 25];
const OTHER_LIMITS_MB: [u64; 2] = [320, 640];
/// The columns of the table that compares the advice with what then happened.
const DISK_READS: [&str; 3] = ["Foretold", "Waited for", "With read-ahead"];
/// Many lookups share a statement, which spares the emulator.
const BATCH: usize = 50;
const MEASURED_LOOKUPS: u64 = 10_000;
/// Beside a miss whose neighbours are cached, the kernel reads pages that nobody has asked for.
const READ_AHEAD: &str = "/sys/block/nvme0n1/queue/read_ahead_kb";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let id = |_| (self.random.f64().powi(exponent) * self.accounts as f64) as u64 + 1;
        let ids = Vec::from_iter((0..lookups).map(id));
        self.send(client, &ids);
    }

    /// Uses every page, which random lookups would take several times as long to do. In order, it would be a scan.
    fn sweep(&mut self, client: &mut Client) {
        let mut ids = Vec::from_iter((1..=self.accounts).step_by(ACCOUNTS_PER_MB as usize / 128));
        self.random.shuffle(&mut ids);
        self.send(client, &ids);
    }

    fn send(&self, client: &mut Client, ids: &[u64]) {
        for batch in ids.chunks(BATCH) {
            let ids = Vec::from_iter(batch.iter().map(u64::to_string)).join(",");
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
    // Otherwise the kernel's writes would fall into one window or another by chance.
    nix::unistd::sync();
    let disk = fs::read_to_string("/sys/block/nvme0n1/stat").unwrap();
    let pages = |field| disk.split_whitespace().nth(field).unwrap().parse::<f64>().unwrap() / 16.0;
    let reads = client.number("SELECT sum(blks_read) FROM pg_stat_database") as f64;
    [reads, writes, pages(2), pages(6) - wal_bytes / 8192.0]
}

/// The figures are counts, so the hosts' guests can share the machine.
pub fn run(options: &Options, measure: &str) {
    let on = |host| (host, measure_in_guest(options, measure, host, 4 * LIMIT_MB));
    thread::scope(|scope| {
        let runs = options.hosts().into_iter().map(|host| scope.spawn(move || on(host)));
        for run in Vec::from_iter(runs) {
            let (host, mut figures) = run.join().unwrap();
            let disk_reads = figures.take_columns(&DISK_READS);
            figures.report(&format!("{measure}-{}", host.name()), !options.no_record);
            disk_reads.report(&format!("disk-reads-{}", host.name()), !options.no_record);
        }
    });
}

pub fn measure(options: &Options) {
    let mut subject = Subject::new(options);
    let client = &mut subject.start(&[]);
    // The skewed load finds the caches warm. Updates come last, since they leave writes to later reads.
    let reading = DATA_PER_LIMIT.map(|data| [(Shape::Uniform, data), (Shape::Skewed, data)]);
    let updating = DATA_PER_LIMIT.map(|data| (Shape::Updating, data));
    for (shape, data) in reading.into_iter().flatten().chain(updating) {
        let data_mb = (LIMIT_MB as f64 * data) as u64;
        let mut load =
            Load { shape, accounts: data_mb * ACCOUNTS_PER_MB, random: Rng::with_seed(data_mb) };
        let (row, logged) = (format!("{shape:?}, {data}×"), subject.instance.log().len());
        if (shape, data) == updating[0] {
            // The largest load's reuse distances would keep the pool small for a minute.
            *client = subject.start(&[]);
        }
        client.resize(&format!("{}MB", LIMIT_MB / 4));
        subject.set_autosize(client, true);
        // A page's first use has no reuse distance, and its first update finds no room on it.
        if data < 1.0 {
            load.sweep(client);
        } else if shape == Shape::Uniform {
            load.run(client, 128 * LIMIT_MB);
        }
        load.run(client, 4 * MEASURED_LOOKUPS);
        let own_mb = size_mb(client);
        let prices = client.value("SELECT cached_read_ms, disk_read_ms FROM pg_stat_autosize");
        if shape != Shape::Updating && data == 1.5 {
            foretell(&subject, client, &mut load, &row);
        }

        subject.set_autosize(client, false);
        // They are rounded to 2MB, as autosize's are.
        let safe = SAFE_PERCENTS.map(|percent| (LIMIT_MB * percent / 200 * 2).max(16));
        // From the smallest up, because the kernel's cache is quick to empty and slow to fill.
        let sizes = BTreeSet::from_iter(safe.into_iter().chain([own_mb]));
        let costs = BTreeMap::from_iter(sizes.into_iter().map(|pool_mb| {
            client.resize(&format!("{pool_mb}MB"));
            if pool_mb == safe[0] && (0.75..1.0).contains(&data) {
                Load { shape: Shape::Uniform, random: load.random.fork(), ..load }.sweep(client);
            }
            load.run(client, (MEASURED_LOOKUPS / 2).max(128 * pool_mb));
            (pool_mb, load.measure(&subject, client).micros())
        }));
        let (own, fixed) = (costs[&own_mb], safe.map(|pool_mb| costs[&pool_mb]));
        println!("{row}: fixed {fixed:.0?}, at prices of {prices}");
        report("Autosize's pool", &row, own_mb as f64, "MB");
        report("Cost of a lookup", &row, own, "µs");
        let best = fixed.into_iter().fold(f64::MAX, f64::min);
        report("Over the best safe size", &row, own / best, "×");
        report("A fixed 25%, over autosize", &row, fixed[2] / own, "×");
        if options.log {
            print!("{}", &subject.instance.log()[logged..]);
        }
    }
    subject.instance.kill();
}

/// The advice gives rates, which the pool's reads turn into shares of the lookups.
fn foretell(subject: &Subject, client: &mut Client, load: &mut Load, row: &str) {
    let present = load.measure(subject, client);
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
        load.run(client, if limit_mb > LIMIT_MB { 8 } else { 1 } * MEASURED_LOOKUPS);
        let with_read_ahead = load.measure(subject, client).disk_reads;
        let usual = fs::read_to_string(READ_AHEAD).unwrap();
        let reconnected = |kilobytes: &str| {
            fs::write(READ_AHEAD, kilobytes).unwrap();
            // A file keeps the value that it was opened with.
            subject.instance.connect()
        };
        let waited_for = load.measure(subject, &mut reconnected("0")).disk_reads;
        *client = reconnected(&usual);
        let row = format!("{row}, under {limit_mb}MB");
        for (column, share) in DISK_READS.into_iter().zip([foretold, waited_for, with_read_ahead]) {
            report(column, &row, 100.0 * share, "%");
        }
    }
    subject.cgroup.set("memory.max", LIMIT_MB << 20);
}

//! What runs in the guest. A restart, a kill or a dropped session fails it.

use std::thread;
use std::time::{Duration, Instant};

use elasticbuf_harness::guest::kubernetes::{Database, Host, Kubernetes, Lookups, Pod};
use elasticbuf_harness::{MB, Sql};
use postgres::Client;
use serde::{Deserialize, Serialize};

pub const MAX_MB: u64 = 400;
/// The table is as large as the maximum.
pub const PAGES: u64 = MAX_MB * 128;
/// Hours, and the percentage of the table that is in use.
pub const DAY: [(u64, u64); 5] = [(7, 10), (3, 40), (4, 100), (3, 40), (7, 10)];
/// An hour lasts longer if the guest cannot keep up.
const HOUR: Duration = Duration::from_secs(15);
/// An hour of the peak goes over half of the table. The other hours have fewer lookups, in proportion.
const HOURS_IN_A_PASS: u64 = 2;
const SAMPLES_IN_AN_HOUR: u64 = 6;

/// Begins each line in which the guest hands a sample to the host.
pub const SAMPLE: &str = "sample: ";

pub const DATABASES: [Database; 4] = [
    database(Host::Postgresql, 1, 96),
    database(Host::Postgresql, 2, MAX_MB),
    database(Host::Server, 1, 96),
    database(Host::Server, 2, MAX_MB),
];

const fn database(host: Host, number: u16, min: u64) -> Database {
    Database { host, number, min, start: min, max: MAX_MB, delay_seconds: 5 }
}

/// The places in [`DATABASES`] of a host's scaled pod and its fixed one.
pub fn pods_of(host: usize) -> [usize; 2] {
    [2 * host, 2 * host + 1]
}

#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub hour: f64,
    pub seconds: f64,
    pub in_use_mb: f64,
    /// Over the data that is now in use.
    pub passes: u64,
    pub pods: Vec<Reading>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    pub limit_mb: f64,
    pub pool_mb: f64,
    /// What is neither the pool nor the kernel's cache.
    pub other_mb: f64,
    pub pool_reads: f64,
    pub disk_reads: f64,
}

pub fn live() {
    let kubernetes = Kubernetes::start();
    let pods = kubernetes.deploy(DATABASES);
    let mut watchers = pods.each_ref().map(Pod::connect);
    let (mut load, started, mut ticks) = (Lookups::new(&pods, 0), Instant::now(), 0);
    let mut sample = |ticks: u64, percent: u64, passes| {
        let sample = Sample {
            hour: ticks as f64 / SAMPLES_IN_AN_HOUR as f64,
            seconds: started.elapsed().as_secs_f64().round(),
            in_use_mb: (MAX_MB * percent / 100) as f64,
            passes,
            pods: pods.iter().zip(&mut watchers).map(|(pod, watcher)| read(pod, watcher)).collect(),
        };
        println!("{SAMPLE}{}", serde_json::to_string(&sample).unwrap());
    };

    sample(0, DAY[0].1, 0);
    for (hours, percent) in DAY {
        let (pages, mut lookups) = (PAGES * percent / 100, 0);
        load.set_pages(pages);
        for tick in 1..=hours * SAMPLES_IN_AN_HOUR {
            let ends = Instant::now() + HOUR / SAMPLES_IN_AN_HOUR as u32;
            while lookups < pages * tick / (HOURS_IN_A_PASS * SAMPLES_IN_AN_HOUR) {
                lookups += load.step();
            }
            thread::sleep(ends.saturating_duration_since(Instant::now()));
            ticks += 1;
            sample(ticks, percent, load.passes());
        }
    }
    for (pod, watcher) in pods.iter().zip(&mut watchers) {
        let resizes =
            watcher.rows("SELECT started_at, new_size / 1048576, reason FROM pg_resize_history");
        println!(
            "{}:\n{}\n{}",
            pod.name,
            pod.log("scale"),
            Vec::from_iter(resizes.iter().map(|it| it.join(" "))).join("\n")
        );
        assert_eq!([pod.restarts("db"), pod.restarts("scale"), pod.oom_kills()], [0; 3]);
    }
}

fn read(pod: &Pod, watcher: &mut Client) -> Reading {
    let pool_mb = (watcher.number("SELECT size FROM pg_stat_autosize") / MB) as f64;
    Reading {
        limit_mb: pod.limit() as f64,
        pool_mb,
        other_mb: pod.private_memory() as f64,
        pool_reads: watcher.number("SELECT sum(blks_read) FROM pg_stat_database") as f64,
        disk_reads: pod.disk_reads() as f64,
    }
}

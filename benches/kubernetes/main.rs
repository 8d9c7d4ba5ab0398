//! A day on a real Kubernetes, in an emulated guest: each host in a pod that `elasticbuf scale` follows,
//! beside the same in a pod fixed at the maximum.
//!
//! `cargo bench --bench kubernetes`. Add `-- --no-record` to only print the figures.

mod chart;
mod day;

use std::{env, fs};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::guest::is_in_guest;
use elasticbuf_harness::guest::kubernetes::boot;

use self::day::{DATABASES, DAY, MAX_MB, PAGES, Sample};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kubernetes-day.svg");
const HOSTS: [&str; 2] = ["PostgreSQL 18", "The server"];
/// What a page costs from the kernel's cache, and what it costs more from the disk.
const COPY_MICROS: f64 = 6.0;
const DISK_MICROS: f64 = 200.0;

fn main() {
    if is_in_guest() {
        return day::live();
    }
    let output = boot(&DATABASES, Some(PAGES)).run_self(&[]);
    let lines = output.lines().filter_map(|line| line.strip_prefix(day::SAMPLE));
    let samples: Vec<Sample> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();

    let mut figures = Figures::default();
    for (host, name) in HOSTS.into_iter().enumerate() {
        measure(&samples, host, |row, value, unit| figures.add_in(name, row, value, unit));
    }
    let records = !env::args().any(|argument| argument == "--no-record");
    figures.report("kubernetes-day", records);
    if records && !cfg!(debug_assertions) {
        fs::write(CHART, chart::draw(&samples)).unwrap();
    }
}

fn measure(samples: &[Sample], host: usize, mut add: impl FnMut(&str, f64, &str)) {
    let [scaled, fixed] = day::pods_of(host);
    let (first, last) = (&samples[0], &samples[samples.len() - 1]);
    let held = samples.windows(2).map(|it| it[0].pods[scaled].limit_mb * (it[1].hour - it[0].hour));
    add(
        "Memory-seconds, over the fixed pod's",
        100.0 * held.sum::<f64>() / 24.0 / MAX_MB as f64,
        "%",
    );

    // Each page of the table has to be read once.
    let reads_again = |pod: usize| {
        let (first, last) = (first.pods[pod], last.pods[pod]);
        [last.pool_reads - first.pool_reads, last.disk_reads - first.disk_reads]
            .map(|reads| reads - PAGES as f64)
    };
    let cost = |[copies, from_disk]: [f64; 2]| copies * COPY_MICROS + from_disk * DISK_MICROS;
    let [ours, theirs] = [scaled, fixed].map(reads_again);
    add("Cost of misses without first reads, over the fixed pod's", cost(ours) / cost(theirs), "×");
    add("Pages read again from the disk", ours[1], "");
    add("The same in the fixed pod", theirs[1], "");

    let (night_hours, fourfold_mb) = (DAY[0].0 as f64, (MAX_MB * DAY[1].1 / 100) as f64);
    let morning = || samples.iter().filter(|sample| sample.hour > night_hours);
    let passed = morning().find(|sample| sample.passes > 0).unwrap();
    let fitted =
        morning().find(|it| it.pods[scaled].limit_mb - it.pods[scaled].other_mb >= fourfold_mb);
    let wait = fitted.map_or(f64::INFINITY, |fitted| fitted.seconds - passed.seconds);
    add("From the first pass over four times the data until the limit fits it", wait, "s");

    let resizes = |samples: &[Sample]| {
        let limits =
            samples.windows(2).map(|it| it[0].pods[scaled].limit_mb != it[1].pods[scaled].limit_mb);
        limits.filter(|has_changed| *has_changed).count() as f64
    };
    let hour = |hour: f64| samples.partition_point(|sample| sample.hour < hour);
    add("Resizes in the day", resizes(samples), "");
    let steady = &samples[hour(night_hours / 2.0)..hour(night_hours)];
    add("Resizes in the second half of the night's steady load", resizes(steady), "");
}

//! What the extension's resizes take, and what they cost the clients.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Duration;

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Instance, Pgbench, field};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::{Extension, idle_resizer};
use crate::Options;
use crate::load::{Script, Summary, WINDOW, hot_pages, now, quiet_window};
use crate::processes::context_switches;

pub fn shrink(options: &Options, extension: &mut Extension, figures: &mut Figures) {
    (0..options.rounds).for_each(|_| full_shrink(extension, figures, |_| ()));
}

pub fn cold_shrink(options: &Options, extension: &mut Extension, figures: &mut Figures) {
    (0..options.rounds).for_each(|_| full_shrink(extension, figures, drop_cached_files));
}

/// A new pool fills from its start, so all hot pages lie in the part that goes. `once_loaded` runs
/// when the pool has every page.
fn full_shrink(extension: &mut Extension, figures: &mut Figures, once_loaded: fn(&Instance)) {
    let subject = extension.restart("2GB", "2GB", &[]);
    subject.prewarm();
    once_loaded(subject);
    idle_resizer(subject);
    let load = Script::Hot.start(subject, &[]);
    // With the quiet window, long enough for the load to have come to every hot page.
    sleep(WINDOW);
    let (hot_pages, quiet) = (hot_pages(&mut subject.admin), quiet_window());
    let groups = [Pgbench::backends(&mut subject.admin), subject.pids()];
    let before = groups.each_ref().map(|pids| pages_from_disk(pids));

    let start = now();
    figures.add("Time", subject.resize("512MB"), "ms");
    sleep(WINDOW);
    let shrinking = start..now();
    let [clients, all] = [0, 1].map(|at| pages_from_disk(&groups[at]) - before[at]);

    let log = load.stop();
    let kept = Summary::of(&log, [&shrinking]).percent_of(&Summary::of(&log, [&quiet]));
    figures.add("Throughput until 3 s after", kept, "%");
    figures.add("Read from the disk, over the hot pages", 100.0 * all / hot_pages, "%");
    figures.add("Of that, by the clients' backends", 100.0 * clients / hot_pages, "%");
}

/// The reads that these processes have had the kernel begin, with its reading ahead.
fn pages_from_disk(pids: &[u32]) -> f64 {
    pids.iter().map(|pid| field(&format!("/proc/{pid}/io"), "read_bytes:")).sum::<u64>() as f64
        / 8192.0
}

/// Takes this cluster's tables and indexes out of the kernel's cache, and no other files.
fn drop_cached_files(instance: &Instance) {
    let entries = |directory| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    for path in entries(instance.data_dir().join("base")).flat_map(entries) {
        let file = File::open(path).unwrap();
        file.sync_data().unwrap();
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    }
}

pub fn grow(options: &Options, extension: &mut Extension, figures: &mut Figures) {
    for _ in 0..options.rounds {
        let subject = extension.restart("512MB", "8704MB", &[]);
        let load = Script::Hot.start(subject, &[]);
        sleep(Duration::from_secs(2));
        let before = subject.resident_mb();
        figures.add("Time", subject.resize("8704MB"), "ms");
        sleep(Duration::from_secs(1));
        figures.add("Memory taken in the next second", subject.resident_mb() - before, "MB");
        load.stop();
    }
}

pub fn idle(_: &Options, extension: &mut Extension, figures: &mut Figures) {
    let subject = extension.restart("1GB", "2GB", &[]);
    Script::Hot.run(subject, 1, &[]);
    subject.resize("128MB");
    let resizer = idle_resizer(subject);
    let before = context_switches(resizer);
    sleep(Duration::from_secs(10));
    figures.add("The resizer's wake-ups in 10 s", context_switches(resizer) - before, "");
}

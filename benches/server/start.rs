//! What a restart costs the clients.

use std::thread::sleep;
use std::time::{Duration, Instant};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Pgbench, wait_until};

use crate::Options;
use crate::load::Script;
use crate::subject::{ELASTICBUF, Subject, milliseconds};

/// The change from 2GB to 512MB under the hot load, by a resize and by a restart.
pub fn restart(options: &Options, figures: &mut Figures) {
    for subject in [Subject::server(options, &[]), Subject::postgresql(&[])] {
        let mut subject = subject.with_accounts(100);
        let name = subject.name;
        for _ in 0..options.rounds {
            subject.restart(&["shared_buffers=2GB"]);
            subject.prewarm();
            let load = Script::Hot.start(&subject, &[]);
            sleep(Duration::from_secs(4));
            let (before, started) = (Pgbench::backends(&mut subject.admin), Instant::now());
            let _load = if name == ELASTICBUF {
                subject.resize("512MB");
                load
            } else {
                subject.restart(&["shared_buffers=512MB"]);
                figures.add_in(name, "Without service", milliseconds(started.elapsed()), "ms");
                Script::Hot.start(&subject, &[])
            };
            let after = Pgbench::backends(&mut subject.admin);
            let dropped = before.iter().filter(|pid| !after.contains(pid)).count();
            figures.add_in(name, "Sessions dropped, of 8", dropped as f64, "");
            wait_for_hits(&mut subject, 99.9);
            figures.add_in(name, "Until 99.9% are hits", started.elapsed().as_secs_f64(), "s");
        }
    }
}

/// A restart under the hot load, with the kernel's cache out of the way.
pub fn warm_start(options: &Options, figures: &mut Figures) {
    let ours = ("direct_io=on", ["autoprewarm=off", "autoprewarm=on"]);
    let theirs = (
        "debug_io_direct=data",
        ["shared_preload_libraries=", "shared_preload_libraries=pg_prewarm"],
    );
    for (subject, (direct_io, prewarming)) in
        [(Subject::server(options, &[]), ours), (Subject::postgresql(&[]), theirs)]
    {
        let mut subject = subject.with_accounts(20);
        for (prewarming, name) in prewarming.into_iter().zip(["Without", "With"]) {
            for round in 0..=options.rounds {
                subject.shut_down();
                let started = Instant::now();
                let first_answer =
                    subject.restart(&[direct_io, prewarming, "shared_buffers=256MB"]);
                let _load = Script::Hot.start(&subject, &[]);
                wait_for_hits(&mut subject, 99.0);
                // The first round only makes the list of pages.
                if round > 0 {
                    let mut add = |what, value, unit| {
                        let row = format!("{name} `autoprewarm`: until {what}");
                        figures.add_in(subject.name, &row, value, unit);
                    };
                    add("the first answer", milliseconds(first_answer), "ms");
                    add("99% are hits", started.elapsed().as_secs_f64(), "s");
                }
                sleep(Duration::from_secs(1));
            }
        }
    }
}

/// PostgreSQL reports its counts about once a second, which limits the resolution.
fn wait_for_hits(subject: &mut Subject, percent: f64) {
    let mut counts = || ["blks_hit", "blks_read"].map(|column| subject.count(column));
    let mut before = counts();
    wait_until("the hit ratio to come back", || {
        sleep(Duration::from_millis(100));
        let after = counts();
        let (hits, reads) = (after[0] - before[0], after[1] - before[1]);
        if hits + reads < 5000.0 {
            return false;
        }
        before = after;
        100.0 * hits / (hits + reads) >= percent
    });
}

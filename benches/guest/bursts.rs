//! Finds the largest burst of each shape that a fixed 25% survives, and has autosize meet it and more.

use std::fs;
use std::iter::successors;
use std::time::Duration;

use elasticbuf_harness::guest::{Aftermath, Burst};
use elasticbuf_harness::{Pool, Sql};
use postgres::Client;

use crate::subject::{Host, LIMIT_MB, Subject, measure_in_guest, size_mb};
use crate::{Options, report};

/// The search begins at this much of the limit, so that a passing copy, which no sample sees, fits too.
const FIRST_PERCENT: f64 = 30.0;
/// Each burst in the search is so much larger than the last.
const STEP: f64 = 1.12;
/// The largest burst takes this much of the limit. It is spread over longer and longer until it is survived.
const LARGEST_PERCENT: f64 = 85.0;
const SPANS_SECONDS: [u64; 5] = [0, 1, 2, 4, 8];

pub fn run(options: &Options, measure: &str) {
    for host in options.hosts() {
        let figures = measure_in_guest(options, measure, host, 450);
        figures.report(&format!("{measure}-{}", host.name()), !options.no_record);
    }
}

/// Gives the pool all its memory, as a long load would.
fn fill(admin: &mut Client, megabytes: u64) {
    admin.resize(&format!("{megabytes}MB"));
    if admin.resident() < ((megabytes - 8) << 20) as i64 {
        let blocks = megabytes * 128;
        admin.run(&format!("SELECT pg_prewarm('pgbench_accounts', 'buffer', 'main', 0, {blocks})"));
    }
}

fn name(burst: Burst) -> &'static str {
    match burst {
        Burst::FewSessions => "6 sessions",
        Burst::ManySessions => "16 sessions",
        Burst::SortAndHash => "A sort and a hash",
        Burst::IndexBuild => "An index build and 6 sessions",
        Burst::OtherProcess => "Another process",
    }
}

fn percent(aftermath: &Aftermath) -> f64 {
    (aftermath.private_bytes >> 20) as f64 * 100.0 / LIMIT_MB as f64
}

/// The sizes of the last two bursts that were survived, and the size that would take `LARGEST_PERCENT`.
fn search(subject: &mut Subject, burst: Burst) -> ([u64; 2], u64) {
    let admin = &mut subject.start(&[]);
    fill(admin, LIMIT_MB / 4);
    let share_of = |megabytes: f64| {
        let aftermath = burst.strike(megabytes as u64, &subject.instance, &subject.cgroup);
        (aftermath.kills == 0).then(|| (megabytes, percent(&aftermath)))
    };
    let first = share_of(50.0).expect("the smallest burst is survived");
    let sizes = successors(Some(first.0 * FIRST_PERCENT / first.1), |size| Some(size * STEP));
    let survived = Vec::from_iter([first].into_iter().chain(sizes.map_while(share_of)));
    println!("{burst:?}: {survived:.0?}");
    let [.., lesser, last] = survived[..] else {
        panic!("{FIRST_PERCENT}% of the limit is not survived")
    };
    let per_percent = (last.0 - first.0) / (last.1 - first.1);
    ([lesser.0 as u64, last.0 as u64], (last.0 + (LARGEST_PERCENT - last.1) * per_percent) as u64)
}

pub fn measure(options: &Options) {
    let mut subject = Subject::new(options);
    let searched = Burst::ALL.map(|burst| (burst, search(&mut subject, burst)));
    // Only the server's default lets the pool have more than 25% with direct I/O.
    let direct_io =
        (subject.host == Host::Server).then_some((Some("direct_io=on"), ", direct I/O", 1));
    for (setting, suffix, rounds) in [(None, "", options.rounds)].into_iter().chain(direct_io) {
        // It starts at the largest size that autosize would ever choose.
        let start = |subject: &mut Subject| {
            let file = format!("shared_buffers = 1GB\n{} = on", subject.own("autosize"));
            fs::write(subject.instance.data_dir().join("postgresql.auto.conf"), file).unwrap();
            subject.start(&Vec::from_iter(setting.map(str::to_owned)))
        };
        let mut admin = start(&mut subject);
        let largest_mb = size_mb(&mut admin);
        let mut strike = |burst: Burst, megabytes, span| {
            fill(&mut admin, largest_mb);
            subject.set_autosize(&mut admin, false);
            subject.set_autosize(&mut admin, true);
            let logged = subject.instance.log().len();
            let aftermath = burst.strike_over(span, megabytes, &subject.instance, &subject.cgroup);
            if options.log || aftermath.kills > 0 {
                print!("{}", &subject.instance.log()[logged..]);
            }
            if aftermath.kills > 0 {
                admin = start(&mut subject);
            }
            aftermath
        };
        for (burst, (survived, largest)) in searched {
            let row = format!("{}{suffix}", name(burst));
            let met = Vec::from_iter(
                (0..rounds).flat_map(|_| survived).map(|it| strike(burst, it, Duration::ZERO)),
            );
            report("Pool", &row, largest_mb as f64, "MB");
            report("Bursts that 25% survives", &row, met.len() as f64, "");
            report("Killed", &row, met.iter().filter(|it| it.kills > 0).count() as f64, "");
            let fastest = SPANS_SECONDS.into_iter().find_map(|seconds| {
                let mut survive = || {
                    Some(strike(burst, largest, Duration::from_secs(seconds)))
                        .filter(|it| it.kills == 0)
                };
                survive().and_then(|_| survive())
            });
            let rate =
                |it: &Aftermath| (it.private_bytes >> 20) as f64 / it.time_to_peak.as_secs_f64();
            report("The largest burst", &row, fastest.as_ref().map_or(0.0, percent), "%");
            report("Survived at", &row, fastest.as_ref().map_or(0.0, rate), "MB/s");
        }
    }
    subject.instance.kill();
}

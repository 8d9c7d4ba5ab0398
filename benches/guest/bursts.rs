//! Finds the largest burst of each shape that a fixed 25% survives, and has autosize meet it and more.

use std::fs;

use elasticbuf_harness::guest::{Aftermath, Burst};
use elasticbuf_harness::{Pool, Sql};
use postgres::Client;

use crate::subject::{Host, LIMIT_MB, Subject, on_each_host, size_mb};
use crate::{Options, report};

/// Each burst in the search is so much larger than the last.
const STEP: f64 = 1.12;

pub fn run(options: &Options, measure: &str) {
    on_each_host(options, measure, 450);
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

/// The sizes of the bursts that were survived, and of the one that was not.
fn search(subject: &mut Subject, burst: Burst) -> Vec<u64> {
    let admin = &mut subject.start(&[]);
    fill(admin, LIMIT_MB / 4);
    let first = burst.strike(100, &subject.instance, &subject.cgroup);
    assert_eq!(first.kills, 0);
    let mut sizes = vec![100, (100.0 * 58.0 / percent(&first)) as u64];
    while burst.strike(sizes[sizes.len() - 1], &subject.instance, &subject.cgroup).kills == 0 {
        sizes.push((sizes[sizes.len() - 1] as f64 * STEP) as u64);
    }
    println!("{burst:?}: {sizes:?}");
    sizes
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
        let mut strike = |burst: Burst, megabytes| {
            fill(&mut admin, largest_mb);
            subject.set_autosize(&mut admin, false);
            subject.set_autosize(&mut admin, true);
            let logged = subject.instance.log().len();
            let aftermath = burst.strike(megabytes, &subject.instance, &subject.cgroup);
            if options.log || aftermath.kills > 0 {
                print!("{}", &subject.instance.log()[logged..]);
            }
            if aftermath.kills > 0 {
                admin = start(&mut subject);
            }
            aftermath
        };
        for (burst, sizes) in &searched {
            let ([.., lesser, survived, fatal], row) =
                (&[&sizes[..1], sizes].concat()[..], format!("{}{suffix}", name(*burst)))
            else {
                unreachable!("there are two sizes");
            };
            let met = Vec::from_iter(
                (0..rounds).flat_map(|_| [*lesser, *survived]).map(|it| strike(*burst, it)),
            );
            report("Pool", &row, largest_mb as f64, "MB");
            report("Bursts that 25% survives", &row, met.len() as f64, "");
            report("Killed", &row, met.iter().filter(|it| it.kills > 0).count() as f64, "");
            let beyond = strike(*burst, *fatal);
            report("A burst that kills 25%: its share of the limit", &row, percent(&beyond), "%");
            let rate = (beyond.private_bytes >> 20) as f64 / beyond.time_to_peak.as_secs_f64();
            report("Its rate", &row, rate, "MB/s");
            report("Processes that it kills", &row, beyond.kills as f64, "");
        }
    }
    subject.instance.kill();
}

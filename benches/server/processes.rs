//! What the server's processes cost: memory and wake-ups.

use std::thread::sleep;
use std::time::Duration;

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Pgbench, Sql, field, try_field, wait_for, wait_until};

use crate::load::{Script, Summary, now};
use crate::subject::Subject;
use crate::{Options, speed};

pub fn page_tables_kb(pid: u32) -> f64 {
    field(&format!("/proc/{pid}/status"), "VmPTE:") as f64
}

/// RSS would count the pool again in each process.
fn private_kb(pid: u32) -> f64 {
    field(&format!("/proc/{pid}/smaps_rollup"), "Pss_Anon:") as f64 + page_tables_kb(pid)
}

/// Zero for a process that has ended.
pub fn context_switches(pid: u32) -> f64 {
    let kinds = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
    kinds.iter().filter_map(|kind| try_field(&format!("/proc/{pid}/status"), kind)).sum::<u64>()
        as f64
}

/// The throughput of a select-only load, and the mean of `cost` over its backends at the end.
pub fn with_clients(
    subject: &mut Subject,
    clients: usize,
    length: Duration,
    cost: fn(u32) -> f64,
) -> (f64, f64) {
    wait_until("earlier clients to leave", || Pgbench::backends(&mut subject.admin).is_empty());
    let load = Script::SelectOnly.start(subject, &["-c", &clients.to_string()]);
    let backends = wait_for("the clients to connect", || {
        Some(Pgbench::backends(&mut subject.admin)).filter(|pids| pids.len() == clients)
    });
    let start = now();
    sleep(length);
    let window = start..now();
    let mean = backends.into_iter().map(cost).sum::<f64>() / clients as f64;
    (Summary::of(&load.stop(), [&window]).per_second, mean)
}

pub fn connection_cost(options: &Options, figures: &mut Figures) {
    let settings = ["shared_buffers=2GB", "max_connections=1100"];
    let mut pair = speed::warm(Subject::pair(options, &settings), 100);
    let length = Duration::from_secs(options.seconds.into());
    for clients in [64, 1000] {
        for subject in &mut pair {
            let (tps, kb) = with_clients(subject, clients, length, private_kb);
            figures.add_in(
                subject.name,
                &format!("Memory for each of {clients} clients"),
                kb,
                "kB",
            );
            figures.add_in(subject.name, &format!("Throughput of {clients}"), tps, "tps");
        }
    }
}

pub fn idle(options: &Options, figures: &mut Figures) {
    let pair = Subject::pair(options, &["archive_mode=on", "archive_command=true"]);
    let mut pair = pair.map(|subject| subject.with_accounts(1));
    let mut sessions = Vec::new();
    for subject in &mut pair {
        Script::TpcB.run(subject, 2, &[]);
        sessions.extend((0..10).map(|_| subject.connect()));
        subject.admin.run("VACUUM");
        subject.admin.run("CHECKPOINT");
    }
    sleep(Duration::from_secs(5));
    let switches =
        |subject: &Subject| subject.pids().into_iter().map(context_switches).sum::<f64>();
    let before = pair.each_ref().map(switches);
    sleep(Duration::from_secs(60));
    for (subject, before) in pair.iter().zip(before) {
        figures.add_in(subject.name, "Context switches in 60 s", switches(subject) - before, "");
    }
}

//! What the server's processes cost: memory, wake-ups, and drift under a long load.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, wait_for};
use crate::pgbench::{Script, now};
use crate::{Options, Result, speed};

/// A number from a file of `/proc`.
pub fn field(path: &str, name: &str) -> Option<u64> {
    fs::read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// `Pss_Anon` plus `VmPTE`. RSS would count the pool again in each process.
pub fn overhead_bytes(pid: u32) -> Option<f64> {
    let kilobytes = field(&format!("/proc/{pid}/smaps_rollup"), "Pss_Anon:")?
        + field(&format!("/proc/{pid}/status"), "VmPTE:")?;
    Some(kilobytes as f64 * 1024.0)
}

pub fn connection_cost(options: &Options) -> Result<()> {
    let servers = speed::loaded_pair(options, &["shared_buffers=2GB", "max_connections=1100"])?;
    let mut figures = Figures::default();
    for clients in [64, 1000] {
        for server in (0..options.rounds).flat_map(|_| &servers) {
            let (name, mut session) =
                (format!("{clients} connections: {:?}", server.kind), server.connect()?);
            let load = server.background(Script::SelectOnly, &["-c", &clients.to_string()])?;
            let pids = wait_for("the clients to connect", || {
                let pids = session.numbers(
                    "SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'",
                )?;
                Ok((pids.len() == clients).then_some(pids))
            })?;
            let start = now();
            sleep(Duration::from_secs(options.seconds.into()));
            let window = start..now();
            let bytes: f64 = pids.into_iter().filter_map(|pid| overhead_bytes(pid as u32)).sum();
            figures.add(format!("{name}, kB each"), bytes / 1024.0 / clients as f64);
            if server.kind == Kind::Elasticbuf {
                figures.add(
                    format!("{name}, shrink to 1600MB and back, ms"),
                    session.resize("1600MB")? + session.resize("2GB")?,
                );
            }
            figures.add(format!("{name}, tps"), load.finish()?.within(&[window]).per_second);
        }
    }
    Ok(())
}

pub fn idle(options: &Options) -> Result<()> {
    let servers = Instance::pair(options, &["archive_mode=on", "archive_command=true"])?;
    let mut sessions = Vec::new();
    for server in &servers {
        server.initialise(1)?;
        server.throughput_over(2, Script::TpcB, &[])?;
        sessions.extend((0..10).map(|_| server.connect()).collect::<Result<Vec<_>>>()?);
        server.connect()?.run("VACUUM")?;
        server.connect()?.run("CHECKPOINT")?;
    }
    sleep(Duration::from_secs(5));
    let switches = |server: &Instance<'_>| -> Result<f64> {
        let of = |pid| {
            ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"]
                .map(|name| field(&format!("/proc/{pid}/status"), name))
        };
        Ok(server.pids()?.into_iter().flat_map(of).flatten().sum::<u64>() as f64)
    };
    let before = [switches(&servers[0])?, switches(&servers[1])?];
    sleep(Duration::from_secs(60));
    let mut figures = Figures::default();
    for (server, before) in servers.iter().zip(before) {
        figures.add(format!("{:?}: wake-ups in 60 s", server.kind), switches(server)? - before);
    }
    Ok(())
}

fn directory_bytes(path: &Path) -> f64 {
    let size = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some(if metadata.is_dir() { directory_bytes(&entry.path()) } else { metadata.len() as f64 })
    };
    fs::read_dir(path).into_iter().flatten().flatten().filter_map(size).sum()
}

/// One unbroken TPC-B-like load, with a line for each minute.
pub fn soak(options: &Options) -> Result<()> {
    let server = Instance::new(options, Kind::Elasticbuf, &["shared_buffers=1GB"])?;
    server.initialise(50)?;
    let (mut session, load) = (server.connect()?, server.background(Script::TpcB, &[])?);
    println!("  minute      tps  files less WAL and history, MB  WAL, MB  private memory, MB");
    for minute in 1..=options.minutes {
        let commits = session.count("xact_commit")?;
        sleep(Duration::from_secs(60));
        let tps = (session.count("xact_commit")? - commits) / 60.0;
        let wal = directory_bytes(&server.data_dir().join("pg_wal"));
        let files = directory_bytes(&server.data_dir())
            - wal
            - session.number("SELECT pg_relation_size('pgbench_history')")?;
        let private = server.pids()?.into_iter().filter_map(overhead_bytes).sum();
        println!(
            "  {minute:>6} {tps:>8.0} {:>31.1} {:>8.0} {:>19.1}",
            megabytes(files),
            megabytes(wal),
            megabytes(private)
        );
    }
    load.finish().map(drop)
}

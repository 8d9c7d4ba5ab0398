//! Lowers a real cgroup's `memory.high`, or `memory_limit_file`, to half of a full, partly dirty,
//! autosized pool under load, in emulated guests, and times how long the cgroup stays over it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::guest::{BOTH, Cgroup, Contents, Guest, server_on_the_data};
use elasticbuf_harness::{Rng, Server, Sql};
use postgres::Client;

use crate::{Options, report};

const POOL_BYTES: u64 = 400 << 20;
/// Three to a page, and as many pages as the pool has frames.
const ROWS: u64 = POOL_BYTES / 8192 * 3;
const SESSIONS: u64 = 4;
const ROUNDS: u64 = 3;
/// How long the load runs before the limit is lowered, and after the cgroup is under it.
const SETTLING: Duration = Duration::from_secs(3);
/// A round that is not under the limit by then shows this time.
const LONGEST_WAIT: Duration = Duration::from_secs(40);

const LIMIT_FILE: &str = "/dev/shm/limit";

#[derive(Clone, Copy)]
enum Limit {
    MemoryHigh,
    LimitFile,
}

impl Limit {
    fn name(self) -> &'static str {
        match self {
            Self::MemoryHigh => "memory.high",
            Self::LimitFile => "memory_limit_file",
        }
    }

    fn set(self, cgroup: &Cgroup, value: &str) {
        match self {
            Self::MemoryHigh => cgroup.set("memory.high", value),
            Self::LimitFile => {
                fs::write("/dev/shm/draft", value).unwrap();
                fs::rename("/dev/shm/draft", LIMIT_FILE).unwrap();
            }
        }
    }
}

pub fn run(options: &Options, measure: &str) {
    let mut server = Server::start();
    let admin = &mut server.connect();
    admin.run("CREATE TABLE accounts (id int PRIMARY KEY, balance int, filler text)");
    admin.run(&format!(
        "INSERT INTO accounts SELECT id, 0, repeat('x', 2500) FROM generate_series(1, {ROWS}) id"
    ));
    admin.run("VACUUM accounts");
    server.shut_down();
    let mut figures = Figures::default();
    for &linux in BOTH.iter().rev() {
        let mut guest =
            Guest::boot(linux, Contents { data: Some(&server.data_dir()), postgresql: None });
        options.run_in(
            &mut guest,
            &[measure],
            &format!(", Linux {}", linux.version()),
            &mut figures,
        );
    }
    figures.report(measure, !options.no_record);
}

pub fn measure(options: &Options) {
    let cgroup = Cgroup::create();
    let size = format!("{}MB", POOL_BYTES >> 20);
    Limit::LimitFile.set(&cgroup, "max");
    let mut server = server_on_the_data();
    server.settings.extend([
        format!("memory_limit_file={LIMIT_FILE}"),
        "autosize=on".to_owned(),
        "autosize_max_percent=100".to_owned(),
        format!("autosize_max={size}"),
        format!("shared_buffers={size}"),
    ]);
    server.launch_as(|serve| cgroup.enter(&serve));
    let admin = &mut server.connect();

    let mut deposits = 0;
    for round in 0..2 * ROUNDS {
        let kind = if round < ROUNDS { Limit::MemoryHigh } else { Limit::LimitFile };
        admin.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        admin.run("CHECKPOINT");
        admin.run("SELECT pg_prewarm('accounts')");
        admin.run(&format!("UPDATE accounts SET balance = balance WHERE id % 20 = {round}"));
        // This ends the pause that the resize began.
        admin.run("SELECT pg_reload_conf()");
        let logged = server.log().len();
        deposits += lower_the_limit(kind, &cgroup, &server, round);
        if options.log {
            print!("{}", &server.log()[logged..]);
        }
    }
    assert_eq!(admin.number("SELECT sum(balance) FROM accounts"), deposits as i64);
}

/// Prints the figures, and returns the number of transactions.
fn lower_the_limit(kind: Limit, cgroup: &Cgroup, server: &Server, round: u64) -> usize {
    let stop = &AtomicBool::new(false);
    let (lowered, over, transactions) = thread::scope(|scope| {
        let session = |seed| {
            let client = server.connect();
            scope.spawn(move || deposit_until(stop, client, Rng::with_seed(seed)))
        };
        let sessions: Vec<_> = (0..SESSIONS).map(|n| session(round * SESSIONS + n)).collect();
        thread::sleep(SETTLING);

        let (limit, lowered) = (POOL_BYTES / 2, Instant::now());
        // A write to memory.high does not return until the kernel has tried to reclaim the difference.
        scope.spawn(move || kind.set(cgroup, &limit.to_string()));
        while cgroup.number("memory.current") > limit && lowered.elapsed() < LONGEST_WAIT {
            thread::sleep(Duration::from_millis(20));
        }
        let over = lowered.elapsed();

        thread::sleep(SETTLING);
        stop.store(true, Relaxed);
        kind.set(cgroup, "max");
        let transactions: Vec<_> = sessions.into_iter().flat_map(|it| it.join().unwrap()).collect();
        (lowered, over, transactions)
    });

    let longest = |is_after: bool| {
        let chosen = transactions.iter().filter(|&&(_, ended)| (ended > lowered) == is_after);
        chosen.map(|&(began, ended)| ended - began).max().unwrap_or_default().as_secs_f64()
    };
    for (column, value, unit) in [
        ("Until `memory.current` is under it", over.as_secs_f64(), "s"),
        ("Longest transaction", longest(true), "s"),
        ("Longest before", longest(false), "s"),
        ("Kills", cgroup.oom_kills() as f64, ""),
    ] {
        report(column, &format!("`{}`", kind.name()), value, unit);
    }
    transactions.len()
}

/// When each transaction began and ended.
fn deposit_until(
    stop: &AtomicBool,
    mut client: Client,
    mut random: Rng,
) -> Vec<(Instant, Instant)> {
    let mut transactions = Vec::new();
    while !stop.load(Relaxed) {
        let (began, id) = (Instant::now(), 1 + random.u64(..ROWS));
        client.run(&format!("UPDATE accounts SET balance = balance + 1 WHERE id = {id}"));
        transactions.push((began, Instant::now()));
    }
    transactions
}

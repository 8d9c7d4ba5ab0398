//! Autosize in a container that is smaller than the data.

use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use elasticbuf_harness::guest::{Cgroup, Linux, in_guest_with_data};
use elasticbuf_harness::{Rng, Server, Sql, stdout_of, wait_until};
use postgres::Client;

use crate::{MB, resize_to};

/// One to a page, so 156MB.
const ROWS: u64 = 20_000;
const LIMIT_MB: u64 = 128;

/// Runs `watch` while one session looks rows up at random, and another scans the table now and then.
fn under_load(server: &Server, watch: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    let (mut reader, mut scanner) = (server.connect(), server.connect());
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            let mut random = Rng::with_seed(1);
            while !is_over.load(Relaxed) {
                let ids = [(); 40].map(|()| random.u64(..ROWS).to_string()).join(",");
                reader.run(&format!("SELECT sum(n) FROM t WHERE id IN ({ids})"));
            }
        });
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                scanner.run("SELECT sum(n) FROM t; SELECT pg_sleep(5)");
            }
        });
        watch();
    });
}

fn size_mb(admin: &mut Client) -> u64 {
    // The guest has few cycles to spare for a tight loop.
    thread::sleep(Duration::from_millis(200));
    admin.number("SELECT size FROM pg_stat_autosize") as u64 / MB
}

fn stalled(cgroup: &Cgroup) -> Duration {
    let text = fs::read_to_string(cgroup.file("memory.pressure")).unwrap();
    let total = text.lines().next().unwrap().rsplit_once("total=").unwrap().1;
    Duration::from_micros(total.parse().unwrap())
}

fn create_table(server: &Server) {
    server.connect().run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, filler text);
         INSERT INTO t SELECT id, 1, repeat('x', 4100) FROM generate_series(0, {ROWS}) AS id"
    ));
}

/// As the kubelet does, by a rename.
fn want(megabytes: u64) {
    fs::write("/dev/shm/draft", format!("{megabytes}Mi")).unwrap();
    fs::rename("/dev/shm/draft", "/dev/shm/limit").unwrap();
}

/// A grow leaves 26MB of the limit free, and the rest of an unoptimised server takes up to 40MB.
fn settle(cgroup: &Cgroup, server: &Server) {
    let admin = &mut server.connect();
    // Each step waits for thousands of emulated reads, so each has its own patience.
    while let size @ ..56 = size_mb(admin) {
        println!(
            "{}",
            admin.value(
                "SELECT state, size, wanted_size, blks_read FROM pg_stat_autosize, pg_stat_database"
            )
        );
        let reads = |admin: &mut Client| admin.number("SELECT blks_read FROM pg_stat_database");
        let enough = reads(admin) + 3000;
        wait_until("more reads", || size_mb(admin) > size || reads(admin) > enough);
        assert!(enough < 10 * ROWS as i64, "the pool does not grow");
    }
    let (started, before, mut least) = (Instant::now(), stalled(cgroup), u64::MAX);
    while started.elapsed() < Duration::from_secs(15) {
        least = least.min(size_mb(admin));
    }
    let stalled = stalled(cgroup) - before;
    println!("stalled for {stalled:.1?} in 15 s; the pool stayed at {least}MB or more");
    assert!(least >= 56 && !stalled.is_zero() && !server.log().contains("(PSI)"));
    wait_until("the want to show", || {
        size_mb(admin) >= 56 && admin.value("SELECT state FROM pg_stat_autosize") == "wanting more"
    });
}

/// The pool and the file cache each hold more than the wanted limit.
fn play_the_kubelet(cgroup: &Cgroup, server: &Server) {
    let admin = &mut server.connect();
    cgroup.set("memory.max", 500 * MB);
    want(500);
    wait_until("the limit to rise", || {
        admin.number("SELECT memory_limit FROM pg_stat_autosize") as u64 == 500 * MB
    });
    admin.run(&resize_to(160));
    let mut read = Command::new("sh");
    read.args(["-c", "cat base/* >/dev/null"]);
    stdout_of(cgroup.enter(&read).current_dir(server.data_dir()).output().unwrap());
    assert!(cgroup.stat("active_file") + cgroup.stat("inactive_file") > LIMIT_MB * MB);

    let (started, before) = (Instant::now(), cgroup.number("memory.current") / MB);
    want(LIMIT_MB);
    wait_until("the use to fall", || cgroup.number("memory.current") < LIMIT_MB * MB);
    let time = started.elapsed();
    println!("memory.current fell from {before}MB to under {LIMIT_MB}MB in {time:.1?}");
    cgroup.set("memory.max", LIMIT_MB * MB);
    assert!(size_mb(admin) >= 48);
}

/// One case, so that there is one boot.
#[test]
fn it_settles_near_the_limit_and_gets_under_a_wanted_one_as_the_kubelet_requires() {
    in_guest_with_data(Linux::V6_1, create_table, |stopped| {
        let cgroup = Cgroup::create();
        let mut server = stopped;
        cgroup.set("memory.max", LIMIT_MB * MB);
        want(LIMIT_MB);
        let settings = ["autosize=on", "shared_buffers=512MB", "memory_limit_file=/dev/shm/limit"];
        server.settings.extend(settings.map(str::to_owned));
        server.launch_as(|serve| cgroup.enter(&serve));
        let admin = &mut server.connect();
        assert!((56..=84).contains(&size_mb(admin)));
        admin.run(&resize_to(32));
        admin.run("SELECT pg_reload_conf()");
        under_load(&server, || {
            settle(&cgroup, &server);
            play_the_kubelet(&cgroup, &server);
        });
        assert_eq!(cgroup.oom_kills(), 0);
    });
}

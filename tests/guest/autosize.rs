//! Autosize in a container that is smaller than the data, and under bursts.

use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use elasticbuf_harness::guest::{Burst, Cgroup, Linux, in_guest_with_data, shell};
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

/// The data is larger than the container, so the kernel's cache makes better use of the memory.
fn settle(cgroup: &Cgroup, server: &Server) {
    let admin = &mut server.connect();
    let reads = |admin: &mut Client| admin.number("SELECT blks_read FROM pg_stat_database");
    // It takes thousands of emulated reads, so each thousand has its own patience.
    while size_mb(admin) > 24 {
        let enough = reads(admin) + 1000;
        wait_until("more reads", || size_mb(admin) <= 24 || reads(admin) > enough);
        assert!(enough < 10 * ROWS as i64, "the pool does not give way");
    }
    let log = server.log();
    assert!(log.contains("worth more as the kernel's cache") && !log.contains("(PSI)"));
    assert!(!stalled(cgroup).is_zero());
    wait_until("the want to show", || {
        let want = "SELECT state, wanted_limit > memory_limit FROM pg_stat_autosize";
        size_mb(admin) <= 24 && admin.value(want) == "wanting more|t"
    });
}

/// The pool holds more than the wanted limit, and so does the file cache of an earlier container.
fn play_the_kubelet(pod: &Cgroup, cgroup: &Cgroup, server: &Server) {
    let (admin, earlier) = (&mut server.connect(), pod.child("earlier"));
    cgroup.set("memory.max", 500 * MB);
    want(500);
    wait_until("the limit to rise", || {
        admin.number("SELECT memory_limit FROM pg_stat_autosize") as u64 == 500 * MB
    });
    admin.run(&resize_to(160));
    shell("sync; echo 1 >/proc/sys/vm/drop_caches");
    let mut read = Command::new("sh");
    read.args(["-c", "cat base/* >/dev/null"]);
    stdout_of(earlier.enter(&read).current_dir(server.data_dir()).output().unwrap());
    assert!(earlier.stat("active_file") + earlier.stat("inactive_file") > LIMIT_MB * MB);

    let (started, before) = (Instant::now(), pod.number("memory.current") / MB);
    want(LIMIT_MB);
    wait_until("the use to fall", || pod.number("memory.current") < LIMIT_MB * MB);
    let time = started.elapsed();
    println!("memory.current fell from {before}MB to under {LIMIT_MB}MB in {time:.1?}");
    cgroup.set("memory.max", LIMIT_MB * MB);
    assert!(size_mb(admin) >= 48);
}

/// With direct I/O the pool has most of the limit, and sessions wait for it to give that up.
fn outlive_bursts(cgroup: &Cgroup, server: &mut Server) {
    cgroup.set("memory.max", 400 * MB);
    want(400);
    server.settings.extend(["direct_io=on", "autoprewarm=off"].map(str::to_owned));
    server.shut_down();
    fs::remove_file(server.data_dir().join("elasticbuf.hint")).unwrap();
    server.launch_as(|serve| cgroup.enter(&serve));
    let admin = &mut server.connect();
    wait_until("the pool to have its memory", || {
        size_mb(admin) > 280
            && admin.rows("SELECT 1 FROM pg_stat_autosize WHERE wanted_size > 0").len() == 1
    });
    assert_eq!(Burst::ManySessions.strike(120, server, cgroup).kills, 0);
    assert!(size_mb(admin) < 280);
}

/// One case, so that there is one boot.
#[test]
fn it_gives_way_to_the_kernels_cache_to_the_kubelet_and_to_bursts() {
    in_guest_with_data(Linux::V6_1, create_table, |stopped| {
        let pod = Cgroup::create();
        let cgroup = pod.child("database");
        let mut server = stopped;
        cgroup.set("memory.max", LIMIT_MB * MB);
        want(LIMIT_MB);
        let settings = ["autosize=on", "shared_buffers=512MB", "memory_limit_file=/dev/shm/limit"];
        server.settings.extend(settings.map(str::to_owned));
        server.launch_as(|serve| cgroup.enter(&serve));
        assert_eq!(size_mb(&mut server.connect()), LIMIT_MB / 4);
        under_load(&server, || settle(&cgroup, &server));
        play_the_kubelet(&pod, &cgroup, &server);
        outlive_bursts(&cgroup, &mut server);
        assert_eq!(cgroup.oom_kills(), 0);
    });
}

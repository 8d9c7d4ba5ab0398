//! Autosize in a container that is smaller than the data.

use std::fs;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use postgres::Client;

use crate::MB;
use crate::common::{Random, Server, Sql, wait_until};
use crate::harness::{Cgroup, Linux, in_guests};

/// One to a page, so 125MB.
const ROWS: u64 = 16_000;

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
            let mut random = Random(1);
            while !is_over.load(Relaxed) {
                let ids = [(); 40].map(|()| random.below(ROWS).to_string()).join(",");
                reader.run(&format!("SELECT sum(n) FROM t WHERE id IN ({ids})"));
            }
        });
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                scanner.run("SELECT sum(n) FROM t; SELECT pg_sleep(1)");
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

/// One case, because the table takes long to make.
#[test]
fn it_settles_near_the_limit_and_gets_under_a_wanted_one_as_the_kubelet_requires() {
    in_guests(&[Linux::V6_1], || {
        let (cgroup, wanted) = (Cgroup::create(), "/dev/shm/limit");
        let want = |limit: &str| {
            fs::write("/dev/shm/draft", limit).unwrap();
            fs::rename("/dev/shm/draft", wanted).unwrap();
        };
        want("110Mi");
        cgroup.set("memory.max", 110 * MB);
        let file = format!("memory_limit_file={wanted}");
        let settings = ["autosize=on", "autosize_min=16MB", "shared_buffers=512MB", "fsync=off"];
        let server = cgroup.start_server(&[&settings[..], &[&file]].concat());
        let admin = &mut server.connect();
        assert!((50..=68).contains(&size_mb(admin)));
        admin.run("SELECT pg_resize_shared_buffers('32MB')");
        admin.run(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int, filler text);
             INSERT INTO t SELECT id, 1, repeat('x', 4100) FROM generate_series(0, {ROWS}) AS id"
        ));
        admin.run("CHECKPOINT");
        admin.run("SELECT pg_reload_conf()");

        under_load(&server, || {
            // A grow leaves 22MB free, and the rest of the server takes some 30MB.
            wait_until("the pool to grow", || size_mb(admin) >= 50);
            let (started, before, mut least) = (Instant::now(), stalled(&cgroup), u64::MAX);
            while started.elapsed() < Duration::from_secs(20) {
                least = least.min(size_mb(admin));
            }
            let (stalled, status) = (stalled(&cgroup) - before, "SELECT * FROM pg_stat_autosize");
            println!("stalled for {stalled:.1?} in 20 s, at {least}MB: {}", admin.value(status));
            assert!(least >= 50 && !stalled.is_zero() && !server.log().contains("(PSI)"));
            assert_eq!(admin.value("SELECT state FROM pg_stat_autosize"), "wanting more");

            cgroup.set("memory.max", 400 * MB);
            want("400Mi");
            wait_until("the pool and the file cache to grow", || {
                size_mb(admin) >= 120 && cgroup.number("memory.current") > 230 * MB
            });
            let (started, before) = (Instant::now(), cgroup.number("memory.current") / MB);
            want("110Mi");
            wait_until("the use to fall", || cgroup.number("memory.current") < 110 * MB);
            println!(
                "memory.current fell from {before}MB to under 110MB in {:.1?}",
                started.elapsed()
            );
            cgroup.set("memory.max", 110 * MB);
            assert!(size_mb(admin) >= 32);
        });
        assert_eq!(cgroup.oom_kills(), 0);
        fs::remove_file(wanted).unwrap();
    });
}

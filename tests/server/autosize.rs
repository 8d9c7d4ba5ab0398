//! Advice and autosize, beyond what `tests/conformance` shows of both hosts.
//!
//! Each server reads a cgroup of its own, made of plain files.

mod groups;
mod unattended;

use std::fs;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Instant;

use elasticbuf_harness::{Rng, Server, Sql, stdout_of, wait_until};
use postgres::Client;

const MB: i64 = 1 << 20;
/// Four to a page, so about 16MB.
const ROWS: u32 = 8_000;

struct Subject {
    server: Server,
    client: Client,
    cgroup: PathBuf,
    random: Rng,
}

impl Subject {
    fn start(settings: &[&str]) -> Self {
        Self::start_in(&[("memory.max", "max"), ("memory.current", "0")], settings)
    }

    fn start_in(files: &[(&str, &str)], settings: &[&str]) -> Self {
        let common = ["max_shared_buffers=1GB", "huge_pages=off", "fsync=off", "autosize_min=4MB"];
        let mut server = Server::stopped(&[&common, settings].concat());
        let cgroup = server.root().join("cgroup");
        fs::create_dir(&cgroup).unwrap();
        files.iter().for_each(|(name, text)| fs::write(cgroup.join(name), text).unwrap());
        server.settings.push(format!("cgroup_directory={}", cgroup.display()));
        server.launch();
        Self { client: server.connect(), server, cgroup, random: Rng::with_seed(1) }
    }

    /// As with the kernel's files, a reader never finds one half written.
    fn set(&self, name: &str, value: impl ToString) {
        let draft = self.cgroup.join("draft");
        fs::write(&draft, value.to_string()).unwrap();
        fs::rename(draft, self.cgroup.join(name)).unwrap();
    }

    fn configure(&mut self, assignment: &str) {
        self.client.run(&format!("ALTER SYSTEM SET {assignment}"));
        self.client.run("SELECT pg_reload_conf()");
    }

    fn create_table(&mut self) {
        self.client.run("CREATE TABLE t (id int PRIMARY KEY, filler text)");
        let mut copy = self.client.copy_in("COPY t FROM STDIN").unwrap();
        (0..ROWS).for_each(|id| writeln!(copy, "{id}\t{id:01800}").unwrap());
        copy.finish().unwrap();
    }

    fn look_up(&mut self, count: u32, rows: u32) {
        let statement = self.client.prepare("SELECT id FROM t WHERE id = $1").unwrap();
        for _ in 0..count {
            self.client.query_one(&statement, &[&(self.random.u32(..rows) as i32)]).unwrap();
        }
    }

    fn size_mb(&mut self) -> i64 {
        self.client.number("SELECT setting FROM pg_settings WHERE name = 'shared_buffers'") / 128
    }

    fn state(&mut self) -> String {
        self.client.value("SELECT state FROM pg_stat_autosize")
    }

    fn command(&self, line: &str) -> String {
        let mut command = self.server.client(env!("CARGO_BIN_EXE_elasticbuf"));
        stdout_of(command.args(line.split(' ')).output().unwrap())
    }

    /// Keeps up lookups among `rows`, if any, until the size is right. Returns the last reason.
    #[track_caller]
    fn wait_for_size(&mut self, rows: u32, is_right: impl Fn(i64) -> bool) -> String {
        wait_until("the pool's size", || {
            if rows > 0 {
                self.look_up(200, rows);
            }
            is_right(self.size_mb())
                && self.client.number("SELECT count(*) FROM pg_stat_progress_resize") == 0
        });
        let last = "SELECT cause, outcome, reason FROM pg_resize_history ORDER BY id DESC LIMIT 1";
        let last = self.client.value(last);
        let reason = last.strip_prefix("autosize|done|").expect(&last);
        assert!(self.server.log().contains(reason));
        reason.to_owned()
    }

    /// Waits until autosize has had its chance to act. The server must log at `debug2`.
    fn let_it_look(&self) {
        let looks = || self.server.log().matches("autosize sees").count();
        let goal = looks() + 3;
        wait_until("autosize to look", || looks() >= goal);
    }
}

#[test]
fn the_advice_foretells_the_miss_ratio_at_other_sizes() {
    let mut pool = Subject::start(&["shared_buffers=8MB"]);
    pool.create_table();
    pool.client.run("CHECKPOINT");
    let advised = |pool: &mut Subject, size_mb: i64| -> f64 {
        let query =
            format!("SELECT miss_ratio FROM pg_buffer_advice WHERE size_bytes = {}", size_mb * MB);
        pool.client.value(&query).parse().unwrap()
    };
    pool.look_up(30_000, ROWS);
    for (size_mb, advised) in [4, 12, 24].map(|size_mb| (size_mb, advised(&mut pool, size_mb))) {
        pool.client.run(&format!("SELECT pg_resize_shared_buffers('{size_mb}MB')"));
        let [before, after] = [5_000, 2_000].map(|count| {
            pool.look_up(count, ROWS);
            ["blks_read", "blks_read + blks_hit"]
                .map(|column| pool.client.number(&format!("SELECT {column} FROM pg_stat_database")))
        });
        let measured = (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64;
        // Only some 125 pages of so small a table are followed.
        assert!((advised - measured).abs() < 0.06, "{advised} for {measured} at {size_mb}MB");
    }
    assert_eq!(pool.client.number("SELECT max(size_bytes) FROM pg_buffer_advice"), 1024 * MB);
}

#[test]
fn one_large_scan_does_not_grow_the_pool() {
    let mut pool = Subject::start(&["shared_buffers=4MB", "log_min_messages=debug2"]);
    pool.create_table();
    pool.look_up(6_000, ROWS);
    pool.configure("autosize = on");
    pool.let_it_look();
    for scan in ["count(*) FROM t", "max(filler) FROM t WHERE id >= 0", "pg_prewarm('t')"] {
        pool.client.run(&format!("SELECT {scan}"));
        pool.let_it_look();
        assert_eq!(pool.size_mb(), 4, "{scan}");
    }
    // It was free to grow all along.
    pool.wait_for_size(ROWS, |size| size > 4);
}

#[test]
fn a_limit_that_comes_near_shrinks_the_pool_but_file_cache_does_not() {
    for (limit, usage) in [
        ("memory.max", "memory.current"),
        ("memory.high", "memory.current"),
        ("memory.limit_in_bytes", "memory.usage_in_bytes"),
    ] {
        let (full, cache) = ((200 * MB).to_string(), format!("inactive_file {}", 120 * MB));
        let mut pool = Subject::start_in(
            &[(limit, &(400 * MB).to_string()), (usage, &full), ("memory.stat", &cache)],
            &[
                "shared_buffers=64MB",
                "autosize=on",
                "autosize_max_percent=100",
                "log_min_messages=debug2",
            ],
        );
        pool.set(limit, &full);
        pool.let_it_look();
        assert_eq!(pool.size_mb(), 64);
        pool.set(limit, 80 * MB);
        assert!(pool.wait_for_size(0, |size| size < 64).contains("under a limit of 80"));
    }
}

#[test]
fn the_pool_shrinks_for_the_stalls_of_others_but_not_for_its_own() {
    let stalls = |micros: u64| format!("some avg10=0.00 avg60=0.00 avg300=0.00 total={micros}\n");
    let files =
        [("memory.current", "0"), ("memory.stat", ""), ("memory.pressure", &stalls(9_000_000))];
    let mut pool = Subject::start_in(
        &files,
        &["shared_buffers=8MB", "autosize=on", "log_min_messages=debug2"],
    );
    pool.let_it_look();
    assert_eq!(pool.size_mb(), 8);
    pool.set("memory.pressure", stalls(9_500_000));
    assert!(pool.wait_for_size(0, |size| size < 8).contains("PSI"));
    pool.create_table();

    // Now four fifths of the limit are file cache, and the stalls come with the pool's own reads.
    pool.set("memory.stat", format!("inactive_file {}", 400 * MB));
    pool.set("memory.current", 450 * MB);
    pool.set("memory.max", 500 * MB);
    let started = Instant::now();
    wait_until("the pool to grow", || {
        pool.set("memory.pressure", stalls(9_500_000 + started.elapsed().as_micros() as u64 / 5));
        pool.look_up(200, ROWS);
        pool.size_mb() >= 16
    });
    assert_eq!(pool.server.log().matches("stalled tasks").count(), 1);
}

#[test]
fn a_reload_during_a_manual_resize_does_not_end_the_pause() {
    let mut pool = Subject::start(&[
        "shared_buffers=4MB",
        "autosize=on",
        "autosize_max=8MB",
        "log_min_messages=debug2",
    ]);
    pool.server.wait_for_log("autosize keeps");
    let lock = pool.server.lock_auto_file();
    pool.client.run("SELECT pg_resize_shared_buffers('16MB', false)");
    wait_until("the resizer to come to the save", || {
        pool.client.number("SELECT size FROM pg_shmem_segments WHERE name = 'pages'") == 16 * MB
    });
    pool.client.run("SELECT pg_reload_conf()");
    drop(lock);
    pool.server.wait_for_log("autosize is paused");
    pool.let_it_look();
    assert_eq!((pool.state().as_str(), pool.size_mb()), ("paused", 16));
}

#[test]
fn what_the_system_lacks_is_said_once() {
    let mut pool = Subject::start_in(&[], &["shared_buffers=1MB", "autosize=on"]);
    assert!(pool.wait_for_size(0, |size| size == 4).contains("autosize_min"));
    pool.client.run("SELECT pg_resize_shared_buffers('2MB')");
    pool.client.run("SELECT pg_reload_conf()");
    pool.wait_for_size(0, |size| size == 4);
    for lack in ["no memory cgroup", "no pressure stall information"] {
        assert_eq!(pool.server.log().matches(lack).count(), 1, "{lack}");
    }
    let refusal = pool.client.error("ALTER SYSTEM SET autosize_max = '2MB'");
    assert!(refusal.message().contains("must be at least autosize_min"));
}

#[test]
fn a_session_has_the_pool_shrunk_before_it_touches_what_it_has_allocated() {
    let limit = (400 * MB).to_string();
    let files = [("memory.max", &*limit), ("memory.current", "0")];
    let settings =
        ["shared_buffers=200MB", "autosize=on", "direct_io=on", "log_min_messages=debug2"];
    let mut pool = Subject::start_in(&files, &settings);
    pool.set("memory.current", 220 * MB);
    pool.let_it_look();
    assert_eq!(pool.size_mb(), 200);
    // The mock shows none of this, so only the session's own word can have told of it.
    let string = "repeat(repeat('x', 100000), 550)";
    pool.client.run(&format!("SELECT length(a), length(b), length(c) FROM (SELECT {string} AS a, {string} AS b, {string} AS c OFFSET 0) AS strings"));
    assert!(pool.wait_for_size(0, |size| size < 200).contains("memory is short"));
}

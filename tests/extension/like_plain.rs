//! A shrunk pool beside a plain PostgreSQL that was started at that size, on the same data.

use std::path::Path;
use std::{fs, thread};

use elasticbuf_harness::like_plain::{self, CASES};
use elasticbuf_harness::{Cluster, MB, Pgbench, Pool, Sql, field, on_each_version, wait_until};

use crate::support::{backend_pid, catch_up};

/// The shared cases' tables and pools are this many times smaller here than in the benchmark.
const DIVISOR: i64 = 4;

/// For the library and its segments. Those of a pool that had not been unmapped would take 200kB more.
const OWN_PAGE_TABLES_KB: i64 = 32;

const SETTINGS: &str = "max_connections = 50\nautovacuum = off\nwal_init_zero = off\njit = off
                        wal_buffers = 4MB\nwal_keep_size = 1GB\nmax_parallel_workers = 0";

/// A stopped cluster, which each measurement starts twice.
struct Subject {
    cluster: Cluster,
    least_mb: i64,
}

impl Subject {
    fn new(bin: &Path, create_tables: impl FnOnce(&Cluster)) -> Self {
        let mut cluster = Cluster::start(bin, SETTINGS);
        create_tables(&cluster);
        let least_mb = cluster.connect().minimum() / MB;
        cluster.shut_down();
        Self { cluster, least_mb }
    }

    /// Runs `test` on this cluster and then on a standby of it, which is given its primary.
    fn on_primary_and_standby(mut self, test: impl Fn(&mut Self, Option<&Cluster>)) {
        test(&mut self, None);
        self.cluster.launch();
        println!("on a standby");
        test(&mut Self { cluster: self.cluster.backup(), ..self }, Some(&self.cluster));
    }

    /// Measures plain PostgreSQL, and then the extension, which starts at 256MB. `measure` is given a
    /// function that takes the pool to the size, and does nothing in plain PostgreSQL.
    fn compare<T>(
        &mut self,
        size_mb: i64,
        ceiling_mb: i64,
        measure: impl Fn(&Cluster, &(dyn Fn() + Sync)) -> T,
    ) -> [T; 2] {
        let size = format!("{}MB", size_mb.max(self.least_mb));
        let plain = format!("-c shared_preload_libraries= -c shared_buffers={size}");
        let extended =
            format!("-c elasticbuf.max_shared_buffers={ceiling_mb}MB -c shared_buffers=256MB");
        [(plain, false), (extended, true)].map(|(options, resizes)| {
            assert!(self.cluster.try_launch(&options.split(' ').collect::<Vec<_>>()));
            let cluster = &self.cluster;
            let measured = measure(cluster, &|| {
                if resizes {
                    cluster.connect().resize(&size);
                }
            });
            assert_eq!(cluster.connect().value("SHOW shared_buffers"), size);
            cluster.assert_log_is_clean();
            self.cluster.shut_down();
            measured
        })
    }
}

/// `noise` allows for what does not follow from the size, such as reads of the catalogs.
#[track_caller]
fn assert_like_plain(what: &str, [plain, extended]: [i64; 2], noise: i64) {
    println!("{what}: {extended}, and {plain} in plain PostgreSQL");
    assert!(extended <= plain * 6 / 5 + noise, "{what}: {extended} against {plain}");
}

/// Each session has been opened before the shrink.
fn run_cases(subject: &mut Subject, on_standby: bool) {
    for case in CASES.iter().filter(|case| case.runs_on_standby || !on_standby) {
        let megabytes = |size: &str| match size.split_at(size.len() - 2) {
            (number, "GB") => number.parse::<i64>().unwrap() * 1024 / DIVISOR,
            (number, _) => number.parse::<i64>().unwrap() / DIVISOR,
        };
        let costs =
            subject.compare(megabytes(case.size), megabytes(case.ceiling), |cluster, shrink| {
                let mut client = cluster.connect();
                shrink();
                case.run(cluster, &mut client)
            });
        assert_like_plain(&format!("{}, read", case.name), costs.map(|cost| cost.pages_read), 50);
        assert_like_plain(
            &format!("{}, written", case.name),
            costs.map(|cost| cost.pages_written),
            50,
        );
    }
}

/// In kB. Each session has touched all the tables before the shrink, and again after it.
fn page_tables(subject: &mut Subject) -> [i64; 2] {
    subject.compare(32, 256, |cluster, shrink| {
        let mut session = cluster.connect();
        let mut read_all = || {
            for table in ["big", "hot", "medium", "narrow"] {
                session.run(&format!("SELECT pg_prewarm('{table}'); SELECT count(*) FROM {table}"));
            }
        };
        read_all();
        shrink();
        read_all();
        field(&format!("/proc/{}/status", backend_pid(&mut session)), "VmPTE:") as i64
    })
}

/// What monitoring says of a full pool.
fn assert_same_monitoring(subject: &mut Subject) {
    let [plain, extended] = subject.compare(32, 2048, |cluster, shrink| {
        let mut client = cluster.connect();
        shrink();
        client.run("SELECT pg_prewarm('big')");
        client.value(
            "SELECT count(*), count(relfilenode), count(*) FILTER (WHERE pinning_backends > 0) < 10,
                    (SELECT setting || ' of ' || unit FROM pg_settings WHERE name = 'shared_buffers')
             FROM pg_buffercache",
        )
    });
    assert_eq!(extended, plain);
}

/// 40 scans of `big` at different positions move on through the shrink, and beyond it.
fn scan_through_a_shrink(subject: &mut Subject, primary: Option<&Cluster>) {
    subject.compare(32, 2048, |cluster, shrink| {
        cluster.connect().run("SELECT pg_prewarm('big')");
        let open = |number| {
            let mut session = cluster.connect();
            session.run("SET synchronize_seqscans = off; SET effective_io_concurrency = 64");
            session.run(&format!(
                "BEGIN; DECLARE scan CURSOR FOR TABLE big; MOVE {} IN scan",
                1 + number * 200
            ));
            session
        };
        let mut sessions: Vec<_> = (0..40).map(open).collect();
        let mut advance = |pages| {
            sessions.iter_mut().for_each(|session| session.run(&format!("MOVE {pages} IN scan")));
        };
        thread::scope(|scope| {
            let shrinking = scope.spawn(shrink);
            while !shrinking.is_finished() {
                advance(1);
            }
        });
        for _ in 0..10 {
            advance(40);
        }
        // Replay needs buffers too, and its failure would end the server.
        if let Some(primary) = primary {
            primary.connect().run("UPDATE hot SET id = id");
            catch_up(cluster, primary);
        }
        advance(40);
    });
}

#[test]
fn statements_read_and_write_as_many_pages_on_a_primary_and_a_standby() {
    on_each_version(|bin| {
        let subject = Subject::new(bin, |cluster| {
            like_plain::create_smaller_tables(&mut cluster.connect(), DIVISOR);
        });
        subject.on_primary_and_standby(|subject, primary| {
            run_cases(subject, primary.is_some());
            assert_like_plain("page tables", page_tables(subject), OWN_PAGE_TABLES_KB);
            assert_same_monitoring(subject);
            scan_through_a_shrink(subject, primary);
        });
    });
}

#[test]
fn sessions_from_before_the_shrink_all_build_an_index_at_once() {
    on_each_version(|bin| {
        let mut subject = Subject::new(bin, |cluster| {
            let mut client = cluster.connect();
            client.create_pages("pages", 9000);
            client.run(
                "CREATE FUNCTION pause_at(id int, place int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
                     IF id = place THEN PERFORM pg_advisory_xact_lock_shared(1); RAISE 'far enough'; END IF;
                     RETURN id;
                 END $$",
            );
        });
        subject.compare(32, 2048, |cluster, shrink| {
            let (mut gate, sessions) = (cluster.connect(), [(); 40].map(|()| cluster.connect()));
            shrink();
            gate.run("SELECT pg_advisory_lock(1)");
            // Each stops further on than the last, where it has read ahead into pages of its own.
            let mut builds = Vec::new();
            for (number, mut session) in (1..).zip(sessions) {
                let place = 500 + number * 200;
                let build = format!(
                    "SET synchronize_seqscans = off; CREATE INDEX built{number} ON pages ((1)) WHERE pause_at(id, {place}) = 0"
                );
                builds.push(thread::spawn(move || session.error(&build)));
                let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
                wait_until("the build to pause", || {
                    gate.number(waiting) == number || builds.iter().any(|build| build.is_finished())
                });
            }
            drop(gate);
            builds.into_iter().for_each(|build| assert_eq!(build.join().unwrap().message(), "far enough"));
        });
    });
}

/// How much of PostgreSQL's main shared memory a process touches during `work`, in kB. Elsewhere the kernel
/// counts all of a huge page for one byte, and the pages of libraries that other servers have touched.
fn touched(pid: u32, mut work: impl FnMut()) -> i64 {
    work();
    fs::write(format!("/proc/{pid}/clear_refs"), "1").unwrap();
    work();
    let mappings = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
    let referenced = |mapping: &str| -> Option<i64> {
        mapping.split_once("Referenced:")?.1.split_whitespace().next()?.parse().ok()
    };
    let main = mappings.split("VmFlags:").filter(|mapping| mapping.contains("/dev/zero"));
    main.filter_map(referenced).reduce(|sum, kilobytes| sum + kilobytes).expect("shared memory")
}

#[test]
fn truncate_and_checkpoints_visit_only_the_buffers_in_use() {
    on_each_version(|bin| {
        let subject =
            Subject::new(bin, |cluster| cluster.connect().run("CREATE TABLE emptied (id int)"));
        subject.on_primary_and_standby(|subject, primary| {
            // The ceiling's descriptors take 64MB.
            let [plain, extended] = subject.compare(32, 8192, |cluster, shrink| {
                let mut writer = primary.unwrap_or(cluster).connect();
                // Replay looks a small table's pages up, and searches the pool only for a database's.
                let (dropper, statements) = match primary {
                    Some(_) => (
                        cluster.background_process("startup"),
                        ["CREATE DATABASE dropped STRATEGY file_copy", "DROP DATABASE dropped"],
                    ),
                    None => (
                        backend_pid(&mut writer),
                        ["INSERT INTO emptied VALUES (1)", "TRUNCATE emptied"],
                    ),
                };
                let mut write = |statement| {
                    writer.run(statement);
                    primary.into_iter().for_each(|primary| catch_up(cluster, primary));
                };
                shrink();
                [
                    touched(dropper, || statements.into_iter().for_each(&mut write)),
                    touched(cluster.background_process("checkpointer"), || {
                        // A standby makes a restartpoint only where its primary has made a checkpoint.
                        write("CHECKPOINT");
                        cluster.connect().run("CHECKPOINT");
                    }),
                ]
            });
            assert_like_plain("kB that dropping pages touches", [plain[0], extended[0]], 8192);
            assert_like_plain("kB that a checkpoint touches", [plain[1], extended[1]], 8192);
        });
    });
}

#[test]
fn the_background_writer_cleans_ahead_of_the_sweep() {
    on_each_version(|bin| {
        let subject = Subject::new(bin, |cluster| {
            Pgbench::initialize(cluster, 3);
            cluster.configure("bgwriter_delay = 10ms");
        });
        subject.on_primary_and_standby(|subject, primary| {
            subject.compare(16, 2048, |cluster, shrink| {
                let (mut client, loaded) = (cluster.connect(), primary.unwrap_or(cluster));
                shrink();
                client.run("SELECT pg_stat_reset_shared('bgwriter')");
                let pgbench = Pgbench::start(loaded, &["--skip-some-updates"]);
                let cleaned = "SELECT buffers_clean FROM pg_stat_bgwriter";
                wait_until("pages to be cleaned", || client.number(cleaned) > 500);
                pgbench.finish(loaded);
            });
        });
    });
}

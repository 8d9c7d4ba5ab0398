//! Resizing without end beside everything else that PostgreSQL does. `ELASTICBUF_LONG` makes that over 2,000
//! resizes and 42 kills on each version.

use std::{fs, thread};

use elasticbuf_harness::{
    Cluster, MB, Pgbench, Pool, Repeater, Sql, audit_bank, on_each_version, rounds, seeded_rng,
    wait_for, wait_until,
};
use postgres::NoTls;

use crate::support::catch_up;

/// Changes 6,000 pages over and over, so that some are dirtied just as they are retired.
const COUNT_UP: &[&str] = &["UPDATE counters SET n = n + 1"];
const COUNTS: &str = "SELECT count(*), min(n), max(n) FROM counters";

fn start_with_tables(bin: &std::path::Path, settings: &str) -> Cluster {
    let cluster = Cluster::start(bin, settings);
    Pgbench::initialize(&cluster, 1);
    cluster.connect().create_pages("counters", 6000);
    cluster
}

#[test]
fn resizing_beside_pgbench_and_checkpoints_loses_nothing() {
    on_each_version(|bin| {
        let cluster = start_with_tables(bin, "");
        let pgbench = Pgbench::start(&cluster, &["--client=4"]);
        let counter = Repeater::statements(&cluster, COUNT_UP);
        let others = ["CHECKPOINT", "SELECT pg_check_buffers()", "SELECT pg_sleep(0.5)"];
        let checkpoints =
            Repeater::start(&cluster, move |client| client.batch_execute(&others.join(";")));
        let resizes = Repeater::resizes(&cluster);
        resizes.advance(rounds(100, 1200));
        println!("{} resizes", resizes.finish());
        checkpoints.finish();
        let counted = counter.finish();
        pgbench.finish(&cluster);
        assert_eq!(cluster.connect().value(COUNTS), format!("6000|{counted}|{counted}"));
        cluster.verify();
    });
}

#[test]
fn resizing_beside_bulk_work_and_drops_loses_nothing() {
    const TABLES: &[&str] = &[
        "CREATE TABLE copied (LIKE pgbench_accounts); CREATE UNLOGGED TABLE unlogged (LIKE copied)",
        "COPY copied FROM 'accounts.copy'",
        "COPY copied TO '/dev/null'",
        "CREATE INDEX ON copied (aid)",
        "INSERT INTO unlogged SELECT * FROM copied",
        "VACUUM FULL copied",
        "DELETE FROM unlogged WHERE aid > 50000",
        "VACUUM unlogged",
    ];
    on_each_version(|bin| {
        let cluster = start_with_tables(bin, "");
        let file = cluster.root().join("data/accounts.copy");
        let accounts = "SELECT * FROM pgbench_accounts WHERE aid <= 100000";
        cluster.connect().run(&format!("COPY ({accounts}) TO '{}'", file.display()));
        let pgbench = Pgbench::start(&cluster, &["--client=2", "--rate=200"]);
        let tables = Repeater::start(&cluster, |client| {
            TABLES.iter().try_for_each(|sql| client.batch_execute(sql))?;
            assert_eq!(
                client.parallel_number("SELECT sum(aid + abalance) FROM copied"),
                5_000_050_000
            );
            assert_eq!(client.parallel_number("SELECT sum(aid) FROM unlogged"), 1_250_025_000);
            client.batch_execute("TRUNCATE copied")?;
            client.batch_execute("DROP TABLE copied, unlogged")
        });
        let mut scratch = cluster.config();
        scratch.dbname("scratch");
        // The same OID each time gives new files the names of old ones, which a stale descriptor would miss.
        let databases = Repeater::start(&cluster, move |client| {
            client.batch_execute("CREATE DATABASE scratch OID 50000")?;
            let mut inside = scratch.connect(NoTls)?;
            inside.create_pages("pages", 3000);
            assert_eq!(inside.number("SELECT sum(id) FROM pages"), 4_501_500);
            inside.close()?;
            client.batch_execute("DROP DATABASE scratch")
        });
        let resizes = Repeater::resizes(&cluster);
        resizes.advance(rounds(20, 250));
        for repeater in [tables, databases] {
            repeater.advance(2);
            repeater.finish();
        }
        println!("{} resizes", resizes.finish());
        pgbench.finish(&cluster);
        cluster.verify();
    });
}

#[test]
fn a_standby_has_a_size_of_its_own_through_backup_replay_and_promotion() {
    on_each_version(|bin| {
        let primary =
            start_with_tables(bin, "wal_keep_size = 4GB\nmax_standby_streaming_delay = -1");
        let pgbench = Pgbench::start(&primary, &["--client=2", "--rate=500"]);
        let resizes = Repeater::resizes(&primary);
        resizes.advance(2);
        let mut standby = primary.backup();
        assert!(standby.try_launch(&["-c", "elasticbuf.shared_buffers=40MB"]));
        assert_eq!(standby.connect().size(), "40MB");
        assert!(standby.connect().resident() < 42 * MB);

        let standby_resizes = Repeater::resizes(&standby);
        primary.connect().run(&[COUNT_UP[0]; 3].join(";"));
        standby_resizes.advance(rounds(20, 300));
        println!("{} resizes of the primary", resizes.finish());
        pgbench.finish(&primary);
        catch_up(&standby, &primary);
        let mut client = standby.connect();
        let digest = "SELECT count(*), sum(delta) FROM pgbench_history";
        assert_eq!(client.value(digest), primary.connect().value(digest));

        assert_eq!(client.value("SELECT pg_promote()"), "t");
        client.run(COUNT_UP[0]);
        standby_resizes.advance(4);
        println!("{} resizes of the standby", standby_resizes.finish());
        assert_eq!(client.value(COUNTS), "6000|4|4");
        standby.verify();
        primary.verify();
    });
}

#[test]
fn no_commit_is_lost_when_a_process_is_killed_amid_resizes() {
    on_each_version(|bin| {
        let (mut cluster, mut random) =
            (start_with_tables(bin, "max_wal_size = 128MB"), seeded_rng());
        let (kills, mut resized, mut counted) = (rounds(3, 42), 0, 0);
        for round in 0..kills {
            let pgbench = Pgbench::start(&cluster, &["--client=2"]);
            let (counter, resizes) =
                (Repeater::statements(&cluster, COUNT_UP), Repeater::resizes(&cluster));
            resizes.advance(2 + random.u64(..4));
            let mut client = cluster.connect();
            let backend = wait_for("pgbench", || Pgbench::backends(&mut client).pop());
            let resizer = cluster.resizer();
            wait_until("a resize", || !client.rows("TABLE pg_stat_progress_resize").is_empty());
            match round % 3 {
                0 => cluster.crash(resizer),
                1 => cluster.crash(backend),
                _ => {
                    cluster.kill();
                    cluster.launch();
                }
            }
            drop(pgbench);
            resized += resizes.stop().0;

            // The update that was cut off may have committed.
            let acknowledged = counted + counter.stop().0 as i64;
            let mut client = cluster.connect();
            counted = client.number("SELECT max(n) FROM counters");
            assert!((acknowledged..=acknowledged + 1).contains(&counted));
            assert_eq!(client.value(COUNTS), format!("6000|{counted}|{counted}"));
            audit_bank(&mut client);
        }
        println!("{resized} resizes and {kills} kills");
        cluster.verify();
    });
}

#[test]
fn hundreds_of_clients_at_the_minimum_size_always_find_a_buffer() {
    on_each_version(|bin| {
        // The table is larger than the pool, and too small for a ring.
        let settings =
            "shared_buffers = 4GB\nelasticbuf.shared_buffers = 1MB\nmax_connections = 210
                        enable_seqscan = off";
        let cluster = Cluster::start(bin, settings);
        let mut client = cluster.connect();
        let pages = 2 * client.minimum() / 8192;
        Pgbench::initialize(&cluster, 1);
        client.create_pages("large", pages);
        client.run("CREATE TABLE appended (filler char(1000))");
        // Each client stops in the middle of a scan of its own pages, until all have got there.
        let script = format!(
            "\\set first :client_id * ({pages} - 600) / 200
             BEGIN;
             DECLARE scan CURSOR FOR SELECT n FROM large WHERE ctid >= format('(%s,1)', :first)::tid;
             MOVE 550 IN scan;
             SELECT pg_advisory_xact_lock_shared(1);
             COMMIT;
             INSERT INTO appended SELECT '' FROM generate_series(1, 50);"
        );
        fs::write(cluster.root().join("script"), script).unwrap();
        let transactions = format!("--transactions={}", rounds(2, 20));
        let options = ["-n", "--client=200", &transactions, "--file=script"];
        let mut gate = cluster.connect();
        gate.run("SELECT pg_advisory_lock(1)");
        thread::scope(|scope| {
            scope.spawn(|| cluster.run("pgbench", &options));
            let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
            let has_failed = || cluster.log().contains("ERROR");
            wait_until("every scan", || gate.number(waiting) == 200 || has_failed());
            drop(gate);
        });
        cluster.verify();
    });
}

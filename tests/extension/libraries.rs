//! Beside other libraries: PostgreSQL's own that read `NBuffers`, and the small ones in `libraries/`.

use std::{fs, thread};

use elasticbuf_harness::{Cluster, Pool, Repeater, Sql, on_each_version, rounds, wait_until};

use crate::support::{assert_never_crashed, build_library, create_function, major_version};

#[test]
fn pg_buffercache_and_autoprewarm_see_one_size_beside_constant_resizes() {
    on_each_version(|bin| {
        for libraries in ["pg_prewarm, pg_elasticbuf", "pg_elasticbuf, pg_buffercache, pg_prewarm"]
        {
            let settings = format!(
                "shared_preload_libraries = '{libraries}'\npg_prewarm.autoprewarm_interval = 1s"
            );
            let cluster = Cluster::start(bin, &settings);
            let mut client = cluster.connect();
            client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm");
            client.create_pages("pages", 5000);
            let mut counts = vec!["count(*) = max(bufferid) FROM pg_buffercache"];
            if major_version(&mut client) >= 16 {
                counts.push("buffers_used + buffers_unused BETWEEN 2048 AND 32768 FROM pg_buffercache_summary()");
                counts
                    .push("sum(buffers) BETWEEN 2048 AND 32768 FROM pg_buffercache_usage_counts()");
            }
            if major_version(&mut client) >= 18 {
                counts.push("buffers_skipped < 1000 FROM pg_buffercache_evict_relation('pages')");
                if client.value("SELECT pg_numa_available()") == "t" {
                    counts
                        .push("count(DISTINCT bufferid) = max(bufferid) FROM pg_buffercache_numa");
                    counts.push("count(*) > 0 FROM pg_shmem_allocations_numa");
                }
            }
            let reader = Repeater::start(&cluster, move |client| {
                for count in &counts {
                    assert_eq!(client.value(&format!("SELECT {count}")), "t", "{count}");
                }
                Ok(())
            });
            // The worker has the file to itself for its own dumps, and says so to others.
            let dumper = Repeater::start(&cluster, |client| {
                client.run("SELECT pg_prewarm('pages')");
                client.batch_execute("SELECT autoprewarm_dump_now()").or_else(|error| {
                    let in_use = error
                        .as_db_error()
                        .is_some_and(|error| error.message().contains("being used"));
                    if in_use { Ok(()) } else { Err(error) }
                })
            });
            let resizes = Repeater::resizes(&cluster);
            resizes.advance(rounds(20, 50));
            for repeater in [reader, dumper] {
                repeater.advance(2);
                repeater.finish();
            }
            println!("{} resizes", resizes.finish());
            assert_never_crashed(&cluster);
        }
    });
}

#[test]
fn autoprewarm_loads_no_more_than_the_pool_holds() {
    on_each_version(|bin| {
        let mut cluster =
            Cluster::start(bin, "shared_preload_libraries = 'pg_elasticbuf, pg_prewarm'");
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_buffercache");
        client.create_pages("pages", 10_000);
        cluster.shut_down();
        cluster.configure("elasticbuf.shared_buffers = 40MB");
        cluster.launch();
        cluster.wait_for_log("autoprewarm successfully prewarmed");
        let log = cluster.log();
        let (_, said) = log.split_once("successfully prewarmed ").unwrap();
        let loaded: i64 = said.split(' ').next().unwrap().parse().unwrap();
        let mut client = cluster.connect();
        // PostgreSQL 19 has no free list to run out, so there it goes on to the end.
        assert!(loaded <= 5120 * 6 / 5 || major_version(&mut client) >= 19, "{loaded} pages");
        assert!(client.cached("pages") > 3000);
    });
}

#[test]
fn an_unknown_library_never_sees_the_number_of_buffers_change() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        let walker = build_library(&cluster, "walker");
        let mut client = cluster.connect();
        create_function(&mut client, &walker, "walk_in_function() RETURNS void");
        create_function(&mut client, &walker, "walk_in_worker(text) RETURNS void");
        let walks = [
            "SELECT walk_in_function()".to_owned(),
            format!("LOAD '{walker}'; SELECT 'walk in the hook'"),
            format!("SELECT walk_in_worker('{walker}')"),
        ];
        let (before, after) =
            (format!("{walker}, pg_elasticbuf"), format!("pg_elasticbuf, {walker}"));
        for libraries in [&before, &after, "pg_elasticbuf"] {
            cluster.configure(&format!("shared_preload_libraries = '{libraries}'"));
            cluster.restart();
            let (mut client, hold) = (cluster.connect(), cluster.data_dir().join("hold"));
            client.resize("40MB");
            for size in ["256MB", "40MB"] {
                let earlier = cluster.log().len();
                let said = |text: &str| cluster.log()[earlier..].matches(text).count();
                fs::write(&hold, "").unwrap();
                let walkers = walks.clone().map(|walk| {
                    let mut session = cluster.connect();
                    thread::spawn(move || session.run(&walk))
                });
                wait_until("the three to allocate", || said("is waiting") == 3);
                assert_eq!(client.resize(size), size);
                fs::remove_file(&hold).unwrap();
                walkers.into_iter().for_each(|walker| walker.join().unwrap());
                wait_until("the worker", || said("has filled") + said("has overrun") == 3);
                assert_eq!(said("has filled 32768 of 32768"), 3, "with {libraries}, to {size}");
            }
        }
    });
}

#[test]
fn a_library_that_must_have_the_hooks_first_loads_in_either_order() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        let hooks = build_library(&cluster, "hooks");
        for (libraries, size) in [
            (format!("{hooks}, pg_elasticbuf"), "40MB"),
            (format!("pg_elasticbuf, {hooks}"), "80MB"),
        ] {
            cluster.configure(&format!("shared_preload_libraries = '{libraries}'"));
            cluster.restart();
            assert_eq!(cluster.connect().resize(size), size);
            cluster.connect().run("SELECT 'traced'");
        }
        for line in ["hooks: shared memory is ready", "hooks: a query has ended"] {
            assert_eq!(cluster.log().matches(line).count(), 2, "{line}");
        }
    });
}

#[test]
fn sql_runs_on_a_second_thread_and_answers_the_barrier_there() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 40MB");
        let mut client = cluster.connect();
        let threads = build_library(&cluster, "threads");
        create_function(&mut client, &threads, "on_second_thread(text) RETURNS text");
        client.run("CREATE EXTENSION pg_buffercache");
        client.create_pages("pages", 3000);
        let on_thread = |query: &str| format!("SELECT on_second_thread($${query}$$)");
        for (query, value) in [
            ("SELECT sum(id + n) FROM pages", "4501500"),
            ("COPY pages TO '/dev/null'; SHOW shared_buffers", "40MB"),
            ("SELECT setting FROM pg_settings WHERE name = 'shared_buffers'", "5120"),
            ("SELECT count(*) FROM pg_buffercache", "5120"),
        ] {
            // A new session loads each library on the second thread, and an old one has used it on the first.
            client.run(query);
            for session in [&mut cluster.connect(), &mut client] {
                assert_eq!(session.value(&on_thread(query)), value);
            }
        }

        // The extension's own functions refuse, with an error like any other.
        client.run(
            "CREATE FUNCTION refusal() RETURNS text LANGUAGE plpgsql AS
             'BEGIN RETURN pg_min_shared_buffers(); EXCEPTION WHEN OTHERS THEN RETURN SQLSTATE; END'",
        );
        assert_eq!(client.value(&on_thread("SELECT refusal()")), "0A000");

        let (mut gate, mut session) = (cluster.connect(), cluster.connect());
        gate.run("SELECT pg_advisory_lock(1)");
        let query = on_thread("SELECT pg_advisory_lock(1); SELECT count(*) FROM pg_buffercache");
        let waiter = thread::spawn(move || session.value(&query));
        wait_until("the wait", || {
            client.number("SELECT count(*) FROM pg_locks WHERE NOT granted") == 1
        });
        client.resize("128MB");
        drop(gate);
        assert_eq!(waiter.join().unwrap(), "16384");
        assert_never_crashed(&cluster);
    });
}

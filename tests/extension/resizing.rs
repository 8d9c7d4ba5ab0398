//! What a resize does, and how long its size lasts.

use std::fs;

use elasticbuf_harness::{Cluster, MB, Pgbench, Pool, Sql, on_each_version, wait_until};

#[test]
fn a_shrink_keeps_the_hot_pages_and_gives_the_memory_back() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm");
        for (table, pages) in [("early", 8000), ("hot", 2000), ("late", 8000)] {
            client.create_pages(table, pages);
        }
        cluster.restart();
        let mut client = cluster.connect();
        // The hot pages are in the middle, so that keeping either end of the pool would not do.
        client.run("SELECT pg_prewarm('early'), pg_prewarm('hot'), pg_prewarm('late')");
        client.run("SELECT pg_prewarm('hot') FROM generate_series(1, 5)");
        assert!(client.resident() > 140 * MB);

        assert_eq!(client.resize("48MB"), "48MB");
        assert_eq!(client.cached("hot"), 2000);
        // Before PostgreSQL 16 each run of live buffers may keep one more kernel page.
        assert!((40 * MB..50 * MB).contains(&client.resident()), "{}", client.resident());
        let record = "SELECT cause, outcome, old_size, new_size, requested_by = pg_backend_pid(),
                             pages_evicted > 11000 FROM pg_resize_history";
        assert_eq!(client.value(record), format!("request|done|{}|{}|t|t", 256 * MB, 48 * MB));

        client.run("SELECT pg_prewarm('early'), pg_prewarm('late')");
        assert!(client.resident() < 50 * MB);
        assert_eq!(client.number("SELECT sum(buffers) FROM pg_buffer_map"), 6144);

        assert_eq!(client.resize("+152MB"), "200MB");
        client.run("SELECT pg_prewarm('early'), pg_prewarm('late')");
        assert_eq!(client.cached("early"), 8000);
        assert_eq!(
            client.value("SELECT * FROM pg_get_buffer_resize_status()"),
            "25600|25600|25600|0"
        );
        assert_eq!(client.size(), "200MB");
    });
}

#[test]
fn the_size_survives_restarts_and_crashes_and_holds_in_recovery() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 128MB");
        assert_eq!(cluster.connect().size(), "128MB");
        cluster.connect().resize("40MB");
        cluster.connect().create_pages("replayed", 10_000);
        let check = |cluster: &Cluster| {
            let mut client = cluster.connect();
            assert_eq!(client.size(), "40MB");
            assert!(client.resident() < 42 * MB);
            assert_eq!(client.number("SELECT count(*) FROM replayed"), 10_000);
            client.run("UPDATE replayed SET n = n + 1");
        };
        cluster.crash(cluster.resizer());
        check(&cluster);
        cluster.kill();
        cluster.launch();
        check(&cluster);
        cluster.restart();
        check(&cluster);
    });
}

#[test]
fn a_reload_resizes_only_if_the_size_in_the_files_has_changed() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 128MB");
        let mut client = cluster.connect();
        client.run("ALTER SYSTEM SET elasticbuf.shared_buffers = '64MB'");
        client.run("SELECT pg_reload_conf()");
        wait_until("the resize", || client.size() == "64MB");

        // With a mistake in the files, PostgreSQL keeps the value from before this resize.
        client.resize("96MB");
        let path = cluster.root().join("data/postgresql.conf");
        let sound = fs::read(&path).unwrap();
        cluster.configure("not a setting");
        client.run("SELECT pg_reload_conf()");
        wait_until("the reload", || cluster.log().contains("no changes were applied"));
        fs::write(&path, sound).unwrap();
        client.resize("+0MB");
        let history = "SELECT new_size / 1048576, requested_by IS NULL FROM pg_resize_history";
        assert_eq!(client.rows(history), [["64", "t"], ["96", "f"], ["96", "f"]]);

        client.run("ALTER SYSTEM RESET elasticbuf.shared_buffers");
        let away = path.with_extension("away");
        fs::rename(&path, &away).unwrap();
        assert!(
            client.error("SELECT pg_resize_shared_buffers()").message().contains("postgresql.conf")
        );
        fs::rename(&away, &path).unwrap();
        client.run("SELECT pg_reload_conf()");
        assert_eq!(client.value("SELECT pg_resize_shared_buffers()"), "t");
        assert_eq!(client.size(), "128MB");
    });
}

#[test]
fn the_command_line_overrides_a_saved_size_only_at_the_next_start() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        cluster.shut_down();
        assert!(cluster.try_launch(&["-c", "elasticbuf.shared_buffers=64MB"]));
        let mut client = cluster.connect();
        client.resize("80MB");
        assert!(cluster.log().contains("on the command line overrides the saved size"));
        client.run("SELECT pg_reload_conf()");
        cluster.crash(cluster.resizer());
        assert_eq!(cluster.connect().resize("+0MB"), "80MB");
    });
}

#[test]
fn at_the_ceiling_the_resizer_does_not_wake() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        Pgbench::initialize(&cluster, 1);
        let status = format!("/proc/{}/status", cluster.resizer());
        let sleeps = || {
            let status = fs::read_to_string(&status).unwrap();
            let line =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            line.unwrap().trim().parse::<u64>().unwrap()
        };
        let before = sleeps();
        cluster.run("pgbench", &["--no-vacuum", "--time=2"]);
        // It may still have been on its way to its first sleep.
        assert!(sleeps() - before <= 2, "{} wake-ups", sleeps() - before);
    });
}

#[test]
fn removing_the_extension_leaves_an_ordinary_postgresql() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        cluster.connect().resize("40MB");
        cluster.connect().create_pages("kept", 8000);
        cluster.configure("shared_preload_libraries = ''");
        cluster.restart();
        let mut client = cluster.connect();
        client.run("DROP EXTENSION pg_elasticbuf");
        client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm");
        client.run("SELECT pg_prewarm('kept')");
        assert_eq!(client.cached("kept"), 8000);
    });
}

//! What a resize does, and how long its size lasts.

use std::fs::{self, File};

use elasticbuf_harness::{Cluster, MB, Pgbench, Pool, Sql, field, on_each_version, wait_until};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::support::{backend_pid, resize, sleeps, wait_for_size};

#[test]
fn a_shrink_gives_the_memory_back_and_leaves_the_hot_pages_in_the_kernels_cache() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "autovacuum = off");
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm");
        for (table, pages) in [("early", 8000), ("hot", 2000), ("late", 8000)] {
            client.create_pages(table, pages);
        }
        cluster.restart();
        let mut client = cluster.connect();
        client.run("SELECT pg_prewarm('early'), pg_prewarm('hot'), pg_prewarm('late')");
        client.run("SELECT pg_prewarm('hot') FROM generate_series(1, 5)");
        assert!(client.resident() > 140 * MB);
        let file = cluster.data_dir().join(client.value("SELECT pg_relation_filepath('hot')"));
        let file = File::open(file).unwrap();
        file.sync_all().unwrap();
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();

        assert_eq!(client.resize("48MB"), "48MB");
        assert!((40 * MB..=48 * MB).contains(&client.resident()), "{}", client.resident());
        // The front of the pool stays as it was.
        assert!(client.cached("early") > 5500);
        assert_eq!(client.cached("hot"), 0);
        let counts = format!("/proc/{}/io", backend_pid(&mut client));
        let before = field(&counts, "read_bytes:");
        client.run("SELECT pg_prewarm('hot', 'read')");
        let from_disk = (field(&counts, "read_bytes:") - before) / 8192;
        assert!(from_disk < 20, "{from_disk} hot pages came from the disk");

        client.run("SELECT pg_prewarm('early'), pg_prewarm('late')");
        assert!(client.resident() <= 48 * MB);

        // The new buffers are used before any page is evicted.
        assert_eq!(client.resize("+152MB"), "200MB");
        client.run("SELECT pg_prewarm('early'), pg_prewarm('late')");
        assert_eq!([client.cached("early"), client.cached("late")], [8000; 2]);
        assert_eq!(client.size(), "200MB");
    });
}

#[test]
fn a_pin_in_the_part_that_goes_fails_a_shrink_and_one_in_the_front_does_not() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.resize_timeout = 500\nautovacuum = off");
        let (mut client, mut holder) = (cluster.connect(), cluster.connect());
        client.create_pages("pages", 8000);
        let pin = |block| {
            format!(
                "BEGIN; DECLARE page CURSOR FOR SELECT n FROM pages WHERE ctid = '({block},1)'; MOVE page"
            )
        };
        holder.run(&pin(6999));
        let error = client.error(&resize("32MB"));
        assert_eq!(error.code().code(), "55P03");
        assert!(error.to_string().contains("block 6999"), "{error:?}");
        assert_eq!(client.size(), "256MB");

        holder.run(&format!("COMMIT; {}", pin(0)));
        assert_eq!(client.resize("32MB"), "32MB");
        assert_eq!(client.number("SELECT sum(id + n) FROM pages"), 32_004_000);
    });
}

#[test]
fn the_size_survives_crashes_and_holds_in_recovery() {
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
    });
}

#[test]
fn a_reload_resizes_only_if_the_size_in_the_files_has_changed() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 128MB");
        let mut client = cluster.connect();
        client.run("ALTER SYSTEM SET elasticbuf.shared_buffers = '64MB'");
        client.run("SELECT pg_reload_conf()");
        wait_for_size(&mut client, "64MB");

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
        assert_eq!(client.value("SELECT pg_resize_shared_buffers()"), "f");
        assert_eq!(client.size(), "96MB");
        fs::rename(&away, &path).unwrap();
        client.run("SELECT pg_reload_conf()");
        assert_eq!(client.value("SELECT pg_resize_shared_buffers()"), "t");
        assert_eq!(client.size(), "128MB");
    });
}

#[test]
fn with_autosize_off_the_resizer_does_not_wake_at_any_size() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        Pgbench::initialize(&cluster, 2);
        let (mut client, resizer) = (cluster.connect(), cluster.resizer());
        for size in ["256MB", "24MB"] {
            let size = client.resize(size);
            let before = sleeps(resizer);
            cluster.run("pgbench", &["--no-vacuum", "--time=1", "--rate=1000"]);
            client.run("SELECT pg_sleep(1)");
            // It may still have been on its way to sleep.
            assert!(
                sleeps(resizer) - before <= 2,
                "{} wake-ups at {size}",
                sleeps(resizer) - before
            );
        }
    });
}

//! `shared_buffers` as a setting that a reload changes, and where a size is saved.

use std::fs;
use std::path::Path;

use elasticbuf_harness::{Cluster, MB, Pgbench, Pool, Sql, on_each_version, wait_until};
use postgres::{Client, NoTls};

use crate::support::{assert_refused, is_waiting, reload, resize, wait_for_size};

const WITH_CEILING: &str = "elasticbuf.max_shared_buffers = 256MB\nshared_buffers = 64MB";

fn pending_restart(client: &mut Client) -> Vec<String> {
    client.rows("SELECT name FROM pg_settings WHERE pending_restart").concat()
}

/// The sizes in `postgresql.auto.conf`.
fn saved(client: &mut Client) -> Vec<String> {
    let lines = "SELECT name || ' = ' || setting FROM pg_file_settings
                 WHERE sourcefile LIKE '%.auto.conf' AND name LIKE '%shared_buffers'";
    client.rows(lines).concat()
}

fn warnings(cluster: &Cluster) -> String {
    cluster.log().lines().filter(|line| line.contains("WARNING")).collect()
}

#[test]
fn a_reload_resizes_under_load_and_the_size_stays_when_the_library_goes() {
    on_each_version(|bin| {
        let settings = "shared_preload_libraries = 'pg_stat_statements, pg_elasticbuf'
                        elasticbuf.max_shared_buffers = 16GB\nshared_buffers = 64MB
                        huge_pages = try\nwal_buffers = -1";
        let mut cluster = Cluster::start(bin, settings);
        Pgbench::initialize(&cluster, 1);
        let pgbench = Pgbench::start(&cluster, &["--client=4", "--rate=500"]);
        let (mut client, mut bystander) = (cluster.connect(), cluster.connect());
        client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_stat_statements");
        assert_eq!(client.value("SHOW elasticbuf.max_shared_buffers"), "16GB");
        // A session reads the files again only between transactions.
        bystander.run("BEGIN");
        for (size, buffers) in [("4GB", 524_288), ("128MB", 16_384)] {
            client.run(&format!("ALTER SYSTEM SET shared_buffers = '{size}'"));
            client.run("SELECT pg_reload_conf()");
            wait_for_size(&mut client, size);
            for session in [&mut client, &mut bystander, &mut cluster.connect()] {
                assert_eq!(session.value("SHOW shared_buffers"), size);
                assert_eq!(session.value("SHOW elasticbuf.shared_buffers"), size);
                let row =
                    "SELECT setting, unit, context FROM pg_settings WHERE name = 'shared_buffers'";
                assert_eq!(session.value(row), format!("{buffers}|8kB|sighup"));
                assert_eq!(pending_restart(session), [""; 0]);
            }
            assert_eq!(client.number("SELECT count(*) FROM pg_buffercache"), buffers);
            let transactions = "SELECT count(*) FROM pgbench_history";
            let before = client.number(transactions);
            wait_until("more transactions", || client.number(transactions) > before + 100);
        }
        let history = "SELECT cause, outcome, requested_by FROM pg_resize_history";
        assert_eq!(client.rows(history), [["request", "done", "NULL"]; 2]);
        assert!(
            client.rows("SELECT error FROM pg_file_settings WHERE error IS NOT NULL").is_empty()
        );
        assert!(client.number("SELECT sum(calls) FROM pg_stat_statements") > 1000);
        assert!(!cluster.log().contains("cannot be changed"));
        // Parallel workers take every setting from their leader.
        assert_eq!(client.parallel_number("SELECT count(filler) FROM pgbench_accounts"), 100_000);
        pgbench.finish(&cluster);
        cluster.verify();

        cluster.configure("shared_preload_libraries = ''\nhuge_pages = off");
        cluster.restart();
        let mut client = cluster.connect();
        client.run("DROP EXTENSION pg_elasticbuf");
        assert_eq!(client.number("SELECT count(*) FROM pg_buffercache"), 16_384);
    });
}

#[test]
fn without_a_ceiling_of_its_own_shared_buffers_at_start_is_the_ceiling() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB");
        let mut client = cluster.connect();
        let sizes = "SELECT current_setting('shared_buffers'), current_setting('elasticbuf.max_shared_buffers')";
        assert_eq!(client.value(sizes), "64MB|256MB");
        assert_eq!(client.resize("256MB"), "256MB");
        assert_refused(&mut client, &resize("257MB"), "22023", "max_shared_buffers, 256MB", "");
        client.resize("96MB");
        assert_eq!(saved(&mut client), ["elasticbuf.shared_buffers = 96MB"]);
        cluster.restart();
        assert_eq!(cluster.connect().value(sizes), "96MB|256MB");

        // The resize gives way to a later ALTER SYSTEM, even one that changes nothing.
        let mut client = cluster.connect();
        client.run("ALTER SYSTEM RESET elasticbuf.shared_buffers");
        cluster.configure("elasticbuf.shared_buffers = ''");
        reload(&cluster);
        wait_for_size(&mut client, "256MB");
        client.resize("96MB");
        client.run("ALTER SYSTEM SET shared_buffers = '256MB'");
        reload(&cluster);
        wait_for_size(&mut client, "256MB");

        // Where shared_buffers is only the ceiling, a lower value takes a restart too.
        client.run("ALTER SYSTEM SET elasticbuf.shared_buffers = '64MB'");
        client.run("ALTER SYSTEM SET shared_buffers = '128MB'");
        reload(&cluster);
        wait_for_size(&mut client, "64MB");
        assert_eq!(pending_restart(&mut client), ["shared_buffers"]);

        // With neither of the extension's settings, shared_buffers is both.
        cluster.connect().run("ALTER SYSTEM SET elasticbuf.shared_buffers = ''");
        for (wanted, size, pending) in
            [("128MB", "128MB", 0), ("1GB", "256MB", 1), ("48MB", "48MB", 0)]
        {
            let mut client = cluster.connect();
            client.run(&format!("ALTER SYSTEM SET shared_buffers = '{wanted}'"));
            reload(&cluster);
            wait_for_size(&mut client, size);
            assert_eq!(pending_restart(&mut client), ["shared_buffers"][..pending], "at {wanted}");
        }
        cluster.connect().run("ALTER SYSTEM SET shared_buffers = '1GB'");
        cluster.restart();
        assert_eq!(cluster.connect().value(sizes), "1GB|1GB");
    });
}

#[test]
fn a_size_in_the_files_that_is_out_of_range_gives_the_nearest() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, WITH_CEILING);
        let least = format!("{}MB", cluster.connect().minimum() / MB);
        let mut client = cluster.connect();
        for (wanted, size) in [("128kB", least.as_str()), ("1TB", "256MB")] {
            client.run(&format!("ALTER SYSTEM SET shared_buffers = '{wanted}'"));
            reload(&cluster);
            wait_for_size(&mut client, size);
            assert_eq!(pending_restart(&mut client), [""; 0]);
            assert_eq!(warnings(&cluster).matches(wanted).count(), 1, "{}", cluster.log());
        }
        cluster.restart();
        assert_eq!(cluster.connect().size(), "256MB");
        assert_eq!(warnings(&cluster).matches("1TB").count(), 2, "{}", cluster.log());

        // PostgreSQL would start at any size, and so it does with the extension.
        cluster.connect().run("ALTER SYSTEM SET shared_buffers = '1MB'");
        cluster.restart();
        assert_eq!(cluster.connect().size(), "1MB");
        assert_eq!(cluster.connect().resize("64MB"), "64MB");
        for refused in ["64kB", "25%", "lots"] {
            let set = format!("ALTER SYSTEM SET shared_buffers = '{refused}'");
            assert_eq!(cluster.connect().error(&set).code().code(), "22023");
        }
    });
}

/// Gives a cluster whose `elasticbuf.cgroup_directory` is `..` a mock limit, with none of it in use.
fn set_memory_limit(cluster: &Cluster, megabytes: i64) {
    for (file, bytes) in [("memory.current", 0), ("memory.max", megabytes * MB)] {
        fs::write(cluster.root().join("next"), bytes.to_string()).unwrap();
        fs::rename(cluster.root().join("next"), cluster.root().join(file)).unwrap();
    }
}

fn start_under_limit(bin: &Path, megabytes: i64, lines: &str) -> Cluster {
    let mut cluster = Cluster::stopped(bin, lines);
    cluster.configure("elasticbuf.cgroup_directory = '..'");
    set_memory_limit(&cluster, megabytes);
    cluster.launch();
    cluster.connect().run("CREATE EXTENSION pg_elasticbuf");
    cluster
}

#[test]
fn a_share_follows_the_limit_at_each_reload_as_far_as_it_may() {
    on_each_version(|bin| {
        let cluster = start_under_limit(bin, 512, "elasticbuf.shared_buffers = '10%'");
        let mut client = cluster.connect();
        assert_eq!(client.size(), "51MB");
        let least = format!("{}MB", client.minimum() / MB);
        for (limit, size) in [(2000, "200MB"), (100, &least), (8000, "256MB")] {
            set_memory_limit(&cluster, limit);
            reload(&cluster);
            wait_for_size(&mut client, size);
        }
    });
}

#[test]
fn a_size_above_the_memory_limit_is_refused_at_a_reload_and_lowered_at_a_start() {
    on_each_version(|bin| {
        let settings = "elasticbuf.max_shared_buffers = 2GB\nshared_buffers = 64MB";
        let mut cluster = start_under_limit(bin, 1024, settings);
        let mut client = cluster.connect();
        client.run("ALTER SYSTEM SET shared_buffers = '2GB'");
        reload(&cluster);
        let last = "SELECT outcome, message FROM pg_resize_history";
        wait_until("the refusal", || !client.rows(last).is_empty());
        let refusal = client.value(last);
        assert!(refusal.starts_with("failed|") && refusal.contains("memory.max"), "{refusal}");
        assert_eq!(client.size(), "64MB");

        let earlier = warnings(&cluster).len();
        cluster.restart();
        let size =
            cluster.connect().number("SELECT pg_size_bytes(current_setting('shared_buffers'))");
        assert!((128 * MB..1000 * MB).contains(&size), "{size}");
        assert!(warnings(&cluster)[earlier..].contains("2GB"), "{}", cluster.log());
    });
}

#[test]
fn the_last_change_wins_over_a_saved_size() {
    on_each_version(|bin| {
        for (settings, name) in [
            (WITH_CEILING, "shared_buffers"),
            ("elasticbuf.shared_buffers = 64MB", "elasticbuf.shared_buffers"),
        ] {
            let mut cluster = Cluster::start(bin, settings);
            let mut client = cluster.connect();
            client.resize("200MB");
            assert_eq!(saved(&mut client), [format!("{name} = 200MB")]);
            cluster.configure("work_mem = 8MB");
            reload(&cluster);
            assert_eq!(client.size(), "200MB");

            let mut copy = cluster.backup();
            copy.configure(&format!("{name} = 40MB"));
            copy.launch();
            assert_eq!(copy.connect().size(), "40MB");

            cluster.configure(&format!("{name} = 96MB"));
            reload(&cluster);
            wait_for_size(&mut client, "96MB");
            // The saved size is gone for good, and does not return with the line that it once overrode.
            cluster.configure(&format!("{name} = 64MB"));
            cluster.restart();
            assert_eq!(cluster.connect().size(), "64MB");

            cluster.connect().resize("200MB");
            cluster.restart();
            assert_eq!(cluster.connect().size(), "200MB");
            cluster.shut_down();
            cluster.configure(&format!("{name} = 80MB"));
            cluster.launch();
            let mut client = cluster.connect();
            assert_eq!(client.size(), "80MB");

            // ALTER SYSTEM overrides postgresql.conf for good, as it does for any setting.
            client.resize("200MB");
            client.run(&format!("ALTER SYSTEM SET {name} = '112MB'"));
            cluster.configure(&format!("{name} = 48MB"));
            reload(&cluster);
            wait_for_size(&mut client, "112MB");
        }
    });
}

#[test]
fn a_size_that_the_files_are_given_during_a_resize_wins() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, WITH_CEILING);
        let (mut client, mut holder) = (cluster.connect(), cluster.connect());
        client.create_pages("pages", 7000);
        holder.run("BEGIN; DECLARE page CURSOR FOR TABLE pages; MOVE 6000 IN page");
        let id = client.number("SELECT pg_start_resize('32MB')");
        let phase = "SELECT phase FROM pg_stat_progress_resize";
        wait_until("the shrink to begin", || client.value(phase) != "starting");
        cluster.configure("shared_buffers = 96MB");
        client.run("SELECT pg_reload_conf()");
        holder.run("COMMIT");
        client.run(&format!("SELECT pg_wait_for_resize({id})"));
        wait_for_size(&mut client, "96MB");
        assert_eq!(saved(&mut client), [""; 0]);
        assert!(warnings(&cluster).contains("another size meanwhile"), "{}", cluster.log());
    });
}

#[test]
fn a_reload_that_finds_no_resizer_is_followed_by_the_next() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, WITH_CEILING);
        let (mut client, resizer) = (cluster.connect(), cluster.resizer());
        // Without a reload, an edit means nothing to a new resizer either.
        cluster.configure("shared_buffers = 96MB");
        client.run(&format!("SELECT pg_terminate_backend({resizer}, 60000)"));
        let resizer = cluster.resizer();
        wait_until("the new resizer to sleep", || is_waiting(&mut client, resizer));
        assert_eq!(client.size(), "64MB");

        client.run(&format!("SELECT pg_terminate_backend({resizer}, 60000), pg_reload_conf()"));
        wait_for_size(&mut client, "96MB");
    });
}

#[test]
fn a_size_saved_by_a_resize_stays_when_the_library_goes() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, WITH_CEILING);
        cluster.connect().resize("40MB");
        cluster.configure("shared_preload_libraries = ''");
        cluster.restart();
        let mut client = cluster.connect();
        assert_eq!(client.value("SHOW shared_buffers"), "40MB");
        client.run("ALTER SYSTEM SET work_mem = '8MB'");
    });
}

#[test]
fn the_right_to_alter_either_setting_is_the_right_to_resize() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, WITH_CEILING);
        let mut admin = cluster.connect();
        admin.run("CREATE ROLE ann LOGIN");
        let mut ann = cluster.config().user("ann").connect(NoTls).unwrap();
        for (name, size) in [("shared_buffers", "80MB"), ("elasticbuf.shared_buffers", "96MB")] {
            assert_refused(&mut ann, &resize(size), "42501", "denied", "GRANT ALTER SYSTEM");
            admin.run(&format!("GRANT ALTER SYSTEM ON PARAMETER {name} TO ann"));
            assert_eq!(ann.resize(size), size);
            admin.run(&format!("REVOKE ALTER SYSTEM ON PARAMETER {name} FROM ann"));
        }
    });
}

#[test]
fn the_size_of_shared_memory_counts_the_pool_in_use() {
    on_each_version(|bin| {
        let mut cluster =
            Cluster::start(bin, "elasticbuf.max_shared_buffers = 2GB\nshared_buffers = 64MB");
        let mut client = cluster.connect();
        let megabytes = "SELECT setting FROM pg_settings WHERE name = 'shared_memory_size'";
        let before = client.number(megabytes);
        assert!((64..256).contains(&before), "{before}MB");
        client.resize("564MB");
        assert_eq!(client.number(megabytes), before + 500);
        let pages = client.number("SHOW shared_memory_size_in_huge_pages");
        assert!((564 / 2..=(before + 500) / 2 + 2).contains(&pages), "{pages} pages");
        cluster.shut_down();
        let asked = |name| cluster.run("postgres", &["-C", name]).trim().parse::<i64>().unwrap();
        // Some defaults follow the size at start.
        assert!((before + 500..before + 540).contains(&asked("shared_memory_size")));
        assert!((pages..pages + 20).contains(&asked("shared_memory_size_in_huge_pages")));
    });
}

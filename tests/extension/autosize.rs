//! Autosize where PostgreSQL differs from the server, and in a group with it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use elasticbuf_harness::{
    Cluster, MB, Pool, Rng, Server, Sql, elasticbuf, on_each_version, stdout_of, wait_until,
};
use postgres::Client;

use crate::support::wait_for_size;

fn size_mb(client: &mut Client) -> i64 {
    client.number("SELECT size FROM pg_stat_autosize") / MB
}

#[test]
fn memory_moves_both_ways_between_postgresql_and_the_server() {
    on_each_version(|bin| {
        let group = tempfile::tempdir().unwrap();
        // The members run as different users.
        fs::set_permissions(group.path(), Permissions::from_mode(0o1777)).unwrap();
        let directory = group.path().to_str().unwrap();
        let common =
            [("autosize", "on"), ("autosize_group", directory), ("autosize_group_memory", "72MB")];
        let own = common.map(|(name, value)| format!("{name}={value}"));
        let own = [&own.each_ref().map(String::as_str)[..], &["autosize_min=4MB", "fsync=off"]];
        let server = Server::start_with(&own.concat());
        let lines = common.map(|(name, value)| format!("elasticbuf.{name} = '{value}'\n"));
        let cluster = Cluster::start(bin, &lines.concat());
        let mut members = [cluster.connect(), server.connect()];
        let least = members[0].minimum() / MB;
        assert_eq!(members.each_mut().map(size_mb), [least, 72 - least]);

        // A table of 56MB for PostgreSQL, and of 24MB for the server.
        members[0].create_pages("pages", 7200);
        members[1].run(
            "CREATE TABLE pages (id int PRIMARY KEY, n int, filler text);
             INSERT INTO pages SELECT id, 0, repeat('x', 4100) FROM generate_series(1, 3000) AS id",
        );
        let mut random = Rng::with_seed(1);
        for (pages, enough_mb) in [(7200, 56), (3000, 24)] {
            let [busy, idle] = &mut members;
            assert!(size_mb(busy) < enough_mb);
            wait_until("the memory to move", || {
                for _ in 0..200 {
                    busy.run(&format!("SELECT n FROM pages WHERE id = {}", random.u64(..pages)));
                }
                let (taken, left) = (size_mb(busy), size_mb(idle));
                assert!(taken + left <= 72, "{taken} and {left}");
                taken >= enough_mb
            });
            members.reverse();
        }
        let mut advise = elasticbuf();
        advise.args(["advise", "-p", "5432", "-h"]).arg(cluster.root());
        let advice = stdout_of(advise.output().unwrap());
        for part in [":5432 (this)", &format!(":{} ", server.port()), "a budget of 72MB"] {
            assert!(advice.contains(part), "{advice}");
        }
    });
}

#[test]
fn a_statement_that_pins_more_than_the_pool_has_after_a_lull_gets_it_grown_first() {
    const MERGE: &str = "SELECT v FROM parts ORDER BY v LIMIT 10";
    on_each_version(|bin| {
        let lines = "elasticbuf.shared_buffers = 16MB
                     elasticbuf.autosize_shrink_delay = 1s
                     max_locks_per_transaction = 2000
                     enable_sort = off
                     autovacuum = off";
        let cluster = Cluster::start(bin, lines);
        let mut admin = cluster.connect();
        admin.run(
            "CREATE TABLE parts (v int PRIMARY KEY);
             DO $$ BEGIN FOR n IN 1..1200 LOOP
                 EXECUTE format('CREATE TABLE part_%s (PRIMARY KEY (v)) INHERITS (parts);
                                 INSERT INTO part_%1$s VALUES (%1$s)', n);
             END LOOP; END $$",
        );
        assert_eq!(admin.error(MERGE).message(), "no unpinned buffers available");

        admin.run("ALTER SYSTEM SET elasticbuf.autosize = on");
        admin.run("SELECT pg_reload_conf()");
        cluster.wait_for_log("autosize keeps");
        for _ in 0..2 {
            wait_for_size(&mut admin, "16MB");
            thread::scope(|scope| {
                for mut session in [(); 4].map(|()| cluster.connect()) {
                    scope.spawn(move || assert_eq!(session.rows(MERGE).len(), 10));
                }
            });
        }
        assert!(cluster.log().contains("statements may pin"));

        // The first cursor keeps the pool large until the second has pinned a page in its tail.
        let mut holder = cluster.connect();
        holder.run(&format!(
            "BEGIN; DECLARE large CURSOR FOR {MERGE}; FETCH 1 FROM large;
             CREATE TABLE late AS SELECT generate_series(1, 10);
             DECLARE small CURSOR FOR TABLE late; FETCH 1 FROM small; CLOSE large"
        ));
        let held_up =
            "SELECT FROM pg_stat_progress_resize WHERE started_at < now() - interval '1 s'";
        wait_until("a shrink to wait for the cursor", || !admin.rows(held_up).is_empty());
        assert_eq!(admin.rows(MERGE).len(), 10);
    });
}

#[test]
fn an_idle_standby_is_ready_to_be_promoted() {
    on_each_version(|bin| {
        let lines = "shared_buffers = 32MB
                     elasticbuf.max_shared_buffers = 256MB
                     elasticbuf.autosize = on
                     elasticbuf.autosize_shrink_delay = 1s";
        let primary = Cluster::start(bin, lines);
        wait_for_size(&mut primary.connect(), "16MB");
        let mut standby = primary.backup();
        standby.launch();
        let mut client = standby.connect();
        wait_for_size(&mut client, "256MB");
        client.run("SELECT pg_promote()");
        wait_for_size(&mut client, "16MB");
        let reasons = client.rows("SELECT reason FROM pg_resize_history ORDER BY id").concat();
        let names_delay =
            ["idle for 1 s", "for the last 1 s"].iter().any(|it| reasons[1].ends_with(it));
        assert!(reasons[0].contains("standby") && names_delay, "{reasons:?}");
    });
}

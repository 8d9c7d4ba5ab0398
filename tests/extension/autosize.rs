//! Autosize in a group with the server.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use elasticbuf_harness::{
    Cluster, MB, Pool, Rng, Server, Sql, elasticbuf, on_each_version, stdout_of, wait_until,
};
use postgres::Client;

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
        let least = members[0].minimum().max(32 * MB) / MB;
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

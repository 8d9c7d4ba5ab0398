//! A scan uses and pins no more of the pool than it would in a PostgreSQL started at the live size.

use std::io::BufRead;

use elasticbuf_harness::{Cluster, Pool, Sql, on_each_version};
use postgres::Client;

/// `large` is 62MB: more than the pool, and less than a quarter of the ceiling. None of it is cached.
fn start_with_large_table(bin: &std::path::Path) -> Cluster {
    let settings = "shared_buffers = 2GB\nelasticbuf.shared_buffers = 40MB\njit = off";
    let mut cluster = Cluster::start(bin, settings);
    let mut client = cluster.connect();
    client.run("CREATE EXTENSION pg_buffercache");
    client.create_pages("large", 8000);
    client.create_pages("small", 1000);
    client.run("VACUUM ANALYZE large, small");
    cluster.restart();
    cluster
}

fn copied_rows(client: &mut Client, table: &str) -> usize {
    client.copy_out(&format!("COPY {table} TO STDOUT")).unwrap().lines().count()
}

fn pinned(client: &mut Client) -> i64 {
    client.number(
        "SELECT count(*) FROM pg_buffercache WHERE relfilenode IS NOT NULL AND pinning_backends > 0",
    )
}

#[test]
fn a_scan_of_over_a_quarter_of_the_pool_gets_a_ring() {
    on_each_version(|bin| {
        let cluster = start_with_large_table(bin);
        let mut client = cluster.connect();
        assert_eq!(client.number("SELECT sum(id + n) FROM small"), 500_500);
        assert_eq!(client.cached("small"), 1000);

        assert_eq!(client.number("SELECT sum(id + n) FROM large"), 32_004_000);
        assert_eq!(client.parallel_number("SELECT sum(id + n) FROM large"), 32_004_000);
        assert_eq!(copied_rows(&mut client, "large"), 8000);
        assert!(client.cached("large") < 1000, "{} pages", client.cached("large"));
        assert_eq!(client.cached("small"), 1000);
        assert_eq!(pinned(&mut client), 0);
        cluster.assert_log_is_clean();
    });
}

#[test]
fn one_session_cannot_pin_the_pool_by_reading_ahead() {
    on_each_version(|bin| {
        let mut cluster = start_with_large_table(bin);
        for greed in [
            "SELECT",
            "SET effective_io_concurrency = 1000",
            "ALTER TABLESPACE pg_default SET (effective_io_concurrency = 1000)",
        ] {
            cluster.restart();
            let mut client = cluster.connect();
            client.run(greed);
            // Each cursor stops further on, where it has read ahead into pages that were not cached.
            client.run(
                "BEGIN; DO $$ DECLARE rows refcursor; BEGIN
                     FOR number IN 1..20 LOOP
                         rows := 'rows' || number;
                         OPEN rows FOR SELECT n FROM large;
                         MOVE FORWARD 100 * number IN rows;
                     END LOOP;
                 END $$",
            );
            // A backend's share of 40MB is about 100 buffers, and beyond it each scan has a page or two.
            let pinned = pinned(&mut cluster.connect());
            assert!((20..200).contains(&pinned), "{pinned} buffers after {greed}");
        }
    });
}

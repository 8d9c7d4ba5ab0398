//! The queries that people paste to look at PostgreSQL's buffer pool.

use elasticbuf_harness::{Server, Sql};

#[test]
fn the_statistics_functions_of_postgresql_agree_with_the_views() {
    let server = Server::start_with(&["shared_buffers=1MB"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    client.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache; CREATE EXTENSION pg_prewarm");
    assert_eq!(client.error("CREATE EXTENSION hstore").code().code(), "0A000");
    let usage =
        "SELECT count(*), sum(buffers), max(usage_count) FROM pg_buffercache_usage_counts()";
    assert_eq!(client.value(usage), "6|128|5");
    assert_eq!(client.value("SELECT pg_prewarm('t', 'buffer') = pg_prewarm('t')"), "t");
    assert_eq!(client.error("SELECT pg_prewarm('t', 'cache')").code().code(), "22023");
    let summary = "SELECT buffers_used + buffers_unused, buffers_used > 0, usagecount_avg <= 3 \
                   FROM pg_buffercache_summary()";
    assert_eq!(client.value(summary), "128|t|t");
    let spare = "SELECT pg_size_bytes(current_setting('shared_memory_size')) - sum(size) FROM pg_shmem_segments";
    assert!((0..1 << 20).contains(&client.number(spare)));

    client.error("SELECT 1/0");
    client.run("SELECT pg_stat_reset()");
    assert_eq!(client.value("SELECT xact_commit, xact_rollback FROM pg_stat_database"), "1|0");
}

#[test]
fn each_table_counts_its_own_reads_and_hits() {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int);
         INSERT INTO a VALUES (1); INSERT INTO b SELECT generate_series(1, 20000)",
    );
    let mut client = server.connect();
    let pages = client.number("SELECT pg_relation_size('b') / 8192");
    client.run("SELECT pg_resize_shared_buffers('128kB')");
    client.run("SELECT pg_resize_shared_buffers('8MB')");
    client.run("SELECT count(*) FROM b");
    let counts = "SELECT relname, heap_blks_read > 0, heap_blks_hit, idx_blks_hit
                  FROM pg_statio_user_tables ORDER BY relname";
    assert_eq!(client.rows(counts)[1][1], "t");
    client.run("SELECT pg_stat_reset()");
    client.run("SELECT count(*) FROM b");
    assert_eq!(client.rows(counts), [["a", "f", "0", "0"], ["b", "f", &pages.to_string(), "NULL"]]);
    let indexes =
        "SELECT indexrelname, idx_blks_read + idx_blks_hit > 0 FROM pg_statio_user_indexes";
    client.run("INSERT INTO a VALUES (2)");
    assert_eq!(client.value(indexes), "a_pkey|t");
}

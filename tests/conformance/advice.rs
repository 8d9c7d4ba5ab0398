//! What another memory limit would buy. The cgroups are mocks.

use std::fs;

use elasticbuf_harness::{MB, Rng, Sql, stdout_of, wait_until};
use postgres::Client;

use crate::subject::on_each_host;

/// A column of the day's peak, under a limit and with the best pool for it.
fn at_peak(client: &mut Client, column: &str, limit_mb: i64) -> f64 {
    let row = format!("period = 'day' AND NOT is_present AND memory_limit = {}", limit_mb * MB);
    let rows = client.rows(&format!("SELECT {column} FROM pg_memory_advice WHERE {row}"));
    rows.first().map_or(0.0, |row| row[0].parse().unwrap())
}

#[test]
fn it_counts_the_time_of_reads_and_writes_and_remembers_the_peak_over_a_restart() {
    on_each_host(|host| {
        let mut subject = host.start_with(&["shared_buffers = 16MB"]);
        subject.write("cgroup/memory.max", 512 * MB);
        let (mut client, mut random) = (subject.connect(), Rng::with_seed(1));
        // About 48MB, with room on each page for an update.
        client.run(
            "CREATE TABLE t (id int PRIMARY KEY, n int, filler text);
             INSERT INTO t SELECT id, 0, repeat('x', 1700) FROM generate_series(1, 24000) AS id;
             DELETE FROM t WHERE id % 4 = 0",
        );
        client.run("VACUUM t");
        wait_until("the advice", || {
            let ids = [(); 100].map(|()| random.u32(..24_000).to_string()).join(",");
            client.run(&format!("UPDATE t SET n = n + 1 WHERE id IN ({ids})"));
            let is_timed = "SELECT disk_read_ms > 0 FROM pg_stat_autosize";
            at_peak(&mut client, "pool_size", 512) >= (48 * MB) as f64
                && client.value(is_timed) == "t"
        });
        let [small, middling, large] = [32, 96, 1024].map(|limit_mb| {
            ["disk_reads_per_second", "writes_per_second", "miss_ms_per_second"]
                .map(|column| at_peak(&mut client, column, limit_mb))
        });
        assert!(
            small[0] > 10.0 * middling[0] && middling[1] > 10.0 * large[1],
            "{small:?} {middling:?}"
        );
        assert!(
            small[2] > middling[2] && middling[2] > large[2],
            "{small:?} {middling:?} {large:?}"
        );
        let advice = stdout_of(subject.command("advise").output().unwrap());
        for part in ["eads and writes cost ", "day's peak, ", " s ago"] {
            assert!(advice.contains(part), "{advice}");
        }

        let periods = "SELECT period FROM pg_memory_advice WHERE is_present AND period <> 'now'";
        subject.shut_down();
        subject.launch();
        let mut client = subject.connect();
        wait_until("the hint to be read", || client.rows(periods).concat() == ["day", "week"]);
        assert!(at_peak(&mut client, "pool_size", 512) >= (48 * MB) as f64);

        subject.shut_down();
        fs::write(subject.data_dir().join("elasticbuf.hint"), "damaged").unwrap();
        subject.launch();
        assert!(at_peak(&mut subject.connect(), "pool_size", 512) <= (16 * MB) as f64);
    });
}

#[test]
fn a_scan_that_keeps_coming_back_counts_at_the_size_that_would_cache_it() {
    on_each_host(|host| {
        let subject = host.start_with(&["shared_buffers = 16MB", "max_shared_buffers = 512MB"]);
        subject.create_pages(6000);
        let (mut client, mut random) = (subject.connect(), Rng::with_seed(1));
        let step = "SELECT max(miss_ratio) - min(miss_ratio) FROM pg_buffer_advice";
        // The first question starts the extension's sampler.
        wait_until("a sample", || {
            client.run(&format!("SELECT n FROM pages WHERE id = {}", random.u32(..6000)));
            client.number("SELECT pg_buffer_advice_samples()") > 0
        });
        (0..6).for_each(|_| client.run("SELECT count(filler) FROM pages"));
        wait_until("the step", || client.value(step).parse::<f64>().unwrap() > 0.05);
        let at_table = client.value(
            "SELECT min(size_bytes) FROM pg_buffer_advice
             WHERE miss_ratio < 0.01 + (SELECT min(miss_ratio) FROM pg_buffer_advice)",
        );
        assert!((40 * MB..=208 * MB).contains(&at_table.parse().unwrap()), "{at_table}");
    });
}

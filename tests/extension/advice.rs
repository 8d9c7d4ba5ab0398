//! Advice, which rests on polling the descriptors.

use elasticbuf_harness::{Cluster, MB, Pool, Repeater, Sql, on_each_version};
use postgres::Client;

/// Reads pages of a 125MB table at random. Of three references, two are to the index and always hit.
const READ: &[&str] = &["SELECT (SELECT n FROM pages WHERE id = wanted) FROM (
     SELECT (random() * 15999)::int + 1 FROM generate_series(1, 100)) AS ids (wanted);
     SELECT pg_sleep(0.002)"];

/// Over so many steps of the reader.
fn measure_miss_ratio(client: &mut Client, reader: &Repeater, steps: u64) -> f64 {
    let mut counts = || {
        let totals = "SELECT blks_read, blks_hit FROM pg_stat_database WHERE datname = 'postgres'";
        client.rows(totals)[0].iter().map(|count| count.parse().unwrap()).collect::<Vec<f64>>()
    };
    let before = counts();
    reader.advance(steps);
    let after = counts();
    let (reads, hits) = (after[0] - before[0], after[1] - before[1]);
    reads / (reads + hits)
}

#[test]
fn advice_foretells_the_miss_ratio_at_other_sizes() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB");
        let mut client = cluster.connect();
        client.create_pages("pages", 16_000);
        // The first question starts the sampler.
        client.run("TABLE pg_buffer_advice");
        let reader = Repeater::statements(&cluster, READ);
        reader.advance(1500);
        assert!(client.number("SELECT pg_buffer_advice_samples()") > 500);
        let curve = client.query("TABLE pg_buffer_advice", &[]).unwrap();
        for megabytes in [40, 96, 160] {
            let point = curve.iter().find(|point| point.get::<_, i64>(0) == megabytes * MB);
            let advised: f64 = point.unwrap().get(1);
            client.resize(&format!("{megabytes}MB"));
            reader.advance(500);
            let measured = measure_miss_ratio(&mut client, &reader, 400);
            println!("at {megabytes}MB: advised {advised:.3}, measured {measured:.3}");
            assert!((advised - measured).abs() < 0.05);
        }
        reader.finish();
    });
}

//! Random schemas, writes and queries give the same results here and in PostgreSQL, while the pool
//! is resized and `work_mem` is so small that sorts, groups and joins spill.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use elasticbuf_harness::{Cluster, Server, Sql, rounds, seeded_rng};
use postgres::Client;

use super::generator::{Generator, Statement};
use super::postgresql::outcome;

const STATEMENTS_PER_SCHEMA: usize = 120;

#[test]
#[ignore = "needs PostgreSQL 18"]
fn random_statements_give_postgresqls_results() {
    let server = Server::start_with(&["fsync=off", "shared_buffers=2MB", "work_mem=64kB"]);
    let postgresql = Cluster::oracle();
    let (mut ours, mut theirs) = (server.connect(), postgresql.connect());
    theirs.run("SET jit = off");
    let (mut random, done) = (seeded_rng(), &AtomicBool::new(false));
    thread::scope(|scope| {
        let comparison = scope.spawn(|| {
            for _ in 0..rounds(12, 300) {
                compare_one_schema(&mut Generator::new(&mut random), &mut ours, &mut theirs);
            }
        });
        scope.spawn(|| resize_until(done, &mut server.connect()));
        let result = comparison.join();
        done.store(true, Relaxed);
        result.unwrap();
    });
    assert_eq!(ours.value("SELECT pg_check_buffers()"), "t");
}

fn resize_until(done: &AtomicBool, client: &mut Client) {
    for size in ["256kB", "9MB", "1MB", "3MB"].iter().cycle().take_while(|_| !done.load(Relaxed)) {
        client.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        // Leaves most of the processor time to the statements.
        thread::sleep(Duration::from_millis(50));
    }
}

fn compare_one_schema(generator: &mut Generator, ours: &mut Client, theirs: &mut Client) {
    let schema = generator.schema();
    ours.run(&schema);
    theirs.run(&format!("{schema}; ANALYZE t0, t1, t2, t3"));
    let statements: Vec<_> = (0..STATEMENTS_PER_SCHEMA).map(|_| generator.statement()).collect();
    for Statement { sql, is_ordered } in statements.into_iter().chain(generator.contents()) {
        let (mut got, mut expected) = (outcome(ours, &sql), outcome(theirs, &sql));
        let is_mistake = expected[0].starts_with("ERROR") && expected[0] != "ERROR 23505";
        assert!(!is_mistake, "the generator wrote {sql}: {}", expected[0]);
        if !is_ordered {
            got.sort();
            expected.sort();
        }
        if let Some(line) =
            (0..got.len().max(expected.len())).find(|&i| got.get(i) != expected.get(i))
        {
            let plan = outcome(ours, &format!("EXPLAIN {sql}")).join("\n");
            let (got, expected) = (got.get(line), expected.get(line));
            panic!(
                "{schema}\n\n{sql}\n\n{plan}\n\nline {line}: {got:?}, but PostgreSQL has {expected:?}"
            );
        }
    }
}

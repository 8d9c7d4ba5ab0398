//! What EXPLAIN ANALYZE runs and prints.

use super::Database;

#[test]
fn analyze_shows_the_rows_loops_and_buffers_of_each_node() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (id int primary key, a int); insert into t select g, g % 2 from generate_series(1, 5) g");
    let query = "select a, (select -id from t where id = x.a), case when a > 1 then (select 1) end
                 from t x where id > 1 group by a having count(*) > 1 order by 2 desc";
    let expected = [
        "Sort (actual rows=2.00 loops=1)",
        "  Sort Key: (SubPlan 1) DESC",
        "  Buffers: shared hit=4",
        "  ->  HashAggregate (actual rows=2.00 loops=1)",
        "        Group Key: a",
        "        Filter: (count(*) > 1)",
        "        Buffers: shared hit=1",
        "        ->  Seq Scan on t x (actual rows=4.00 loops=1)",
        "              Filter: (id > 1)",
        "              Buffers: shared hit=1",
        "SubPlan 1",
        "  ->  Index Scan using t_pkey on t (actual rows=0.50 loops=2)",
        "        Index Cond: (id = x.a)",
        "        Filter: (t.id = x.a)",
        "        Buffers: shared hit=3",
        "SubPlan 2",
        "  ->  Result (never executed)",
    ];
    assert_eq!(db.analyze(query), expected.join("\n"));
}

#[test]
fn pages_that_are_not_in_the_pool_count_as_reads() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (pad char(8000)); insert into t select '' from generate_series(1, 600)");
    let plan = db.analyze("select * from t");
    assert!(plan.contains(" read="), "{plan}");
}

#[test]
fn only_analyze_runs_the_statement_and_options_choose_what_it_shows() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int)");
    db.ok("explain (analyze false, buffers, costs off) insert into t values (1)");
    let lines = db.run("explain analyze insert into t values (2)");
    assert!(lines[0].starts_with("Insert on t (actual time="), "{lines:?}");
    assert!(lines[lines.len() - 2].starts_with("Execution Time: "), "{lines:?}");
    db.expect("select a from t", &["2", "SELECT 1"]);
    db.expect(
        "explain (analyze on, buffers off, timing false, summary 0) select a from t",
        &["Seq Scan on t (actual rows=1.00 loops=1)", "EXPLAIN"],
    );
    db.expect("begin read only; explain analyze delete from t", &["25006"]);
}

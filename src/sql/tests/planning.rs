//! Which quals an index serves, that no choice of plan changes a result, and the limits on a statement.

use super::{Database, on_backend_stack};

const FILL: &str = "select nullif(g % 7, 3), nullif(g % 5, 1), g from generate_series(1, 300) g";

#[test]
fn indexes_are_used_where_they_help() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int, b int, id int primary key, c char(4)); create index on t (a, b)");
    db.ok("create index on t (c)");
    for (query, node) in [
        ("select a from t where id = 1", "Index Scan using t_pkey on t"),
        ("select a from t where 5000000000 > id", "Index Cond: (id < 5000000000)"),
        ("select a from t where a = 1 and b = 2 and id = 3", "using t_pkey"),
        ("select a from t where a = 1 and b between 2 and 3", "(a = 1) AND (b >= 2) AND (b <= 3)"),
        ("select a from t where id in (1, 2)", "Index Cond: (id IN (1, 2))"),
        ("select a from t where c = 'x'", "using t_c_idx"),
        ("select a from t where a = 1 order by b desc", "Index Scan Backward using t_a_b_idx"),
        ("select a from t order by a nulls first", "Sort Key: a NULLS FIRST"),
        ("select a from t where b = 1", "Seq Scan on t"),
        ("select a from t where id = tick()", "Seq Scan on t"),
        ("select a from t where id = a", "Seq Scan on t"),
        ("update t set a = 1 where id = 2", "Index Cond: (id = 2)"),
        ("select 1 from t y join t x on y.id = x.b and x.c = 'x'", "Index Cond: (id = x.b)"),
        ("select 1 from t x left join t y on y.b = x.b", "Hash Left Join"),
        ("select 1 from t x where exists (select max(a) from t where b = x.b group by c)", "Join"),
        ("select (select a from t where id = x.b) from t x", "Index Cond: (id = x.b)"),
    ] {
        let plan = db.run(&format!("explain {query}")).join("\n");
        assert!(plan.contains(node), "{query}\n{plan}");
    }
}

#[test]
fn an_index_finds_the_rows_that_a_scan_finds() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table plain (a smallint, b int, id int)");
    // Rows as wide as these make the index the cheaper way to any of them.
    db.ok("create table keyed (a smallint, b int, id int, pad char(4000) default '')");
    db.ok(&format!(
        "create index on keyed (a, b, id); insert into plain {FILL}; insert into keyed {FILL}"
    ));
    let values = ["null", "-40000", "0", "2", "6", "40000", "2.5", "5000000000"];
    let mut filters = vec!["true".to_owned()];
    for (column, prefix) in [("a", ""), ("b", "a = 2 and ")] {
        for x in values {
            for how in ["=", "<", "<=", ">", ">="] {
                filters.push(format!("{prefix}{column} {how} {x}"));
                filters.push(format!("{prefix}{x} {how} {column}"));
            }
            filters.push(format!("{prefix}{column} between {x} and 4"));
            filters.push(format!("{prefix}{column} in (4, {x}, 2, 4)"));
            filters.push(format!("{prefix}{column} > {x} and {column} >= 2 and {column} <= 6"));
            filters.push(format!("{prefix}{column} <= {x} and {column} < 2"));
            filters.push(format!("a in (1, {x}, 5) and b in (0, {x}, 4) and id > 100"));
            filters.push(format!("{prefix}({column} <= {x} or {column} between 2 and 4)"));
        }
    }
    for filter in &filters {
        for order in ["a, b, id", "a desc, b desc, id desc", "b, id"] {
            let query = |table| {
                db.run(&format!("select a, b, id from {table} where {filter} order by {order}"))
            };
            let expected = query("plain");
            assert!(expected.last().unwrap().starts_with("SELECT"), "{filter}: {expected:?}");
            assert_eq!(query("keyed"), expected, "{filter} order by {order}");
        }
    }
}

#[test]
fn the_three_kinds_of_join_agree() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok(&format!("create table t (a int, b int, id int); create index on t (a); insert into t {FILL} limit 40"));
    for join in ["join", "left join"] {
        let query = |on: &str| {
            let filter = "x.id > 3 and y.id is distinct from 9";
            db.run(&format!("select x.id, y.id from t x {join} t y on {on} and y.b < 4 where {filter} order by 1, 2"))
        };
        let by_loop = query("not y.a <> x.b");
        assert!(by_loop.len() > 40);
        assert_eq!(query("y.a = x.b"), by_loop, "by index");
        assert_eq!(query("y.a + 0 = x.b"), by_loop, "by hash");
    }
}

#[test]
fn a_volatile_function_runs_once_per_row_and_never_for_a_plan() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("explain select tick()");
    db.expect(
        "select case tick() when 0 then false when 1.0 then true end, tick() in (0, 2)",
        &["Bool(true)|Bool(true)", "SELECT 1"],
    );
    db.expect(
        "select tick() from generate_series(1, 2) group by 1 order by 1",
        &["3", "4", "SELECT 2"],
    );
    db.expect("select (select tick()) from generate_series(1, 2)", &["5", "5", "SELECT 2"]);
}

#[test]
fn a_short_statement_cannot_make_a_huge_plan_or_row() {
    let database = Database::new();
    let db = database.connect("postgres");
    for padded in [", ''::char(10000000)", ", repeat('x', 10000000)"] {
        db.expect(&format!("select 1{}", padded.repeat(1000)), &["54000"]);
    }
    // Each level has two copies of the one within it.
    let nest = |inner| format!("({inner} between 0 and 1.5)::int");
    db.expect(
        &format!("select {}", (0..40).fold("1".to_owned(), |inner, _| nest(inner))),
        &["54000"],
    );
}

#[test]
fn the_deepest_statements_fit_the_stack() {
    on_backend_stack(|| {
        let database = Database::new();
        let db = database.connect("postgres");
        for (before, after) in [
            ("", " + 0"),
            ("abs(", ")"),
            ("case when true then ", " end"),
            ("(select ", ")"),
            ("(select max(g) from generate_series(1, ", ") g order by 1)"),
            ("(select 1 from generate_series(1, 1) g where exists (select g, ", "))"),
            ("(select 1 from generate_series(1, 1) g where g in (select ", "))"),
        ] {
            let query = |depth| format!("select {}1{}", before.repeat(depth), after.repeat(depth));
            let depths: Vec<_> = (0..1000).collect();
            let deepest =
                depths.partition_point(|&depth| db.session.parse(&query(depth)).is_ok()) - 1;
            assert!(deepest >= 50, "{before}: {deepest}");
            db.expect(&query(deepest), &["1", "SELECT 1"]);
            db.ok(&format!("explain {}", query(deepest)));
            db.expect(&query(deepest + 1), &["54001"]);
        }
    });
}

#[test]
fn the_deepest_joins_fit_the_stack() {
    on_backend_stack(|| {
        let database = Database::new();
        let db = database.connect("postgres");
        let sources: Vec<_> = (0..64).map(|n| format!("generate_series(1, 1) s{n}")).collect();
        let level = format!("(select 1 from {} where s0 = ", sources.join(", "));
        let query = |depth| format!("select {}1{}", level.repeat(depth), ")".repeat(depth));
        db.expect(&query(8), &["1", "SELECT 1"]);
        db.expect(&query(9), &["54001"]);
    });
}

#[test]
fn nested_subqueries_are_not_planned_in_every_combination() {
    on_backend_stack(|| {
        let database = Database::new();
        let db = database.connect("postgres");
        db.ok("create table t (a int primary key); insert into t values (1)");
        let level = |n| format!("exists (select from t t{} where t{0}.a = t{n}.a and ", n + 1);
        let levels: String = (0..60).map(level).collect();
        db.server.cancel_at.set(Some(db.server.interrupt_checks.get() + 200_000));
        db.expect(
            &format!("select a from t t0 where {levels}true{}", ")".repeat(60)),
            &["1", "SELECT 1"],
        );
    });
}

#[test]
fn a_long_statement_can_be_cancelled_while_it_is_parsed() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.server.cancel_at.set(Some(100));
    let error = db.session.parse(&format!("select 1 in (0{})", ", 0".repeat(100))).unwrap_err();
    assert_eq!(error.code.as_str(), "57014");
}

#[test]
fn nested_derived_tables_are_not_planned_in_every_combination() {
    on_backend_stack(|| {
        let database = Database::new();
        let db = database.connect("postgres");
        db.ok("create table t (a int primary key); insert into t values (1), (2)");
        let nest =
            |inner, _| format!("select s.a from t join ({inner}) s on s.a = t.a where s.a > 1");
        db.expect(&(0..100).fold("select a from t".to_owned(), nest), &["2", "SELECT 1"]);
        let arms: Vec<_> = (0..2000).map(|n| format!("select {}", n % 2)).collect();
        assert_eq!(db.run(&arms.join(" union ")).pop().unwrap(), "SELECT 2");
    });
}

#[test]
fn a_call_that_cannot_change_is_made_once_in_each_execution_and_only_if_it_is_reached() {
    let database = Database::new();
    let db = database.connect("postgres");
    // Each node that is evaluated looks for interrupts.
    let work = |bound: &str| {
        let before = db.server.interrupt_checks.get();
        let count = format!("select count(*) from generate_series(1, 1000) g where g < {bound}");
        db.expect(&count, &["4", "SELECT 1"]);
        db.server.interrupt_checks.get() - before
    };
    assert!(work("abs(abs(abs(1 - 6)))") < work("abs(5)") + 100);
    db.expect(
        "select case when g > 9 then 1 / 0 else 2 end from generate_series(1, 1) g",
        &["2", "SELECT 1"],
    );
    let correlated = "select (select abs(g) + abs(1)) from generate_series(1, 2) g";
    db.expect(correlated, &["2", "3", "SELECT 2"]);
}

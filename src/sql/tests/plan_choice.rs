//! The planner's choices, judged by the shape of the plan and the pages that it reads.

use super::{Connection, Database};
use crate::sql::types::Value;

const BIG_ROWS: usize = 30_000;

/// `big` takes about 290 pages, and its indexes have two levels.
fn fill(database: &Database) -> Connection {
    let db = database.connect("postgres");
    db.ok(&format!(
        "create table big (id int not null, v int, w int, s text);
         insert into big select g, g, nullif(g * 7919 % {BIG_ROWS}, 0), md5(g::text)
             from generate_series(1, {BIG_ROWS}) g;
         alter table big add primary key (id); create index on big (w); create index on big (s);
         create table small (k int primary key); insert into small select generate_series(1, 10)"
    ));
    db
}

/// The hits and reads of the whole plan.
fn pages(plan: &str) -> usize {
    let line = plan.lines().find_map(|line| line.strip_prefix("  Buffers: shared "));
    let counts = line.unwrap_or_default().split(',').next().unwrap().split_whitespace();
    counts.map(|count| count.split_once('=').unwrap().1.parse::<usize>().unwrap()).sum()
}

#[test]
fn selective_queries_read_few_pages() {
    let database = Database::new();
    let db = fill(&database);
    for (query, first_row, most_pages) in [
        ("select max(id) from big", "30000", 3),
        ("select min(w), max(w), max(id) + 1 from big", "1|29999|30001", 9),
        ("select max(id) from big where id < 700 and v % 2 = 0", "698", 4),
        ("select count(*) from big where id = 5 or 7 = id or id in (5, 9)", "3", 9),
        ("select count(*) from big where id < 4 or id > 29998 or w = 7919", "5", 12),
        ("select count(*) from big where id in (select k from small)", "10", 31),
        ("select count(*) from big where id in (select k % 2 + 1 from small)", "2", 7),
        ("select count(*) from big where id in (select max(k) from small group by k % 2)", "2", 7),
        ("select count(*) from big where exists (select from small where k = id)", "10", 31),
        ("select count(*) from small where not exists (select from big where id = k - 2)", "2", 31),
        ("select count(*) from small where k not in (select id from big)", "0", 31),
        (
            "select count(*) from big where id between 100 and 110 and id > 0 and id < 99999",
            "11",
            14,
        ),
        ("select count(*) from big where id > (select 29990) and id > (select 5)", "10", 13),
        ("select count(*) from big where id > null::int", "0", 0),
        ("select count(*) from big where id < (select null::int)", "0", 0),
        ("select count(*) from big where id > 5000000000", "0", 0),
        ("select count(*) from big where 1 = 0", "0", 0),
        ("select count(*) from big where s like 'c4ca42%'", "1", 4),
        ("select v from big, small where id = k and k = 7", "7", 5),
        ("select x.v from big x, big y, small where x.id = y.v and y.v = k and y.id = 3", "3", 8),
        ("select count(*) from big left join small on k = id where k > 5", "5", 16),
        ("select count(*) from big, small where (id = k and v < 3) or (id = k and k > 8)", "4", 31),
        ("select x.id from big x join big y on y.id = x.v order by x.id desc limit 1", "30000", 6),
        ("select id, v from big order by id desc, v limit 1", "30000|30000", 3),
        ("select count(*) from big x join big y on y.id = x.v where x.id < 60", "59", 240),
        ("select distinct w from big order by w limit 1", "1", 3),
        ("select id from big where id in (select k from small) order by 1 for update", "1", 45),
        ("select count(*) from big where id = 5 or (id = 7 or (id = 9 or 1 = 0))", "3", 9),
        ("select count(*) from big where not (id >= 4 and id <= 29998)", "5", 12),
        ("select id from big where w is null", "30000", 5),
        ("select count(*) from big where s like (select 'c4ca42') || '%'", "1", 4),
        ("select count(*) from big where id = any (array(select k from small))", "10", 31),
        ("select id, count(*) from big group by id having id = 7", "7|1", 3),
        ("select w, max(v) from big group by w order by w limit 3", "1|7679", 8),
        ("select v from (select * from (select * from big) a) b where id = 7", "7", 3),
        ("select max(id) from (select * from big) a", "30000", 3),
        ("select id from (select * from big) a order by id desc limit 1", "30000", 3),
        ("select n from (select id, count(*) as n from big group by id) a where id = 7", "1", 3),
        (
            "select count(*) from (select id from big union select k from small) u where id = 7",
            "1",
            5,
        ),
        ("select count(*) from small join (select distinct id, v from big) a on id = k", "10", 31),
        ("select count(*) from big where (id = 5) = true or null or 5 is null", "1", 3),
        ("select count(*) from big where v > null or v = null", "0", 0),
        ("select count(*) from big where id not between 3 and 29998", "4", 10),
        ("select count(*) from big where (select 1) is null or id = 5", "1", 3),
        ("select count(*) from big where (id, v) in ((1, 1), (2, 3))", "1", 6),
        ("select count(*) from big where s ~ '^c4ca42x?' or false", "1", 4),
        (
            "select count(*) from big x, big y where x.id = 5 and y.id = 1 or x.id = 7 and y.id = 2",
            "2",
            18,
        ),
        ("select id from big order by w, v limit 2", "7679", 6),
        ("select count(*) from (values (1), (2)) l (k) join big on id = k", "2", 6),
        (
            "select count(*) from small left join (big x join big y on y.id = x.v) on x.id = k",
            "10",
            61,
        ),
    ] {
        assert_eq!(db.run(query)[0], first_row, "{query}");
        let plan = db.analyze(query);
        assert!(pages(&plan) <= most_pages, "{query}\n{plan}");
    }
    for write in ["update big set v = 0", "delete from big"] {
        let plan = db.analyze(&format!("{write} where id in (select k from small)"));
        assert!(plan.contains("Index Cond: (id = small.k)"), "{plan}");
    }
    db.expect("select min(id) from big", &["11", "SELECT 1"]);
}

#[test]
fn an_index_on_a_time_serves_a_comparison_with_another_type() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok(
        "create table t (at timestamp primary key, day date); create index on t (day);
           insert into t select current_date - g, current_date - g from generate_series(0, 4999) g",
    );
    for qual in
        ["at > now() - interval '3 days'", "day between now() - interval '3 days' and now()"]
    {
        let plan = db.analyze(&format!("select * from t where {qual}"));
        assert!(plan.contains("rows=3.00") && pages(&plan) <= 6, "{plan}");
    }
}

#[test]
fn a_large_table_is_read_once_and_the_smaller_side_is_hashed() {
    let database = Database::new();
    let db = fill(&database);
    let one_scan = pages(&db.analyze("select count(*) from big"));
    for (query, join, hashed_rows, scans) in [
        (
            "small s where exists (select from big b where b.v = -s.k)",
            "Hash Right Semi Join",
            10,
            1,
        ),
        ("small where not exists (select from big where v = -k)", "Hash Right Anti Join", 10, 1),
        (
            "small where not exists (select from big where v = -k and id > k)",
            "Hash Right Anti Join",
            10,
            1,
        ),
        ("small left join big on v = k", "Hash Right Join", 10, 1),
        ("big left join small on v = k", "Hash Left Join", 10, 1),
        ("big where v in (select k from small)", "Hash Semi Join", 10, 1),
        ("small join big on v = k where v % 1000 = 5", "Hash Join", 10, 1),
        ("big x join big y on x.v = y.v where y.id > 0", "Hash Join", BIG_ROWS, 2),
        ("big x join big y on x.v = y.v where x.v % 1000 = 5", "Hash Join", 30, 2),
        ("big x join big y on x.v < y.v where x.v < 4 and y.v < 4", "Nested Loop", 3, 2),
    ] {
        let plan = db.analyze(&format!("select count(*) from {query}"));
        let hashed =
            |node| plan.contains(&format!("{node} (actual rows={hashed_rows}.00 loops=1)"));
        assert!(
            plan.contains(join) && (hashed("Hash") || hashed("Materialize")),
            "{query}\n{plan}"
        );
        assert!(pages(&plan) <= scans * one_scan + 1, "{query}\n{plan}");
    }
}

#[test]
fn an_exists_that_cannot_be_a_join_still_reads_its_table_once() {
    let database = Database::new();
    let db = fill(&database);
    let query =
        "select count(*) from small where k = 1 or exists (select from big where v = k - 8)";
    db.expect(query, &["3", "SELECT 1"]);
    let plan = db.analyze(query);
    assert!(pages(&plan) <= pages(&db.analyze("select count(*) from big")) + 1, "{plan}");
}

#[test]
fn the_order_in_which_tables_are_written_makes_no_difference() {
    let database = Database::new();
    let db = fill(&database);
    let mut from = ["big a", "big b", "big c", "small"];
    let mut plans = Vec::new();
    for turn in 0..12 {
        from.swap(turn % 3, turn % 3 + 1);
        let quals = "a.id = b.v and b.id = c.w and c.id = k and k < 4";
        plans
            .push(db.analyze(&format!("select count(a.s) from {} where {quals}", from.join(", "))));
    }
    assert!(plans.iter().all(|plan| pages(plan) <= 31), "{}", plans.join("\n"));
}

#[test]
fn a_prepared_statement_is_planned_again_when_a_table_outgrows_it() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int); create index on t (a); insert into t values (1)");
    let prepared = db.prepare("explain select * from t where a > $1").unwrap();
    let first_line = || {
        let lines = db.fetch(&mut db.bind(&prepared, vec![1.into()]), 0);
        db.session.block.sync().unwrap();
        lines[0].clone()
    };
    assert_eq!(first_line(), "Seq Scan on t");
    db.ok("insert into t select generate_series(1, 2000)");
    assert_eq!(first_line(), "Index Scan using t_a_idx on t");
}

#[test]
fn a_statement_that_leaves_no_choice_takes_no_sample() {
    let database = Database::new();
    let db = fill(&database);
    for statement in [
        "select v from big where id = 1",
        "update big set v = 1 where id = 1",
        "select * from big where v = 1",
    ] {
        let before = db.session.storage.pool().stats();
        db.prepare(statement).unwrap();
        let after = db.session.storage.pool().stats();
        assert!(after.hits + after.reads - before.hits - before.reads < 10, "{statement}");
    }
}

#[test]
fn work_is_linear_in_the_number_of_parameters() {
    let database = Database::new();
    let db = fill(&database);
    for (open, term, separator, close) in [
        ("id in (", "$ + 0", ", ", ")"),
        ("", "id = $ + 0", " or ", ""),
        ("", "(id = $ and v >= $)", " or ", ""),
    ] {
        let work = |count: usize| {
            let terms: Vec<_> = (1..=count).map(|n| term.replace('$', &format!("${n}"))).collect();
            let before = db.server.interrupt_checks.get();
            let query =
                format!("select count(*) from big where {open}{}{close}", terms.join(separator));
            let parameters = (1..=count as i64).map(Value::from).collect();
            let mut portal = db.bind(&db.prepare(&query).unwrap(), parameters);
            assert_eq!(db.fetch(&mut portal, 0)[0], count.to_string());
            db.server.interrupt_checks.get() - before
        };
        let (few, many) = (work(400), work(4000));
        // The longer list may be worth one scan of the whole table.
        assert!(many < 12 * few + 2 * BIG_ROWS as u64, "{term}: {few}, then {many}");
    }
}

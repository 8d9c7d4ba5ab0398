//! Statements that need more than `work_mem` give the same results, and leave no file behind.

use std::fs;

use super::{Connection, Database};

const SMALL_WORK_MEM: usize = 64 << 10;

/// `skew` has one value for a third of the rows, and is NULL for a tenth.
fn fill(database: &Database) -> Connection {
    let db = database.connect("postgres");
    db.ok("create table t (id int, skew int, s text);
           insert into t select g, case when g % 10 = 1 then null when g % 3 = 0 then 0 else g end,
               md5((g % 2500)::text) from generate_series(1, 6000) g");
    db
}

/// The files of the database that are open, but have no name.
fn temporary_files(database: &Database) -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let paths = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let scratch = database.dir.path().join("scratch");
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    paths.filter(|path| path.starts_with(&scratch)).count()
}

/// Returns the plan under the small `work_mem`.
#[track_caller]
fn assert_spills_to_the_same_result(db: &Connection, query: &str) -> String {
    let run = |work_memory| {
        db.server.work_memory.set(work_memory);
        let mut rows = db.run(query);
        assert!(rows.len() > 1, "{query}: {rows:?}");
        if !query.contains("order by") {
            rows.sort();
        }
        rows
    };
    assert!(run(None) == run(Some(SMALL_WORK_MEM)), "{query}");
    let plan = db.analyze(query);
    assert!(plan.contains("written="), "{query}\n{plan}");
    plan
}

#[test]
fn sorts_groups_and_distinct_spill() {
    let database = Database::new();
    let db = fill(&database);
    for query in [
        "select id, s from t order by skew desc nulls last",
        "select id, s from t order by s limit 2000 offset 5",
        "select id, repeat(s, 3000) from t where id % 200 = 0 order by s, 1",
        "select id from t order by s, id for update",
        "select distinct s, id % 2 from t",
        "select s, count(*), sum(skew), string_agg(id::text, ',') from t group by s",
        "select count(distinct s), sum(distinct skew), count(*) from t",
        "select id % 2000, count(distinct s), max(s) from t group by 1",
        "update t set id = id returning *",
    ] {
        assert_spills_to_the_same_result(&db, query);
    }
    assert_eq!(temporary_files(&database), 0);
}

#[test]
fn distinct_keeps_the_order_of_an_index_when_it_spills() {
    let database = Database::new();
    let db = fill(&database);
    db.ok("create index on t (id)");
    let plan =
        assert_spills_to_the_same_result(&db, "select distinct s, id from t order by id desc");
    assert!(!plan.contains("Sort"), "{plan}");
}

#[test]
fn every_kind_of_hash_join_spills_even_when_one_key_is_too_large() {
    let database = Database::new();
    let db = fill(&database);
    // The larger side has the frequent key only four times. Only some of those pairs match.
    db.ok("create table u (id int, k int); insert into u select g, nullif(g % 2000, 7) from generate_series(1, 9000) g");
    let on = "k = skew and (t.id + u.id) % 2700 < 2000 and t.id > u.id - 2000";
    for (query, join) in [
        (format!("t.id, u.id from t join u on {on}"), "Hash Join"),
        (format!("t.id, u.id from u left join t on {on}"), "Hash Left Join"),
        (format!("t.id, u.id from t left join u on {on}"), "Hash Right Join"),
        (format!("id from u where exists (select from t where {on})"), "Hash Semi Join"),
        (format!("id from t where exists (select from u where {on})"), "Hash Right Semi Join"),
        (format!("id from u where not exists (select from t where {on})"), "Hash Anti Join"),
        (format!("id from t where not exists (select from u where {on})"), "Hash Right Anti Join"),
    ] {
        let plan = assert_spills_to_the_same_result(&db, &format!("select {query}"));
        assert!(plan.starts_with(join), "{query}\n{plan}");
    }
    let plan = db.analyze("update t set s = 'seen' where id in (select id + 1 from u)");
    assert!(plan.contains("written="), "{plan}");
    db.expect("select id from t where s <> 'seen'", &["1", "SELECT 1"]);
}

#[test]
fn a_sort_under_a_small_limit_stays_in_memory() {
    let database = Database::new();
    let db = fill(&database);
    db.server.work_memory.set(Some(SMALL_WORK_MEM));
    let query = "select id from t order by -id limit 2 offset 1";
    db.expect(query, &["5999", "5998", "SELECT 2"]);
    assert!(!db.analyze(query).contains("temp"));
}

#[test]
fn the_file_goes_with_its_portal_an_error_or_a_cancel() {
    let database = Database::new();
    let db = fill(&database);
    db.server.work_memory.set(Some(SMALL_WORK_MEM));
    let query =
        "select x.s, count(distinct y.id) from t x join t y on x.id = y.id group by 1 order by 1";
    let mut portal = db.bind(&db.prepare(query).unwrap(), vec![]);
    let before = db.server.interrupt_checks.get();
    assert_eq!(db.fetch(&mut portal, 1)[1], "suspended");
    let checks = db.server.interrupt_checks.get() - before;
    assert_eq!(temporary_files(&database), 1);
    drop(portal);
    assert_eq!(temporary_files(&database), 0);

    for sixth in 1..6 {
        db.server.cancel_at.set(Some(db.server.interrupt_checks.get() + checks * sixth / 6));
        db.expect(query, &["57014"]);
        assert_eq!(temporary_files(&database), 0);
    }
    db.expect("select s, 1 / (id - 5999) from t order by s", &["22012"]);
    assert_eq!(temporary_files(&database), 0);
}

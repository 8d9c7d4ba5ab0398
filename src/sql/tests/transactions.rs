//! The states of a transaction block.

use super::Database;
use crate::sql::BlockStatus;

#[test]
fn a_failed_block_accepts_only_its_end() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int)");
    db.ok("begin; insert into t values (1)");
    assert_eq!(db.session.block.status(), BlockStatus::InTransaction);
    db.expect("select 1 / 0", &["22012"]);
    for text in ["select 1", "begin", "select * from missing"] {
        db.expect(text, &["25P02"]);
        assert_eq!(db.session.block.status(), BlockStatus::Failed);
    }
    // Its locks are gone before it ends.
    database.connect("postgres").ok("truncate t");
    db.expect("commit", &["ROLLBACK"]);
    assert_eq!(db.session.block.status(), BlockStatus::Idle);
}

#[test]
fn the_statements_of_one_message_are_one_transaction_unless_they_say_otherwise() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int)");
    db.server.endings.take();
    db.expect("insert into t values (1); select 1 / 0", &["22012"]);
    db.expect(
        "insert into t values (2); commit; insert into t values (3); select 1 / 0",
        &["22012"],
    );
    db.expect("insert into t values (4); begin; begin", &["BEGIN"]);
    db.expect("rollback", &["ROLLBACK"]);
    assert_eq!(db.server.endings.take(), [false, true, false, false]);
    assert_eq!(db.server.notices.take(), ["25P01", "25001"]);
    db.expect("select * from t", &["2", "SELECT 1"]);
}

#[test]
fn what_cannot_be_undone_needs_a_transaction_of_its_own() {
    let database = Database::new();
    let db = database.connect("postgres");
    for command in ["vacuum", "alter system reset all"] {
        db.ok(command);
        db.expect(&format!("{command}; select 1"), &["25001"]);
        db.ok("begin");
        db.expect(command, &["25001"]);
        db.ok("rollback");
        // In a pipeline.
        db.fetch(&mut db.bind(&db.prepare("select 1").unwrap(), vec![]), 0);
        db.expect(command, &["25001"]);
    }
}

#[test]
fn read_only_is_enforced_until_the_transaction_ends() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int)");
    for text in [
        "insert into t values (1)",
        "select * from t for update",
        "copy t from stdin",
        "copy (delete from t returning a) to stdout",
        "create role r",
        "drop table t",
    ] {
        db.ok("begin read only; select * from t");
        db.expect(text, &["25006"]);
        db.ok("rollback");
        db.ok(text);
    }
}

#[test]
fn a_statement_does_not_see_its_own_changes() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int); create index on t (a); insert into t select generate_series(1, 2000)");
    db.expect("insert into t select a from t", &["INSERT 0 2000"]);
    db.expect("update t set a = a + 1000 where a > 0", &["UPDATE 4000"]);
    db.expect(
        "insert into t values (0), ((select count(*) from t)) returning a",
        &["0", "4000", "INSERT 0 2"],
    );
}

#[test]
fn a_row_changed_since_the_snapshot_is_tested_again() {
    let database = Database::new();
    let (db, other) = (database.connect("postgres"), database.connect("postgres"));
    db.ok("create table t (id int primary key, n int)");
    db.ok("insert into t select g, 0 from generate_series(1, 4) g");
    let prepared = db.prepare("select * from t where n < 10 order by id for update").unwrap();
    let mut portal = db.bind(&prepared, vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["1|0", "suspended"]);
    other.ok("update t set n = 10 where id = 2; delete from t where id = 3");
    other.ok("update t set n = 5 where id = 4");
    assert_eq!(db.fetch(&mut portal, 0), ["4|5", "SELECT 1"]);
}

#[test]
fn testing_a_changed_row_again_does_not_disturb_the_join_that_found_it() {
    let database = Database::new();
    let (db, other) = (database.connect("postgres"), database.connect("postgres"));
    db.ok(
        "create table t (id int, g int, n int); create index on t (g); create table wanted (g int)",
    );
    db.ok("insert into t select i, i / 3, 0 from generate_series(0, 2999) i; insert into wanted values (1), (2)");
    let query = "select id, n + 1 from t where g in (select g from wanted) for update";
    assert!(db.analyze(query).contains("Index Cond: (g = wanted.g)"));
    let mut portal = db.bind(&db.prepare(query).unwrap(), vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["3|1", "suspended"]);
    other.ok("update t set n = 10 where id = 4; update t set g = 9 where id = 7");
    assert_eq!(db.fetch(&mut portal, 0), ["4|11", "5|1", "6|1", "8|1", "SELECT 4"]);
}

#[test]
fn a_literal_time_as_default_is_fixed_when_the_table_is_made() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (made timestamptz default 'now', added timestamptz default now())");
    db.ok("insert into t default values");
    db.ok("insert into t default values");
    db.expect("select count(distinct made), count(distinct added) from t", &["1|2", "SELECT 1"]);
}

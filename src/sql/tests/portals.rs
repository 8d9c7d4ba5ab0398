//! Parameters, cached plans, and fetching a few rows at a time.

use super::Database;
use crate::error::SqlState;
use crate::sql::types::Type;

#[test]
fn parameters_take_their_types_from_their_surroundings() {
    use Type::{Bool, Int2, Int4, Int8, Text};
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a int, b smallint, c char(3), d varchar(3), e timestamptz)");
    for (text, expected) in [
        ("select $1, $2::int8, $3 + 1", &[Text, Int8, Int4][..]),
        ("select 1 from t where a between $1 and $2 and b = $3 and $4", &[Int4, Int4, Int2, Bool]),
        ("select 1 from t where c = $1 and d like $2 limit $3", &[Type::BPCHAR, Text, Int8]),
        ("select 1 from t where b in ($1, $2)", &[Int2, Int2]),
        ("insert into t (e, d) values ($2, $1)", &[Type::VARCHAR, Type::TIMESTAMPTZ]),
        ("insert into t (b) select $1", &[Int2]),
        ("update t set a = a + $1 where a = $1 returning coalesce($2, b)", &[Int4, Int2]),
    ] {
        assert_eq!(db.prepare(text).unwrap().parameter_types(), expected, "{text}");
    }
    for text in ["select $2", "select $1 is null"] {
        assert_eq!(db.prepare(text).err().unwrap().code, SqlState::INDETERMINATE_DATATYPE);
    }
    db.expect("select $1", &["42P02"]);
}

#[test]
fn a_prepared_statement_follows_the_catalog() {
    let database = Database::new();
    let (db, other) = (database.connect("postgres"), database.connect("postgres"));
    db.ok("create table t (a int); create index i on t (a); insert into t values (1)");
    let prepared = db.prepare("select * from t where a = $1").unwrap();
    let run = || {
        let lines = db.fetch(&mut db.bind(&prepared, vec![1.into()]), 0);
        db.session.block.sync().unwrap();
        lines
    };
    assert_eq!(run(), ["1", "SELECT 1"]);
    db.ok("begin; truncate t");
    assert_eq!(run(), ["SELECT 0"]);
    db.ok("rollback");
    assert_eq!(run(), ["1", "SELECT 1"]);
    other.ok("drop index i; insert into t values (1)");
    assert_eq!(run(), ["1", "1", "SELECT 2"]);
    other.ok("drop table t");
    assert_eq!(run(), ["42P01"]);
    other.ok("create table t (a int, b int)");
    assert_eq!(run(), ["0A000"]);
    other.ok("drop table t; create table t (a int)");
    assert_eq!(run(), ["SELECT 0"]);
}

#[test]
fn a_suspended_portal_keeps_its_snapshot_and_no_pin() {
    let database = Database::new();
    let (db, other) = (database.connect("postgres"), database.connect("postgres"));
    db.ok("create table t (a int primary key); insert into t select generate_series(1, 4)");
    db.ok("begin");
    let prepared = db.prepare("select a from t order by a").unwrap();
    let mut portal = db.bind(&prepared, vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["1", "suspended"]);
    assert_eq!(db.session.storage.pool().pins_held(), 0);
    other.ok("delete from t where a = 3");
    other.ok("vacuum t");
    db.ok("insert into t values (5); delete from t where a = 4");
    assert_eq!(db.fetch(&mut portal, 2), ["2", "3", "suspended"]);
    assert_eq!(db.fetch(&mut portal, 2), ["4", "SELECT 1"]);
    assert_eq!(db.fetch(&mut portal, 2), ["SELECT 0"]);

    let mut portal = db.bind(&prepared, vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["1", "suspended"]);
    db.expect("truncate t", &["55006"]);
    db.ok("rollback");
    assert_eq!(db.fetch(&mut portal, 1), ["34000"]);
}

#[test]
fn a_write_runs_once_and_whole_however_its_rows_are_fetched() {
    let database = Database::new();
    let db = database.connect("postgres");
    db.ok("create table t (a serial); begin");
    let prepared = db.prepare("insert into t values (default), (default) returning a").unwrap();
    let mut portal = db.bind(&prepared, vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["1", "suspended"]);
    db.expect("select count(*) from t", &["2", "SELECT 1"]);
    assert_eq!(db.fetch(&mut portal, 0), ["2", "INSERT 0 1"]);

    let mut portal = db.bind(&db.prepare("delete from t").unwrap(), vec![]);
    assert_eq!(db.fetch(&mut portal, 1), ["DELETE 2"]);
    assert_eq!(db.fetch(&mut portal, 1), ["55000"]);
}

//! What a role that is not a superuser can reach.

use super::Database;
use crate::sql::{find_role, set_verifier};

#[test]
fn a_role_reaches_only_its_own_tables() {
    let database = Database::new();
    let admin = database.connect("postgres");
    admin.ok("create user ann; create table secret (a int); create index by_a on secret (a)");
    let ann = database.connect("ann");
    ann.ok("create table own (a int); insert into own values (1); create index on own (a)");
    admin.expect("select * from own", &["1", "SELECT 1"]);

    // With this lock held, a statement that queued before its check would never return.
    admin.ok("begin; insert into secret values (1)");
    for text in [
        "select * from secret",
        "select (select a from secret) from own",
        "select 1 from own left join secret on false",
        "explain select * from secret",
        "insert into secret values (1)",
        "insert into own select * from secret",
        "update secret set a = 2",
        "delete from secret",
        "copy secret to stdout",
        "copy secret from stdin",
        "truncate secret",
        "drop table secret",
        "drop index by_a",
        "create index on secret (a)",
        "alter table secret add primary key (a)",
        "select * from pg_authid",
        "select tick()",
        "checkpoint",
        "alter system set fsync = off",
        "create role eve",
        "drop role postgres",
        "alter role ann superuser",
        "alter role postgres password 'x'",
    ] {
        ann.expect(text, &["42501"]);
    }
    ann.expect("vacuum secret", &["VACUUM"]);
    assert_eq!(ann.server.notices.take(), ["01000"]);
}

#[test]
fn not_even_a_superuser_writes_the_catalog_directly() {
    let database = Database::new();
    let admin = database.connect("postgres");
    for text in ["delete from pg_authid", "drop table pg_authid", "update pg_class set oid = 1"] {
        admin.expect(text, &["42501"]);
    }
    admin.expect("alter role postgres nosuperuser", &["0A000"]);
    admin.expect("drop role postgres", &["55006"]);
}

#[test]
fn a_change_of_role_reaches_open_sessions_and_their_plans() {
    let database = Database::new();
    let admin = database.connect("postgres");
    admin.ok("create role ann superuser; create table t (a int)");
    let ann = database.connect("ann");
    let prepared = ann.prepare("select * from t").unwrap();
    ann.session.block.sync().unwrap();
    admin.ok("alter role ann nosuperuser");
    assert_eq!(ann.fetch(&mut ann.bind(&prepared, vec![]), 0), ["42501"]);

    ann.ok("create table own (a int)");
    admin.expect("drop role ann", &["2BP01"]);
    admin.ok("drop table own; drop role ann; create role ann superuser");
    ann.expect("checkpoint", &["42501"]);
    ann.expect("alter role ann password 'taken'", &["42501"]);
}

#[test]
fn a_demotion_reaches_a_transaction_that_has_the_table_locked() {
    let database = Database::new();
    let admin = database.connect("postgres");
    admin.ok("create role ann superuser; create table t (a int)");
    let ann = database.connect("ann");
    ann.ok("begin");
    let prepared = ann.prepare("select * from t").unwrap();
    admin.ok("alter role ann nosuperuser");
    assert_eq!(ann.fetch(&mut ann.bind(&prepared, vec![]), 0), ["42501"]);
}

#[test]
fn a_default_cannot_borrow_the_rights_of_whoever_inserts() {
    let database = Database::new();
    database.connect("postgres").expect("create table t (a int default 1 + tick())", &["0A000"]);
}

#[test]
fn only_a_verifier_is_stored() {
    let database = Database::new();
    let (admin, storage) = (database.connect("postgres"), database.attach());
    let stored = || find_role(&storage, "ann").unwrap().map(|role| (role.can_login, role.verifier));
    admin.ok("begin; create role ann; rollback");
    assert_eq!(stored(), None);
    admin.ok("create role ann login password 'one'");
    admin.expect("create role ann", &["42710"]);
    assert_eq!(stored(), Some((true, Some("hash of one".into()))));
    database.connect("ann").ok("alter role current_user password 'two'");
    admin.ok("alter role ann nologin");
    assert_eq!(stored(), Some((false, Some("hash of two".into()))));
    set_verifier(&storage, "ann", "three").unwrap();
    assert_eq!(stored(), Some((false, Some("three".into()))));
    admin.ok("alter role ann password null");
    assert_eq!(stored(), Some((false, None)));
}

//! Foreign keys, upserts and sequences under racing sessions. Each scenario also runs against
//! PostgreSQL, which shows that it expects the right things.

use std::thread;

use elasticbuf_harness::{
    Cluster, Rng, Server, Sql, postgresql_18, rounds, seeded_rng, wait_until,
};
use postgres::{Client, Config, NoTls};

const TABLES: &str = "DROP TABLE IF EXISTS parent, child, dependent;
    CREATE TABLE parent (id int PRIMARY KEY, n int NOT NULL DEFAULT 0);
    CREATE TABLE child (id serial PRIMARY KEY, parent int REFERENCES parent);
    CREATE TABLE dependent (id serial PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO parent VALUES (1), (2), (3);
    INSERT INTO child (parent) VALUES (2);
    INSERT INTO dependent (parent) VALUES (3)";

const ADD_CHILD: &str = "INSERT INTO child (parent) VALUES (1)";
const ADD_DEPENDENT: &str = "INSERT INTO dependent (parent) VALUES (1)";
const DELETE_PARENT: &str = "DELETE FROM parent WHERE id = 1";
const CHANGE_KEY: &str = "UPDATE parent SET id = 9 WHERE id = 1";
const CHANGE_OTHER: &str = "UPDATE parent SET n = n + 1 WHERE id = 1";
const UPSERT: &str =
    "INSERT INTO parent VALUES (4, 1) ON CONFLICT (id) DO UPDATE SET n = parent.n + 1";
const INSERT_IF_NEW: &str = "INSERT INTO parent VALUES (4) ON CONFLICT DO NOTHING";

/// The count of rows, or the SQLSTATE.
fn outcome(client: &mut Client, sql: &str) -> String {
    match client.execute(sql, &[]) {
        Ok(rows) => rows.to_string(),
        Err(error) => error.code().unwrap_or_else(|| panic!("{sql}: {error}")).code().to_owned(),
    }
}

fn one_waits_for_the_other(config: &Config) {
    let [mut first, mut second] = [(); 2].map(|()| config.connect(NoTls).unwrap());
    // What the second gets when the first, for which it waits, commits or rolls back.
    for (held, waiting, after_commit, after_rollback) in [
        (ADD_CHILD, DELETE_PARENT, "23503", "1"),
        (ADD_CHILD, CHANGE_KEY, "23503", "1"),
        (DELETE_PARENT, ADD_CHILD, "23503", "1"),
        (CHANGE_KEY, ADD_CHILD, "23503", "1"),
        (ADD_DEPENDENT, DELETE_PARENT, "1", "1"),
        ("DELETE FROM child", "DELETE FROM parent WHERE id = 2", "1", "23503"),
        ("UPDATE dependent SET parent = 1", "DELETE FROM parent WHERE id = 3", "1", "1"),
        (UPSERT, INSERT_IF_NEW, "0", "1"),
        (UPSERT, UPSERT, "1", "1"),
    ] {
        for (end, expected) in [("COMMIT", after_commit), ("ROLLBACK", after_rollback)] {
            first.run(TABLES);
            first.run(&format!("BEGIN; {held}"));
            second.run("SET lock_timeout = '10ms'");
            assert_eq!(outcome(&mut second, waiting), "55P03", "{held}; {waiting}");
            second.run("RESET lock_timeout");
            let active = format!(
                "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = '{waiting}'"
            );
            let mut observer = config.connect(NoTls).unwrap();
            let got = thread::scope(|scope| {
                let waiter = scope.spawn(|| outcome(&mut second, waiting));
                wait_until("the statement to start", || !observer.rows(&active).is_empty());
                first.run(end);
                waiter.join().unwrap()
            });
            assert_eq!(got, expected, "{held}; {waiting}; {end}");
            assert_no_orphans(&mut first);
        }
    }

    // These do not wait.
    for (held, other, expected) in [
        (ADD_CHILD, ADD_CHILD, "1"),
        (ADD_CHILD, CHANGE_OTHER, "1"),
        (CHANGE_OTHER, ADD_CHILD, "1"),
        ("UPDATE child SET parent = 1", "DELETE FROM parent WHERE id = 2", "23503"),
        (UPSERT, "INSERT INTO child (parent) VALUES (4)", "23503"),
    ] {
        first.run(TABLES);
        first.run(&format!("BEGIN; {held}"));
        assert_eq!(outcome(&mut second, other), expected, "{held}; {other}");
        first.run("COMMIT");
    }

    // The second has a REPEATABLE READ snapshot from before the first's commit.
    for (committed, late, expected) in [
        (ADD_CHILD, DELETE_PARENT, "23503"),
        (ADD_DEPENDENT, DELETE_PARENT, "40001"),
        (DELETE_PARENT, ADD_CHILD, "40001"),
        (CHANGE_OTHER, ADD_CHILD, "1"),
        (UPSERT, "INSERT INTO child (parent) VALUES (4)", "23503"),
        (UPSERT, INSERT_IF_NEW, "40001"),
        (UPSERT, UPSERT, "40001"),
    ] {
        first.run(TABLES);
        second.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM parent");
        first.run(committed);
        assert_eq!(outcome(&mut second, late), expected, "{committed}; {late}");
        second.run("COMMIT");
    }
}

fn assert_no_orphans(client: &mut Client) {
    for table in ["child", "dependent"] {
        let orphans =
            format!("SELECT count(*) FROM {table} WHERE parent NOT IN (SELECT id FROM parent)");
        assert_eq!(client.number(&orphans), 0, "{table}");
    }
}

/// `meanwhile` is called for as long as the sessions run.
fn random_writes_leave_no_orphan_and_lose_no_upsert(config: &Config, mut meanwhile: impl FnMut()) {
    let mut admin = config.connect(NoTls).unwrap();
    admin.run(TABLES);
    admin.run("CREATE TABLE tally (id int PRIMARY KEY, n int)");
    let session = |mut random: Rng| {
        let (mut client, mut tallied) = (config.connect(NoTls).unwrap(), 0);
        for round in 0..rounds(150, 40_000) {
            let (id, other) = (random.u64(..4), random.u64(..4));
            let sql = match random.u64(..8) {
                0 | 1 => {
                    format!("INSERT INTO parent VALUES ({id}) ON CONFLICT (id) DO UPDATE SET n = 1")
                }
                2 => format!("DELETE FROM parent WHERE id = {id}"),
                3 => format!("UPDATE parent SET id = {other} WHERE id = {id}"),
                4 => format!("INSERT INTO child (parent) VALUES ({id})"),
                5 => format!("INSERT INTO dependent (parent) VALUES ({id}), ({other})"),
                6 => "DELETE FROM child".to_owned(),
                _ => format!("UPDATE dependent SET parent = {other} WHERE parent = {id}"),
            };
            let got = outcome(&mut client, &sql);
            let allowed = ["23503", "40P01"].contains(&&*got)
                || got == "23505" && sql.starts_with("UPDATE parent");
            assert!(got.len() < 5 || allowed, "{sql}: {got}");
            assert_no_orphans(&mut client);
            client.run(&format!("INSERT INTO tally VALUES ({round}, 1) ON CONFLICT (id) DO UPDATE SET n = tally.n + 1"));
            tallied += 1;
        }
        tallied
    };
    let mut seeds = seeded_rng();
    let tallied: i64 = thread::scope(|scope| {
        let sessions = [(); 4]
            .map(|()| Rng::with_seed(seeds.u64(..1 << 30)))
            .map(|random| scope.spawn(|| session(random)));
        while !sessions.iter().all(|session| session.is_finished()) {
            meanwhile();
        }
        sessions.into_iter().map(|session| session.join().unwrap()).sum()
    });
    assert_eq!(admin.value("SELECT sum(n), min(n) FROM tally"), format!("{tallied}|4"));
}

#[test]
fn racing_statements_wait_and_fail_as_they_should() {
    one_waits_for_the_other(&Server::start_with(&["fsync=off"]).config());
}

#[test]
fn constraints_hold_under_random_writes_and_resizes() {
    let server = Server::start_with(&["shared_buffers=1MB", "fsync=off"]);
    let mut admin = server.connect();
    random_writes_leave_no_orphan_and_lose_no_upsert(&server.config(), || {
        admin.run("SELECT pg_resize_shared_buffers('4MB'), pg_resize_shared_buffers('256kB'), pg_sleep(0.02)");
    });
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn postgresql_does_the_same() {
    let postgresql = Cluster::start_plain(&postgresql_18(), "deadlock_timeout = 50ms");
    let mut admin = postgresql.connect();
    one_waits_for_the_other(&postgresql.config());
    random_writes_leave_no_orphan_and_lose_no_upsert(&postgresql.config(), || {
        admin.run("SELECT pg_sleep(0.02)")
    });
}

#[test]
fn sequences_and_constraints_survive_a_crash() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(TABLES);
    client.run("CREATE SEQUENCE s START 5; ALTER TABLE parent ADD CHECK (n >= 0)");
    assert_eq!(client.value("SELECT nextval('s'), nextval('s')"), "5|6");
    server.kill();
    server.launch();
    let mut client = server.connect();
    assert_eq!(client.value(&format!("{ADD_CHILD} RETURNING id, nextval('s')")), "2|7");
    assert_eq!(outcome(&mut client, DELETE_PARENT), "23503");
    assert_eq!(outcome(&mut client, "UPDATE parent SET n = -1"), "23514");
}

#[test]
fn a_role_reaches_no_table_or_sequence_of_another_through_a_definition() {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run(TABLES);
    admin.run("CREATE USER ann");
    let mut ann = server.config().user("ann").connect(NoTls).unwrap();
    ann.run("CREATE TABLE own (n bigint)");
    for (sql, code) in [
        ("SELECT nextval('child_id_seq')", "42501"),
        ("SELECT * FROM child_id_seq", "42501"),
        ("ALTER TABLE own ADD FOREIGN KEY (n) REFERENCES parent", "42501"),
        ("ALTER TABLE own ALTER n SET DEFAULT nextval('child_id_seq')", "42501"),
        ("ALTER TABLE own ALTER n SET DEFAULT nextval('child_id_seq'::text)", "0A000"),
        ("ALTER TABLE own ADD CHECK (setval('child_id_seq', 1) > 0)", "0A000"),
        ("ALTER TABLE own ADD CHECK (pg_reload_conf())", "0A000"),
        ("ALTER TABLE own OWNER TO postgres", "42501"),
    ] {
        assert_eq!(outcome(&mut ann, sql), code, "{sql}");
    }
    // The sequence goes with its table, and the foreign key is checked whoever owns the parent.
    admin.run("ALTER TABLE child OWNER TO ann");
    assert_eq!(outcome(&mut ann, ADD_CHILD), "1");
}

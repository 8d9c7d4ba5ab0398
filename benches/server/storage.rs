//! Whether files level off, and what many tables, many columns and a cancel cost.

use std::fs;
use std::time::Instant;

use crate::figures::{Figures, megabytes};
use crate::instance::{Instance, Kind, Session};
use crate::processes::field;
use crate::{Options, Result};

/// A session whose backend's processor time can be read.
struct MeteredSession {
    session: Session,
    pid: f64,
}

impl MeteredSession {
    fn new(server: &Instance<'_>) -> Result<Self> {
        let mut session = server.connect()?;
        session.run("SET max_parallel_workers_per_gather = 0")?;
        Ok(Self { pid: session.number("SELECT pg_backend_pid()")?, session })
    }

    fn processor_ms(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/schedstat", self.pid))?;
        Ok(stat.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e6)
    }

    /// The mean processor time of `count` statements, in milliseconds.
    fn cost(&mut self, count: u32, statement: impl Fn(u32) -> String) -> Result<f64> {
        let before = self.processor_ms()?;
        (0..count).try_for_each(|number| self.session.run(&statement(number)))?;
        Ok((self.processor_ms()? - before) / f64::from(count))
    }

    fn run(&mut self, statements: &[&str]) -> Result<()> {
        statements.iter().try_for_each(|sql| self.session.run(sql))
    }

    /// With its indexes, in megabytes.
    fn size_of(&mut self, table: &str) -> Result<f64> {
        self.session.number(&format!("SELECT pg_total_relation_size('{table}')")).map(megabytes)
    }
}

/// Nothing here depends on the disk's speed.
const UNSYNCED: [&str; 2] = ["shared_buffers=128MB", "fsync=off"];

pub fn space(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for server in &Instance::pair(options, &UNSYNCED)? {
        let mut add = |name: &str, value| figures.add(format!("{:?}: {name}", server.kind), value);
        let mut db = MeteredSession::new(server)?;

        db.run(&[
            "CREATE TABLE failed (k int PRIMARY KEY, pad text)",
            "INSERT INTO failed VALUES (1)",
        ])?;
        for _ in 0..12_000 {
            if db.session.run("INSERT INTO failed VALUES (1, repeat('x', 3000))").is_ok() {
                return Err("a duplicate key was accepted".into());
            }
        }
        add("after 12,000 failed inserts of 3 kB, MB", db.size_of("failed")?);

        db.run(&["CREATE TABLE shrunk (k int PRIMARY KEY, pad text)"])?;
        for first in (0..100_000).step_by(1000) {
            let last = first + 999;
            db.run(&[
                &format!("INSERT INTO shrunk SELECT n, repeat('x', 1000) FROM generate_series({first}, {last}) n"),
                &format!("UPDATE shrunk SET pad = NULL WHERE k >= {first}"),
                "VACUUM shrunk",
            ])?;
        }
        add("100,000 rows of 1 kB set to NULL, MB", db.size_of("shrunk")?);

        db.run(&["CREATE TABLE queue (k int PRIMARY KEY, pad text)"])?;
        for step in 0..60_000 {
            let oldest = step - 100;
            db.run(&[&format!(
                "INSERT INTO queue VALUES ({step}, repeat('x', 500)); DELETE FROM queue WHERE k = {oldest}"
            )])?;
        }
        add("a queue of 100 after 60,000 jobs, MB", db.size_of("queue")?);

        db.run(&[
            "CREATE TABLE emptied (k int, pad text)",
            "INSERT INTO emptied SELECT n, repeat('x', 1000) FROM generate_series(1, 180000) n",
            "DELETE FROM emptied",
            "VACUUM emptied",
        ])?;
        add("200MB deleted and vacuumed, MB", db.size_of("emptied")?);
        add("a scan of that, ms", db.cost(100, |_| "SELECT count(*) FROM emptied".into())?);

        db.run(&["CREATE TABLE retried (k int PRIMARY KEY)"])?;
        db.run(&["INSERT INTO retried SELECT generate_series(1, 100000)"])?;
        db.cost(6000, |_| "BEGIN; INSERT INTO retried VALUES (0); ROLLBACK".into())?;
        let read = db.cost(2000, |_| "SELECT * FROM retried WHERE k = 0".into())?;
        add("reading a key after 6,000 rollbacks of it, ms", read);
    }
    Ok(())
}

/// A scan of rows that were committed one by one, before and after a server's first rollback.
pub fn rollback(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for server in &Instance::pair(options, &UNSYNCED)? {
        let mut db = MeteredSession::new(server)?;
        db.run(&["CREATE TABLE t (n int)", "CREATE TABLE other (n int)"])?;
        db.cost(100, |_| "BEGIN; INSERT INTO t VALUES (1); COMMIT;".repeat(1000))?;
        for when in ["before", "after"] {
            for _ in 0..options.rounds {
                let scan = db.cost(20, |_| "SELECT count(*) FROM t".into())?;
                figures.add(format!("{:?}: scan {when} a rollback, ms", server.kind), scan);
            }
            db.run(&["BEGIN; INSERT INTO other VALUES (1); ROLLBACK"])?;
        }
    }
    Ok(())
}

const LARGE_TABLE: [&str; 2] = [
    "CREATE TABLE t (id int, hash text)",
    "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 5000000) n",
];

/// VACUUM under an index that is larger than the pool, and in another order than the table.
pub fn vacuum(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for kind in [Kind::Elasticbuf, Kind::PostgreSQL] {
        let server = Instance::new(options, kind, &UNSYNCED)?;
        let (mut db, mut reader) = (server.connect()?, server.connect()?);
        LARGE_TABLE.iter().try_for_each(|sql| db.run(sql))?;
        db.run("CREATE INDEX ON t (hash)")?;
        // This snapshot keeps a background vacuum from doing the work first.
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")?;
        ["DELETE FROM t WHERE id % 2 = 0", "VACUUM t", "CHECKPOINT"]
            .iter()
            .try_for_each(|sql| db.run(sql))?;
        let pids = server.pids()?;
        let totals = || {
            let total =
                |of: &dyn Fn(u32) -> Option<u64>| pids.iter().filter_map(|&pid| of(pid)).sum();
            let io = |name| total(&|pid| field(&format!("/proc/{pid}/io"), name));
            let time = total(&|pid| field(&format!("/proc/{pid}/schedstat"), ""));
            [io("rchar:"), io("wchar:"), time].map(|total: u64| total as f64)
        };
        let before = totals();
        reader.run("COMMIT")?;
        ["VACUUM t", "CHECKPOINT"].iter().try_for_each(|sql| db.run(sql))?;
        let after = totals();
        figures.add(format!("{kind:?}: read, MB"), megabytes(after[0] - before[0]));
        figures
            .add(format!("{kind:?}: written, with the WAL, MB"), megabytes(after[1] - before[1]));
        figures.add(format!("{kind:?}: processor time, s"), (after[2] - before[2]) / 1e9);
    }
    Ok(())
}

pub fn tables(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for server in &Instance::pair(options, &UNSYNCED)? {
        let (mut db, mut reader) = (MeteredSession::new(server)?, MeteredSession::new(server)?);
        let create = |name: String| format!("CREATE TABLE {name} (k int PRIMARY KEY, v text)");
        for (first, count) in [(0, 1000), (1000, 10_000)] {
            let mut add = |name: &str, value: f64| {
                figures.add(format!("{:?}, {count} tables: {name}, µs", server.kind), value * 1e3);
            };
            db.cost(count - first, |number| create(format!("t{}", first + number)))?;
            db.run(&["TRUNCATE t0", "INSERT INTO t0 VALUES (1)"])?;
            for _ in 0..options.rounds {
                add("CREATE TABLE", db.cost(100, |number| create(format!("more{number}")))?);
                add("DROP TABLE", db.cost(100, |number| format!("DROP TABLE more{number}"))?);
                let first_read = |_| format!("SELECT * FROM t{} WHERE k = 1", count - 1);
                add(
                    "a new session's first read",
                    MeteredSession::new(server)?.cost(1, first_read)?,
                );
                for (name, between) in
                    [("read", "SELECT 1"), ("read beside TRUNCATE", "TRUNCATE t1")]
                {
                    let mut total = 0.0;
                    for _ in 0..20 {
                        db.run(&[between])?;
                        total += reader.cost(200, |_| "SELECT * FROM t0 WHERE k = 1".into())?;
                    }
                    add(name, total / 20.0);
                }
            }
        }
    }
    Ok(())
}

pub fn columns(options: &Options) -> Result<()> {
    let mut figures = Figures::default();
    for server in &Instance::pair(options, &UNSYNCED)? {
        let mut db = MeteredSession::new(server)?;
        for count in [160, 1600].into_iter().cycle().take(2 * options.rounds) {
            let mut add = |name: &str, value| {
                figures.add(format!("{:?}, {count} columns: {name}, ms", server.kind), value);
            };
            let list =
                |item: &dyn Fn(u32) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
            let name = |number| format!("a_long_column_name_{number:04}");
            let definitions = list(&|number| format!("{} smallint", name(number)));
            add("CREATE TABLE", db.cost(1, |_| format!("CREATE TABLE t ({definitions})"))?);
            let (names, ones) = (list(&name), list(&|_| "1".into()));
            add("INSERT", db.cost(100, |_| format!("INSERT INTO t ({names}) VALUES ({ones})"))?);
            add("SELECT of 100 rows", db.cost(3, |_| format!("SELECT {names} FROM t"))?);
            let changes = list(&|number| format!("{} = 2", name(number)));
            add("UPDATE of 100 rows", db.cost(3, |_| format!("UPDATE t SET {changes}"))?);
            db.run(&["DROP TABLE t"])?;
        }
    }
    Ok(())
}

/// How long after its `statement_timeout` each long statement ends.
pub fn cancel(options: &Options) -> Result<()> {
    let server = Instance::new(options, Kind::Elasticbuf, &["shared_buffers=1GB"])?;
    let (mut figures, mut db) = (Figures::default(), server.connect()?);
    LARGE_TABLE.iter().try_for_each(|sql| db.run(sql))?;
    // Tries longer and longer timeouts, until the statement gets to its end.
    let mut measure = |db: &mut Session, sql: &str, step_ms: u32| -> Result<()> {
        for timeout in (1..).map(|step| step * step_ms) {
            db.run(&format!("SET statement_timeout = {timeout}"))?;
            let (started, outcome) = (Instant::now(), db.run(sql));
            let late = started.elapsed().as_secs_f64() * 1e3 - f64::from(timeout);
            match outcome {
                Err(error) if error.to_string().contains("57014") => {
                    figures.add(format!("{sql}: late by, ms"), late);
                }
                result => return result.and_then(|()| db.run("RESET statement_timeout")),
            }
        }
        Ok(())
    };
    measure(&mut db, "CREATE INDEX ON t (hash)", 310)?;
    measure(&mut db, "DELETE FROM t WHERE id % 2 = 0", 470)?;
    measure(&mut db, "CHECKPOINT", 50)?;
    measure(&mut db, "VACUUM t", 190)
}

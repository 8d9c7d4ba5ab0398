//! The processor time that a backend spends on single queries, beside PostgreSQL's.

use std::fs;

use postgres::types::ToSql;

use crate::figures::Figures;
use crate::instance::{Instance, Session, wait_for};
use crate::{Options, Result};

const SETTINGS: [&str; 3] =
    ["shared_buffers=512MB", "work_mem=4MB", "max_parallel_workers_per_gather=0"];

const TABLES: &str = "
    CREATE TABLE big (id int, v int);
    INSERT INTO big SELECT g, g FROM generate_series(1, 1000000) g;
    ALTER TABLE big ADD PRIMARY KEY (id);
    CREATE TABLE small (k int PRIMARY KEY);
    INSERT INTO small SELECT generate_series(1, 100);
    CREATE TABLE texts (id int, v int, s text);
    INSERT INTO texts SELECT g, g, md5(g::text) FROM generate_series(1, 1000000) g";

const QUERIES: [&str; 19] = [
    "SELECT max(id) FROM big",
    "SELECT sum(v) FROM big WHERE id = 5 OR id = 7",
    "SELECT sum(v) FROM big WHERE id IN (SELECT k FROM small)",
    "SELECT sum(v) FROM big WHERE id BETWEEN 1000 AND 1010 AND id > 0 AND id < 1000000000",
    "SELECT count(*) FROM big WHERE id > NULL::int",
    "SELECT v FROM big, small WHERE id = k AND k = 7",
    "SELECT count(*) FROM small s WHERE EXISTS (SELECT 1 FROM big b WHERE b.v = -s.k)",
    "SELECT count(*) FROM big x JOIN big y ON x.v = y.v WHERE y.id > 0",
    "SELECT count(s) FROM small JOIN texts ON v = k WHERE v % 1000 = 5",
    "SELECT count(DISTINCT v) FROM big WHERE id <= 200000",
    "SELECT v FROM big WHERE id <= 200000 ORDER BY -v OFFSET 199999",
    "SELECT count(*) FROM big x JOIN big y ON x.v = y.v WHERE x.id <= 200000 AND y.id <= 200000",
    "SELECT count(*) FROM (SELECT v % 500000 FROM big GROUP BY 1) groups",
    "SELECT v FROM (SELECT * FROM big UNION ALL SELECT k, k FROM small) u WHERE id = 7",
    "SELECT count(*) FROM big GROUP BY id ORDER BY id LIMIT 10",
    "SELECT count(*) FROM big WHERE v < ln(1000.0)",
    "SELECT count(*) FROM small WHERE EXISTS (SELECT FROM big WHERE v = -k GROUP BY id)",
    "SELECT (repeat('a', 20000) ~ '(a{1,100}){1,100}b')::int",
    "SELECT sqrt(8015491789940783531003294973900306::numeric)",
];

/// A session, with the process that serves it.
struct Backend {
    session: Session,
    pid: f64,
}

impl Backend {
    fn new(server: &Instance<'_>) -> Result<Self> {
        let mut session = server.connect()?;
        let pid = session.number("SELECT pg_backend_pid()")?;
        Ok(Self { session, pid })
    }

    /// The kernel brings the count up to date when the process stops running.
    fn processor_ms(&self) -> Result<f64> {
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", self.pid));
        wait_for("the backend to be idle", || Ok(read("stat")?.contains(") S ").then_some(())))?;
        let counts = read("schedstat")?;
        Ok(counts.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e6)
    }
}

type Work<'a> = &'a dyn Fn(&mut Session) -> Result<Vec<f64>>;

fn compare(options: &Options, backends: &mut [Backend; 2], name: &str, work: Work) -> Result<()> {
    let [ours, theirs] = backends.each_mut().map(|backend| work(&mut backend.session));
    if ours? != theirs? {
        return Err(format!("the servers disagree on {name}").into());
    }
    println!("{name}");
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        let [ours, theirs] = backends.each_mut().map(|backend| -> Result<f64> {
            // Makes elasticbuf sample the tables again, so that this is counted too.
            backend.session.run("ANALYZE small")?;
            let before = backend.processor_ms()?;
            work(&mut backend.session)?;
            Ok(backend.processor_ms()? - before)
        });
        let (ours, theirs) = (ours?, theirs?);
        figures.add("Elasticbuf, ms", ours);
        figures.add("PostgreSQL, ms", theirs);
        figures.add("Share of 3 times PostgreSQL's plus 5 ms", ours / (3.0 * theirs + 5.0));
    }
    Ok(())
}

fn list(count: i32, item: impl Fn(i32) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(", ")
}

pub fn processor_time(options: &Options) -> Result<()> {
    let servers = Instance::pair(options, &SETTINGS)?;
    let backends = &mut [Backend::new(&servers[0])?, Backend::new(&servers[1])?];
    backends[1].session.run("SET jit = off")?;
    let mut run_on_both =
        |sql: &str| backends.iter_mut().try_for_each(|backend| backend.session.run(sql));
    run_on_both(TABLES)?;
    for width in [45, 450] {
        let (columns, values) =
            (list(width, |n| format!("c{n} int")), list(width, |n| format!("g + {n}")));
        run_on_both(&format!(
            "CREATE TABLE wide{width} ({columns});
             INSERT INTO wide{width} SELECT {values} FROM generate_series(1, 5000) g"
        ))?;
    }
    run_on_both("VACUUM ANALYZE")?;

    for query in QUERIES {
        compare(options, backends, query, &|session| session.numbers(query))?;
    }
    for width in [45, 450] {
        let query = format!("SELECT * FROM wide{width}");
        compare(options, backends, &query, &|session| session.numbers(&query))?;
        let query = format!("SELECT {} FROM wide{width}", list(width, |n| format!("sum(c{n})")));
        let name = format!("The sum of each of {width} columns");
        compare(options, backends, &name, &|session| session.numbers(&query))?;
    }
    for count in [2000, 20_000] {
        let ids: Vec<i32> = (1..=count).map(|n| n * 37).collect();
        let each: Vec<&(dyn ToSql + Sync)> = ids.iter().map(|id| id as _).collect();
        let query =
            format!("SELECT sum(v) FROM big WHERE id IN ({})", list(count, |n| format!("${n}")));
        let name = format!("id IN ($1, ..., ${count})");
        compare(options, backends, &name, &|session| session.bigints(&query, &each))?;
        let (query, name) =
            ("SELECT sum(v) FROM big WHERE id = ANY ($1)", format!("id = ANY ($1), of {count}"));
        compare(options, backends, &name, &|session| session.bigints(query, &[&ids]))?;
    }
    Ok(())
}

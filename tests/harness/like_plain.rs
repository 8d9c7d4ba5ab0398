//! Statements whose cost follows what PostgreSQL takes for the size of its pool. After a shrink,
//! each must cost what it does in a PostgreSQL that was started at that size.

use postgres::Client;

use crate::{Instance, Sql, processor_nanoseconds, try_field};

pub struct Case {
    pub name: &'static str,
    pub size: &'static str,
    pub ceiling: &'static str,
    /// Run first, in the same session, and not counted.
    pub before: &'static str,
    pub statement: &'static str,
    /// How many times the statement runs.
    pub runs: u32,
    pub runs_on_standby: bool,
}

pub const CASES: [Case; 7] = [
    Case {
        name: "An index build with `effective_io_concurrency = 1000`",
        size: "80MB",
        ceiling: "2GB",
        before: "SET effective_io_concurrency = 1000",
        statement: "CREATE INDEX built ON big (id)",
        runs: 1,
        runs_on_standby: false,
    },
    Case {
        name: "A hash index on 4 million rows",
        size: "80MB",
        ceiling: "2GB",
        before: "SET maintenance_work_mem = '1GB'",
        statement: "CREATE INDEX built ON narrow USING hash (id)",
        runs: 1,
        runs_on_standby: false,
    },
    Case {
        name: "Rescans of 4MB under a scan of 47MB",
        size: "128MB",
        ceiling: "2GB",
        before: "SET jit = off",
        statement: "SELECT sum((SELECT count(*) FROM small WHERE small.id = medium.id))
                    FROM medium WHERE id % 20 = 0",
        runs: 3,
        runs_on_standby: true,
    },
    Case {
        name: "Reading 60MB of hot pages after an index build",
        size: "128MB",
        ceiling: "2GB",
        before: "SELECT pg_prewarm('hot') FROM generate_series(1, 3); CREATE INDEX built ON big (id)",
        statement: "SELECT pg_prewarm('hot')",
        runs: 1,
        runs_on_standby: false,
    },
    Case {
        name: "200 times TRUNCATE",
        size: "128MB",
        ceiling: "20GB",
        before: "",
        statement: "INSERT INTO emptied VALUES (1); TRUNCATE emptied",
        runs: 200,
        runs_on_standby: false,
    },
    Case {
        name: "50 checkpoints",
        size: "128MB",
        ceiling: "20GB",
        before: "",
        statement: "CHECKPOINT",
        runs: 50,
        runs_on_standby: true,
    },
    Case {
        name: "20 reads of `pg_buffercache`",
        size: "128MB",
        ceiling: "8GB",
        before: "SET jit = off",
        statement: "SELECT count(*) FROM pg_buffercache",
        runs: 20,
        runs_on_standby: true,
    },
];

/// The tables of all the cases: 560MB.
pub fn create_tables(client: &mut Client) {
    create_smaller_tables(client, 1);
}

/// For pools that are `divisor` times smaller than the cases say.
pub fn create_smaller_tables(client: &mut Client, divisor: i64) {
    client.run("CREATE EXTENSION IF NOT EXISTS pg_prewarm");
    client.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache");
    for (table, pages) in [("big", 40_000), ("hot", 7_680), ("medium", 6_000), ("small", 500)] {
        client.run(&format!(
            "CREATE TABLE {table} WITH (fillfactor = 10, autovacuum_enabled = off)
             AS SELECT id, ''::char(500) AS filler FROM generate_series(1, {pages} / {divisor}) AS id"
        ));
    }
    client.run(&format!(
        "CREATE TABLE narrow WITH (autovacuum_enabled = off)
         AS SELECT generate_series(1, 4000000 / {divisor}) AS id;
         CREATE TABLE emptied (id int) WITH (autovacuum_enabled = off)"
    ));
    client.run("VACUUM (FREEZE, ANALYZE) big, hot, medium, small, narrow");
}

/// What all of a cluster's processes have spent.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub processor_ms: f64,
    /// Into the pool.
    pub pages_read: i64,
    /// To any file, the WAL and sorts among them.
    pub pages_written: i64,
}

impl Case {
    /// `client` is a session of `instance`, whose pool has this case's size.
    #[track_caller]
    pub fn run(&self, instance: &Instance, client: &mut Client) -> Cost {
        // A parallel worker's counts would end with it.
        client.run("SET max_parallel_workers = 0");
        if client.value("SELECT to_regclass('built')") != "NULL" {
            client.run("DROP INDEX built");
        }
        client.run(self.before);
        client.run("CHECKPOINT");
        let pids = instance.pids();
        let reads_before = pages_read(client);
        let before: Vec<_> = pids.iter().map(|&pid| nanoseconds_and_bytes_written(pid)).collect();
        (0..self.runs).for_each(|_| client.run(self.statement));
        let (mut nanoseconds, mut bytes) = (0, 0);
        for (&pid, before) in pids.iter().zip(before) {
            if let Some((before, after)) = before.zip(nanoseconds_and_bytes_written(pid)) {
                nanoseconds += after.0 - before.0;
                bytes += after.1 - before.1;
            }
        }
        Cost {
            processor_ms: nanoseconds as f64 / 1e6,
            pages_read: pages_read(client) - reads_before,
            pages_written: (bytes / 8192) as i64,
        }
    }
}

fn pages_read(client: &mut Client) -> i64 {
    client.run("SELECT pg_stat_force_next_flush()");
    client.number("SELECT blks_read FROM pg_stat_database WHERE datname = current_database()")
}

/// `None` if the process has ended.
fn nanoseconds_and_bytes_written(pid: u32) -> Option<(u64, u64)> {
    Some((processor_nanoseconds(pid)?, try_field(&format!("/proc/{pid}/io"), "wchar:")?))
}

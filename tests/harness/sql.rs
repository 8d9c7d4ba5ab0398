//! Statements that must succeed, or must fail.

use postgres::error::DbError;
use postgres::{Client, SimpleQueryMessage};

/// Short forms of the simple query protocol. Each panics if the outcome is not the one it expects.
pub trait Sql {
    /// Every row as text, with `NULL` for a null.
    fn rows(&mut self, sql: &str) -> Vec<Vec<String>>;
    fn error(&mut self, sql: &str) -> DbError;

    #[track_caller]
    fn run(&mut self, sql: &str) {
        self.rows(sql);
    }

    /// The only row, with `|` between its columns.
    #[track_caller]
    fn value(&mut self, sql: &str) -> String {
        let rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql} returned {rows:?}");
        rows[0].join("|")
    }

    #[track_caller]
    fn number(&mut self, sql: &str) -> i64 {
        let value = self.value(sql);
        value.parse().unwrap_or_else(|_| panic!("{sql} returned {value}"))
    }
}

impl Sql for Client {
    #[track_caller]
    fn rows(&mut self, sql: &str) -> Vec<Vec<String>> {
        let messages = match self.simple_query(sql) {
            Ok(messages) => messages,
            Err(error) => panic!("{sql} failed: {error:?}"),
        };
        let text = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        };
        messages.iter().filter_map(text).collect()
    }

    #[track_caller]
    fn error(&mut self, sql: &str) -> DbError {
        match self.simple_query(sql).err().as_ref().map(|error| (error, error.as_db_error())) {
            Some((_, Some(error))) => error.clone(),
            Some((error, None)) => panic!("{sql} failed without a server error: {error:?}"),
            None => panic!("{sql} succeeded"),
        }
    }
}

/// Short forms of the extension's functions. Sizes are in bytes.
pub trait Pool: Sql {
    #[track_caller]
    fn resize(&mut self, size: &str) -> String {
        self.value(&format!("SELECT pg_resize_shared_buffers('{size}')"))
    }

    /// Also checks that the buffers agree with what is shown.
    #[track_caller]
    fn size(&mut self) -> String {
        self.run("SELECT pg_check_buffers()");
        self.value("SHOW shared_buffers")
    }

    fn minimum(&mut self) -> i64 {
        self.number("SELECT pg_min_shared_buffers()")
    }

    /// The kernel's count of the pool's memory.
    fn resident(&mut self) -> i64 {
        self.number("SELECT resident_size FROM pg_shmem_segments WHERE name = 'pages'")
    }

    /// How many of a table's pages are in the pool. Needs `pg_buffercache`.
    fn cached(&mut self, table: &str) -> i64 {
        self.number(&format!(
            "SELECT count(*) FROM pg_buffercache
             WHERE relfilenode = pg_relation_filenode('{table}') AND relforknumber = 0"
        ))
    }

    /// Runs a query with a parallel plan.
    #[track_caller]
    fn parallel_number(&mut self, sql: &str) -> i64 {
        self.run("SET cpu_tuple_cost = 100; SET jit = off; SET min_parallel_table_scan_size = 0");
        let plan = self.rows(&format!("EXPLAIN {sql}")).concat().concat();
        assert!(plan.contains("Parallel Seq Scan"), "{plan}");
        let number = self.number(sql);
        self.run("RESET cpu_tuple_cost; RESET min_parallel_table_scan_size");
        number
    }

    /// Makes a table with one row on each page, numbered from 1.
    fn create_pages(&mut self, table: &str, pages: i64) {
        self.run(&format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, n int, filler char(500))
                 WITH (fillfactor = 10, autovacuum_enabled = off);
             INSERT INTO {table} SELECT id, 0, '' FROM generate_series(1, {pages}) AS id"
        ));
    }
}

impl Pool for Client {}

//! Parses, plans and runs SQL over real storage.

use std::cell::Cell;
use std::rc::Rc;

use tempfile::TempDir;

use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, Pool, PoolConfig};
use crate::runtime::main_arena;
use crate::runtime::{ProcessTable, SlotId};
use crate::sql::types::{TimeZone, Value, utf8};
use crate::sql::{self, Role, Session, Shown};
use crate::storage::{self, Config, Duty, Storage, StorageHandle, Tunables};

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, i int2, s text, f float8, ok boolean);
    CREATE TABLE u (id int8, n numeric(6, 2), c char(3), d date, at timestamptz, y bytea);
    CREATE INDEX ON u (n, c);
    INSERT INTO t SELECT x, nullif(x % 4, 0), chr(96 + x), x / 3.0, x > 4 FROM generate_series(1, 9) x;
    INSERT INTO u SELECT id, i, s, date '2024-02-27' + id, to_timestamp(f), s::bytea FROM t";

/// About as many rows as an input may go through before it is cancelled.
const ROW_BUDGET: u32 = 500;

/// Statements, separated by semicolons. All are rolled back, so that each input finds the same
/// tables. None may fail with an internal error or leave a page pinned.
pub fn sql(data: &[u8]) {
    thread_local!(static DATABASE: (Rc<StorageHandle>, TempDir) = create_database());
    let Ok(text) = utf8(data) else { return };
    // The last would wait for a checkpointer.
    let escapes = ["commit", "end", "checkpoint"];
    let lower = text.to_ascii_lowercase();
    let mut starts = lower.split([';', '\n', '\r', '/']).map(str::trim_start);
    if starts.any(|start| escapes.iter().any(|word| start.starts_with(word))) {
        return;
    }
    DATABASE.with(|(storage, _)| {
        let session = connect(storage);
        if let Err(error) = run(&session, text) {
            assert!(!error.code.as_str().starts_with("XX"), "{error:?}");
        }
        session.block.close();
        assert_eq!(storage.pool().pins_held(), 0);
        for duty in [Duty::Vacuum, Duty::Checkpointer] {
            storage.background_task(duty).step().unwrap();
        }
    });
}

fn run(session: &Session, text: &str) -> Result<()> {
    for statement in session.parse(text)? {
        let prepared = sql::Prepared::new(session, statement, &[])?;
        let parameter = |ty: &sql::types::Type| ty.parse("1", session).ok().into();
        let parameters = prepared.parameter_types().iter().map(parameter).collect();
        let mut portal = sql::Portal::new(session, &prepared, parameters)?;
        let mut client = Client { session, columns: prepared.columns(), data: Some(b"77\n") };
        while matches!(portal.execute(session, 5, &mut client)?, sql::Outcome::Suspended) {}
    }
    Ok(())
}

fn create_database() -> (Rc<StorageHandle>, TempDir) {
    let (dir, arena) = (TempDir::new().unwrap(), main_arena(1).unwrap());
    storage::initialise(dir.path()).unwrap();
    let pool = Pool::new(PoolConfig::new(Frames::MIN, Frames::MIN)).unwrap();
    let config = Config { dir: dir.path().into(), direct_io: false, archiving: false };
    let storage =
        Storage::new(config, &arena, pool, ProcessTable::new(&arena, 1).unwrap()).unwrap();
    storage.tune(Tunables { fsync: false, max_wal_size: 64 << 20, ..Tunables::default() });
    let storage = Rc::new(storage.connect(SlotId(0), Rc::new(|| Ok(()))).unwrap());
    storage.recovery().run().and_then(|()| sql::bootstrap(&storage)).unwrap();
    let session = connect(&storage);
    run(&session, TABLES).and_then(|()| session.block.sync()).unwrap();
    (storage, dir)
}

fn connect(storage: &Rc<StorageHandle>) -> Session {
    let role = sql::find_role(storage, "postgres").unwrap().unwrap();
    Session::new(storage.clone(), Rc::new(BareServer { budget: ROW_BUDGET.into() }), role)
}

/// A server with no settings, views or functions.
struct BareServer {
    budget: Cell<u32>,
}

impl sql::Interruptible for BareServer {
    fn check_interrupts(&self) -> Result<()> {
        let left = self.budget.get().checked_sub(1);
        self.budget.set(left.ok_or_else(|| Error::new(SqlState::QUERY_CANCELED, "too long"))?);
        Ok(())
    }
}

#[rustfmt::skip]
impl sql::Server for BareServer {
    fn notice(&self, _: sql::NoticeLevel, _: Error) {}
    fn show(&self, name: &str, _: &Role) -> Result<Shown> { Err(Error::unsupported(name)) }
    fn show_all(&self, _: &Role) -> Vec<Shown> { Vec::new() }
    fn set(&self, _: &str, _: Option<&str>, _: bool, _: &Role) -> Result<()> { Ok(()) }
    fn reset_all(&self) {}
    fn end_transaction(&self, _: bool) {}
    fn mark_settings(&self) -> usize { 0 }
    fn roll_back_settings(&self, _: usize) {}
    fn transaction_defaults(&self) -> sql::TransactionDefaults { Default::default() }
    fn formats(&self) -> sql::types::Formats { Default::default() }
    fn lock_timeout(&self) -> Option<std::time::Duration> { None }
    fn alter_system(&self, _: Option<&str>, _: Option<&str>) -> Result<()> { Ok(()) }
    fn synchronous_commit(&self) -> bool { false }
    fn search_path(&self) -> crate::sql::SearchPath { crate::sql::SearchPath::of("public") }
    fn time_zone(&self) -> TimeZone { TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap() }
    fn work_memory(&self) -> usize { 1 << 20 }
    fn max_parallel_workers(&self) -> u32 { 0 }
    fn start_workers(&self, _: u32, _: &[u8]) -> Option<Box<dyn sql::Workers + '_>> { None }
    fn hash_password(&self, password: &str) -> Result<String> { Ok(password.into()) }
    fn view_names(&self) -> Vec<&'static str> { Vec::new() }
    fn view(self: Rc<Self>, _: &str) -> Option<sql::ServerView> { None }
    fn functions(self: Rc<Self>, _: &str) -> Vec<sql::ServerFunction> { Vec::new() }
}

/// Checks that each value is of the type announced for its column.
struct Client<'a> {
    session: &'a Session,
    columns: Option<&'a [sql::Column]>,
    /// What COPY FROM gets.
    data: Option<&'a [u8]>,
}

#[rustfmt::skip]
impl sql::Client for Client<'_> {
    fn row(&mut self, values: &[Value]) -> Result<()> {
        let (columns, cx) = (self.columns.unwrap(), self.session);
        assert_eq!(values.len(), columns.len());
        for (value, column) in values.iter().zip(columns).filter(|(value, _)| !value.is_null()) {
            let (ty, mut binary) = (column.ty.base(), Vec::new());
            ty.to_text(value, cx);
            ty.write_binary(value, &mut binary);
            assert_eq!(ty.parse_binary(&binary, cx).as_ref(), Ok(value), "{ty}");
        }
        Ok(())
    }
    fn begin_copy_in(&mut self, _: usize) -> Result<()> { Ok(()) }
    fn copy_in(&mut self) -> Result<Option<&[u8]>> { Ok(self.data.take()) }
    fn begin_copy_out(&mut self, _: usize) -> Result<()> { Ok(()) }
    fn copy_out(&mut self, _: &[u8]) -> Result<()> { Ok(()) }
    fn end_copy_out(&mut self) -> Result<()> { Ok(()) }
    fn deallocate(&mut self, _: Option<&str>) -> Result<()> { Ok(()) }
}

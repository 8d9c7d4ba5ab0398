//! Sessions over real storage, with a stand-in for the server. What can be compared with
//! PostgreSQL is in the sqllogictest files; these cover what a text interface cannot see.

mod explain;
mod plan_choice;
mod planning;
mod portals;
mod privileges;
mod spilling;
mod transactions;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tempfile::TempDir;

use super::types::{TimeZone, Type, Value};
use super::*;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, Pool, PoolConfig};
use crate::runtime::main_arena;
use crate::runtime::{ProcessTable, SlotId};
use crate::storage::{self, Config, Storage, StorageHandle, Tunables};

const SESSIONS: usize = 4;

/// Runs `work` with the stack that a process usually gets, which is more than a test thread's.
pub fn on_backend_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        thread.spawn_scoped(scope, work).unwrap().join().unwrap()
    })
}

struct Database {
    storage: Storage,
    next_slot: Cell<u32>,
    dir: TempDir,
}

impl Database {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        storage::initialise(dir.path()).unwrap();
        let arena = main_arena(SESSIONS).unwrap();
        let frames = Frames::from_bytes(4 << 20).unwrap();
        let pool = Pool::new(PoolConfig::new(frames, frames)).unwrap();
        let processes = ProcessTable::new(&arena, SESSIONS).unwrap();
        let config = Config { dir: dir.path().to_owned(), direct_io: false, archiving: false };
        let storage = Storage::new(config, &arena, pool, processes).unwrap();
        storage.tune(Tunables { fsync: false, ..Tunables::default() });
        let database = Self { storage, next_slot: Cell::new(0), dir };
        let first = database.attach();
        first.recovery().run().unwrap();
        bootstrap(&first).unwrap();
        database
    }

    fn attach(&self) -> StorageHandle {
        let slot = SlotId(self.next_slot.replace(self.next_slot.get() + 1));
        self.storage.connect(slot, Rc::new(|| Ok(()))).unwrap()
    }

    fn connect(&self, user: &str) -> Connection {
        let (storage, server) = (self.attach(), Rc::new(TestServer::default()));
        let role = find_role(&storage, user).unwrap().unwrap();
        Connection { session: Session::new(Rc::new(storage), server.clone(), role), server }
    }
}

struct Connection {
    session: Session,
    server: Rc<TestServer>,
}

impl Connection {
    /// A simple query: its rows, then the last tag, or else its SQLSTATE.
    fn run(&self, text: &str) -> Vec<String> {
        let mut output = Output::default();
        let attempt = |output: &mut Output| {
            let mut last = None;
            for statement in self.session.parse(text)? {
                let prepared = Prepared::new(&self.session, statement, &[])?;
                let mut portal = Portal::new(&self.session, &prepared, vec![])?;
                last = Some(portal.execute(&self.session, 0, output)?);
            }
            self.session.block.sync().map(|()| last.unwrap())
        };
        let outcome = attempt(&mut output);
        self.report(output, outcome)
    }

    fn report(&self, Output(mut lines): Output, outcome: Result<Outcome>) -> Vec<String> {
        lines.push(match outcome {
            Ok(Outcome::Complete(tag)) => tag.to_string(),
            Ok(Outcome::Suspended) => "suspended".to_owned(),
            Err(error) => {
                self.session.block.fail();
                error.code.as_str().to_owned()
            }
        });
        lines
    }

    #[track_caller]
    fn expect(&self, text: &str, lines: &[&str]) {
        assert_eq!(self.run(text), lines, "{text}");
    }

    #[track_caller]
    fn ok(&self, text: &str) {
        let last = self.run(text).pop().unwrap();
        assert!(last.starts_with(char::is_alphabetic) && last != "XX000", "{text}: {last}");
    }

    /// The plan of `query`, with what running it took.
    #[track_caller]
    fn analyze(&self, query: &str) -> String {
        let mut lines = self.run(&format!("explain (analyze, timing off, summary off) {query}"));
        assert_eq!(lines.pop().unwrap(), "EXPLAIN", "{query}");
        lines.join("\n")
    }

    fn prepare(&self, text: &str) -> Result<Rc<Prepared>> {
        Prepared::new(&self.session, self.session.parse(text)?.remove(0), &[])
    }

    fn bind(&self, prepared: &Rc<Prepared>, parameters: Vec<Value>) -> Portal {
        Portal::new(&self.session, prepared, parameters).unwrap()
    }

    fn fetch(&self, portal: &mut Portal, max_rows: u64) -> Vec<String> {
        let mut output = Output::default();
        let outcome = portal.execute(&self.session, max_rows, &mut output);
        self.report(output, outcome)
    }
}

#[derive(Default)]
struct TestServer {
    work_memory: Cell<Option<usize>>,
    notices: RefCell<Vec<String>>,
    /// Whether each transaction committed.
    endings: RefCell<Vec<bool>>,
    calls: Cell<i64>,
    /// There is one for each row and each operation, so their number measures a statement's work.
    interrupt_checks: Cell<u64>,
    /// The number of the check that cancels the statement.
    cancel_at: Cell<Option<u64>>,
}

impl Interruptible for TestServer {
    fn check_interrupts(&self) -> Result<()> {
        self.interrupt_checks.update(|count| count + 1);
        if self.cancel_at.get() == Some(self.interrupt_checks.get()) {
            return Err(Error::new(SqlState::QUERY_CANCELED, "cancelled"));
        }
        Ok(())
    }
}

impl Server for TestServer {
    fn notice(&self, _: NoticeLevel, report: Error) {
        self.notices.borrow_mut().push(report.code.as_str().to_owned());
    }

    fn show(&self, name: &str, _: &Role) -> Result<Shown> {
        Err(Error::unsupported(name))
    }

    fn show_all(&self, _: &Role) -> Vec<Shown> {
        Vec::new()
    }

    fn set(&self, _: &str, _: Option<&str>, _: bool, _: &Role) -> Result<()> {
        Ok(())
    }

    fn reset_all(&self) {}

    fn end_transaction(&self, committed: bool) {
        self.endings.borrow_mut().push(committed);
    }

    fn mark_settings(&self) -> usize {
        0
    }

    fn roll_back_settings(&self, _: usize) {}

    fn transaction_defaults(&self) -> super::TransactionDefaults {
        Default::default()
    }

    fn formats(&self) -> super::types::Formats {
        Default::default()
    }

    fn lock_timeout(&self) -> Option<std::time::Duration> {
        None
    }

    fn alter_system(&self, _: Option<&str>, _: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn synchronous_commit(&self) -> bool {
        true
    }

    fn search_path(&self) -> super::SearchPath {
        super::SearchPath::of("public")
    }

    fn time_zone(&self) -> TimeZone {
        TimeZone::UTC
    }

    fn work_memory(&self) -> usize {
        self.work_memory.get().unwrap_or(usize::MAX)
    }

    fn max_parallel_workers(&self) -> u32 {
        0
    }

    fn start_workers(&self, _: u32, _: &[u8]) -> Option<Box<dyn Workers + '_>> {
        None
    }

    fn hash_password(&self, password: &str) -> Result<String> {
        Ok(format!("hash of {password}"))
    }

    fn view_names(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn view(self: Rc<Self>, _: &str) -> Option<ServerView> {
        None
    }

    fn functions(self: Rc<Self>, name: &str) -> Vec<ServerFunction> {
        let tick = ServerFunction {
            name: "tick",
            args: &[],
            result: Returns::Value(Type::Int8),
            superuser_only: true,
            body: Box::new(move |_, _| {
                self.calls.set(self.calls.get() + 1);
                Ok(self.calls.get().into())
            }),
        };
        [tick].into_iter().filter(|function| function.name == name).collect()
    }
}

/// Rows as `psql -A` prints them.
#[derive(Default)]
struct Output(Vec<String>);

impl Client for Output {
    fn row(&mut self, values: &[Value]) -> Result<()> {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::Int(number) => number.to_string(),
            _ => value.as_str().map_or_else(|| format!("{value:?}"), str::to_owned),
        };
        self.0.push(values.iter().map(text).collect::<Vec<_>>().join("|"));
        Ok(())
    }

    fn begin_copy_in(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn copy_in(&mut self) -> Result<Option<&[u8]>> {
        Ok(None)
    }

    fn begin_copy_out(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn copy_out(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn end_copy_out(&mut self) -> Result<()> {
        Ok(())
    }

    fn deallocate(&mut self, _: Option<&str>) -> Result<()> {
        Ok(())
    }
}

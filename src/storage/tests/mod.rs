//! Tests of the whole layer, with threads in place of processes.

mod archiving;
mod backup;
mod btree;
mod catalog;
mod concurrency;
mod constraints;
mod crashes;
mod damage;
mod reclaiming;
mod resizing;
mod savepoints;
mod simulated_disk;
mod space;
mod tables;
mod upgrade;

use std::ops::{Bound, ControlFlow};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use simulated_disk::SimulatedDisk;

use fastrand::Rng;

use super::disk::{Directories, FileSystem, OsDisk};
use super::wakeups::Wakeups;
use super::*;
use crate::error::{Error, Result};
use crate::pool::{Frames, HugePages, Pool, PoolConfig};
use crate::runtime::{ProcessTable, SlotId};

const SLOTS: usize = 80;
/// The smallest pool there is.
const TINY: u32 = 16;
const ROOMY: u32 = 1024;

/// `ELASTICBUF_SEED` runs only that one.
fn seeds(usual: u32) -> impl Iterator<Item = u64> {
    let count = u64::from(crate::test_rounds(usual));
    let chosen = std::env::var("ELASTICBUF_SEED").ok().map(|seed| seed.parse().unwrap());
    chosen
        .map_or(0..count, |seed| seed..seed + 1)
        .inspect(|seed| println!("ELASTICBUF_SEED={seed}"))
}

/// Fresh shared memory over some disk, as after a start.
struct Server {
    storage: Storage,
    next_slot: AtomicU32,
}

impl Server {
    fn attach(disk: Arc<dyn FileSystem>, config: Config, frames: u32) -> Self {
        let frames = Frames::new(frames).unwrap();
        let pool = PoolConfig::new(frames, frames.max(Frames::new(ROOMY).unwrap()))
            .huge_pages(HugePages::Off)
            .participants(SLOTS);
        let arena = crate::runtime::main_arena(SLOTS).unwrap();
        let processes = ProcessTable::new(&arena, SLOTS).unwrap();
        let storage = Storage::on_disk(disk, config, &arena, Pool::new(pool).unwrap(), processes);
        Self { storage: storage.unwrap(), next_slot: AtomicU32::new(0) }
    }

    fn recovered(self) -> Result<Self> {
        self.connect().recovery().run().map(|()| self)
    }

    fn start(disk: &SimulatedDisk, frames: u32) -> Self {
        Self::on(disk, frames, false).recovered().unwrap()
    }

    fn on(disk: &SimulatedDisk, frames: u32, archiving: bool) -> Self {
        let dir = PathBuf::from(simulated_disk::ROOT);
        Self::attach(Arc::new(disk.clone()), Config { dir, direct_io: false, archiving }, frames)
    }

    fn start_in(dir: &Path, direct_io: bool) -> Result<Self> {
        Self::attach(
            Arc::new(OsDisk),
            Config { dir: dir.into(), direct_io, archiving: false },
            ROOMY,
        )
        .recovered()
    }

    fn empty(frames: u32) -> Self {
        Self::start(&SimulatedDisk::initialised(), frames)
    }

    fn connect(&self) -> StorageHandle {
        self.connect_with(|| Ok(()))
    }

    fn connect_with(&self, interrupts: impl Fn() -> Result<()> + 'static) -> StorageHandle {
        let slot = SlotId(self.next_slot.fetch_add(1, SeqCst));
        self.storage.connect(slot, Rc::new(interrupts)).unwrap()
    }

    fn await_waiters(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.storage.shared.locks.sleepers().len() != count {
            assert!(Instant::now() < deadline, "there never were {count} waiters");
            std::thread::yield_now();
        }
    }

    /// The offline check, after a clean shutdown. Returns the number of rows.
    fn verify(self, disk: &SimulatedDisk) -> u64 {
        self.connect().checkpoints().run_now().unwrap();
        let report = check::check_storage(&Self::on(disk, ROOMY, false).storage).unwrap();
        assert_eq!(report.problems, [] as [String; 0]);
        report.rows
    }
}

/// How many times `work` asks the pool for a page.
fn page_requests(server: &Server, work: impl FnOnce()) -> u64 {
    let count = || server.storage.pool.stats().hits + server.storage.pool.stats().reads;
    let before = count();
    work();
    count() - before
}

/// Test tables have a key, a value and some padding.
type Pair = (u64, u64);

fn number(row: &Row, field: usize) -> u64 {
    u64::from_be_bytes(row.field(field).unwrap().try_into().unwrap())
}

fn pair(row: &Row) -> Pair {
    (number(row, 0), number(row, 1))
}

fn index_on(name: &str, column: u16, unique: bool) -> IndexDefinition {
    let columns = vec![IndexColumn { column, form: KeyForm::Whole }];
    IndexDefinition { name: name.into(), unique, primary: false, columns }
}

fn fields_of((key, value): Pair) -> [Vec<u8>; 3] {
    [key.to_be_bytes().into(), value.to_be_bytes().into(), vec![b'.'; 40 + value as usize % 7 * 9]]
}

/// Shorthands for tables of pairs.
impl StorageHandle {
    /// Committed, with a unique index on the key.
    fn create_pairs(&self, name: &str, pairs: impl IntoIterator<Item = Pair>) -> Rc<Table> {
        let table = self.catalog().create_table(name, Vec::new()).unwrap();
        self.load_pairs(&table, pairs);
        let table =
            self.catalog().create_index(&table, index_on(&format!("{name}_key"), 0, true)).unwrap();
        self.transaction().commit(true).unwrap();
        table
    }

    fn load_pairs(&self, table: &Rc<Table>, pairs: impl IntoIterator<Item = Pair>) {
        let mut loader = self.table(table).loader();
        for pair in pairs {
            self.table(table)
                .load(&mut loader, fields_of(pair).iter().map(|f| Some(&f[..])))
                .unwrap();
        }
        loader.finish(self.transaction()).unwrap();
    }

    /// Returns the number of pages moved.
    fn resize_pool(&self, frames: u32) -> u64 {
        let (target, patience) = (Frames::new(frames).unwrap(), Duration::from_secs(60));
        self.pool().resize(target, patience, |_| ControlFlow::Continue(())).unwrap().pages_moved
    }

    fn open(&self, name: &str) -> Rc<Table> {
        self.catalog().open_table(name, TableLockMode::Write).unwrap().unwrap()
    }

    fn add(&self, table: &Table, pair: Pair) -> Result<RowId> {
        self.table(table).insert(fields_of(pair).iter().map(|field| Some(&field[..])))
    }

    fn collect(&self, mut cursor: Cursor) -> Vec<Row> {
        std::iter::from_fn(|| cursor.next(self.transaction()).unwrap()).collect()
    }

    fn pairs(&self, table: &Table, snapshot: &Snapshot) -> Vec<Pair> {
        let mut pairs: Vec<_> =
            self.collect(self.table(table).scan(snapshot)).iter().map(pair).collect();
        pairs.sort_unstable();
        pairs
    }

    fn lookup(&self, table: &Table, index: usize, key: u64, snapshot: &Snapshot) -> Vec<Row> {
        let key = key.to_be_bytes();
        let range = KeyRange { equal: &[&key], lower: Bound::Unbounded, upper: Bound::Unbounded };
        let index = &table.indexes[index];
        self.collect(self.table(table).index_scan(index, &range, ScanDirection::Forward, snapshot))
    }

    /// One statement, as the SQL layer runs it: the row becomes what `change` makes of it, or is
    /// deleted. False if there is no such row.
    fn modify(
        &self,
        table: &Table,
        key: u64,
        change: impl Fn(Pair) -> Option<Pair>,
    ) -> Result<bool> {
        let snapshot = self.transaction().snapshot();
        let mut found = self.lookup(table, 0, key, &snapshot);
        assert!(found.len() <= 1, "key {key} is visible twice");
        while let Some(row) = found.pop().filter(|row| number(row, 0) == key) {
            let outcome = match change(pair(&row)).map(fields_of) {
                Some(new) => {
                    self.table(table).update(row.id(), new.iter().map(|f| Some(&f[..])))?
                }
                None => self.table(table).delete(row.id())?,
            };
            match outcome {
                ModifyResult::Done => return Ok(true),
                ModifyResult::Gone => {}
                ModifyResult::Changed(newest) => found.push(newest),
            }
        }
        Ok(false)
    }

    fn increase(&self, table: &Table, key: u64, by: i64) -> Result<bool> {
        self.modify(table, key, |(key, value)| Some((key, value.wrapping_add_signed(by))))
    }
}

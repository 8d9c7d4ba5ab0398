//! Loads under which the files must level off or shrink, and reads must not slow down.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::thread;

use super::*;
use crate::error::SqlState;

fn pages(backend: &StorageHandle, table: &Table) -> u32 {
    backend.table(table).blocks()
}

fn insert(backend: &StorageHandle, table: &Table, key: u64, width: usize) -> Result<RowId> {
    backend.table(table).insert([&key.to_be_bytes()[..], &[0; 8], &vec![b'.'; width]].map(Some))
}

fn commit(backend: &StorageHandle) {
    backend.transaction().commit(false).unwrap();
}

fn autovacuum(backend: &StorageHandle) {
    backend.background_task(Duty::Vacuum).step().unwrap();
}

fn vacuum(backend: &StorageHandle, table: &Table) {
    backend.vacuum().run(table).unwrap();
    commit(backend);
}

fn delete_where(backend: &StorageHandle, table: &Table, doomed: impl Fn(u64) -> bool) {
    let snapshot = backend.transaction().snapshot();
    for row in backend.collect(backend.table(table).scan(&snapshot)) {
        if doomed(number(&row, 0)) {
            backend.table(table).delete(row.id()).unwrap();
        }
    }
    commit(backend);
}

#[test]
fn failed_inserts_of_any_width_do_not_grow_a_table() {
    for width in [10, 1000, 3000, 8000] {
        let server = Server::empty(ROOMY);
        let (backend, background) = (server.connect(), server.connect());
        let table = backend.create_pairs("t", [(0, 0)]);
        for attempt in 0..400 {
            let error = insert(&backend, &table, 0, width).unwrap_err();
            assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
            backend.transaction().abort();
            if attempt % 10 == 0 {
                autovacuum(&background);
            }
            assert!(pages(&backend, &table) <= 14, "after {attempt} rows of {width} bytes");
        }
    }
}

#[test]
fn the_space_of_rows_that_shrink_is_used_again() {
    for steps in [vec![0], (0..1000).step_by(25).rev().collect()] {
        let server = Server::empty(ROOMY);
        let (backend, background) = (server.connect(), server.connect());
        let table = backend.create_pairs("t", []);
        for batch in 0..10 {
            let keys = batch * 35..(batch + 1) * 35;
            for key in keys.clone() {
                insert(&backend, &table, key, 1000).unwrap();
            }
            commit(&backend);
            for &width in steps.iter().skip(if batch % 2 == 0 { 0 } else { steps.len() - 1 }) {
                for key in keys.clone() {
                    let snapshot = backend.transaction().snapshot();
                    let row = &backend.lookup(&table, 0, key, &snapshot)[0];
                    let fields = row.fields().take(2).chain([Some(&[b'.'; 1000][..width])]);
                    backend.table(&table).update(row.id(), fields).unwrap();
                    drop(snapshot);
                    // This vacuum comes too early, and must leave the page flagged.
                    if key % 35 == 34 {
                        vacuum(&background, &table);
                    }
                    commit(&backend);
                }
            }
            vacuum(&background, &table);
        }
        assert!(pages(&backend, &table) <= 12, "{} pages", pages(&backend, &table));
    }
}

#[test]
fn dead_entries_of_one_key_do_not_slow_its_readers_for_good() {
    for (unique, rolled_back) in [(true, true), (false, true), (false, false)] {
        let server = Server::empty(ROOMY);
        let (backend, background) = (server.connect(), server.connect());
        let table = backend.catalog().create_table("t", Vec::new()).unwrap();
        backend.load_pairs(&table, (1..20_000).map(|key| (key, 0)));
        let table = backend.catalog().create_index(&table, index_on("key", 0, unique)).unwrap();
        commit(&backend);
        // Too few for a vacuum on their own account.
        for _ in 0..if rolled_back { 400 } else { 120 } {
            let id = insert(&backend, &table, 0, 0).unwrap();
            if rolled_back {
                backend.transaction().abort();
            } else {
                backend.table(&table).delete(id).unwrap();
                commit(&backend);
            }
        }
        let read = || {
            let reader = server.connect();
            assert!(reader.lookup(&table, 0, 0, &reader.transaction().snapshot()).is_empty());
        };
        assert!(page_requests(&server, read) > 100);
        for _ in 0..20 {
            read();
            autovacuum(&background);
        }
        assert!(page_requests(&server, read) <= 4);
    }
}

#[test]
fn one_rollback_does_not_make_scans_read_the_commit_log_for_each_row() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", []);
    for key in 0..2001 {
        backend.add(&table, (key, 0)).unwrap();
        if key % 1000 == 0 { backend.transaction().abort() } else { commit(&backend) }
    }
    let scan = || {
        let reader = server.connect();
        let found = reader.pairs(&table, &reader.transaction().snapshot());
        assert!(found.into_iter().eq((0..2000).filter(|key| key % 1000 != 0).map(|key| (key, 0))));
    };
    scan();
    let requests = page_requests(&server, scan);
    assert!((1..=u64::from(pages(&backend, &table)) + 32).contains(&requests), "{requests}");
}

#[test]
fn vacuum_reads_an_index_that_is_larger_than_the_pool_about_once() {
    for disk_is_full in [false, true] {
        let disk = SimulatedDisk::initialised();
        let server = Server::start(&disk, TINY);
        let backend = server.connect();
        let mut random = Rng::with_seed(1);
        let table = backend.create_pairs("t", (0..10_000).map(|_| (random.u64(..), 0)));
        delete_where(&backend, &table, |key| key % 2 == 0);
        let live = backend.pairs(&table, &backend.transaction().snapshot()).len() as u64;
        let size = |file| backend.buffers().file_size(file);
        let (heap, index) = (size(table.file), size(table.indexes[0].file));
        disk.set_full(disk_is_full);
        let before = disk.bytes_read();
        vacuum(&backend, &table);
        // Without a scratch file, each batch visits the index.
        let index_reads = if disk_is_full { 8 } else { 2 };
        assert!(disk.bytes_read() - before < heap * 21 / 10 + index * index_reads);
        assert_eq!(backend.buffers().files().state(table.file).dead_tuples.counts().deleted, 0);
        disk.set_full(false);
        assert_eq!(server.verify(&disk), live);
    }
}

#[test]
fn vacuum_cuts_off_an_empty_end_and_a_crash_at_any_point_loses_nothing() {
    for operations in 0.. {
        let (disk, mut random) = (SimulatedDisk::initialised(), Rng::with_seed(operations));
        let backend = Server::start(&disk, ROOMY).connect();
        let table = backend.create_pairs("t", (0..500).map(|key| (key, 0)));
        backend.checkpoints().run_now().unwrap();
        delete_where(&backend, &table, |key| key >= 100);
        backend.wal().flush(backend.wal().inserted());

        disk.crash_after(operations);
        vacuum(&backend, &table);
        assert_eq!(pages(&backend, &table), 2);
        backend.checkpoints().run_now().unwrap();
        assert_eq!(disk.size_of(table.file), 2 * 8192);
        backend.load_pairs(&table, (100..400).map(|key| (key, 0)));
        backend.transaction().commit(true).unwrap();
        let committed = !disk.has_crashed();
        backend.checkpoints().run_now().unwrap();

        let copy = disk.after_power_loss(&mut random);
        let rows = Server::start(&copy, ROOMY).verify(&copy);
        assert!(rows == 400 || (rows == 100 && !committed), "{rows} rows");
        if !disk.has_crashed() {
            return;
        }
    }
}

#[test]
fn cutting_a_heap_loses_no_row_that_is_inserted_meanwhile() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let table = &*server.connect().create_pairs("t", []);
    let done = AtomicBool::new(false);
    let churn = |lane: u64| {
        let backend = server.connect();
        for round in 0..100 {
            let keys = (0..3).map(|key| (round * 3 + key) * 2 + lane);
            for key in keys.clone() {
                insert(&backend, table, key, 5000).unwrap();
            }
            commit(&backend);
            let found = backend.pairs(table, &backend.transaction().snapshot());
            assert!(keys.into_iter().all(|key| found.contains(&(key, 0))), "a row is lost");
            delete_where(&backend, table, |key| key % 2 == lane);
        }
    };
    thread::scope(|scope| {
        for checkpoints in [false, true] {
            let (server, done) = (&server, &done);
            scope.spawn(move || {
                let backend = server.connect();
                while !done.load(SeqCst) {
                    match checkpoints {
                        true => backend.checkpoints().run_now().unwrap(),
                        false => vacuum(&backend, table),
                    }
                }
            });
        }
        let results = [0, 1].map(|lane| scope.spawn(move || churn(lane))).map(|t| t.join());
        done.store(true, SeqCst);
        assert!(results.iter().all(Result::is_ok));
    });
    vacuum(&server.connect(), table);
    assert_eq!(server.verify(&disk), 0);
    assert_eq!(disk.size_of(table.file), 0);
}

/// As in a directory of release 0.1.0, no space has been set aside for the map or the commit log.
#[test]
fn deletes_and_aborts_outlast_a_full_disk_without_adding_a_page() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", (0..500).map(|key| (key, 0)));
    let files = backend.buffers().files();
    disk.set_full(true);
    files.state(table.side_file).reserved.store(0, SeqCst);
    delete_where(&backend, &table, |key| key >= 50);
    vacuum(&backend, &table);
    assert_eq!((pages(&backend, &table), files.blocks(table.side_file)), (1, 0));

    backend.add(&table, (1000, 0)).unwrap();
    files.state(files::COMMIT_LOG_FILE).reserved.store(0, SeqCst);
    backend.transaction().abort();
    delete_where(&backend, &table, |key| key == 49);
    backend.checkpoints().run_now().unwrap();
    assert_eq!(files.blocks(files::COMMIT_LOG_FILE), 0);

    let disk = disk.after_power_loss(&mut Rng::with_seed(0));
    assert_eq!(Server::start(&disk, ROOMY).verify(&disk), 49);
}

#[test]
fn rows_that_a_full_disk_left_unflagged_are_not_forgotten_by_an_early_vacuum() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, reader) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", (0..500).map(|key| (key, 0)));
    disk.set_full(true);
    backend.buffers().files().state(table.side_file).reserved.store(0, SeqCst);
    let in_the_way = reader.transaction().snapshot();
    delete_where(&backend, &table, |_| true);
    vacuum(&backend, &table);
    drop(in_the_way);
    vacuum(&backend, &table);
    assert_eq!(pages(&backend, &table), 0);
}

#[test]
fn a_vacuum_that_is_cancelled_again_and_again_gets_to_its_end() {
    let server = Server::empty(ROOMY);
    let checks_left = Rc::new(Cell::new(u32::MAX));
    let countdown = Rc::clone(&checks_left);
    let backend =
        server.connect_with(move || match countdown.replace(countdown.get().max(1) - 1) {
            0 => Err(Error::new(SqlState::QUERY_CANCELED, "cancelled")),
            _ => Ok(()),
        });
    let table = backend.create_pairs("t", (0..3000).map(|key| (key, 0)));
    delete_where(&backend, &table, |_| true);
    let finishes = |_| {
        checks_left.set(600);
        let finished = backend.vacuum().run(&table).is_ok();
        backend.transaction().abort();
        finished
    };
    assert!((0..40).position(finishes).is_some_and(|failures| failures > 1));
    assert_eq!(pages(&backend, &table), 0);
}

#[test]
fn rolled_back_rows_are_removed_although_an_old_snapshot_and_their_own_transaction_go_on() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, reader, cleaner) = (server.connect(), server.connect(), server.connect());
    let (table, txn) = (backend.create_pairs("t", []), backend.transaction());
    let _old = reader.transaction().snapshot();
    txn.make_savepoint();
    for round in 0..600 {
        insert(&backend, &table, 1, 3000).unwrap();
        txn.roll_back_to_savepoint(0).unwrap();
        if round % 20 == 0 {
            autovacuum(&cleaner);
        }
    }
    assert!(pages(&backend, &table) <= 20);
    insert(&backend, &table, 1, 3000).unwrap();
    commit(&backend);
    assert_eq!(server.verify(&disk), 1);
}

#[test]
fn an_aborted_chain_goes_whole_although_the_horizon_lies_between_its_ids() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, other) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", []);
    backend.add(&table, (1, 0)).unwrap();
    other.transaction().begin_write().unwrap();
    backend.transaction().make_savepoint();
    backend.increase(&table, 1, 7).unwrap();
    backend.transaction().abort();
    vacuum(&backend, &table);
    commit(&other);
    vacuum(&backend, &table);
    assert_eq!((pages(&backend, &table), server.verify(&disk)), (0, 0));
}

#[test]
fn a_load_after_an_insert_that_found_the_disk_full_loses_no_page() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, ROOMY).connect();
    let (table, txn) =
        (backend.catalog().create_table("t", Vec::new()).unwrap(), backend.transaction());
    txn.make_savepoint();
    disk.set_full(true);
    let error = (0..).find_map(|key| backend.add(&table, (key, 0)).err()).unwrap();
    assert_eq!(error.code, SqlState::DISK_FULL);
    disk.set_full(false);
    txn.roll_back_to_savepoint(0).unwrap();
    txn.release_savepoint(0);
    backend.load_pairs(&table, (0..500).map(|key| (key, 0)));
    assert_eq!(backend.pairs(&table, &txn.snapshot()).len(), 500);
}

#[test]
fn rows_rolled_back_to_a_savepoint_before_a_crash_are_vacuumed_after_it() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, ROOMY).connect();
    let (table, txn) = (backend.create_pairs("t", [(0, 0)]), backend.transaction());
    backend.increase(&table, 0, 1).unwrap();
    txn.make_savepoint();
    (1..500).try_for_each(|key| insert(&backend, &table, key, 1000).map(drop)).unwrap();
    txn.roll_back_to_savepoint(0).unwrap();
    txn.commit(true).unwrap();

    let backend = Server::start(&disk.after_kill(), ROOMY).connect();
    autovacuum(&backend);
    assert_eq!(pages(&backend, &backend.open("t")), 1);
}

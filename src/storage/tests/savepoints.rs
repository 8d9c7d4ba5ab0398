//! Savepoints, REPEATABLE READ and lock timeouts. `crashes` has savepoints in its model too.

use std::thread;

use super::*;
use crate::error::SqlState;

fn visible(backend: &StorageHandle, table: &Table) -> Vec<Pair> {
    backend.pairs(table, &backend.transaction().snapshot())
}

/// Whether `rival` can update the row without waiting. It leaves the row as it was.
fn can_update(rival: &StorageHandle, table: &Table, key: u64) -> bool {
    rival.transaction().set_lock_timeout(Some(Duration::from_millis(1)));
    let result = rival.increase(table, key, 1);
    rival.transaction().abort();
    result.inspect_err(|error| assert_eq!(error.code, SqlState::LOCK_NOT_AVAILABLE)).is_ok()
}

#[test]
fn a_rollback_releases_the_row_locks_taken_since_the_savepoint_and_keeps_earlier_ones() {
    let server = Server::empty(ROOMY);
    let (backend, rival) = (server.connect(), server.connect());
    let (table, txn) = (backend.create_pairs("t", [(1, 0), (2, 0)]), backend.transaction());
    let first = backend.lookup(&table, 0, 1, &txn.snapshot())[0].id();
    backend.table(&table).lock_row(first).unwrap();
    txn.make_savepoint();
    for _ in 0..2 {
        backend.increase(&table, 1, 1).unwrap();
        backend.increase(&table, 2, 1).unwrap();
        assert!(!can_update(&rival, &table, 1) && !can_update(&rival, &table, 2));
        txn.roll_back_to_savepoint(0).unwrap();
        assert!(!can_update(&rival, &table, 1) && can_update(&rival, &table, 2));
    }
    txn.commit(true).unwrap();
    assert!(can_update(&rival, &table, 1));
    assert_eq!(visible(&rival, &table), [(1, 0), (2, 0)]);
}

#[test]
fn a_rollback_wakes_those_who_wait_for_a_row_a_key_or_a_table() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    backend.create_pairs("u", []);
    let (table, txn) = (backend.create_pairs("t", [(1, 0)]), backend.transaction());
    txn.make_savepoint();
    backend.increase(&table, 1, 100).unwrap();
    backend.add(&table, (2, 100)).unwrap();
    backend.catalog().drop_table(&backend.open("u")).unwrap();
    let waits: [fn(&StorageHandle); 3] = [
        |other| assert!(other.increase(&other.open("t"), 1, 1).unwrap()),
        |other| assert!(other.add(&other.open("t"), (2, 2)).is_ok()),
        |other| drop(other.open("u")),
    ];
    thread::scope(|scope| {
        for wait in waits {
            let server = &server;
            scope.spawn(move || {
                let other = server.connect();
                wait(&other);
                other.transaction().commit(true).unwrap();
            });
        }
        server.await_waiters(3);
        txn.roll_back_to_savepoint(0).unwrap();
    });
    assert_eq!(visible(&backend, &table), [(1, 1), (2, 2)]);
}

#[test]
fn an_open_cursor_keeps_its_view_through_rolled_back_deletes_and_later_locks() {
    let backend = Server::empty(ROOMY).connect();
    let (table, txn) = (backend.create_pairs("t", []), backend.transaction());
    let early = backend.add(&table, (1, 0)).unwrap();
    let snapshot = txn.snapshot();
    let late = backend.add(&table, (2, 0)).unwrap();
    txn.make_savepoint();
    for id in [early, late, early, late] {
        backend.add(&table, (3, 0)).unwrap();
        drop(txn.snapshot());
        backend.table(&table).delete(id).unwrap();
        assert_eq!(backend.pairs(&table, &snapshot), [(1, 0)]);
        txn.roll_back_to_savepoint(0).unwrap();
        backend.table(&table).lock_row(id).unwrap();
        assert_eq!(backend.pairs(&table, &snapshot), [(1, 0)]);
        assert_eq!(visible(&backend, &table), [(1, 0), (2, 0)]);
    }
}

#[test]
fn seventy_thousand_savepoints_commit_or_vanish_together_across_a_checkpoint_and_a_crash() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, other) = (server.connect(), server.connect());
    let (table, txn) = (backend.create_pairs("t", []), backend.transaction());
    for key in 0..70_000 {
        txn.make_savepoint();
        match key % 100 {
            0 | 1 => drop(backend.add(&table, (key, 0)).unwrap()),
            _ => drop(txn.begin_write().unwrap()),
        }
        if key % 100 == 1 {
            txn.roll_back_to_savepoint(0).unwrap();
        }
        txn.release_savepoint(0);
        if key == 20_000 {
            other.checkpoints().run_now().unwrap();
        }
    }
    let kept: Vec<Pair> = (0..70_000).step_by(100).map(|key| (key, 0)).collect();
    assert!(visible(&backend, &table) == kept && visible(&other, &table).is_empty());
    backend.wal().flush(backend.wal().inserted());
    let before_commit = disk.after_kill();
    txn.commit(true).unwrap();
    assert!(visible(&other, &table) == kept);
    for (disk, rows) in [(before_commit, &[][..]), (disk.after_kill(), &kept)] {
        let server = Server::start(&disk, ROOMY);
        assert!(visible(&server.connect(), &table) == rows);
        assert_eq!(server.verify(&disk), rows.len() as u64);
    }
}

#[test]
fn repeatable_read_keeps_its_rows_through_vacuum_and_refuses_to_overwrite_newer_ones() {
    let server = Server::empty(ROOMY);
    let (backend, other) = (server.connect(), server.connect());
    let (table, txn) = (backend.create_pairs("t", [(1, 0), (2, 0), (3, 0)]), backend.transaction());
    txn.set_repeatable_read(true);
    drop(txn.snapshot());
    other.increase(&table, 1, 5).unwrap();
    other.modify(&table, 2, |_| None).unwrap();
    other.add(&table, (4, 0)).unwrap();
    other.transaction().commit(true).unwrap();
    other.vacuum().run(&table).unwrap();
    other.transaction().commit(true).unwrap();

    backend.increase(&table, 3, 7).unwrap();
    assert_eq!(visible(&backend, &table), [(1, 0), (2, 0), (3, 7)]);
    assert_eq!(backend.pairs(&table, &txn.current_snapshot()), [(1, 5), (3, 7), (4, 0)]);
    for key in [1, 2] {
        let error = backend.increase(&table, key, 1).unwrap_err();
        assert_eq!(error.code, SqlState::SERIALIZATION_FAILURE);
    }
    txn.abort();
    assert_eq!(visible(&backend, &table), [(1, 5), (3, 0), (4, 0)]);
}

//! Key-share locks, inserts that look for a conflict, and sequences.

use std::collections::BTreeSet;
use std::thread;

use super::*;
use crate::error::SqlState;

impl StorageHandle {
    fn share(&self, table: &Table, key: u64) -> Result<bool> {
        self.table(table).lock_key_share(&table.indexes[0], &[&key.to_be_bytes()])
    }

    /// `None` if `work` would have to wait. It is rolled back.
    fn attempt(&self, work: impl FnOnce() -> Result<bool>) -> Option<bool> {
        self.transaction().set_lock_timeout(Some(Duration::from_millis(1)));
        let result = work();
        self.transaction().abort();
        result.inspect_err(|error| assert_eq!(error.code, SqlState::LOCK_NOT_AVAILABLE)).ok()
    }
}

#[test]
fn a_shared_key_holds_up_only_deletes_and_key_changes_of_its_row() {
    let server = Server::empty(ROOMY);
    let (sharer, other) = (server.connect(), server.connect());
    let table = sharer.create_pairs("t", (0..3000).map(|key| (key, 0)));
    let delete = |key| other.attempt(|| other.modify(&table, key, |_| None));
    sharer.transaction().make_savepoint();
    assert_eq!((sharer.share(&table, 1), sharer.share(&table, 9999)), (Ok(true), Ok(false)));
    assert_eq!(other.attempt(|| other.share(&table, 1)), Some(true));
    assert_eq!(other.attempt(|| other.modify(&table, 1, |_| Some((5000, 0)))), None);
    // The lock follows the row to its new version.
    other.increase(&table, 1, 6).unwrap();
    other.transaction().commit(true).unwrap();
    assert_eq!((delete(1), delete(2)), (None, Some(true)));

    (0..2500).for_each(|key| assert_eq!(sharer.share(&table, key), Ok(true)));
    assert_eq!((delete(2499), delete(2999)), (None, None), "so many locks cover the table");
    sharer.transaction().roll_back_to_savepoint(0).unwrap();
    assert_eq!(delete(1), Some(true));

    sharer.increase(&table, 1, 6).unwrap();
    assert_eq!(other.attempt(|| other.share(&table, 1)), Some(true));
    sharer.modify(&table, 1, |_| None).unwrap();
    assert_eq!(other.attempt(|| other.share(&table, 1)), None);
    other.transaction().set_repeatable_read(true);
    drop(other.transaction().snapshot());
    sharer.transaction().commit(true).unwrap();
    assert_eq!(other.share(&table, 1).unwrap_err().code, SqlState::SERIALIZATION_FAILURE);
}

#[test]
fn two_deleters_who_share_each_others_keys_deadlock() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", [(1, 0), (2, 0)]);
    backend.modify(&table, 1, |_| None).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let other = server.connect();
            other.modify(&other.open("t"), 2, |_| None).unwrap();
            let shared = other.share(&other.open("t"), 1);
            assert!(shared == Ok(true) || shared.unwrap_err().code == SqlState::DEADLOCK_DETECTED);
        });
        server.await_waiters(1);
        let shared = backend.share(&table, 2);
        assert!(shared == Ok(true) || shared.unwrap_err().code == SqlState::DEADLOCK_DETECTED);
        backend.transaction().abort();
    });
}

#[test]
fn racing_writers_leave_no_child_without_its_parent() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let (parents, children) = (backend.create_pairs("p", []), backend.create_pairs("c", []));
    let work = |client: u64| {
        let (backend, mut random) = (server.connect(), Rng::with_seed(client));
        for round in 0..600 {
            let (parents, children) = (backend.open("p"), backend.open("c"));
            let (txn, key) = (backend.transaction(), random.u64(..4));
            let step = |choice| match choice {
                0 => backend.add(&parents, (key, 0)).map(drop),
                1 => backend.increase(&parents, key, 1).map(drop),
                2 if backend.modify(&parents, key, |_| None)? => {
                    let all = backend.pairs(&children, &txn.current_snapshot());
                    let mut orphans = all.into_iter().filter(|child| child.1 == key);
                    orphans
                        .try_for_each(|(id, _)| backend.modify(&children, id, |_| None).map(drop))
                }
                3.. if backend.share(&parents, key)? => {
                    backend.add(&children, (round * 10 + client, key)).map(drop)
                }
                _ => Ok(()),
            };
            match step(random.u64(..5)).and_then(|()| step(random.u64(..3))) {
                Ok(()) => txn.commit(false).unwrap(),
                Err(error) => {
                    let expected = [SqlState::UNIQUE_VIOLATION, SqlState::DEADLOCK_DETECTED];
                    assert!(expected.contains(&error.code), "{error}");
                    txn.abort();
                }
            }
        }
    };
    thread::scope(|scope| {
        let clients = [0, 1, 2, 3].map(|client| scope.spawn(move || work(client)));
        while !clients.iter().all(|client| client.is_finished()) {
            let snapshot = backend.transaction().snapshot();
            let keys: BTreeSet<_> =
                backend.pairs(&parents, &snapshot).iter().map(|p| p.0).collect();
            assert!(
                backend.pairs(&children, &snapshot).iter().all(|child| keys.contains(&child.1))
            );
        }
    });
}

#[test]
fn racing_upserts_count_every_time_and_never_fail() {
    let server = Server::empty(ROOMY);
    let table = server.connect().create_pairs("t", []);
    let upsert = |backend: &StorageHandle, key: u64| {
        let (table, snapshot) = (backend.open("t"), backend.transaction().snapshot());
        let (access, new) = (backend.table(&table), fields_of((key, 1)));
        loop {
            let fields = new.iter().map(|field| Some(&field[..]));
            let row = match access.insert_unless_conflict(fields, &[&table.indexes[0]], &snapshot) {
                Ok(InsertResult::Inserted) => return,
                Ok(InsertResult::Conflict { row, written_by_this_command: false }) => row,
                other => panic!("{other:?}"),
            };
            if let ModifyResult::Done = access.lock_row_for_update(row.id()).unwrap() {
                let raised = fields_of((key, number(&row, 1) + 1));
                access.update(row.id(), raised.iter().map(|field| Some(&field[..]))).unwrap();
                return;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let backend = server.connect();
                for key in 0..500 {
                    (0..2).for_each(|_| upsert(&backend, key));
                    backend.transaction().commit(false).unwrap();
                }
            });
        }
    });
    let backend = server.connect();
    let expected: Vec<Pair> = (0..500).map(|key| (key, 8)).collect();
    assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()), expected);
}

#[test]
fn a_sequence_keeps_its_position_through_a_rollback_and_a_crash() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, ROOMY).connect();
    let table = backend.create_pairs("s", []);
    assert_eq!(
        (backend.sequence(&table).read(), backend.sequences(&table).last_value(0)),
        (Ok(None), Ok(0))
    );
    let position = SequencePosition { last_value: -5, is_called: false };
    backend.sequence(&table).update(|_| Ok(position)).unwrap();
    backend.transaction().abort();
    let call = |old: Option<_>| Ok(SequencePosition { is_called: true, ..old.unwrap() });
    let position = backend.sequence(&table).update(call).unwrap();
    backend.transaction().commit(true).unwrap();
    let backend = Server::start(&disk.after_power_loss(&mut Rng::with_seed(0)), ROOMY).connect();
    assert_eq!((backend.sequence(&table).read(), position.last_value), (Ok(Some(position)), -5));
}

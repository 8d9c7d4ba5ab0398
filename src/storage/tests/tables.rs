use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::*;
use crate::error::{KeyField, SqlState};

fn key_field(column: u16, bytes: &[u8]) -> KeyField {
    KeyField { column, bytes: bytes.to_vec() }
}

/// Two backends take turns, while snapshots of all ages must keep showing what they first showed.
#[test]
fn a_table_agrees_with_a_map_under_every_snapshot() {
    for seed in seeds(3) {
        let disk = SimulatedDisk::initialised();
        let (server, mut random) = (Server::start(&disk, TINY), Rng::with_seed(seed));
        let (writer, reader) = (server.connect(), server.connect());
        let mut table = writer.create_pairs("t", []);
        let (mut committed, mut snapshots) = (BTreeMap::new(), Vec::new());
        for round in 0..250 {
            let mut model = committed.clone();
            let mut own_snapshots = Vec::new();
            let mut failed = false;
            for _ in 0..random.u64(..30) {
                let (key, other, value) = (random.u64(..150), random.u64(..150), random.u64(..20));
                if random.u8(..8) == 0 {
                    own_snapshots.push((writer.transaction().snapshot(), model.clone()));
                }
                match (model.contains_key(&key), random.u64(..10)) {
                    (true, 0) if random.u8(..10) == 0 => {
                        let error = writer.add(&table, (key, value)).unwrap_err();
                        assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
                        failed = true;
                        break;
                    }
                    (false, _) => {
                        writer.add(&table, (key, value)).unwrap();
                        model.insert(key, value);
                    }
                    (true, 0..3) => {
                        assert!(writer.modify(&table, key, |_| None).unwrap());
                        model.remove(&key);
                    }
                    (true, kind) => {
                        let new =
                            if kind == 3 && !model.contains_key(&other) { other } else { key };
                        assert!(writer.modify(&table, key, |_| Some((new, value))).unwrap());
                        model.remove(&key);
                        model.insert(new, value);
                    }
                }
            }
            for (snapshot, model) in own_snapshots {
                assert_agreement(&writer, &table, &snapshot, &model);
            }
            if failed || random.u8(..5) == 0 {
                writer.transaction().abort();
            } else {
                writer.transaction().commit(false).unwrap();
                committed = model;
            }
            // An index made late must serve snapshots older than itself.
            if round == 120 {
                table =
                    writer.catalog().create_index(&table, index_on("t_value", 1, false)).unwrap();
            } else if random.u8(..10) == 0 {
                writer.vacuum().run(&table).unwrap();
            }
            writer.transaction().commit(false).unwrap();
            snapshots.push((reader.transaction().snapshot(), committed.clone()));
            while snapshots.len() > 3 || (!snapshots.is_empty() && random.u8(..3) == 0) {
                let (snapshot, model) = snapshots.remove(random.usize(..snapshots.len()));
                assert_agreement(&reader, &table, &snapshot, &model);
            }
        }
        assert_eq!(server.verify(&disk), committed.len() as u64);
    }
}

fn assert_agreement(
    backend: &StorageHandle,
    table: &Table,
    snapshot: &Snapshot,
    model: &BTreeMap<u64, u64>,
) {
    let mut expected: Vec<Pair> = model.clone().into_iter().collect();
    assert_eq!(backend.pairs(table, snapshot), expected);
    let everything = KeyRange { equal: &[], lower: Unbounded, upper: Unbounded };
    for (position, index) in table.indexes.iter().enumerate() {
        let cursor =
            backend.table(table).index_scan(index, &everything, ScanDirection::Forward, snapshot);
        let rows = backend.collect(cursor);
        assert!(rows.is_sorted_by_key(|row| number(row, position)));
        let mut found: Vec<_> = rows.iter().map(pair).collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected);
    }
}

#[test]
fn a_statement_does_not_see_its_own_changes() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", (0..500).map(|key| (key, 0)));
    let mut cursor = backend.table(&table).scan(&backend.transaction().snapshot());
    while let Some(row) = cursor.next(backend.transaction()).unwrap() {
        let fields = fields_of((number(&row, 0) + 1000, 1));
        let update = || backend.table(&table).update(row.id(), fields.iter().map(|f| Some(&f[..])));
        assert!(matches!(update(), Ok(ModifyResult::Done)));
        assert!(matches!(update(), Ok(ModifyResult::Gone)));
    }
    let expected: Vec<_> = (1000..1500).map(|key| (key, 1)).collect();
    assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()), expected);
}

#[test]
fn ranges_follow_column_order_key_forms_and_nulls() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.catalog().create_table("t", Vec::new()).unwrap();
    let columns = vec![
        IndexColumn { column: 1, form: KeyForm::TrimSpaces },
        IndexColumn { column: 0, form: KeyForm::DropSuffix(1) },
    ];
    let definition = IndexDefinition { name: "i".into(), unique: true, primary: false, columns };
    let table = backend.catalog().create_index(&table, definition).unwrap();
    let ordered: [Option<&[u8]>; 8] = [
        Some(b"x"),
        Some(b"\0x"),
        Some(b"\0\0x"),
        Some(b"\x01x"),
        Some(b"\x02x"),
        Some(b"\xffx"),
        None,
        None,
    ];
    for group in [&b"b"[..], b"a  ", b"ab"] {
        for value in ordered.into_iter().rev() {
            backend.table(&table).insert([value, Some(group)]).unwrap();
        }
    }
    let snapshot = backend.transaction().snapshot();
    let assert_range = |lower, upper, expected: &[Option<&[u8]>]| {
        let range = KeyRange { equal: &[b"a "], lower, upper };
        for direction in [ScanDirection::Forward, ScanDirection::Backward] {
            let cursor =
                backend.table(&table).index_scan(&table.indexes[0], &range, direction, &snapshot);
            let mut rows = backend.collect(cursor);
            if direction == ScanDirection::Backward {
                rows.reverse();
            }
            assert_eq!(rows.iter().map(|row| row.field(0)).collect::<Vec<_>>(), expected);
        }
    };
    assert_range(Unbounded, Unbounded, &ordered);
    assert_range(Included(&b"\0y"[..]), Unbounded, &ordered[1..6]);
    assert_range(Excluded(b"\0y"), Included(&b"\x02y"[..]), &ordered[2..5]);
    assert_range(Unbounded, Excluded(b"\x01y"), &ordered[..3]);
    assert_range(Included(b"\x02y"), Included(b"\x01y"), &[]);

    let error = backend.table(&table).insert([Some(&b"\x01z"[..]), Some(b"a")]).unwrap_err();
    assert_eq!(error.message, "duplicate key value violates unique constraint \"i\"");
    assert_eq!(error.duplicate_key, [key_field(1, b"a"), key_field(0, b"\x01z")]);
}

#[test]
fn rows_and_keys_have_limits() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", []);
    let insert = |key: usize, rest: usize| {
        backend.table(&table).insert([
            Some(&vec![9; key][..]),
            None,
            Some(&vec![8; rest][..]),
            None,
        ])
    };
    insert(2000, 6124).unwrap();
    let row = &backend.collect(backend.table(&table).scan(&backend.transaction().snapshot()))[0];
    assert_eq!(
        row.fields().map(|f| f.map(<[u8]>::len)).collect::<Vec<_>>(),
        [Some(2000), None, Some(6124)]
    );
    for (key, rest) in [(1999, 6126), (1, 70_000), (2030, 0)] {
        assert_eq!(insert(key, rest).unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
    }
}

#[test]
fn a_unique_index_is_refused_over_duplicates_but_not_over_deleted_ones() {
    let server = Server::empty(TINY);
    let backend = server.connect();
    let table = backend.create_pairs("t", (0..5000).map(|key| (key, key.max(1) * 7919 % 10_007)));
    let error = backend.catalog().create_index(&table, index_on("v", 1, true)).unwrap_err();
    assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
    assert_eq!(error.duplicate_key, [key_field(1, &7919u64.to_be_bytes())]);
    backend.transaction().abort();
    backend.modify(&table, 0, |_| None).unwrap();
    let table = backend.catalog().create_index(&table, index_on("v", 1, true)).unwrap();
    assert_eq!(backend.lookup(&table, 1, 7919, &backend.transaction().snapshot()).len(), 1);
}

#[test]
fn definitions_and_their_files_follow_the_transaction() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, other) = (server.connect(), server.connect());
    let files_at_start = disk.file_count("base");
    let table = backend.create_pairs("t", [(1, 1)]);
    assert_eq!(backend.sequences(&table).next_value(0), Ok(1));
    assert_eq!(
        backend.catalog().create_table("t_key", vec![]).unwrap_err().code,
        SqlState::DUPLICATE_TABLE
    );

    let version = other.catalog().version();
    let emptied = backend.catalog().truncate_table(&table).unwrap();
    assert_eq!(backend.pairs(&emptied, &backend.transaction().snapshot()), []);
    backend.catalog().drop_table(&table).unwrap();
    backend.catalog().create_table("u", Vec::new()).unwrap();
    assert_eq!(backend.catalog().open_table("t", TableLockMode::Read), Ok(None));
    assert_eq!(other.catalog().open_table("u", TableLockMode::Read), Ok(None));
    backend.transaction().abort();
    assert_eq!(backend.pairs(&backend.open("t"), &backend.transaction().snapshot()), [(1, 1)]);
    assert_eq!((other.catalog().version(), disk.file_count("base")), (version, files_at_start + 3));

    backend.catalog().set_table_meta(&table, b"new".to_vec()).unwrap();
    backend.catalog().drop_index(&table, table.indexes[0].id).unwrap();
    let restarted = backend.catalog().truncate_table(&table).unwrap();
    assert_eq!(backend.sequences(&restarted).next_value(0), Ok(1));
    backend.transaction().commit(true).unwrap();
    assert_eq!(
        (&other.open("t").meta[..], disk.file_count("base")),
        (&b"new"[..], files_at_start + 2)
    );
    other.catalog().drop_table(&table).unwrap();
    other.transaction().commit(false).unwrap();
    assert_eq!((backend.catalog().tables(), disk.file_count("base")), (Ok(vec![]), files_at_start));
}

#[test]
fn a_failed_index_build_does_not_spoil_the_next_commit() {
    let backend = Server::empty(ROOMY).connect();
    let table = backend.create_pairs("t", [(0, 7), (1, 7)]);
    let error = backend.catalog().create_index(&table, index_on("t_value", 1, true)).unwrap_err();
    assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
    backend.transaction().abort();
    backend.catalog().create_index(&table, index_on("t_value", 1, false)).unwrap();
    assert_eq!(backend.transaction().commit(true), Ok(()));
}

#[test]
fn a_full_disk_fails_the_statement_and_names_the_file() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", [(0, 0)]);
    disk.set_full(true);
    let error = (1..).find_map(|key| backend.add(&table, (key, 0)).err()).unwrap();
    assert_eq!(error.code, SqlState::DISK_FULL);
    assert!(error.message.contains(&format!("base/{}", table.file())), "{error}");
    backend.transaction().abort();
    disk.set_full(false);
    backend.load_pairs(&table, (1..500).map(|key| (key, 0)));
    backend.transaction().commit(true).unwrap();
    assert_eq!(server.verify(&disk), 500);
}

#[test]
fn a_failed_eviction_fails_the_statement_and_loses_nothing() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, TINY);
    let backend = server.connect();
    let table = backend.create_pairs("t", []);
    backend.load_pairs(&table, (0..3000).map(|key| (key, 0)));
    backend.transaction().commit(true).unwrap();
    disk.fail_writes_in(Some("base"));
    let mut key = 3000;
    // Until the pool is so dirty that even the abort finds no frame.
    while backend.transaction().commit_log().deferred_aborts().is_empty() {
        let attempt = |_| {
            key += 1;
            backend.add(&table, (key, 0)).err()
        };
        let error = (0..5000).find_map(attempt).unwrap();
        assert!(error.message.contains("write to file \"/data/base/"), "{error}");
        backend.transaction().abort();
    }
    assert!(backend.checkpoints().run_now().is_err());
    disk.fail_writes_in(None);
    assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()).len(), 3000);
    assert_eq!(server.verify(&disk), 3000);
}

#[test]
fn rows_that_were_indexed_or_vacuumed_while_uncommitted_still_vanish_on_abort() {
    let server = Server::empty(ROOMY);
    let (backend, other) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", []);
    backend.add(&table, (1, 1)).unwrap();
    other.add(&table, (2, 2)).unwrap();
    other.transaction().abort();
    other.vacuum().run(&table).unwrap();
    other.transaction().commit(true).unwrap();
    backend.catalog().create_index(&table, index_on("v", 1, false)).unwrap();
    backend.transaction().abort();
    for backend in [backend, other] {
        assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()), []);
    }
}

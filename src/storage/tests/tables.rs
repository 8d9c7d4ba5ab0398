use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use super::*;
use crate::error::SqlState;

/// Two sessions take turns, while snapshots of all ages must keep showing what they first showed.
#[test]
fn a_table_agrees_with_a_map_under_every_snapshot() {
    for seed in seeds(3) {
        let disk = SimulatedDisk::initialised();
        let (server, mut random) = (Server::start(&disk, TINY), Random(seed));
        let (writer, reader) = (server.connect(), server.connect());
        let mut table = writer.create_pairs("t", []);
        let (mut committed, mut snapshots) = (BTreeMap::new(), Vec::new());
        for round in 0..250 {
            let mut model = committed.clone();
            let mut own_snapshots = Vec::new();
            let mut failed = false;
            for _ in 0..random.below(30) {
                let (key, other, value) = (random.below(150), random.below(150), random.below(20));
                if random.one_in(8) {
                    own_snapshots.push((writer.snapshot(), model.clone()));
                }
                match (model.contains_key(&key), random.below(10)) {
                    (true, 0) if random.one_in(10) => {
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
            if failed || random.one_in(5) {
                writer.abort();
            } else {
                writer.commit(false).unwrap();
                committed = model;
            }
            // An index made late must serve snapshots older than itself.
            if round == 120 {
                table = writer.create_index(&table, index_on("t_value", 1, false)).unwrap();
            } else if random.one_in(10) {
                writer.vacuum(&table).unwrap();
            }
            writer.commit(false).unwrap();
            snapshots.push((reader.snapshot(), committed.clone()));
            while snapshots.len() > 3 || (!snapshots.is_empty() && random.one_in(3)) {
                let (snapshot, model) =
                    snapshots.remove(random.below(snapshots.len() as u64) as usize);
                assert_agreement(&reader, &table, &snapshot, &model);
            }
        }
        assert_eq!(server.verify(&disk), committed.len() as u64);
    }
}

fn assert_agreement(
    session: &Session,
    table: &Table,
    snapshot: &Snapshot,
    model: &BTreeMap<u64, u64>,
) {
    let mut expected: Vec<Pair> = model.clone().into_iter().collect();
    assert_eq!(session.pairs(table, snapshot), expected);
    let everything = KeyRange { equal: &[], lower: Unbounded, upper: Unbounded };
    for (position, index) in table.indexes.iter().enumerate() {
        let cursor = session.index_scan(table, index, &everything, Direction::Forward, snapshot);
        let rows = session.collect(cursor);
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
    let session = server.connect();
    let table = session.create_pairs("t", (0..500).map(|key| (key, 0)));
    let mut cursor = session.scan(&table, &session.snapshot());
    while let Some(row) = session.next(&mut cursor).unwrap() {
        let fields = fields_of((number(&row, 0) + 1000, 1));
        let update = || session.update(&table, row.id(), fields.iter().map(|f| Some(&f[..])));
        assert!(matches!(update(), Ok(Outcome::Done)));
        assert!(matches!(update(), Ok(Outcome::Gone)));
    }
    let expected: Vec<_> = (1000..1500).map(|key| (key, 1)).collect();
    assert_eq!(session.pairs(&table, &session.snapshot()), expected);
}

#[test]
fn ranges_follow_column_order_key_forms_and_nulls() {
    let server = Server::empty(ROOMY);
    let session = server.connect();
    let table = session.create_table("t", Vec::new()).unwrap();
    let columns = vec![
        IndexColumn { column: 1, form: KeyForm::TrimSpaces },
        IndexColumn { column: 0, form: KeyForm::DropSuffix(1) },
    ];
    let definition = IndexDefinition { name: "i".into(), unique: true, primary: false, columns };
    let table = session.create_index(&table, definition).unwrap();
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
            session.insert(&table, [value, Some(group)]).unwrap();
        }
    }
    let snapshot = session.snapshot();
    let assert_range = |lower, upper, expected: &[Option<&[u8]>]| {
        let range = KeyRange { equal: &[b"a "], lower, upper };
        for direction in [Direction::Forward, Direction::Backward] {
            let cursor =
                session.index_scan(&table, &table.indexes[0], &range, direction, &snapshot);
            let mut rows = session.collect(cursor);
            if direction == Direction::Backward {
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

    let error = session.insert(&table, [Some(&b"\x01z"[..]), Some(b"a")]).unwrap_err();
    assert_eq!(error.message, "duplicate key value violates unique constraint \"i\"");
    assert_eq!(session.take_duplicate().unwrap().row.field(0), Some(&b"\x01z"[..]));
}

#[test]
fn rows_and_keys_have_limits() {
    let server = Server::empty(ROOMY);
    let session = server.connect();
    let table = session.create_pairs("t", []);
    let insert = |key: usize, rest: usize| {
        session.insert(&table, [Some(&vec![9; key][..]), None, Some(&vec![8; rest][..]), None])
    };
    insert(2000, 6124).unwrap();
    let row = &session.collect(session.scan(&table, &session.snapshot()))[0];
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
    let session = server.connect();
    let table = session.create_pairs("t", (0..5000).map(|key| (key, key.max(1) * 7919 % 10_007)));
    let error = session.create_index(&table, index_on("v", 1, true)).unwrap_err();
    assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
    assert_eq!(number(&session.take_duplicate().unwrap().row, 1), 7919);
    session.abort();
    session.modify(&table, 0, |_| None).unwrap();
    let table = session.create_index(&table, index_on("v", 1, true)).unwrap();
    assert_eq!(session.lookup(&table, 1, 7919, &session.snapshot()).len(), 1);
}

#[test]
fn definitions_and_their_files_follow_the_transaction() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (session, other) = (server.connect(), server.connect());
    let files_at_start = disk.file_count("base");
    let table = session.create_pairs("t", [(1, 1)]);
    assert_eq!(session.next_value(&table, 0), Ok(1));
    assert_eq!(session.create_table("t_key", vec![]).unwrap_err().code, SqlState::DUPLICATE_TABLE);

    let version = other.catalog_version();
    let emptied = session.truncate_table(&table, false).unwrap();
    assert_eq!(session.pairs(&emptied, &session.snapshot()), []);
    assert_eq!(session.next_value(&emptied, 0), Ok(2));
    session.drop_table(&table).unwrap();
    session.create_table("u", Vec::new()).unwrap();
    assert_eq!(session.open_table("t", LockMode::Read), Ok(None));
    assert_eq!(other.open_table("u", LockMode::Read), Ok(None));
    session.abort();
    assert_eq!(session.pairs(&session.table("t"), &session.snapshot()), [(1, 1)]);
    assert_eq!((other.catalog_version(), disk.file_count("base")), (version, files_at_start + 3));

    session.set_table_meta(&table, b"new".to_vec()).unwrap();
    session.drop_index(&table, table.indexes[0].id).unwrap();
    let restarted = session.truncate_table(&table, true).unwrap();
    assert_eq!(session.next_value(&restarted, 0), Ok(1));
    session.commit(true).unwrap();
    assert_eq!(
        (&other.table("t").meta[..], disk.file_count("base")),
        (&b"new"[..], files_at_start + 2)
    );
    other.drop_table(&table).unwrap();
    other.commit(false).unwrap();
    assert_eq!((session.tables(), disk.file_count("base")), (Ok(vec![]), files_at_start));
}

#[test]
fn a_failed_index_build_does_not_spoil_the_next_commit() {
    let session = Server::empty(ROOMY).connect();
    let table = session.create_pairs("t", [(0, 7), (1, 7)]);
    let error = session.create_index(&table, index_on("t_value", 1, true)).unwrap_err();
    assert_eq!(error.code, SqlState::UNIQUE_VIOLATION);
    session.abort();
    session.create_index(&table, index_on("t_value", 1, false)).unwrap();
    assert_eq!(session.commit(true), Ok(()));
}

#[test]
fn a_full_disk_fails_the_statement_and_names_the_file() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let session = server.connect();
    let table = session.create_pairs("t", [(0, 0)]);
    disk.set_full(true);
    let error = (1..).find_map(|key| session.add(&table, (key, 0)).err()).unwrap();
    assert_eq!(error.code, SqlState::DISK_FULL);
    assert!(error.message.contains(&format!("base/{}", table.file())), "{error}");
    session.abort();
    disk.set_full(false);
    session.load_pairs(&table, (1..500).map(|key| (key, 0)));
    session.commit(true).unwrap();
    assert_eq!(server.verify(&disk), 500);
}

#[test]
fn a_failed_eviction_fails_the_statement_and_loses_nothing() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, TINY);
    let session = server.connect();
    let table = session.create_pairs("t", []);
    session.load_pairs(&table, (0..3000).map(|key| (key, 0)));
    session.commit(true).unwrap();
    disk.fail_writes_in(Some("base"));
    let mut key = 3000;
    // Until the pool is so dirty that even the abort finds no frame.
    while session.engine.aborts.deferred().is_empty() {
        let attempt = |_| {
            key += 1;
            session.add(&table, (key, 0)).err()
        };
        let error = (0..5000).find_map(attempt).unwrap();
        assert!(error.message.contains("write to file \"/data/base/"), "{error}");
        session.abort();
    }
    assert!(session.request_checkpoint().is_err());
    disk.fail_writes_in(None);
    assert_eq!(session.pairs(&table, &session.snapshot()).len(), 3000);
    assert_eq!(server.verify(&disk), 3000);
}

#[test]
fn rows_that_were_indexed_or_vacuumed_while_uncommitted_still_vanish_on_abort() {
    let server = Server::empty(ROOMY);
    let (session, other) = (server.connect(), server.connect());
    let table = session.create_pairs("t", []);
    session.add(&table, (1, 1)).unwrap();
    other.add(&table, (2, 2)).unwrap();
    other.abort();
    other.vacuum(&table).unwrap();
    other.commit(true).unwrap();
    session.create_index(&table, index_on("v", 1, false)).unwrap();
    session.abort();
    for session in [session, other] {
        assert_eq!(session.pairs(&table, &session.snapshot()), []);
    }
}

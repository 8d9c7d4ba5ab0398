//! Real files, damaged on purpose.

use std::fs;
use std::os::unix::fs::FileExt;

use tempfile::TempDir;

use super::*;
use crate::error::SqlState;
use crate::storage::crc;

/// With a table, and shut down cleanly.
fn database(direct_io: bool) -> (TempDir, Rc<Table>) {
    let dir = tempfile::tempdir().unwrap();
    assert!(!is_initialised(dir.path()));
    initialise(dir.path()).unwrap();
    assert!(is_initialised(dir.path()));
    let backend = Server::start_in(dir.path(), direct_io).unwrap().connect();
    let table = backend.create_pairs("t", (0..1000).map(|key| (key, key)));
    backend.increase(&table, 5, 1).unwrap();
    backend.transaction().commit(true).unwrap();
    backend.checkpoints().run_now().unwrap();
    (dir, table)
}

fn open(dir: &TempDir, name: &str) -> fs::File {
    fs::OpenOptions::new().read(true).write(true).open(dir.path().join(name)).unwrap()
}

fn flip(dir: &TempDir, name: &str, offset: u64) {
    let (file, mut byte) = (open(dir, name), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

fn assert_start_fails_naming(dir: &TempDir, name: &str) {
    let error = Server::start_in(dir.path(), false).err().expect("it started");
    assert_eq!(error.code, SqlState::DATA_CORRUPTED);
    assert!(error.message.contains(name), "{error}");
}

#[test]
fn a_sound_directory_passes_with_and_without_direct_io() {
    for direct_io in [false, true] {
        let (dir, table) = database(direct_io);
        let report = check(dir.path()).unwrap();
        assert_eq!(
            (report.tables, report.indexes, report.rows, report.problems),
            (1, 1, 1000, vec![])
        );
        let backend = Server::start_in(dir.path(), direct_io).unwrap().connect();
        assert_eq!(
            backend.buffers().prewarm(table.file()),
            Ok(backend.buffers().file_size(table.file()) / 8192)
        );
        assert_eq!(
            pair(&backend.lookup(&table, 0, 5, &backend.transaction().snapshot())[0]),
            (5, 6)
        );
    }
}

#[test]
fn a_damaged_page_is_never_served() {
    let (dir, table) = database(false);
    let name = format!("base/{}", table.file());
    flip(&dir, &name, 8192 + 5000);
    let problems = check(dir.path()).unwrap().problems;
    assert!(problems.len() == 1 && problems[0].contains(&name), "{problems:?}");
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    let mut cursor = backend.table(&table).scan(&backend.transaction().snapshot());
    let error = (0..1000).find_map(|_| cursor.next(backend.transaction()).err()).unwrap();
    assert_eq!((error.code, &error.message), (SqlState::DATA_CORRUPTED, &problems[0]));
}

#[test]
fn a_page_of_zeroes_is_not_taken_for_an_empty_one() {
    let (dir, table) = database(false);
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    assert!(backend.modify(&table, 1, |_| None).unwrap());
    backend.transaction().abort();
    backend.checkpoints().run_now().unwrap();
    // The check reports these in the opposite order.
    for (file, block) in [(table.side_file, 1), (table.file(), 2), (files::COMMIT_LOG_FILE, 0)] {
        let name = format!("base/{file}");
        open(&dir, &name).write_all_at(&[0; 8192], block * 8192).unwrap();
        let problems = check(dir.path()).unwrap().problems;
        assert!(problems[0].contains(&name) && problems[0].contains("wiped"), "{problems:?}");
    }
    let backend = Server::start_in(dir.path(), false).map(|server| server.connect());
    let error = backend.and_then(|backend| backend.buffers().prewarm(table.file())).unwrap_err();
    assert_eq!(error.code, SqlState::DATA_CORRUPTED);
}

#[test]
fn the_check_finds_an_index_that_disagrees_with_its_table() {
    let (dir, table) = database(false);
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    let id = backend.lookup(&table, 0, 700, &backend.transaction().snapshot())[0].id();
    let (index, mut data, mut entry) = (&table.indexes[0], Vec::new(), Vec::new());
    row::encode([Some(&700u64.to_be_bytes()[..])], &mut data);
    index.entry_of(&data, id, &mut entry);
    index::IndexAccess::new(heap::Heap::new(backend.transaction(), &table), index)
        .tree()
        .remove(&entry)
        .unwrap();
    backend.checkpoints().run_now().unwrap();
    let problems = check(dir.path()).unwrap().problems;
    assert!(problems.len() == 1 && problems[0].contains("has no entry for"), "{problems:?}");
}

#[test]
fn a_damaged_control_file_or_a_lost_table_file_stops_the_start() {
    let (dir, table) = database(false);
    flip(&dir, "control", 20);
    assert_start_fails_naming(&dir, "control");
    flip(&dir, "control", 20);
    let name = format!("base/{}", table.file());
    open(&dir, &name).set_len(8192).unwrap();
    assert_start_fails_naming(&dir, &name);
    fs::remove_file(dir.path().join(&name)).unwrap();
    assert_start_fails_naming(&dir, &name);
}

#[test]
fn a_start_fails_if_it_cannot_abort_a_transaction_in_a_damaged_commit_log() {
    let (dir, table) = database(false);
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    for _ in 0..2 {
        backend.transaction().abort();
        backend.increase(&table, 5, 1).unwrap();
    }
    backend.checkpoints().run_now().unwrap();
    flip(&dir, "base/3", 100);
    assert_start_fails_naming(&dir, "base/3");
}

#[test]
fn another_format_version_is_refused() {
    let (dir, _) = database(false);
    let mut bytes = b"ELASTBUF\x04\0\0\0".to_vec();
    bytes.extend(crc::of(&bytes).to_le_bytes());
    fs::write(dir.path().join("control"), bytes).unwrap();
    assert!(check(dir.path()).unwrap_err().message.contains("has format version 4"));
}

#[test]
fn damage_in_the_middle_of_the_wal_is_not_taken_for_its_end() {
    let (dir, table) = database(false);
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    let start = backend.wal().inserted();
    for key in 0..3 {
        backend.increase(&table, key, 1).unwrap();
        backend.transaction().commit(true).unwrap();
    }
    assert!(check(dir.path()).unwrap_err().message.contains("not shut down cleanly"));
    let name = "pg_wal/0000000000000001";
    flip(&dir, name, start.0 % SEGMENT_SIZE + 30);
    assert_start_fails_naming(&dir, name);
    fs::remove_file(dir.path().join(name)).unwrap();
    assert_start_fails_naming(&dir, name);
}

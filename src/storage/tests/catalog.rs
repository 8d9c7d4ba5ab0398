//! The cache of definitions: that it is right, and that its cost does not follow the table count.

use std::collections::BTreeMap;
use std::thread;

use super::*;
use crate::error::SqlState;

fn create(backend: &StorageHandle, name: &str) -> Rc<Table> {
    let table = backend.catalog().create_table(name, vec![0; 300]).unwrap();
    backend.catalog().create_index(&table, index_on(&format!("{name}_key"), 0, true)).unwrap()
}

fn commit(backend: &StorageHandle) {
    backend.transaction().commit(false).unwrap();
}

#[test]
fn ddl_reads_as_many_pages_among_many_tables_and_leaves_other_definitions_cached() {
    let server = Server::empty(ROOMY);
    let (backend, reader) = (server.connect(), server.connect());
    let mut costs = Vec::new();
    for number in 0..600 {
        costs.push(page_requests(&server, || drop(create(&backend, &format!("t{number}")))));
        commit(&backend);
    }
    let total = |range: std::ops::Range<usize>| costs[range].iter().sum::<u64>();
    assert!(total(550..600) <= total(10..60) * 13 / 10, "{costs:?}");

    let cached = reader.open("t0");
    for _ in 0..50 {
        backend.catalog().truncate_table(&backend.open("t1")).unwrap();
        commit(&backend);
        assert_eq!(page_requests(&server, || assert!(Rc::ptr_eq(&reader.open("t0"), &cached))), 0);
    }

    let open_all = || (0..600).for_each(|number| drop(reader.open(&format!("t{number}"))));
    assert!(page_requests(&server, open_all) <= 600 * 2);

    let newcomer = server.connect();
    assert!(page_requests(&server, || drop(newcomer.open("t599"))) <= 4);
}

#[test]
fn every_cache_agrees_with_a_model_through_commits_rollbacks_and_lost_messages() {
    for seed in seeds(2) {
        let (server, mut random) = (Server::empty(ROOMY), Rng::with_seed(seed));
        let backends = [(); 4].map(|()| server.connect());
        let mut committed: BTreeMap<String, Vec<u8>> = BTreeMap::new();
        let assert_agrees = |backend: &StorageHandle, model: &BTreeMap<_, _>, name: &str, all| {
            let found = backend.catalog().open_table(name, TableLockMode::Read).unwrap();
            assert_eq!(found.as_ref().map(|table| &table.meta), model.get(name));
            if all {
                let tables = backend.catalog().tables().unwrap();
                assert!(
                    tables.len() == model.len() && tables.iter().all(|t| model[&t.name] == t.meta)
                );
            }
        };
        for _ in 0..300 {
            // The last backends come up seldom, and so miss messages.
            let index = random.u64(..4).min(random.u64(..4)) as usize;
            let (backend, mut model) = (&backends[index], committed.clone());
            for _ in 0..random.u64(..6) {
                let name = format!("t{}", random.u64(..12));
                assert_agrees(backend, &model, &name, random.u8(..4) == 0);
                let meta = vec![random.u8(..); random.usize(..20_000)];
                let catalog = backend.catalog();
                if !model.contains_key(&name) {
                    catalog.create_table(&name, meta.clone()).unwrap();
                } else if random.u8(..3) == 0 {
                    catalog.drop_table(&backend.open(&name)).unwrap();
                    model.remove(&name);
                    continue;
                } else {
                    catalog.set_table_meta(&backend.open(&name), meta.clone()).unwrap();
                }
                model.insert(name, meta);
            }
            if random.u8(..5) == 0 {
                backend.transaction().abort();
            } else {
                commit(backend);
                committed = model;
            }
        }
        backends.iter().for_each(|backend| assert_agrees(backend, &committed, "t0", true));
    }
}

#[test]
fn a_table_stays_visible_and_its_names_taken_while_others_redefine_it() {
    let server = Server::empty(ROOMY);
    let reader = server.connect();
    create(&reader, "t");
    commit(&reader);
    let redefine = || {
        let backend = server.connect();
        for round in 0..300 {
            let table = backend.catalog().open_table("t", TableLockMode::Exclusive).unwrap();
            backend.catalog().set_table_meta(&table.unwrap(), vec![0; 3000 + round]).unwrap();
            commit(&backend);
        }
    };
    thread::scope(|scope| {
        let writers = [(); 2].map(|()| scope.spawn(redefine));
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_eq!(reader.catalog().tables().unwrap().len(), 1);
            let error = reader.catalog().create_table("t_key", Vec::new()).unwrap_err();
            assert_eq!(error.code, SqlState::DUPLICATE_TABLE);
            reader.transaction().abort();
        }
    });
}

#[test]
fn a_definition_of_many_pages_is_found_by_each_of_its_names_after_a_crash() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, ROOMY).connect();
    let meta: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
    let mut table = backend.catalog().create_table("wide", meta).unwrap();
    let name = |number| format!("{number:0>63}");
    for number in 0..120 {
        table = backend.catalog().create_index(&table, index_on(&name(number), 0, false)).unwrap();
    }
    backend.transaction().commit(true).unwrap();

    let server = Server::start(&disk.after_power_loss(&mut Rng::with_seed(1)), ROOMY);
    for number in [0, 60, 119] {
        let by_name = server.connect().catalog().table_with_name(&name(number)).unwrap();
        let by_id = server.connect().catalog().table_with_id(table.indexes[number].id).unwrap();
        assert!(by_name.as_ref() == Some(&table) && by_id == by_name);
    }
    assert!(server.connect().catalog().tables().unwrap() == [table]);
}

#[test]
fn one_transaction_can_lock_tens_of_thousands_of_tables_and_then_gives_the_room_back() {
    let server = Server::empty(TINY);
    let rival = server.connect();
    let can_drop = |id| {
        let locks = rival.transaction().locks();
        let granted = locks.try_lock_table(txn::LockTag::table(id), TableLockMode::Exclusive);
        locks.release_after(0);
        granted.unwrap()
    };
    for backend in [(); 6].map(|()| server.connect()) {
        let locks = backend.transaction().locks();
        let lock = |id| locks.lock_table(txn::LockTag::table(id), TableLockMode::Read);
        let (count, error) = (0..).find_map(|id| Some((id, lock(id).err()?))).unwrap();
        assert_eq!((count, error.code), (62_464, SqlState::OUT_OF_MEMORY));
        assert!(!can_drop(0) && !can_drop(count - 1) && can_drop(count));
        locks.release_after(5000);
        assert!(!can_drop(4999) && can_drop(5000));
        backend.transaction().abort();
    }
}

#[test]
fn there_is_room_for_the_files_of_twenty_thousand_tables_with_a_key() {
    let server = Server::empty(TINY);
    let files = &server.storage.shared.files;
    let allocated = std::iter::from_fn(|| files.allocate().ok()).count();
    assert_eq!(allocated + files::SYSTEM_FILES.len(), 65_536);
    assert_eq!(files.allocate().unwrap_err().code, SqlState::PROGRAM_LIMIT_EXCEEDED);
}

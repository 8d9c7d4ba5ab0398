use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use super::*;

pub type Tables = BTreeMap<String, BTreeMap<u64, u64>>;

pub fn contents(backend: &StorageHandle) -> Tables {
    let snapshot = backend.transaction().snapshot();
    let rows = |table: &Rc<Table>| {
        (table.name.clone(), backend.pairs(table, &snapshot).into_iter().collect())
    };
    backend.catalog().tables().unwrap().iter().map(rows).collect()
}

pub fn run_statement(backend: &StorageHandle, model: &mut Tables, random: &mut Rng) {
    let name = format!("t{}", random.u64(..2));
    let fresh_rows = |random: &mut Rng| (0..random.u64(..600)).map(|key| (key, key)).collect();
    let Some(rows) = model.get_mut(&name) else {
        let table = backend.catalog().create_table(&name, Vec::new()).unwrap();
        let rows: BTreeMap<u64, u64> = fresh_rows(random);
        backend.load_pairs(&table, rows.clone());
        backend.catalog().create_index(&table, index_on(&format!("{name}_key"), 0, true)).unwrap();
        model.insert(name, rows);
        return;
    };
    let table = backend.open(&name);
    match random.u64(..150) {
        0 => {
            backend.catalog().drop_table(&table).unwrap();
            model.remove(&name);
        }
        1 => {
            *rows = fresh_rows(random);
            backend.load_pairs(&backend.catalog().truncate_table(&table).unwrap(), rows.clone());
        }
        2 | 3 => drop(match table.indexes.get(1) {
            Some(index) => backend.catalog().drop_index(&table, index.id).unwrap(),
            None => backend
                .catalog()
                .create_index(&table, index_on(&format!("{name}_value"), 1, false))
                .unwrap(),
        }),
        4..8 => backend.vacuum().run(&table).unwrap(),
        8..12 => backend.checkpoints().run_now().unwrap(),
        12..16 => drop(backend.resize_pool(TINY + random.u32(..100))),
        // Empties the end of the heap, for vacuum to cut off.
        16 | 17 => {
            for key in rows.split_off(&random.u64(..300)).into_keys() {
                assert!(backend.modify(&table, key, |_| None).unwrap());
            }
        }
        kind => {
            let (key, value) = (random.u64(..1200), random.u64(..1000));
            match rows.insert(key, value) {
                None => drop(backend.add(&table, (key, value)).unwrap()),
                Some(_) if kind % 3 == 0 => {
                    assert!(backend.modify(&table, key, |_| None).unwrap());
                    rows.remove(&key);
                }
                Some(_) => assert!(backend.modify(&table, key, |_| Some((key, value))).unwrap()),
            }
        }
    }
}

/// Works until the disk crashes. Returns the states that recovery may come back to.
fn work(server: &Server, disk: &SimulatedDisk, start: Tables, random: &mut Rng) -> Vec<Tables> {
    let backend = server.connect();
    let mut allowed = vec![start];
    while !disk.has_crashed() {
        let mut model = allowed[allowed.len() - 1].clone();
        // The model as it was at each savepoint.
        let (txn, mut saved) = (backend.transaction(), Vec::new());
        for _ in 0..=random.u64(..25) {
            let depth = random.usize(..saved.len().max(1));
            match random.u64(..12) {
                0 | 1 => {
                    txn.make_savepoint();
                    saved.push(model.clone());
                }
                2 if !saved.is_empty() => {
                    txn.release_savepoint(depth);
                    saved.truncate(depth);
                }
                3 if !saved.is_empty() => {
                    txn.roll_back_to_savepoint(depth).unwrap();
                    saved.truncate(depth + 1);
                    model = saved[depth].clone();
                    assert!(contents(&backend) == model, "a rollback to a savepoint went wrong");
                }
                _ => {}
            }
            run_statement(&backend, &mut model, random);
        }
        if random.u8(..6) == 0 {
            backend.transaction().abort();
            continue;
        }
        let synchronous = random.u8(..4) != 0 && backend.transaction().xid() != xid::Xid::NONE;
        backend.transaction().commit(synchronous).unwrap();
        if synchronous && !disk.has_crashed() {
            allowed.clear();
        }
        allowed.push(model);
    }
    allowed
}

pub fn crash(disk: &SimulatedDisk, random: &mut Rng) -> SimulatedDisk {
    if random.u8(..4) == 0 { disk.after_kill() } else { disk.after_power_loss(random) }
}

#[test]
fn every_acknowledged_commit_survives_and_no_transaction_is_partial() {
    for seed in seeds(4) {
        let (mut disk, mut random) = (SimulatedDisk::initialised(), Rng::with_seed(seed));
        let (mut allowed, archiving) = (vec![Tables::new()], seed % 2 == 1);
        for _ in 0..10 {
            // Some crashes hit recovery itself.
            while random.u8(..3) == 0 {
                disk.crash_after(random.u64(..20));
                Server::on(&disk, TINY, archiving).recovered().unwrap();
                disk = crash(&disk, &mut random);
            }
            let frames = TINY + random.u32(..2) * 100;
            let server = Server::on(&disk, frames, archiving).recovered().unwrap();
            let backend = server.connect();
            let found = contents(&backend);
            assert!(allowed.contains(&found), "recovery ended in a state that never was");
            let files =
                backend.catalog().tables().unwrap().iter().flat_map(|table| table.files()).count();
            assert_eq!(disk.file_count("base"), files + files::SYSTEM_FILES.len());
            let copy = disk.after_kill();
            Server::start(&copy, ROOMY).verify(&copy);

            disk.crash_after(random.u64(..200));
            allowed = work(&server, &disk, found, &mut random);
            disk = crash(&disk, &mut random);
        }
    }
}

#[test]
fn a_transaction_that_spans_a_checkpoint_is_undone_and_its_space_comes_back() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, TINY).connect();
    let table = backend.create_pairs("t", [(0, 0)]);
    backend.load_pairs(&table, (1..3000).map(|key| (key, 0)));
    backend.checkpoints().run_now().unwrap();

    let backend = Server::start(&disk.after_power_loss(&mut Rng::with_seed(0)), TINY).connect();
    assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()), [(0, 0)]);
    let size = backend.buffers().file_size(table.file());
    backend.background_task(Duty::Vacuum).step().unwrap();
    backend.load_pairs(&table, (1..2900).map(|key| (key, 0)));
    assert!(backend.buffers().file_size(table.file()) <= size);
}

#[test]
fn a_sequence_never_repeats_a_committed_value() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, TINY).connect();
    let table = backend.create_pairs("t", []);
    assert_eq!(
        [2, 2, 5].map(|column| backend.sequences(&table).next_value(column).unwrap()),
        [1, 2, 1]
    );
    backend.transaction().commit(true).unwrap();
    let backend = Server::start(&disk.after_power_loss(&mut Rng::with_seed(0)), TINY).connect();
    assert_eq!(backend.sequences(&table).next_value(2), Ok(3));
}

/// The test runs itself again, to have a process to lose.
#[test]
fn a_failed_fsync_ends_the_process_before_the_commit_returns() {
    const DOOMED: &str = "ELASTICBUF_DOOMED";
    if std::env::var_os(DOOMED).is_some() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let disk = SimulatedDisk::initialised();
        let backend = Server::start(&disk, TINY).connect();
        let table = backend.create_pairs("t", []);
        backend.add(&table, (1, 1)).unwrap();
        disk.fail_syncs();
        return drop(backend.transaction().commit(true));
    }
    let dir = tempfile::tempdir().unwrap();
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["a_failed_fsync_ends_the_process"])
        .env(DOOMED, "1")
        .current_dir(&dir)
        .output()
        .unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("could not fsync file \"/data/pg_wal/0000000000000001\""), "{log}");
}

#[test]
fn an_id_whose_only_record_is_its_abort_is_not_given_out_again() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, checkpointer) = (server.connect(), server.connect());
    let xid = backend.transaction().begin_write().unwrap().xid;
    checkpointer.transaction().commit_log().write_abort(xid::XidRange::of(xid).ids()).unwrap();
    checkpointer.wal().flush(checkpointer.wal().inserted());
    assert!(
        Server::start(&disk.after_kill(), ROOMY).connect().transaction().begin_write().unwrap().xid
            > xid
    );
}

#[test]
fn turning_fsync_on_makes_earlier_writes_durable() {
    for (seed, restart) in seeds(3).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut disk = SimulatedDisk::initialised();
        let server = Server::start(&disk, ROOMY);
        server.storage.tune(Tunables { fsync: false, ..Tunables::default() });
        let backend = server.connect();
        backend.create_pairs("t", (0..500).map(|key| (key, key)));
        backend.checkpoints().run_now().unwrap();
        if restart {
            disk = disk.after_kill();
            Server::start(&disk, ROOMY);
        } else {
            server.storage.tune(Tunables::default());
            backend.background_task(Duty::Checkpointer).step().unwrap();
        }
        let disk = disk.after_power_loss(&mut Rng::with_seed(seed));
        assert_eq!(Server::start(&disk, ROOMY).verify(&disk), 500);
    }
}

#[test]
fn a_side_file_whose_map_is_written_first_has_no_hole_after_a_crash() {
    let disk = SimulatedDisk::initialised();
    let backend = Server::start(&disk, ROOMY).connect();
    let table = backend.create_pairs("t", [(0, 0), (1, 1)]);
    backend.checkpoints().run_now().unwrap();
    assert!(backend.modify(&table, 0, |_| None).unwrap());
    backend.transaction().commit(true).unwrap();
    let disk = disk.after_power_loss(&mut Rng::with_seed(0));
    assert_eq!(Server::start(&disk, ROOMY).verify(&disk), 1);
}

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use super::*;

pub type Tables = BTreeMap<String, BTreeMap<u64, u64>>;

pub fn contents(session: &Session) -> Tables {
    let snapshot = session.snapshot();
    let rows = |table: &Rc<Table>| {
        (table.name.clone(), session.pairs(table, &snapshot).into_iter().collect())
    };
    session.tables().unwrap().iter().map(rows).collect()
}

pub fn run_statement(session: &Session, model: &mut Tables, random: &mut Random) {
    let name = format!("t{}", random.below(2));
    let fresh_rows = |random: &mut Random| (0..random.below(600)).map(|key| (key, key)).collect();
    let Some(rows) = model.get_mut(&name) else {
        let table = session.create_table(&name, Vec::new()).unwrap();
        let rows: BTreeMap<u64, u64> = fresh_rows(random);
        session.load_pairs(&table, rows.clone());
        session.create_index(&table, index_on(&format!("{name}_key"), 0, true)).unwrap();
        model.insert(name, rows);
        return;
    };
    let table = session.table(&name);
    match random.below(150) {
        0 => {
            session.drop_table(&table).unwrap();
            model.remove(&name);
        }
        1 => {
            *rows = fresh_rows(random);
            session.load_pairs(&session.truncate_table(&table, false).unwrap(), rows.clone());
        }
        2 | 3 => drop(match table.indexes.get(1) {
            Some(index) => session.drop_index(&table, index.id).unwrap(),
            None => {
                session.create_index(&table, index_on(&format!("{name}_value"), 1, false)).unwrap()
            }
        }),
        4..8 => session.vacuum(&table).unwrap(),
        8..12 => session.request_checkpoint().unwrap(),
        12..16 => drop(session.resize_pool(TINY + random.below(100) as u32)),
        kind => {
            let (key, value) = (random.below(1200), random.below(1000));
            match rows.insert(key, value) {
                None => drop(session.add(&table, (key, value)).unwrap()),
                Some(_) if kind % 3 == 0 => {
                    assert!(session.modify(&table, key, |_| None).unwrap());
                    rows.remove(&key);
                }
                Some(_) => assert!(session.modify(&table, key, |_| Some((key, value))).unwrap()),
            }
        }
    }
}

/// Works until the disk crashes. Returns the states that recovery may come back to.
fn work(server: &Server, disk: &SimulatedDisk, start: Tables, random: &mut Random) -> Vec<Tables> {
    let session = server.connect();
    let mut allowed = vec![start];
    while !disk.has_crashed() {
        let mut model = allowed[allowed.len() - 1].clone();
        for _ in 0..=random.below(25) {
            run_statement(&session, &mut model, random);
        }
        if random.one_in(6) {
            session.abort();
            continue;
        }
        let synchronous = !random.one_in(4) && session.txn.xid() != txn::Xid::NONE;
        session.commit(synchronous).unwrap();
        if synchronous && !disk.has_crashed() {
            allowed.clear();
        }
        allowed.push(model);
    }
    allowed
}

pub fn crash(disk: &SimulatedDisk, random: &mut Random) -> SimulatedDisk {
    if random.one_in(4) { disk.after_kill() } else { disk.after_power_loss(random) }
}

#[test]
fn every_acknowledged_commit_survives_and_no_transaction_is_partial() {
    for seed in seeds(4) {
        let (mut disk, mut random) = (SimulatedDisk::initialised(), Random(seed));
        let (mut allowed, archiving) = (vec![Tables::new()], seed % 2 == 1);
        for _ in 0..10 {
            // Some crashes hit recovery itself.
            while random.one_in(3) {
                disk.crash_after(random.below(20));
                Server::on(&disk, TINY, archiving).recovered().unwrap();
                disk = crash(&disk, &mut random);
            }
            let frames = TINY + random.below(2) as u32 * 100;
            let server = Server::on(&disk, frames, archiving).recovered().unwrap();
            let session = server.connect();
            let found = contents(&session);
            assert!(allowed.contains(&found), "recovery ended in a state that never was");
            let files = session.tables().unwrap().iter().flat_map(|table| table.files()).count();
            assert_eq!(disk.file_count("base"), files + files::SYSTEM_FILES.len());
            let copy = disk.after_kill();
            Server::start(&copy, ROOMY).verify(&copy);

            disk.crash_after(random.below(200));
            allowed = work(&server, &disk, found, &mut random);
            disk = crash(&disk, &mut random);
        }
    }
}

#[test]
fn a_transaction_that_spans_a_checkpoint_is_undone_and_its_space_comes_back() {
    let disk = SimulatedDisk::initialised();
    let session = Server::start(&disk, TINY).connect();
    let table = session.create_pairs("t", [(0, 0)]);
    session.load_pairs(&table, (1..3000).map(|key| (key, 0)));
    session.request_checkpoint().unwrap();

    let session = Server::start(&disk.after_power_loss(&mut Random(0)), TINY).connect();
    assert_eq!(session.pairs(&table, &session.snapshot()), [(0, 0)]);
    let size = session.file_size(table.file());
    session.background_step(Duty::Vacuum).unwrap();
    session.load_pairs(&table, (1..2900).map(|key| (key, 0)));
    assert_eq!(session.file_size(table.file()), size);
}

#[test]
fn a_sequence_never_repeats_a_committed_value() {
    let disk = SimulatedDisk::initialised();
    let session = Server::start(&disk, TINY).connect();
    let table = session.create_pairs("t", []);
    assert_eq!([2, 2, 5].map(|column| session.next_value(&table, column).unwrap()), [1, 2, 1]);
    session.commit(true).unwrap();
    let session = Server::start(&disk.after_power_loss(&mut Random(0)), TINY).connect();
    assert_eq!(session.next_value(&table, 2), Ok(3));
}

/// The test runs itself again, to have a process to lose.
#[test]
fn a_failed_fsync_ends_the_process_before_the_commit_returns() {
    const DOOMED: &str = "ELASTICBUF_DOOMED";
    if std::env::var_os(DOOMED).is_some() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let disk = SimulatedDisk::initialised();
        let session = Server::start(&disk, TINY).connect();
        let table = session.create_pairs("t", []);
        session.add(&table, (1, 1)).unwrap();
        disk.fail_syncs();
        return drop(session.commit(true));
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
    let (session, checkpointer) = (server.connect(), server.connect());
    let xid = session.author().unwrap().xid;
    checkpointer.record_abort(xid).unwrap();
    checkpointer.store().flush_wal(checkpointer.engine.wal.inserted());
    assert!(Server::start(&disk.after_kill(), ROOMY).connect().author().unwrap().xid > xid);
}

#[test]
fn turning_fsync_on_makes_earlier_writes_durable() {
    for (seed, restart) in seeds(3).flat_map(|seed| [(seed, false), (seed, true)]) {
        let mut disk = SimulatedDisk::initialised();
        let server = Server::start(&disk, ROOMY);
        server.storage.tune(Tunables { fsync: false, ..Tunables::default() });
        let session = server.connect();
        session.create_pairs("t", (0..500).map(|key| (key, key)));
        session.shutdown_checkpoint().unwrap();
        if restart {
            disk = disk.after_kill();
            Server::start(&disk, ROOMY);
        } else {
            server.storage.tune(Tunables::default());
            session.background_step(Duty::Checkpointer).unwrap();
        }
        let disk = disk.after_power_loss(&mut Random(seed));
        assert_eq!(Server::start(&disk, ROOMY).verify(&disk), 500);
    }
}

#[test]
fn a_side_file_whose_map_is_written_first_has_no_hole_after_a_crash() {
    let disk = SimulatedDisk::initialised();
    let session = Server::start(&disk, ROOMY).connect();
    let table = session.create_pairs("t", [(0, 0), (1, 1)]);
    session.request_checkpoint().unwrap();
    assert!(session.modify(&table, 0, |_| None).unwrap());
    session.commit(true).unwrap();
    let disk = disk.after_power_loss(&mut Random(0));
    assert_eq!(Server::start(&disk, ROOMY).verify(&disk), 1);
}

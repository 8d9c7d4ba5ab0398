use super::*;

fn size(session: &Session, table: &Table) -> u64 {
    table.files().map(|(file, _)| session.file_size(file)).sum()
}

/// Runs a duty until it would sleep with no timer.
fn settle(session: &Session, duty: Duty) {
    let latch = &session.engine.processes.slot(session.slot).latch;
    for _ in 0..100 {
        let Some(sleep) = session.background_step(duty).unwrap() else {
            latch.wait(Some(Duration::ZERO));
            return;
        };
        latch.wait(Some(sleep));
    }
    panic!("{duty:?} never goes idle");
}

fn was_woken(session: &Session) -> bool {
    session.engine.processes.slot(session.slot).latch.wait(Some(Duration::ZERO))
}

#[test]
fn a_page_holds_as_many_accounts_as_in_postgresql_and_has_room_to_update_one() {
    let server = Server::empty(ROOMY);
    let session = server.connect();
    let table = session.create_table("accounts", Vec::new()).unwrap();
    let (mut loader, filler) = (session.loader(&table), [b' '; 84]);
    for key in (0..610u32).map(u32::to_be_bytes) {
        session.load(&mut loader, [&key[..], &key, &key, &filler].map(Some)).unwrap();
    }
    session.finish_load(loader).unwrap();
    let table = session.create_index(&table, index_on("key", 0, true)).unwrap();
    session.commit(true).unwrap();
    assert_eq!(session.file_size(table.file()), 10 * 8192);
    let snapshot = session.snapshot();
    let rows = session.collect(session.scan(&table, &snapshot));
    for row in rows.iter().step_by(61) {
        session.update(&table, row.id(), row.fields()).unwrap();
    }
    assert_eq!(session.file_size(table.file()), 10 * 8192);
}

#[test]
fn steady_loads_do_not_grow_the_files() {
    type Load = fn(&Session, &Table, u64);
    let update: Load =
        |session, table, step| assert!(session.increase(table, step * 7 % 500, 1).unwrap());
    let queue: Load = |session, table, step| {
        session.add(table, (step + 500, step)).unwrap();
        assert!(session.modify(table, step, |_| None).unwrap());
    };
    let abort: Load = |session, table, step| {
        session.add(table, (step + 500, step)).unwrap();
        session.abort();
    };
    for (load, second_index) in [(update, false), (update, true), (queue, true), (abort, true)] {
        let disk = SimulatedDisk::initialised();
        let server = Server::start(&disk, ROOMY);
        let (session, vacuum) = (server.connect(), server.connect());
        let mut table = session.create_pairs("t", (0..500).map(|key| (key, key)));
        if second_index {
            table = session.create_index(&table, index_on("value", 1, false)).unwrap();
            session.commit(true).unwrap();
        }
        let mut sizes = Vec::new();
        for step in 0..9000 {
            load(&session, &table, step);
            session.commit(false).unwrap();
            if step % 300 == 0 {
                vacuum.schedule.skip_vacuum_nap();
                vacuum.background_step(Duty::Vacuum).unwrap();
                sizes.push(size(&session, &table) / 8192);
            }
        }
        assert!(sizes[29] <= sizes[14] + 2, "pages: {sizes:?}");
        assert_eq!(server.verify(&disk), 500);
    }
}

#[test]
fn vacuum_sleeps_while_a_snapshot_is_in_its_way_and_is_woken_when_that_ends() {
    let server = Server::empty(ROOMY);
    let (session, reader, vacuum) = (server.connect(), server.connect(), server.connect());
    let table = session.create_pairs("t", (0..1000).map(|key| (key, 0)));
    settle(&vacuum, Duty::Vacuum);
    let snapshot = reader.snapshot();
    (0..1000).for_each(|key| assert!(session.modify(&table, key, |_| None).unwrap()));
    session.commit(true).unwrap();
    assert!(was_woken(&vacuum));
    settle(&vacuum, Duty::Vacuum);
    assert_eq!(reader.pairs(&table, &snapshot).len(), 1000);
    drop(snapshot);
    reader.commit(true).unwrap();
    assert!(was_woken(&vacuum));
    settle(&vacuum, Duty::Vacuum);

    let before = size(&session, &table);
    session.load_pairs(&table, (0..900).map(|key| (key, 0)));
    session.commit(true).unwrap();
    assert!(!was_woken(&vacuum));
    assert!(size(&session, &table) <= before + 8192);
}

#[test]
fn duties_are_woken_by_work_and_then_go_idle() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, TINY);
    let checkpoint_timeout = Duration::from_millis(20);
    server.storage.tune(Tunables { checkpoint_timeout, ..Tunables::default() });
    let session = server.connect();
    let table = session.create_pairs("t", []);
    let duties =
        [Duty::WalWriter, Duty::Writer, Duty::Checkpointer].map(|duty| (duty, server.connect()));
    duties.iter().for_each(|(duty, session)| settle(session, *duty));

    session.pairs(&table, &session.snapshot());
    session.commit(true).unwrap();
    assert!(duties.iter().all(|(_, session)| !was_woken(session)));

    session.load_pairs(&table, (0..3000).map(|key| (key, 0)));
    session.commit(false).unwrap();
    assert!(duties.iter().all(|(_, session)| was_woken(session)));
    settle(&duties[0].1, Duty::WalWriter);
    let restarted = Server::start(&disk.after_power_loss(&mut Random(0)), ROOMY).connect();
    assert_eq!(restarted.pairs(&table, &restarted.snapshot()).len(), 3000);
    duties.iter().for_each(|(duty, session)| settle(session, *duty));
    assert_eq!(session.engine.wal.redo(), session.engine.wal.inserted());
}

#[test]
fn the_wal_stays_within_its_allowance_and_recycled_segments_replay() {
    let dir = tempfile::tempdir().unwrap();
    initialise(dir.path()).unwrap();
    let server = Server::start_in(dir.path(), false).unwrap();
    server.storage.tune(Tunables { max_wal_size: 48 << 20, ..Tunables::default() });
    let (session, background) = (server.connect(), server.connect());
    let table = session.create_pairs("t", []);
    let mut page = crate::pool::Page::default();
    let id = crate::pool::PageId { file: table.side_file, block: 9 };
    // 100MB of WAL, without the cost of rows.
    for round in 0..50 {
        page.0.fill(round);
        for _ in 0..256 {
            let patch = edit::Op::patch(page::HEADER_SIZE, &page.0[page::HEADER_SIZE..]);
            session.edit(&mut session.pool.write(id).unwrap(), &[patch]);
        }
        session.add(&table, (round.into(), 0)).unwrap();
        session.commit(true).unwrap();
        background
            .engine
            .checkpoints
            .hurry(|| background.background_step(Duty::Checkpointer).unwrap());
        background.background_step(Duty::WalWriter).unwrap();
        assert!(std::fs::read_dir(dir.path().join("pg_wal")).unwrap().count() <= 4);
    }
    assert!(session.engine.wal.redo() < session.engine.wal.flushed());
    let restarted = Server::start_in(dir.path(), false).unwrap().connect();
    assert_eq!(restarted.pairs(&table, &restarted.snapshot()).len(), 50);
    assert_eq!(restarted.pool.read(id).unwrap().0[8191], 49);
}

#[test]
fn wide_rows_hide_no_room_from_narrow_ones() {
    let server = Server::empty(ROOMY);
    let session = server.connect();
    let table = session.create_pairs("t", (0..1600).map(|key| (key, 0)));
    (0..1600).step_by(2).for_each(|key| assert!(session.modify(&table, key, |_| None).unwrap()));
    session.commit(true).unwrap();
    session.vacuum(&table).unwrap();
    let before = session.file_size(table.file());
    // Each of the ten wide rows may cost the narrow ones a quarter of a page.
    for key in 2000..2550u64 {
        if key % 55 == 1 {
            session.insert(&table, [&key.to_be_bytes()[..], &[0; 8000]].map(Some)).unwrap();
        } else {
            session.add(&table, (key, 0)).unwrap();
        }
    }
    assert_eq!(session.file_size(table.file()), before + 10 * 8192);
}

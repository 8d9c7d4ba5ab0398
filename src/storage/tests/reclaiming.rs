use super::*;

fn size(backend: &StorageHandle, table: &Table) -> u64 {
    table.files().map(|(file, _)| backend.buffers().file_size(file)).sum()
}

/// Runs a duty until it would sleep with no timer.
fn settle(backend: &StorageHandle, duty: Duty) {
    let latch = backend.shared.wakeups.latch_of(backend.slot);
    let mut task = backend.background_task(duty);
    for _ in 0..100 {
        let Some(sleep) = task.step().unwrap() else {
            latch.wait(Some(Duration::ZERO));
            return;
        };
        latch.wait(Some(sleep));
    }
    panic!("{duty:?} never goes idle");
}

fn was_woken(backend: &StorageHandle) -> bool {
    backend.shared.wakeups.latch_of(backend.slot).wait(Some(Duration::ZERO))
}

#[test]
fn a_page_holds_as_many_accounts_as_in_postgresql_and_has_room_to_update_one() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.catalog().create_table("accounts", Vec::new()).unwrap();
    let (mut loader, filler) = (backend.table(&table).loader(), [b' '; 84]);
    for key in (0..610u32).map(u32::to_be_bytes) {
        backend.table(&table).load(&mut loader, [&key[..], &key, &key, &filler].map(Some)).unwrap();
    }
    loader.finish(backend.transaction()).unwrap();
    let table = backend.catalog().create_index(&table, index_on("key", 0, true)).unwrap();
    backend.transaction().commit(true).unwrap();
    assert_eq!(backend.buffers().file_size(table.file()), 10 * 8192);
    let snapshot = backend.transaction().snapshot();
    let rows = backend.collect(backend.table(&table).scan(&snapshot));
    for row in rows.iter().step_by(61) {
        backend.table(&table).update(row.id(), row.fields()).unwrap();
    }
    assert_eq!(backend.buffers().file_size(table.file()), 10 * 8192);
}

#[test]
fn steady_loads_do_not_grow_the_files() {
    type SteadyLoad = fn(&StorageHandle, &Table, u64);
    let update: SteadyLoad =
        |backend, table, step| assert!(backend.increase(table, step * 7 % 500, 1).unwrap());
    let queue: SteadyLoad = |backend, table, step| {
        backend.add(table, (step + 500, step)).unwrap();
        assert!(backend.modify(table, step, |_| None).unwrap());
    };
    let abort: SteadyLoad = |backend, table, step| {
        backend.add(table, (step + 500, step)).unwrap();
        backend.transaction().abort();
    };
    for (load, second_index) in [(update, false), (update, true), (queue, true), (abort, true)] {
        let disk = SimulatedDisk::initialised();
        let server = Server::start(&disk, ROOMY);
        let (backend, vacuum) = (server.connect(), server.connect());
        let mut table = backend.create_pairs("t", (0..500).map(|key| (key, key)));
        if second_index {
            table = backend.catalog().create_index(&table, index_on("value", 1, false)).unwrap();
            backend.transaction().commit(true).unwrap();
        }
        let mut sizes = Vec::new();
        for step in 0..9000 {
            load(&backend, &table, step);
            backend.transaction().commit(false).unwrap();
            if step % 300 == 0 {
                vacuum.background_task(Duty::Vacuum).step().unwrap();
                sizes.push(size(&backend, &table) / 8192);
            }
        }
        assert!(sizes[29] <= sizes[14] + 2, "pages: {sizes:?}");
        assert_eq!(server.verify(&disk), 500);
    }
}

#[test]
fn vacuum_sleeps_while_a_snapshot_is_in_its_way_and_is_woken_when_that_ends() {
    let server = Server::empty(ROOMY);
    let (backend, reader, vacuum) = (server.connect(), server.connect(), server.connect());
    let table = backend.create_pairs("t", (0..1000).map(|key| (key, 0)));
    let before = size(&backend, &table);
    settle(&vacuum, Duty::Vacuum);
    let snapshot = reader.transaction().snapshot();
    (0..1000).for_each(|key| assert!(backend.modify(&table, key, |_| None).unwrap()));
    backend.transaction().commit(true).unwrap();
    assert!(was_woken(&vacuum));
    settle(&vacuum, Duty::Vacuum);
    assert_eq!(reader.pairs(&table, &snapshot).len(), 1000);
    drop(snapshot);
    reader.transaction().commit(true).unwrap();
    assert!(was_woken(&vacuum));
    settle(&vacuum, Duty::Vacuum);

    backend.load_pairs(&table, (0..900).map(|key| (key, 0)));
    backend.transaction().commit(true).unwrap();
    assert!(!was_woken(&vacuum));
    // The delete has added the side file's two pages.
    assert!(size(&backend, &table) <= before + 3 * 8192);
}

#[test]
fn duties_are_woken_by_work_and_then_go_idle() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, TINY);
    let checkpoint_timeout = Duration::from_millis(20);
    server.storage.tune(Tunables { checkpoint_timeout, ..Tunables::default() });
    let backend = server.connect();
    let table = backend.create_pairs("t", []);
    let duties =
        [Duty::WalWriter, Duty::Writer, Duty::Checkpointer].map(|duty| (duty, server.connect()));
    duties.iter().for_each(|(duty, backend)| settle(backend, *duty));

    backend.pairs(&table, &backend.transaction().snapshot());
    backend.transaction().commit(true).unwrap();
    assert!(duties.iter().all(|(_, backend)| !was_woken(backend)));

    backend.load_pairs(&table, (0..3000).map(|key| (key, 0)));
    backend.transaction().commit(false).unwrap();
    assert!(duties.iter().all(|(_, backend)| was_woken(backend)));
    settle(&duties[0].1, Duty::WalWriter);
    let restarted = Server::start(&disk.after_power_loss(&mut Rng::with_seed(0)), ROOMY).connect();
    assert_eq!(restarted.pairs(&table, &restarted.transaction().snapshot()).len(), 3000);
    duties.iter().for_each(|(duty, backend)| settle(backend, *duty));
    assert_eq!(backend.wal().redo(), backend.wal().inserted());
}

#[test]
fn the_wal_writer_makes_each_segment_well_before_a_writer_would() {
    let dir = tempfile::tempdir().unwrap();
    initialise(dir.path()).unwrap();
    let backend = Server::start_in(dir.path(), false).unwrap().connect();
    let segments = || std::fs::read_dir(dir.path().join("pg_wal")).unwrap().count();
    for _ in 0..8 {
        backend.background_task(Duty::WalWriter).step().unwrap();
        let (prepared, end) = (segments(), backend.wal().inserted().0 + (7 << 20));
        while backend.wal().insert(wal::RecordKind::Padding, xid::Xid::NONE, &[0; 32 << 10]).0 < end
        {
        }
        backend.buffers().ensure_wal_space().unwrap();
        assert_eq!(segments(), prepared);
    }
}

#[test]
fn the_wal_stays_within_its_allowance_and_recycled_segments_replay() {
    let dir = tempfile::tempdir().unwrap();
    initialise(dir.path()).unwrap();
    let server = Server::start_in(dir.path(), false).unwrap();
    server.storage.tune(Tunables { max_wal_size: 48 << 20, ..Tunables::default() });
    let (backend, background) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", []);
    let mut page = crate::pool::Page::default();
    let id = table.side_file.page(9);
    let mut checkpointer = background.background_task(Duty::Checkpointer);
    // 100MB of WAL, without the cost of rows.
    for round in 0..50 {
        page.0.fill(round);
        for _ in 0..256 {
            let patch = edit::PageOp::patch(page::HEADER_SIZE, &page.0[page::HEADER_SIZE..]);
            backend.buffers().edit(
                xid::Xid::NONE,
                &mut backend.pool().write(id).unwrap(),
                &[patch],
            );
        }
        backend.add(&table, (round.into(), 0)).unwrap();
        backend.transaction().commit(true).unwrap();
        background.shared.checkpoints.hurry(|| checkpointer.step().unwrap());
        background.background_task(Duty::WalWriter).step().unwrap();
        assert!(std::fs::read_dir(dir.path().join("pg_wal")).unwrap().count() <= 4);
    }
    assert!(backend.wal().redo() < backend.wal().flushed());
    let restarted = Server::start_in(dir.path(), false).unwrap().connect();
    assert_eq!(restarted.pairs(&table, &restarted.transaction().snapshot()).len(), 50);
    assert_eq!(restarted.pool().read(id).unwrap().0[8191], 49);
}

#[test]
fn wide_rows_hide_no_room_from_narrow_ones() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = backend.create_pairs("t", (0..1600).map(|key| (key, 0)));
    (0..1600).step_by(2).for_each(|key| assert!(backend.modify(&table, key, |_| None).unwrap()));
    backend.transaction().commit(true).unwrap();
    backend.vacuum().run(&table).unwrap();
    let before = backend.buffers().file_size(table.file());
    // Each of the ten wide rows may cost the narrow ones a quarter of a page.
    for key in 2000..2550u64 {
        if key % 55 == 1 {
            backend.table(&table).insert([&key.to_be_bytes()[..], &[0; 8000]].map(Some)).unwrap();
        } else {
            backend.add(&table, (key, 0)).unwrap();
        }
    }
    assert_eq!(backend.buffers().file_size(table.file()), before + 10 * 8192);
}

use std::sync::atomic::AtomicBool;
use std::thread;

use super::*;
use crate::error::SqlState;

const OPENING_BALANCE: u64 = 1_000_000;

/// Runs all four duties until `work` returns.
fn with_background(server: &Server, work: impl FnOnce()) {
    struct StopOnDrop<'a>(&'a AtomicBool, &'a Wakeups);
    impl Drop for StopOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
            (0..SLOTS as u32).for_each(|slot| self.1.latch_of(SlotId(slot)).set());
        }
    }
    let (stopped, wakeups) = (&AtomicBool::new(false), &server.storage.shared.wakeups);
    thread::scope(|scope| {
        let _stop = StopOnDrop(stopped, wakeups);
        for duty in [Duty::Checkpointer, Duty::Writer, Duty::WalWriter, Duty::Vacuum] {
            scope.spawn(move || {
                let backend = server.connect();
                let mut task = backend.background_task(duty);
                loop {
                    let sleep = task.step().unwrap();
                    if stopped.load(SeqCst) {
                        break;
                    }
                    wakeups.latch_of(backend.slot).wait(sleep);
                }
            });
        }
        work();
    });
}

/// Transfers in no particular order, so some deadlock. Each one that commits leaves a receipt.
fn transfer(server: &Server, client: u64, accounts: u64, count: u64) {
    let (backend, mut random) = (server.connect(), Rng::with_seed(client));
    let mut done = 0;
    while done < count {
        let (table, receipts) = (backend.open("accounts"), backend.open("receipts"));
        let amount = random.u64(..100) as i64;
        let result = [amount, -amount].into_iter().try_for_each(|by| {
            backend.increase(&table, random.u64(..accounts), by).map(|found| assert!(found))
        });
        match result.and_then(|()| backend.add(&receipts, (done * 100 + client, 0))) {
            Ok(_) if random.u8(..10) != 0 => {
                backend.transaction().commit(random.bool()).unwrap();
                done += 1;
            }
            result => {
                assert!(result.err().is_none_or(|error| error.code == SqlState::DEADLOCK_DETECTED));
                backend.transaction().abort();
            }
        }
    }
}

fn run_transfers(frames: u32, clients: u64, accounts: u64, count: u64) {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, frames);
    let checkpoint_timeout = Duration::from_millis(200);
    server.storage.tune(Tunables { checkpoint_timeout, ..Tunables::default() });
    let auditor = server.connect();
    let table = auditor.create_pairs("accounts", (0..accounts).map(|key| (key, OPENING_BALANCE)));
    auditor.create_pairs("receipts", []);
    with_background(&server, || {
        thread::scope(|scope| {
            let server = &server;
            let start = |client| scope.spawn(move || transfer(server, client, accounts, count));
            let clients: Vec<_> = (0..clients).map(start).collect();
            while !clients.iter().all(|client| client.is_finished()) {
                let balances = auditor.pairs(&table, &auditor.transaction().snapshot());
                assert_eq!(balances.len() as u64, accounts);
                assert_eq!(
                    balances.iter().map(|pair| pair.1).sum::<u64>(),
                    accounts * OPENING_BALANCE
                );
            }
        });
    });
    let disk = disk.after_kill();
    auditor.checkpoints().run_now().unwrap();
    auditor.pool().audit().unwrap();
    // Commits that did not wait for the disk may be lost, but only whole.
    let restarted = Server::start(&disk, ROOMY);
    let backend = restarted.connect();
    let total: u64 =
        backend.pairs(&table, &backend.transaction().snapshot()).iter().map(|pair| pair.1).sum();
    assert_eq!(total, accounts * OPENING_BALANCE);
    restarted.verify(&disk);
    assert_eq!(
        auditor.pairs(&auditor.open("receipts"), &auditor.transaction().snapshot()).len() as u64,
        clients * count
    );
}

#[test]
fn transfers_between_few_accounts_keep_the_total() {
    run_transfers(ROOMY, 8, 6, 300);
}

#[test]
fn sixty_four_clients_make_progress_on_sixteen_frames() {
    run_transfers(TINY, 64, 3000, 15);
}

#[test]
fn no_update_of_a_contended_row_is_lost() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", [(0, 0)]);
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                let backend = server.connect();
                for round in 0..30 {
                    assert!(backend.increase(table, 0, 1).unwrap());
                    thread::yield_now();
                    if round % 10 == 0 {
                        backend.transaction().abort()
                    } else {
                        backend.transaction().commit(false).unwrap()
                    }
                }
            });
        }
    });
    assert_eq!(backend.pairs(table, &backend.transaction().snapshot()), [(0, 20 * 27)]);
}

#[test]
fn waiters_for_a_deleted_row_all_go_on_while_their_transactions_stay_open() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", [(0, 0)]);
    backend.modify(table, 0, |_| None).unwrap();
    let all_back = std::sync::Barrier::new(3);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let backend = server.connect();
                assert_eq!(backend.increase(table, 0, 1), Ok(false));
                all_back.wait();
            });
        }
        server.await_waiters(3);
        backend.transaction().commit(true).unwrap();
    });
}

#[test]
fn a_locked_row_holds_writers_up_and_stays_as_it_was() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", [(0, 5)]);
    let snapshot = backend.transaction().snapshot();
    let id = backend.lookup(table, 0, 0, &snapshot)[0].id();
    assert!(matches!(backend.table(table).lock_row(id), Ok(ModifyResult::Done)));
    assert_eq!(backend.pairs(table, &backend.transaction().snapshot()), [(0, 5)]);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            server.connect().table(table).delete(id).map(|o| matches!(o, ModifyResult::Done))
        });
        server.await_waiters(1);
        backend.transaction().commit(true).unwrap();
        assert_eq!(writer.join().unwrap(), Ok(true));
    });
}

#[test]
fn a_second_insert_of_a_key_waits_to_see_what_becomes_of_the_first() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", []);
    for commits in [false, true] {
        backend.add(table, (1, 1)).unwrap();
        thread::scope(|scope| {
            let rival = scope.spawn(|| server.connect().add(table, (1, 2)).err().map(|e| e.code));
            server.await_waiters(1);
            if commits {
                backend.transaction().commit(true).unwrap()
            } else {
                backend.transaction().abort()
            }
            assert_eq!(rival.join().unwrap(), commits.then_some(SqlState::UNIQUE_VIOLATION));
        });
    }
}

#[test]
fn of_many_that_race_for_each_key_exactly_one_wins() {
    let server = Server::empty(ROOMY);
    let table = &*server.connect().create_pairs("t", []);
    let race = || {
        let backend = server.connect();
        let attempt = |&key: &u64| {
            let error = backend.add(table, (key, 0)).err();
            if error.is_some() {
                backend.transaction().abort()
            } else {
                backend.transaction().commit(false).unwrap()
            }
            error.inspect(|error| assert_eq!(error.code, SqlState::UNIQUE_VIOLATION)).is_none()
        };
        (0..1500).filter(attempt).count()
    };
    let wins =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(race)).map(|t| t.join().unwrap()));
    assert_eq!(wins.iter().sum::<usize>(), 1500);
}

#[test]
fn a_deadlock_between_a_row_and_a_table_lock_is_reported() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", [(0, 0)]);
    backend.create_pairs("u", []);
    backend.increase(table, 0, 1).unwrap();
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            let backend = server.connect();
            backend.open("u");
            backend.increase(table, 0, 1)
        });
        server.await_waiters(1);
        let error = backend.catalog().open_table("u", TableLockMode::Exclusive).unwrap_err();
        assert_eq!(error.code, SqlState::DEADLOCK_DETECTED);
        backend.transaction().abort();
        assert_eq!(other.join().unwrap(), Ok(true));
    });
}

#[test]
fn readers_queue_behind_a_drop_and_then_find_the_table_gone() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let table = &*backend.create_pairs("t", []);
    backend.catalog().open_table("t", TableLockMode::Read).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let backend = server.connect();
            backend.catalog().drop_table(table).unwrap();
            backend.transaction().commit(true).unwrap();
        });
        server.await_waiters(1);
        let reader = scope.spawn(|| {
            server.connect().catalog().open_table("t", TableLockMode::Read).unwrap().is_none()
        });
        server.await_waiters(2);
        // A holder goes ahead of the queue.
        backend.open("t");
        backend.transaction().commit(true).unwrap();
        assert!(reader.join().unwrap());
    });
}

#[test]
fn a_cycle_that_only_a_queue_closes_is_no_deadlock() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let rows = &*backend.create_pairs("rows", [(0, 0)]);
    backend.create_pairs("t", []);
    backend.increase(rows, 0, 1).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let backend = server.connect();
            backend.open("t");
            backend.increase(rows, 0, 1).unwrap();
        });
        server.await_waiters(1);
        scope.spawn(|| {
            drop(server.connect().catalog().open_table("t", TableLockMode::Exclusive).unwrap())
        });
        server.await_waiters(2);
        backend.open("t");
        backend.transaction().commit(true).unwrap();
    });
}

#[test]
fn a_cancelled_wait_lets_those_behind_it_through() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    backend.create_pairs("t", []);
    backend.open("t");
    let cancelled = Arc::new(AtomicBool::new(false));
    thread::scope(|scope| {
        let slot = SlotId(server.next_slot.load(SeqCst));
        let waiter = scope.spawn(|| {
            let cancelled = Arc::clone(&cancelled);
            let backend = server.connect_with(move || match cancelled.load(SeqCst) {
                true => Err(Error::new(SqlState::QUERY_CANCELED, "cancelled")),
                false => Ok(()),
            });
            backend.catalog().open_table("t", TableLockMode::Exclusive).unwrap_err().code
        });
        server.await_waiters(1);
        scope.spawn(|| drop(server.connect().open("t")));
        server.await_waiters(2);
        cancelled.store(true, SeqCst);
        server.storage.shared.wakeups.latch_of(slot).set();
        assert_eq!(waiter.join().unwrap(), SqlState::QUERY_CANCELED);
    });
}

#[test]
fn a_waiter_that_loses_its_row_to_a_newcomer_is_no_victim_of_that_ones_deadlock() {
    let server = Server::empty(ROOMY);
    let row = Some((files::FIRST_USER_FILE, RowId::default()));
    let begin = || {
        let backend = server.connect();
        let xid = backend.transaction().begin_write().unwrap().xid;
        (backend, xid)
    };
    let ((holder, held_by), (newcomer, taken_by)) = (begin(), begin());
    let (sender, second_xid) = std::sync::mpsc::channel();
    let first_is_awake = std::sync::Barrier::new(2);
    thread::scope(|scope| {
        let first = scope.spawn(|| {
            let (backend, _) = begin();
            backend.transaction().wait_for(held_by, row).unwrap();
            first_is_awake.wait();
            server.await_waiters(2);
            backend.transaction().wait_for(taken_by, row)
        });
        server.await_waiters(1);
        let second = scope.spawn(|| {
            let (backend, xid) = begin();
            sender.send(xid).unwrap();
            backend
                .transaction()
                .wait_for(held_by, row)
                .and_then(|()| backend.transaction().wait_for(taken_by, row))
        });
        server.await_waiters(2);
        holder.transaction().abort();
        first_is_awake.wait();
        newcomer.transaction().wait_for(second_xid.recv().unwrap(), None).unwrap();
        newcomer.transaction().abort();
        assert_eq!(first.join().unwrap(), Ok(()));
        assert_eq!(second.join().unwrap().unwrap_err().code, SqlState::DEADLOCK_DETECTED);
    });
}

//! Transactions keep their guarantees while the pool is resized without pause.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use elasticbuf_harness::{Load, Rng, Server, Sql, audit_bank, create_bank, rounds, seeded_rng};
use postgres::Client;
use postgres::error::SqlState;

/// Resizes to sizes of any number of pages, half of them tiny, and audits the pool after each.
fn resize_awkwardly(admin: &mut Client, random: &mut Rng, count: u64) {
    for _ in 0..count {
        let spread = [48, 1500][random.usize(..2)];
        let pages = 16 + random.u64(..spread);
        admin.run(&format!("SELECT pg_resize_shared_buffers('{pages}')"));
        let state =
            "SELECT current_nbuffers, pg_check_buffers() FROM pg_get_buffer_resize_status()";
        assert_eq!(admin.value(state), format!("{pages}|t"));
    }
}

#[test]
fn hundreds_of_resizes_to_awkward_sizes_fail_no_transaction() {
    let server = Server::start();
    let mut admin = server.connect();
    create_bank(&mut admin);
    let load = Load::start(&server, 3);
    let resizes = rounds(200, 10_000);
    resize_awkwardly(&mut admin, &mut seeded_rng(), resizes);
    load.advance();
    let commits = load.finish();
    assert_eq!(audit_bank(&mut admin), commits);
    println!("{resizes} resizes; all {commits} acknowledged commits are present");
}

#[test]
fn sixty_four_clients_make_progress_on_the_smallest_pool() {
    let server = Server::start_with(&["shared_buffers=128kB"]);
    let mut admin = server.connect();
    create_bank(&mut admin);
    let load = Load::start(&server, 64);
    for size in ["136kB", "128kB", "4MB", "128kB"] {
        load.advance();
        admin.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
        assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
    }
    load.advance();
    assert_eq!(load.finish(), audit_bank(&mut admin));
}

const ACCOUNTS: u64 = 8;

/// Moves money in both orders, so that some attempts deadlock. Returns what it committed to each account.
fn transfer_until(
    stop: &AtomicBool,
    mut client: Client,
    mut random: Rng,
) -> [i64; ACCOUNTS as usize] {
    let mut net = [0; ACCOUNTS as usize];
    while !stop.load(Relaxed) {
        let [from, to] = [(); 2].map(|()| random.u64(..ACCOUNTS) as usize);
        let amount = random.i64(0..100);
        let outcome = client.batch_execute(&format!(
            "UPDATE account SET balance = balance - {amount} WHERE id = {from};
             UPDATE account SET balance = balance + {amount} WHERE id = {to}"
        ));
        match outcome {
            Ok(()) => {
                net[from] -= amount;
                net[to] += amount;
            }
            Err(error) => assert_eq!(error.code(), Some(&SqlState::T_R_DEADLOCK_DETECTED)),
        }
    }
    net
}

/// Sets its flag also when a test fails, for a scope waits for its threads.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn transfers_keep_the_total_in_every_sum_and_no_update_is_lost() {
    let server = Server::start();
    let (mut admin, mut auditor) = (server.connect(), server.connect());
    // Wide rows, so that the table is larger than the small pools and a sum crosses many pages.
    admin.run("CREATE TABLE account (id int PRIMARY KEY, balance bigint, filler char(2000))");
    admin.run(
        "INSERT INTO account SELECT n, 0, '' FROM generate_series(0, 199) n ORDER BY n % 8, n",
    );
    let (stop, mut random) = (&AtomicBool::new(false), seeded_rng());
    let nets = thread::scope(|scope| {
        let stopper = StopOnDrop(stop);
        let movers = [(); 4].map(|()| {
            let (client, random) = (server.connect(), Rng::with_seed(random.u64(..1 << 30)));
            scope.spawn(|| transfer_until(stop, client, random))
        });
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                assert_eq!(auditor.value("SELECT sum(balance), count(*) FROM account"), "0|200");
            }
        });
        resize_awkwardly(&mut admin, &mut random, rounds(60, 1000));
        drop(stopper);
        movers.map(|mover| mover.join().unwrap())
    });
    assert!(nets.as_flattened().iter().any(|&net| net != 0));
    for id in 0..ACCOUNTS as usize {
        let balance = admin.number(&format!("SELECT balance FROM account WHERE id = {id}"));
        assert_eq!(balance, nets.iter().map(|net| net[id]).sum::<i64>());
    }
}

#[test]
fn a_deadlock_fails_one_side_with_40p01() {
    let server = Server::start();
    let mut clients = [server.connect(), server.connect()];
    clients[0].run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0), (1)");
    for (id, client) in clients.iter_mut().enumerate() {
        client.run(&format!("BEGIN; DELETE FROM t WHERE id = {id}"));
    }
    let sides = clients
        .map(|mut client| thread::spawn(move || client.batch_execute("DELETE FROM t; COMMIT")));
    let failures: Vec<_> =
        sides.into_iter().filter_map(|side| side.join().unwrap().err()).collect();
    let codes: Vec<_> = failures.iter().map(postgres::Error::code).collect();
    assert_eq!(codes, [Some(&SqlState::T_R_DEADLOCK_DETECTED)]);
    assert_eq!(server.connect().value("SELECT count(*) FROM t"), "0");
}

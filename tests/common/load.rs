//! A small TPC-B-like load, and the checks that go with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::{self, JoinHandle};
use std::{fmt::Write as _, io::Write as _};

use postgres::Client;

use super::{Server, Sql, wait_until};

/// About 3 MB.
const ACCOUNTS: u32 = 20_000;
const TELLERS: u32 = 10;
const BRANCHES: u32 = 2;

/// Makes tables with pgbench's names and columns.
pub fn create_bank(client: &mut Client) {
    let tables =
        [("accounts", 'a', ACCOUNTS), ("tellers", 't', TELLERS), ("branches", 'b', BRANCHES)];
    for (name, x, rows) in tables {
        client.run(&format!(
            "CREATE TABLE pgbench_{name} ({x}id int PRIMARY KEY, {x}balance int, filler char(100))"
        ));
        let mut data = String::new();
        (0..rows).for_each(|id| writeln!(data, "{id}\t0\t").unwrap());
        let mut copy = client.copy_in(&format!("COPY pgbench_{name} FROM STDIN")).unwrap();
        copy.write_all(data.as_bytes()).unwrap();
        assert_eq!(copy.finish().unwrap(), u64::from(rows));
    }
    client.run("CREATE TABLE pgbench_history (aid int, delta int)");
}

/// Checks that the four sums agree, and returns how many transactions there have been.
#[track_caller]
pub fn audit_bank(client: &mut Client) -> i64 {
    let sums = [
        ("abalance", "accounts"),
        ("tbalance", "tellers"),
        ("bbalance", "branches"),
        ("delta", "history"),
    ]
    .map(|(column, table)| {
        client.number(&format!("SELECT coalesce(sum({column}), 0) FROM pgbench_{table}"))
    });
    assert_eq!(sums, [sums[0]; 4]);
    assert_eq!(client.value("SELECT pg_check_buffers()"), "t");
    client.number("SELECT count(*) FROM pgbench_history")
}

/// Sessions that each run transactions until they are stopped or meet an error.
pub struct Load {
    stop: Arc<AtomicBool>,
    committed: Arc<AtomicI64>,
    sessions: Vec<JoinHandle<Result<(), postgres::Error>>>,
}

impl Load {
    pub fn start(server: &Server, sessions: u32) -> Self {
        let (stop, committed) = (Arc::<AtomicBool>::default(), Arc::<AtomicI64>::default());
        let spawn = |seed: u32| {
            let (mut client, stop, committed) = (server.connect(), stop.clone(), committed.clone());
            thread::spawn(move || {
                let mut random = seed;
                while !stop.load(Relaxed) {
                    random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                    transfer(&mut client, random >> 8)?;
                    committed.fetch_add(1, Relaxed);
                }
                Ok(())
            })
        };
        let sessions = (0..sessions).map(spawn).collect();
        Self { stop, committed, sessions }
    }

    /// Waits until some more transactions have committed.
    #[track_caller]
    pub fn advance(&self) {
        let goal = self.committed.load(Relaxed) + 50;
        wait_until("the load to advance", || {
            assert!(!self.sessions.iter().any(JoinHandle::is_finished), "a session has failed");
            self.committed.load(Relaxed) >= goal
        });
    }

    /// The number of commits that the server acknowledged, and the errors.
    pub fn stop(self) -> (i64, Vec<postgres::Error>) {
        self.stop.store(true, Relaxed);
        let errors = self.sessions.into_iter().filter_map(|session| session.join().unwrap().err());
        let errors = errors.collect();
        (self.committed.load(Relaxed), errors)
    }

    /// The number of commits of a load that must not have noticed anything.
    #[track_caller]
    pub fn finish(self) -> i64 {
        let (committed, errors) = self.stop();
        assert!(errors.is_empty(), "{errors:?}");
        committed
    }
}

fn transfer(client: &mut Client, random: u32) -> Result<(), postgres::Error> {
    let [account, teller, branch] = [ACCOUNTS, TELLERS, BRANCHES].map(|n| (random % n) as i32);
    let delta = (random % 199) as i32 - 90;
    let mut transaction = client.transaction()?;
    let update = "UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = $2";
    assert_eq!(transaction.execute(update, &[&delta, &account])?, 1);
    transaction.batch_execute(&format!(
        "UPDATE pgbench_tellers SET tbalance = tbalance + {delta} WHERE tid = {teller};
         UPDATE pgbench_branches SET bbalance = bbalance + {delta} WHERE bid = {branch};
         INSERT INTO pgbench_history (aid, delta) VALUES ({account}, {delta})"
    ))?;
    transaction.commit()
}

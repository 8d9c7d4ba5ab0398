//! A small TPC-B-like load, and the checks that go with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::thread::{self, JoinHandle};
use std::{fmt::Write as _, io::Write as _};

use postgres::Client;

use crate::{Instance, Rng, Sql, wait_until};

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
    client.run("CREATE TABLE pgbench_history (aid int, delta int, session int, serial int)");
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
    backends: Vec<u32>,
    sessions: Vec<JoinHandle<Receipts>>,
}

/// What one session was told.
struct Receipts {
    session: u32,
    commits: i64,
    error: Option<postgres::Error>,
}

/// What the sessions of a load were told.
pub struct Ledger(Vec<Receipts>);

impl Ledger {
    /// Checks that each acknowledged commit is there, whole, and returns their number. A session
    /// that was cut off may have made one more.
    #[track_caller]
    pub fn verify(&self, client: &mut Client) -> i64 {
        audit_bank(client);
        for Receipts { session, commits, error } in &self.0 {
            let rows = format!("SELECT count(*) FROM pgbench_history WHERE session = {session}");
            assert_eq!(client.number(&format!("{rows} AND serial < {commits}")), *commits);
            assert!(client.number(&rows) <= commits + i64::from(error.is_some()));
        }
        self.0.iter().map(|receipts| receipts.commits).sum()
    }
}

impl Load {
    pub fn start(instance: &Instance, sessions: u32) -> Self {
        static SESSIONS: AtomicU32 = AtomicU32::new(0);
        let (stop, committed) = (Arc::<AtomicBool>::default(), Arc::<AtomicI64>::default());
        let mut backends = Vec::new();
        let spawn = |_| {
            let (mut client, stop, committed) =
                (instance.connect(), stop.clone(), committed.clone());
            backends.push(client.number("SELECT pg_backend_pid()") as u32);
            let session = SESSIONS.fetch_add(1, Relaxed);
            thread::spawn(move || {
                let (mut random, mut commits) = (Rng::with_seed(session.into()), 0);
                while !stop.load(Relaxed) {
                    if let Err(error) = transfer(&mut client, &mut random, session, commits) {
                        return Receipts { session, commits, error: Some(error) };
                    }
                    commits += 1;
                    committed.fetch_add(1, Relaxed);
                }
                Receipts { session, commits, error: None }
            })
        };
        let sessions = (0..sessions).map(spawn).collect();
        Self { stop, committed, backends, sessions }
    }

    /// The pid of one of its backends.
    pub fn backend(&self) -> u32 {
        self.backends[0]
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

    pub fn stop(self) -> Ledger {
        self.stop.store(true, Relaxed);
        Ledger(self.sessions.into_iter().map(|session| session.join().unwrap()).collect())
    }

    /// The number of commits of a load that must not have noticed anything.
    #[track_caller]
    pub fn finish(self) -> i64 {
        let Ledger(sessions) = self.stop();
        let errors: Vec<_> = sessions.iter().flat_map(|receipts| &receipts.error).collect();
        assert!(errors.is_empty(), "{errors:?}");
        sessions.iter().map(|receipts| receipts.commits).sum()
    }
}

fn transfer(
    client: &mut Client,
    random: &mut Rng,
    session: u32,
    serial: i64,
) -> Result<(), postgres::Error> {
    let [account, teller, branch] = [ACCOUNTS, TELLERS, BRANCHES].map(|n| random.u32(..n) as i32);
    let delta = 1 + random.i32(0..100);
    let mut transaction = client.transaction()?;
    let update = "UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = $2";
    assert_eq!(transaction.execute(update, &[&delta, &account])?, 1);
    transaction.batch_execute(&format!(
        "UPDATE pgbench_tellers SET tbalance = tbalance + {delta} WHERE tid = {teller};
         UPDATE pgbench_branches SET bbalance = bbalance + {delta} WHERE bid = {branch};
         INSERT INTO pgbench_history VALUES ({account}, {delta}, {session}, {serial})"
    ))?;
    transaction.commit()
}

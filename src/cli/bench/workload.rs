//! The transactions of each workload.

use std::ffi::CStr;

use clap::ValueEnum;

use super::load::Transactor;
use super::random::Draws;
use super::tables::{ACCOUNTS_PER_BRANCH, TELLERS_PER_BRANCH};
use crate::cli::connect::Client;
use crate::error::{Error, Result, SqlState};

/// Of the transactions of the skewed workload, one in this many is a transfer.
const SKEWED_TRANSFER_EVERY: u32 = 50;

const STATEMENTS: [(&CStr, &str); 5] = [
    (c"read_account", "SELECT abalance FROM pgbench_accounts WHERE aid = $1"),
    (c"update_account", "UPDATE pgbench_accounts SET abalance = abalance + $1 WHERE aid = $2"),
    (c"update_teller", "UPDATE pgbench_tellers SET tbalance = tbalance + $1 WHERE tid = $2"),
    (c"update_branch", "UPDATE pgbench_branches SET bbalance = bbalance + $1 WHERE bid = $2"),
    (
        c"record",
        "INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) \
         VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP)",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    /// Read one account, chosen uniformly
    SelectOnly,
    /// Move money through an account, a teller and a branch, and record it
    TpcbLike,
    /// 98% reads and 2% transfers, with half of them on the first eighth of the accounts
    Skewed,
}

/// One session, with the workload's statements prepared.
pub struct BenchClient {
    client: Client,
    workload: Workload,
    scale: u32,
    random: Draws,
}

impl BenchClient {
    pub fn new(mut client: Client, workload: Workload, scale: u32) -> Result<Self> {
        STATEMENTS.iter().try_for_each(|(name, sql)| client.prepare(name, sql))?;
        Ok(Self { client, workload, scale, random: Draws::seeded() })
    }

    fn read_account(&mut self, account: i32) -> Result<()> {
        match self.client.execute_prepared(c"read_account", [account])?.rows() {
            1 => Ok(()),
            rows => {
                let message = format!("pgbench_accounts has {rows} rows for account {account}");
                Err(Error::new(SqlState::CARDINALITY_VIOLATION, message))
            }
        }
    }
}

impl Transactor for BenchClient {
    fn transact(&mut self) -> Result<Option<i32>> {
        let accounts = self.scale * ACCOUNTS_PER_BRANCH;
        let (account, transfer) = match self.workload {
            Workload::SelectOnly => (self.random.uniform(accounts), false),
            Workload::TpcbLike => (self.random.uniform(accounts), true),
            Workload::Skewed => {
                (self.random.skewed(accounts), self.random.uniform(SKEWED_TRANSFER_EVERY) == 1)
            }
        };
        if !transfer {
            self.read_account(account)?;
            return Ok(None);
        }
        let teller = self.random.uniform(self.scale * TELLERS_PER_BRANCH);
        let branch = self.random.uniform(self.scale);
        let amount = self.random.uniform(10_001) - 5_001;

        self.client.execute("BEGIN")?;
        self.client.execute_prepared(c"update_account", [amount, account])?;
        self.read_account(account)?;
        self.client.execute_prepared(c"update_teller", [amount, teller])?;
        self.client.execute_prepared(c"update_branch", [amount, branch])?;
        self.client.execute_prepared(c"record", [teller, branch, account, amount])?;
        self.client.execute("COMMIT")?;
        Ok(Some(amount))
    }

    fn recover(&mut self) -> bool {
        self.client.execute("ROLLBACK").is_ok()
    }
}

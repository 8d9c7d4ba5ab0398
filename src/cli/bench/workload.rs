//! The transactions of each workload.

use clap::ValueEnum;
use postgres::{Client, Statement};

use super::load::Transactor;
use super::random::SplitMix64;
use super::tables::{ACCOUNTS_PER_BRANCH, TELLERS_PER_BRANCH};
use crate::error::Result;

/// Of the transactions of the skewed workload, one in this many is a transfer.
const SKEWED_TRANSFER_EVERY: u32 = 50;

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
    random: SplitMix64,
    read_account: Statement,
    /// Of the account, the teller and the branch.
    updates: [Statement; 3],
    record: Statement,
}

impl BenchClient {
    pub fn new(mut client: Client, workload: Workload, scale: u32) -> Result<Self> {
        let mut update = |table: &str, initial: char| {
            client.prepare(&format!(
                "UPDATE pgbench_{table} SET {initial}balance = {initial}balance + $1 WHERE {initial}id = $2"
            ))
        };
        let updates = [update("accounts", 'a')?, update("tellers", 't')?, update("branches", 'b')?];
        let read_account =
            client.prepare("SELECT abalance FROM pgbench_accounts WHERE aid = $1")?;
        let record = client.prepare(
            "INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) \
             VALUES ($1, $2, $3, $4, CURRENT_TIMESTAMP)",
        )?;
        let random = SplitMix64::seeded()?;
        Ok(Self { client, workload, scale, random, read_account, updates, record })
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
            self.client.query_one(&self.read_account, &[&account])?;
            return Ok(None);
        }
        let teller = self.random.uniform(self.scale * TELLERS_PER_BRANCH);
        let branch = self.random.uniform(self.scale);
        let amount = self.random.uniform(10_001) - 5_001;
        let [update_account, update_teller, update_branch] = &self.updates;

        // Dropped on an error, it rolls back.
        let mut transaction = self.client.transaction()?;
        transaction.execute(update_account, &[&amount, &account])?;
        transaction.query_one(&self.read_account, &[&account])?;
        transaction.execute(update_teller, &[&amount, &teller])?;
        transaction.execute(update_branch, &[&amount, &branch])?;
        transaction.execute(&self.record, &[&teller, &branch, &account, &amount])?;
        transaction.commit()?;
        Ok(Some(amount))
    }

    fn recover(&mut self) -> bool {
        self.client.batch_execute("").is_ok()
    }
}

//! The transactions of each workload.

use clap::ValueEnum;
use postgres::{Client, Statement};
use serde::Serialize;

use super::tables::{ACCOUNTS_PER_BRANCH, TELLERS_PER_BRANCH};
use crate::error::{Error, Result, SqlState};

/// Of the transactions of the skewed workload, one in this many is a transfer.
const SKEWED_TRANSFER_EVERY: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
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
        // A fixed seed would ask each run for the very pages that the last one left in the pool.
        let seed = getrandom::u64().map_err(|cause| {
            Error::new(SqlState::SYSTEM_ERROR, format!("could not get a random seed: {cause}"))
        })?;
        Ok(Self {
            client,
            workload,
            scale,
            random: SplitMix64(seed),
            read_account,
            updates,
            record,
        })
    }

    /// Runs one transaction. If it was a transfer, returns the amount that it moved.
    pub fn transact(&mut self) -> Result<Option<i32>> {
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

    pub fn is_connected(&mut self) -> bool {
        self.client.batch_execute("").is_ok()
    }
}

/// A small, fast random number generator.
struct SplitMix64(u64);

impl SplitMix64 {
    /// From 0 up to but not including 1.
    fn fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// From 1 to `count`.
    fn uniform(&mut self, count: u32) -> i32 {
        (self.fraction() * f64::from(count)) as i32 + 1
    }

    /// From 1 to `count`; at every scale, the lowest eighth gets half of the draws. Neighbours are
    /// about equally popular, so that pages, and not only rows, are hot or cold.
    fn skewed(&mut self, count: u32) -> i32 {
        (self.fraction().powi(3) * f64::from(count)) as i32 + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_cover_their_range_with_the_stated_shape() {
        let mut random = SplitMix64(1);
        for (draw, expected) in
            [(SplitMix64::uniform as fn(&mut _, _) -> _, 0.125), (SplitMix64::skewed, 0.5)]
        {
            let draws: Vec<_> = (0..50_000).map(|_| draw(&mut random, 80)).collect();
            assert_eq!((draws.iter().min(), draws.iter().max()), (Some(&1), Some(&80)));
            let low = draws.iter().filter(|&&draw| draw <= 10).count() as f64 / 50_000.0;
            assert!((low - expected).abs() < 0.01, "{low}");
        }
    }
}

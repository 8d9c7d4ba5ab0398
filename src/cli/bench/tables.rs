//! pgbench's four tables: making them, and adding up their balances.

use std::fmt::{self, Write};

use indicatif::ProgressBar;
use serde::Serialize;

use crate::cli::connect::Client;
use crate::cli::resize::progress_bar;
use crate::cli::{interrupt, output};
use crate::error::Result;

pub const ACCOUNTS_PER_BRANCH: u32 = 100_000;
pub const TELLERS_PER_BRANCH: u32 = 10;
/// Account numbers are `integer`s.
pub const MAX_SCALE: i64 = 20_000;
const ROWS_PER_MESSAGE: u32 = 4000;

const DEFINITIONS: &str = "
    DROP TABLE IF EXISTS pgbench_accounts, pgbench_branches, pgbench_history, pgbench_tellers;
    CREATE TABLE pgbench_branches (bid int NOT NULL, bbalance int, filler char(88));
    CREATE TABLE pgbench_tellers (tid int NOT NULL, bid int, tbalance int, filler char(84));
    CREATE TABLE pgbench_accounts (aid int NOT NULL, bid int, abalance int, filler char(84));
    CREATE TABLE pgbench_history
        (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22))";

const KEYS: &str = "
    ALTER TABLE pgbench_branches ADD PRIMARY KEY (bid);
    ALTER TABLE pgbench_tellers ADD PRIMARY KEY (tid);
    ALTER TABLE pgbench_accounts ADD PRIMARY KEY (aid)";

/// The scale of the tables, if they are there and filled.
pub fn scale(client: &mut Client) -> Result<Option<u32>> {
    if client.value("SELECT to_regclass('pgbench_branches') IS NULL", &[])? {
        return Ok(None);
    }
    let branches: i64 = client.value("SELECT count(*) FROM pgbench_branches", &[])?;
    Ok((1..=MAX_SCALE).contains(&branches).then_some(branches as u32))
}

/// Replaces the tables in one transaction, so that an interruption leaves the old ones.
pub fn create(client: &mut Client, scale: u32) -> Result<()> {
    let accounts = scale * ACCOUNTS_PER_BRANCH;
    output::progress(format!("loading {} accounts", output::count(accounts.into())));
    let bar = progress_bar(accounts.into());
    let load = |client: &mut Client| {
        client.execute("BEGIN; SET LOCAL client_min_messages = warning")?;
        client.execute(DEFINITIONS)?;
        copy(client, "pgbench_branches (bid, bbalance)", scale, &bar, |out, n| {
            writeln!(out, "{}\t0", n + 1)
        })?;
        let tellers = scale * TELLERS_PER_BRANCH;
        copy(client, "pgbench_tellers (tid, bid, tbalance)", tellers, &bar, |out, n| {
            writeln!(out, "{}\t{}\t0", n + 1, n / TELLERS_PER_BRANCH + 1)
        })?;
        copy(client, "pgbench_accounts", accounts, &bar, |out, n| {
            writeln!(out, "{}\t{}\t0\t", n + 1, n / ACCOUNTS_PER_BRANCH + 1)
        })?;
        bar.set_position(accounts.into());
        bar.set_message("building indexes");
        client.execute(KEYS)?;
        client.execute("COMMIT")
    };
    interrupt::supervise(client, load)
        .map_err(|error| if interrupt::requested() { interrupt::error() } else { error })
}

fn copy(
    client: &mut Client,
    table: &str,
    rows: u32,
    bar: &ProgressBar,
    write_row: impl Fn(&mut String, u32) -> fmt::Result,
) -> Result<()> {
    let chunk = |first: u32| {
        bar.set_position(first.into());
        if interrupt::requested() {
            return Err(interrupt::error());
        }
        let (mut text, mut numbers) = (String::new(), first..rows.min(first + ROWS_PER_MESSAGE));
        numbers.try_for_each(|row| write_row(&mut text, row)).expect("a string takes any text");
        Ok(text)
    };
    let chunks = (0..rows).step_by(ROWS_PER_MESSAGE as usize).map(chunk);
    client.copy_in(&format!("COPY {table} FROM STDIN"), chunks)
}

/// The sum of each table's money, and the number of transfers on record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Balances {
    pub accounts: i64,
    pub tellers: i64,
    pub branches: i64,
    pub history: i64,
    pub history_rows: i64,
}

impl Balances {
    pub fn read(client: &mut Client) -> Result<Self> {
        let mut number = |what: &str| -> Result<i64> {
            client.value(&format!("SELECT {what}"), &[]).map(Option::unwrap_or_default)
        };
        Ok(Self {
            accounts: number("sum(abalance) FROM pgbench_accounts")?,
            tellers: number("sum(tbalance) FROM pgbench_tellers")?,
            branches: number("sum(bbalance) FROM pgbench_branches")?,
            history: number("sum(delta) FROM pgbench_history")?,
            history_rows: number("count(*) FROM pgbench_history")?,
        })
    }

    /// What these become after `transfers` that move `amount` in all. The sums need not agree at
    /// the start, for pgbench empties the history before each of its runs.
    pub fn after(self, transfers: i64, amount: i64) -> Self {
        Self {
            accounts: self.accounts + amount,
            tellers: self.tellers + amount,
            branches: self.branches + amount,
            history: self.history + amount,
            history_rows: self.history_rows + transfers,
        }
    }
}

//! Driving one client, in a closed loop or at a fixed rate, and counting what it did.

use std::mem;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::cli::interrupt;
use crate::error::{Error, Result};

/// A session that runs a load's transactions.
pub trait Transactor: Send {
    /// Runs one transaction. If it was a transfer between pgbench's tables, returns the amount moved.
    fn transact(&mut self) -> Result<Option<i32>>;

    /// Makes the session ready for the next transaction after a failure. False if it is gone.
    fn recover(&mut self) -> bool;
}

/// How a transaction ended.
pub enum TransactionEnd {
    /// With the amount moved, if it was a transfer.
    Committed(Option<i32>),
    Failed(Error),
    /// The session is gone too.
    Dropped(Error),
}

/// What has happened over some span of time.
pub struct LoadTotals {
    /// Of each committed transaction, in microseconds.
    pub latencies: Histogram<u64>,
    pub transfers: i64,
    pub amount: i64,
    pub failed: u64,
    pub dropped_sessions: u64,
    /// Due at a fixed rate, but not begun when the run ended.
    pub unsent: u64,
    pub first_error: Option<Error>,
}

impl Default for LoadTotals {
    fn default() -> Self {
        Self {
            latencies: Histogram::new(2).expect("two digits of precision are supported"),
            transfers: 0,
            amount: 0,
            failed: 0,
            dropped_sessions: 0,
            unsent: 0,
            first_error: None,
        }
    }
}

impl LoadTotals {
    pub fn add(&mut self, other: Self) {
        self.latencies.add(other.latencies).expect("the histogram grows as needed");
        self.transfers += other.transfers;
        self.amount += other.amount;
        self.failed += other.failed;
        self.dropped_sessions += other.dropped_sessions;
        self.unsent += other.unsent;
        self.first_error = self.first_error.take().or(other.first_error);
    }

    /// In milliseconds; `None` if nothing committed.
    pub fn latency_at(&self, quantile: f64) -> Option<f64> {
        let micros = self.latencies.value_at_quantile(quantile);
        (!self.latencies.is_empty()).then(|| micros as f64 / 1000.0)
    }
}

/// One client's tally. Only the once-a-second reader ever contends for it.
#[derive(Default)]
pub struct Meter(Mutex<LoadTotals>);

impl Meter {
    /// What has happened since the last call.
    pub fn take(&self) -> LoadTotals {
        self.update(mem::take)
    }

    fn update<T>(&self, change: impl FnOnce(&mut LoadTotals) -> T) -> T {
        change(&mut self.0.lock().expect("no client panics"))
    }
}

/// When a client's transactions are due, at a fixed rate.
#[derive(Clone, Copy)]
pub struct Pace {
    pub first: Instant,
    pub interval: Duration,
}

/// Runs `transact` until `end` or an interruption.
///
/// At a fixed rate, latency counts from when a transaction was due, not from when it began, and
/// none is skipped. Otherwise a stall would show in one transaction, and hide the queue behind it.
pub fn drive(
    meter: &Meter,
    mut pace: Option<Pace>,
    end: Instant,
    mut transact: impl FnMut() -> TransactionEnd,
) {
    loop {
        let due = pace.map_or_else(Instant::now, |pace| pace.first);
        if due >= end || !sleep_until(due) {
            return;
        }
        if let Some(pace) = &mut pace {
            if Instant::now() >= end {
                let unsent = (end - due).as_nanos().div_ceil(pace.interval.as_nanos().max(1));
                return meter.update(|totals| totals.unsent += unsent as u64);
            }
            pace.first += pace.interval;
        }
        let outcome = transact();
        let micros = due.elapsed().as_micros() as u64;
        let dropped = matches!(outcome, TransactionEnd::Dropped(_));
        meter.update(|totals| match outcome {
            TransactionEnd::Committed(transfer) => {
                totals.latencies.record(micros).expect("the histogram grows as needed");
                totals.transfers += i64::from(transfer.is_some());
                totals.amount += i64::from(transfer.unwrap_or(0));
            }
            TransactionEnd::Failed(error) | TransactionEnd::Dropped(error) => {
                totals.failed += 1;
                totals.dropped_sessions += u64::from(dropped);
                totals.first_error.get_or_insert(error);
            }
        });
        if dropped {
            return;
        }
    }
}

/// False if the run is interrupted first.
pub fn sleep_until(deadline: Instant) -> bool {
    while !interrupt::requested() {
        match deadline.checked_duration_since(Instant::now()) {
            Some(left) if !left.is_zero() => thread::sleep(left.min(interrupt::TICK)),
            _ => return true,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_at_a_fixed_rate_shows_in_every_transaction_behind_it() {
        // The client is already ten seconds late, as if its last transaction had taken that long.
        let (meter, now) = (Meter::default(), Instant::now());
        let pace = Pace { first: now - Duration::from_secs(10), interval: Duration::from_secs(1) };
        let mut outcomes = (0..5).map(|_| TransactionEnd::Committed(Some(7)));
        drive(&meter, Some(pace), now + Duration::from_secs(3600), || {
            outcomes.next().unwrap_or(TransactionEnd::Dropped(interrupt::error()))
        });
        let totals = meter.take();
        assert!(totals.latency_at(0.0).unwrap() > 5_900.0);
        assert_eq!(
            (totals.transfers, totals.amount, totals.failed, totals.dropped_sessions),
            (5, 35, 1, 1)
        );
    }

    #[test]
    fn transactions_still_queued_at_the_end_are_counted() {
        let (meter, end) = (Meter::default(), Instant::now());
        let pace =
            Pace { first: end - Duration::from_secs(2), interval: Duration::from_millis(100) };
        drive(&meter, Some(pace), end, || TransactionEnd::Committed(None));
        let totals = meter.take();
        assert_eq!((totals.latencies.len(), totals.unsent), (0, 20));
    }
}

//! One run: the clients, the schedule of resizes, and a sample each second.

use std::thread;
use std::time::{Duration, Instant};

use postgres::Client;

use super::load::{LoadTotals, Meter, Pace, TransactionEnd, drive, sleep_until};
use super::report::{BalanceCheck, LoadSample, Resize, RunReport};
use super::tables::Balances;
use super::workload::{BenchClient, Workload};
use crate::cli::connect::Endpoint;
use crate::cli::gauges::{Gauges, hit_ratio, is_on};
use crate::cli::records::Printed;
use crate::cli::resize::{self, Size};
use crate::cli::{interrupt, output};
use crate::error::{Error, Result};

pub struct RunPlan {
    pub workload: Workload,
    pub scale: u32,
    pub clients: u32,
    /// Transactions per second over all clients; `None` is a closed loop.
    pub rate: Option<u32>,
    /// Whole seconds.
    pub duration: Duration,
    /// In order of time.
    pub schedule: Vec<ScheduledResize>,
}

#[derive(Clone)]
pub struct ScheduledResize {
    pub at: Duration,
    pub size: Size,
}

/// Runs `plan` on tables that exist, watching through `observer`. Whatever goes wrong once the load
/// has begun is in the report, so that the figures up to then are not lost.
pub fn execute(endpoint: &Endpoint, observer: &mut Client, plan: &RunPlan) -> Result<RunReport> {
    let clients =
        (0..plan.clients).map(|_| BenchClient::new(endpoint.connect()?, plan.workload, plan.scale));
    let clients = clients.collect::<Result<Vec<_>>>()?;
    let meters: Vec<_> = clients.iter().map(|_| Meter::default()).collect();
    let mut resizer = endpoint.connect()?;
    let direct_io = is_on(observer, "direct_io")?;
    let before = Balances::read(observer)?;
    let initial = Gauges::read(observer)?;

    let start = Instant::now();
    let end = start + plan.duration;
    let (mut samples, mut total) = (Vec::new(), LoadTotals::default());
    let (watched, resizes) = thread::scope(|scope| {
        for ((index, client), meter) in (0..).zip(clients).zip(&meters) {
            let pace = plan.rate.map(|rate| Pace {
                first: start + Duration::from_secs(index) / rate,
                interval: Duration::from_secs(plan.clients.into()) / rate,
            });
            scope.spawn(move || run_client(client, meter, pace, end));
        }
        let resizes = scope.spawn(|| follow_schedule(&mut resizer, &plan.schedule, start));
        let watched = watch(observer, &meters, initial, start..end, |sample, totals| {
            output::progress(&sample);
            samples.push(sample);
            total.add(totals);
        });
        (watched, resizes.join().expect("the schedule does not panic"))
    });
    // Transactions in flight at the end belong to no sample, but they have moved money.
    meters.iter().for_each(|meter| total.add(meter.take()));
    let seconds = (Instant::now().min(end) - start).as_secs_f64();

    let found = watched.and_then(|()| Balances::read(observer));
    let expected = before.after(total.transfers, total.amount);
    let error = total.first_error.as_ref().or(found.as_ref().err()).map(Error::to_string);
    Ok(RunReport {
        workload: plan.workload,
        scale: plan.scale,
        clients: plan.clients,
        rate: plan.rate,
        direct_io,
        seconds,
        interrupted: interrupt::requested(),
        transactions: total.latencies.len(),
        failed: total.failed,
        dropped_sessions: total.dropped_sessions,
        unsent: total.unsent,
        first_error: error,
        tps: total.latencies.len() as f64 / seconds,
        p50_ms: total.latency_at(0.5),
        p99_ms: total.latency_at(0.99),
        max_ms: total.latency_at(1.0),
        balances: BalanceCheck { agree: found == Ok(expected), expected, found: found.ok() },
        initial_shared_buffers_bytes: initial.shared_buffers_bytes,
        initial_resident_bytes: initial.resident_bytes,
        resizes,
        samples,
    })
}

fn run_client(mut client: BenchClient, meter: &Meter, pace: Option<Pace>, end: Instant) {
    drive(meter, pace, end, || match client.transact() {
        Ok(transfer) => TransactionEnd::Committed(transfer),
        Err(error) if client.is_connected() => TransactionEnd::Failed(error),
        Err(error) => TransactionEnd::Dropped(error),
    });
}

fn watch(
    observer: &mut Client,
    meters: &[Meter],
    mut last: Gauges,
    span: std::ops::Range<Instant>,
    mut record: impl FnMut(LoadSample, LoadTotals),
) -> Result<()> {
    let mut since = span.start;
    loop {
        // After a slow answer, the next sample spans the missed ones and keeps to the beat.
        let due = span.start + Duration::from_secs((since - span.start).as_secs() + 1);
        if due > span.end || !sleep_until(due) {
            return Ok(());
        }
        let mut totals = LoadTotals::default();
        meters.iter().for_each(|meter| totals.add(meter.take()));
        let now = Instant::now();
        let gauges = Gauges::read(observer);
        // If the server has gone, its last second still counts.
        let current = *gauges.as_ref().unwrap_or(&last);
        let sample = LoadSample {
            second: (now - span.start).as_secs_f64(),
            tps: totals.latencies.len() as f64 / (now - since).as_secs_f64(),
            p50_ms: totals.latency_at(0.5),
            p99_ms: totals.latency_at(0.99),
            max_ms: totals.latency_at(1.0),
            failed: totals.failed,
            hit_ratio: hit_ratio(
                current.blocks_hit.saturating_sub(last.blocks_hit),
                current.blocks_read.saturating_sub(last.blocks_read),
            ),
            shared_buffers_bytes: current.shared_buffers_bytes,
            resident_bytes: current.resident_bytes,
        };
        record(sample, totals);
        (since, last) = (now, gauges?);
    }
}

fn follow_schedule(
    client: &mut Client,
    schedule: &[ScheduledResize],
    start: Instant,
) -> Vec<Resize> {
    let steps = schedule.iter().take_while(|step| sleep_until(start + step.at));
    let resize = |step: &ScheduledResize| {
        let resident =
            |client: &mut Client| Gauges::read(client).ok().map(|now| now.resident_bytes);
        let resident_before_bytes = resident(client);
        let second = start.elapsed().as_secs_f64();
        let (record, outcome) = resize::attempt(client, &step.size, None, |_| {});
        let resize = Resize {
            second,
            requested: step.size.clone(),
            record: record.map(Printed),
            error: outcome.err().map(|error| error.to_string()),
            resident_before_bytes,
            resident_after_bytes: resident(client),
        };
        output::progress(format!("{second:5.0} s  {resize}"));
        resize
    };
    steps.map(resize).collect()
}

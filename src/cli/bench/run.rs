//! One run: the clients, the schedule of resizes, and the report.

use std::thread;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use super::kernel_cache::DirectIo;
use super::load::{Meter, Pace, TransactionEnd, Transactor, drive, sleep_until};
use super::observer::RunObserver;
use super::report::{BalanceCheck, Resize, RunReport};
use super::script::{ScriptClient, ScriptMix};
use super::tables::Balances;
use super::workload::{BenchClient, Workload};
use crate::cli::connect::{Client, Endpoint};
use crate::cli::gauges::Gauges;
use crate::cli::records::Printed;
use crate::cli::resize::{self, Size};
use crate::cli::{interrupt, output};
use crate::error::{Error, Result};

pub enum LoadSource {
    BuiltIn(Workload),
    Scripts(ScriptMix),
    /// The run has no clients of its own, and watches other people's.
    Elsewhere,
}

pub struct RunPlan {
    pub load: LoadSource,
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

/// Runs `plan` on tables that exist, watching through `client`. Whatever goes wrong once the load
/// has begun is in the report, so that the figures up to then are not lost.
pub fn execute(client: &mut Client, plan: &RunPlan) -> Result<RunReport> {
    let clients = connect_clients(&client.endpoint, plan)?;
    let meters: Vec<_> = clients.iter().map(|_| Meter::default()).collect();
    let mut resizer = client.endpoint.connect()?;
    let is_built_in = matches!(plan.load, LoadSource::BuiltIn(_));
    let before = is_built_in.then(|| Balances::read(client)).transpose()?;
    let mut observer = RunObserver::new(client)?;

    let start = Instant::now();
    let end = start + plan.duration;
    let (mut watched, mut resizes) = thread::scope(|scope| {
        for ((index, client), meter) in (0..).zip(clients).zip(&meters) {
            let pace = plan.rate.map(|rate| Pace {
                first: start + Duration::from_secs(index) / rate,
                interval: Duration::from_secs(plan.clients.into()) / rate,
            });
            scope.spawn(move || run_client(client, meter, pace, end));
        }
        let resizes = scope.spawn(|| follow_schedule(&mut resizer, &plan.schedule, start));
        (observer.watch(&meters, start..end), resizes.join().expect("the schedule does not panic"))
    });
    // Transactions in flight at the end belong to no sample, but they have moved money.
    let mut total = std::mem::take(&mut observer.totals);
    meters.iter().for_each(|meter| total.add(meter.take()));
    let mut seconds = (Instant::now().min(end) - start).as_secs_f64();
    let mut transactions = total.latencies.len();
    if meters.is_empty() {
        seconds = observer.samples.last().map_or(seconds, |sample| sample.second);
        transactions = observer.server_commits;
        watched = watched
            .and_then(|()| observer.resizes_in_history())
            .map(|history| add_others(&mut resizes, history));
    }

    let found =
        watched.and_then(|()| before.map(|_| Balances::read(observer.client())).transpose());
    let error = total.first_error.as_ref().or(found.as_ref().err()).map(Error::to_string);
    let balances = before.map(|before| {
        let (expected, found) = (before.after(total.transfers, total.amount), found.ok().flatten());
        BalanceCheck { agree: found == Some(expected), expected, found }
    });
    let (workload, scripts) = match &plan.load {
        LoadSource::BuiltIn(workload) => {
            let value = workload.to_possible_value().expect("no workload is hidden");
            (value.get_name().to_owned(), Vec::new())
        }
        LoadSource::Scripts(mix) => ("script".to_owned(), mix.names()),
        LoadSource::Elsewhere => ("watch".to_owned(), Vec::new()),
    };
    Ok(RunReport {
        workload,
        scripts,
        scale: (!meters.is_empty()).then_some(plan.scale),
        clients: meters.len() as u32,
        rate: plan.rate,
        direct_io: observer.direct_io == DirectIo::On,
        seconds,
        interrupted: interrupt::requested(),
        transactions,
        failed: total.failed,
        dropped_sessions: total.dropped_sessions,
        unsent: total.unsent,
        first_error: error,
        tps: transactions as f64 / seconds,
        p50_ms: total.latency_at(0.5),
        p99_ms: total.latency_at(0.99),
        max_ms: total.latency_at(1.0),
        balances,
        note: observer.kernel_cache_note(),
        initial_shared_buffers_bytes: observer.initial.shared_buffers_bytes,
        initial_resident_bytes: observer.initial.resident_bytes,
        resizes,
        samples: observer.samples,
    })
}

fn connect_clients<'a>(
    endpoint: &Endpoint,
    plan: &'a RunPlan,
) -> Result<Vec<Box<dyn Transactor + 'a>>> {
    let (ids, scale, seed) = (0..plan.clients, plan.scale, fastrand::i64(..));
    // Notices would come with every transaction.
    let endpoint = endpoint.clone().with_notices(drop);
    match &plan.load {
        LoadSource::BuiltIn(workload) => ids
            .map(|_| Ok(Box::new(BenchClient::new(endpoint.connect()?, *workload, scale)?) as _))
            .collect(),
        LoadSource::Scripts(mix) => ids
            .map(|id| {
                let client = endpoint.connect_in_users_encoding()?;
                Ok(Box::new(ScriptClient::new(client, mix, id, scale, seed)) as _)
            })
            .collect(),
        LoadSource::Elsewhere => Ok(Vec::new()),
    }
}

fn run_client(
    mut client: Box<dyn Transactor + '_>,
    meter: &Meter,
    pace: Option<Pace>,
    end: Instant,
) {
    drive(meter, pace, end, || match client.transact() {
        Ok(transfer) => TransactionEnd::Committed(transfer),
        Err(error) if client.recover() => TransactionEnd::Failed(error),
        Err(error) => TransactionEnd::Dropped(error),
    });
}

/// Adds the resizes in `history` that are not the run's own.
fn add_others(own: &mut Vec<Resize>, mut history: Vec<Resize>) {
    let id = |resize: &Resize| resize.record.map(|Printed(record)| record.job.id);
    history.retain(|other| own.iter().all(|resize| id(resize) != id(other)));
    own.extend(history);
    own.sort_by(|a, b| a.second.total_cmp(&b.second));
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
        let (record, outcome) =
            resize::attempt(client, &step.size, resize::ResizeManner::default(), |_| {});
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

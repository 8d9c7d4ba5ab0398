//! `elasticbuf metrics`.

mod readings;

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use std::{process, thread};

use clap::Args;
use nix::poll::ppoll;
use nix::sys::signal::Signal;

use super::connect::{self, Client};
use super::gauges::is_postgresql;
use super::{interrupt, output};
use crate::error::{Error, Result, SqlState};
use crate::metrics::{self, parse_address};

/// For a login, and for each statement. Prometheus gives up on a scrape after twice as long.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct MetricsOptions {
    /// Where to answer GET /metrics: an IP address or localhost, and a port
    #[arg(long, value_name = "ADDRESS", default_value = "localhost:9544", value_parser = parse_address)]
    listen: SocketAddr,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: &MetricsOptions) -> Result<()> {
    let postgresql = options.connection.endpoint().with_timeout(PATIENCE);
    // A container's first process is sent only the signals that it handles.
    interrupt::on_signal(&[Signal::SIGINT, Signal::SIGTERM], || process::exit(0));
    let address = options.listen;
    let listening = TcpListener::bind(address).and_then(metrics::Endpoint::new);
    let mut endpoint = listening.map_err(|cause| {
        Error::io(format_args!("listen for metrics on {address}"), &cause)
            .with_hint("Choose another address with --listen.")
    })?;
    let mut source = Source { postgresql, session: None, failure: None };
    match source.read() {
        Err(error) if error.code == SqlState::FEATURE_NOT_SUPPORTED => return Err(error),
        // PostgreSQL may be yet to start.
        first => _ = source.report(first),
    }
    output::progress(format_args!("serving metrics at http://{address}/metrics"));
    loop {
        if let Err(cause) = endpoint.serve(|| source.scrape()) {
            output::report("error", &Error::io("accept a connection for metrics", &cause));
            thread::sleep(metrics::Endpoint::RETRY_DELAY);
        }
        let (mut waits, deadline) = endpoint.waits();
        let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
        // Whatever ended the wait, the next read or write finds out.
        let _ = ppoll(&mut waits, timeout, None);
    }
}

/// It keeps its session, so that the metrics go on when no connection is left.
struct Source {
    postgresql: connect::Endpoint,
    session: Option<Client>,
    /// The message of the last reading, if that failed.
    failure: Option<String>,
}

impl Source {
    fn scrape(&mut self) -> Option<String> {
        let outcome = self.read();
        self.report(outcome)
    }

    fn read(&mut self) -> Result<String> {
        // A restart since the last scrape has ended the session.
        let kept = self.session.take().and_then(|mut it| it.execute("").is_ok().then_some(it));
        let session = self.session.insert(kept.map_or_else(|| log_in(&self.postgresql), Ok)?);
        readings::read(session).map(|readings| readings.text())
    }

    /// Says so when the readings begin to fail, fail in another way, or work again.
    fn report(&mut self, outcome: Result<String>) -> Option<String> {
        let failure = outcome.as_ref().err().map(|error| error.message.clone());
        match &outcome {
            _ if failure == self.failure => {}
            Ok(_) => output::progress("PostgreSQL answers again"),
            Err(error) => output::report("warning", error),
        }
        self.failure = failure;
        outcome.ok()
    }
}

fn log_in(postgresql: &connect::Endpoint) -> Result<Client> {
    let mut client = postgresql.connect_to_pool()?;
    if !is_postgresql(&mut client)? {
        let message = "this is an elasticbuf server, which serves its own metrics";
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .with_hint("Set its metrics_address, or name PostgreSQL's port with -p."));
    }
    let sql = "SELECT quote_ident(current_user) WHERE NOT pg_has_role('pg_monitor', 'USAGE')";
    if let Some(row) = client.query(sql, &[])?.pop() {
        let role: String = row.get("quote_ident")?;
        let message = format!("role {role} may not read PostgreSQL's statistics");
        return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
            .with_hint(format!("Have a superuser run: GRANT pg_monitor TO {role}.")));
    }
    client.execute(format!("SET statement_timeout = {}", PATIENCE.as_millis()))?;
    Ok(client)
}

//! `elasticbuf scale`. `design/kubernetes.md` has the method.

mod api;
mod credentials;
mod database;
mod kubeconfig;
mod notice;
mod pod;
mod policy;
mod scaler;
#[cfg(test)]
mod simulation;

use std::process;
use std::time::Duration;

use clap::Args;
use elasticbuf_core::sizing::parse_limit;
use nix::sys::signal::Signal;

use self::api::{Api, Write};
use self::database::Database;
use self::kubeconfig::ClusterOptions;
use self::pod::quantity;
use self::policy::Rules;
use self::scaler::Scaler;
use super::connect::ConnectionOptions;
use super::{bad_usage, duration, interrupt};
use crate::error::Result;

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct ScaleOptions {
    /// The database's pod
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pod: String,
    /// The database's container in that pod
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    container: String,
    /// The least memory limit, such as 512Mi
    #[arg(long, value_name = "SIZE", value_parser = limit)]
    min: u64,
    /// The greatest memory limit, such as 8Gi
    #[arg(long, value_name = "SIZE", value_parser = limit)]
    max: u64,
    /// How long the database must want less before the limit is lowered
    #[arg(long, value_name = "TIME", default_value = "1min", value_parser = duration)]
    delay: Duration,
    /// How long a limit that someone else has set is left alone
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    hold_off: Duration,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(flatten)]
    connection: ConnectionOptions,
}

pub fn run(options: &ScaleOptions) -> Result<()> {
    let ScaleOptions { min, max, delay, hold_off, .. } = *options;
    if min > max {
        bad_usage(&format!("--min {} is above --max {}", quantity(min), quantity(max)));
    }
    let database = Database::new(options.connection.endpoint());
    let api = Api::new(&options.cluster, &options.pod)?;
    // All that lasts is in the pod, so there is nothing to finish.
    interrupt::on_signal(&[Signal::SIGINT, Signal::SIGTERM], || process::exit(0));
    let write = if options.dry_run { Write::DryRun } else { Write::Real };
    let rules = Rules { min, max, delay, hold_off };
    Scaler::new(api, database, &options.container, rules, write).run().map(drop)
}

/// As in `memory_limit_file`, where `2G` is Kubernetes' 2,000,000,000 bytes.
fn limit(text: &str) -> Result<u64, String> {
    const LEAST: u64 = 64 << 20;
    const TOO_MUCH: u64 = 1024 << 40;
    match parse_limit(text)? {
        Some(..LEAST) => Err("no database runs in less than 64Mi".to_owned()),
        Some(bytes @ ..TOO_MUCH) => Ok(bytes),
        _ => Err("write a size below 1024Ti, such as 8Gi".to_owned()),
    }
}

/// A name goes into a URL, so it must be no more than a name.
fn object_name(text: &str) -> Result<String, &'static str> {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if text.starts_with(is_letter) && text.chars().all(|c| is_letter(c) || c == '-' || c == '.') {
        Ok(text.to_owned())
    } else {
        Err("a name has only lower-case letters, digits, '-' and '.', as in db-0")
    }
}

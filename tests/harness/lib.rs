//! What the tests and the benchmarks share: scratch servers, loads for them, emulated guests,
//! and the file of figures.
//!
//! Everything here panics when something goes wrong, and waits for conditions, not for sleeps.

mod bank;
mod cluster;
mod daemon;
pub mod figures;
pub mod guest;
mod instance;
pub mod like_plain;
mod pgbench;
mod pgbouncer;
mod processes;
mod programs;
mod random;
mod raw;
mod repeater;
mod server;
mod sql;

use std::thread;
use std::time::{Duration, Instant};

pub use fastrand::Rng;

pub use self::bank::{Ledger, Load, audit_bank, create_bank};
pub use self::cluster::Cluster;
pub use self::daemon::{Daemon, http_get, metric, scrape};
pub use self::instance::{Instance, free_address, free_port};
pub use self::pgbench::{Pgbench, Transaction};
pub use self::pgbouncer::PgBouncer;
pub use self::processes::{
    children_of, field, is_running, is_stopped, processor_nanoseconds, signal, try_field,
};
pub use self::programs::{
    elasticbuf, elasticbuf_path, limited, on_each_version, pg_programs, postgresql_18, stdout_of,
    unprivileged_user, without_pg_environment,
};
pub use self::random::{rounds, seeded_rng};
pub use self::raw::RawClient;
pub use self::repeater::Repeater;
pub use self::server::Server;
pub use self::sql::{Pool, Sql};

pub const MB: i64 = 1 << 20;

/// Only a failing test waits this long, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Repeats `probe` until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Short at first, so that a benchmark can time a wait.
        let pause = start.elapsed() / 50;
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(20)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

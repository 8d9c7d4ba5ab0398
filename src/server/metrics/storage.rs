//! The metrics of the WAL, of checkpoints and of the archiver.

use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::series::{counter, gauge, labelled};
use crate::server::instance::Instance;
use crate::server::settings::Settings;

pub fn register(registry: &mut Registry, settings: &Settings, instance: &Instance) {
    let wal = instance.storage.wal_statistics();
    counter(registry, "wal_bytes", "WAL written since the database was made", wal.inserted_bytes);
    gauge(registry, "wal_unflushed_bytes", "WAL that is not yet on disk", wal.unflushed_bytes);
    let help = "WAL that a recovery would replay";
    gauge(registry, "wal_since_checkpoint_bytes", help, wal.since_checkpoint_bytes);
    gauge(registry, "wal_max_size_bytes", "WAL that starts a checkpoint", settings.max_wal_size());
    if let Some(bytes) = wal.directory_bytes {
        gauge(registry, "wal_size_bytes", "Size of the segments in pg_wal", bytes);
    }

    let checkpoints = instance.storage.checkpoint_counters();
    let outcomes = [("done", &checkpoints.done), ("failed", &checkpoints.failed)];
    let outcomes = outcomes.map(|(name, count)| (name, count.load(Relaxed)));
    let outcomes = labelled("outcome", ConstCounter::new, outcomes);
    registry.register("checkpoints", "Checkpoints that have ended", outcomes);
    let seconds = ConstCounter::new(checkpoints.micros.load(Relaxed) as f64 / 1e6);
    registry.register("checkpoint_seconds", "Time that they took", seconds);
    let pages = checkpoints.pages_written.load(Relaxed);
    counter(registry, "checkpoint_pages", "Pages that they wrote", pages);
    let last = checkpoints.last_done_at.load(Relaxed);
    gauge(registry, "checkpoint_last_time_seconds", "When the last one was done, or 0", last);

    let archiver = *instance.archiver.lock();
    let outcomes = [("archived", archiver.archived.count), ("failed", archiver.failed.count)];
    let outcomes = labelled("outcome", ConstCounter::new, outcomes);
    registry.register("archiver_attempts", "Runs of archive_command", outcomes);
    let help = "Finished segments that the archive lacks";
    gauge(registry, "archiver_pending_segments", help, wal.unarchived_segments);
    let last = archiver.archived.last.and_then(|(_, time)| time.duration_since(UNIX_EPOCH).ok());
    let help = "When a segment was last archived, or 0";
    gauge(registry, "archiver_last_time_seconds", help, last.unwrap_or_default().as_secs());
}

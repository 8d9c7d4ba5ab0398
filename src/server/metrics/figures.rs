//! The metrics, in Prometheus's text format. `docs/monitoring.md` lists them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::series::{counter, gauge, labelled};
use super::{autosize, storage};
use crate::pool::{Frames, Pool};
use crate::server::child::Child;
use crate::server::instance::Instance;

pub fn render(child: &Child, instance: &Instance) -> String {
    let registry = &mut Registry::with_prefix("elasticbuf");
    let version = [(env!("CARGO_PKG_VERSION"), 1)];
    registry.register(
        "build_info",
        "The server's version",
        labelled("version", ConstGauge::new, version),
    );
    let started = child.postmaster_start.duration_since(UNIX_EPOCH).unwrap_or_default();
    gauge(registry, "start_time_seconds", "When the server started", started.as_secs());
    gauge(
        registry,
        "sessions",
        "Authenticated sessions",
        instance.counters.sessions.load(Relaxed).into(),
    );
    let (commits, rollbacks) = instance.activity.transactions();
    let outcomes = [("commit", commits), ("rollback", rollbacks)];
    registry.register(
        "transactions",
        "Transactions that have ended",
        labelled("outcome", ConstCounter::new, outcomes),
    );
    pool(registry, &instance.pool);
    segments(registry, instance);
    resizes(registry, instance);
    autosize::register(registry, &child.settings(), instance);
    storage::register(registry, &child.settings(), instance);
    let mut text = String::new();
    prometheus_text::encode(&mut text, registry).expect("a string takes any text");
    text
}

fn pool(registry: &mut Registry, pool: &Pool) {
    let stats = pool.stats();
    gauge(registry, "pool_size_bytes", "Size of the buffer pool", pool.size().bytes());
    gauge(registry, "pool_backed_bytes", "How much of it has memory", pool.sizes().current.bytes());
    gauge(registry, "pool_max_size_bytes", "Size to which it can grow", pool.max_size().bytes());
    counter(registry, "pool_hits", "Pages found in the pool", stats.hits);
    counter(registry, "pool_reads", "Pages read into the pool", stats.reads);
    counter(registry, "pool_writes", "Pages written from the pool", stats.writes);
    counter(registry, "pool_evictions", "Pages dropped from the pool", stats.evictions);

    // The sizes do not follow the pool's, so that a resize begins no new series.
    let curve = pool.miss_curve();
    let doublings = (20..).map_while(|shift| Frames::from_bytes(1 << shift));
    let sizes = doublings.take_while(|&size| size < pool.max_size()).chain([pool.max_size()]);
    let ratios = sizes.map(|size| (size.bytes(), (curve.miss_ratio(size) * 1e5).round() / 1e5));
    registry.register(
        "advice_miss_ratio",
        "Estimated miss ratio at a size",
        labelled("size_bytes", ConstGauge::new, ratios),
    );
    gauge(registry, "advice_samples", "References that the estimate rests on", curve.samples());
}

fn segments(registry: &mut Registry, instance: &Instance) {
    let segments: Vec<_> = instance.shared_segments().collect();
    let sizes = segments.iter().map(|segment| (segment.name, segment.size));
    registry.register(
        "segment_size_bytes",
        "Size of a shared segment",
        labelled("segment", ConstGauge::new, sizes),
    );
    let resident = segments.iter().map(|segment| (segment.name, segment.resident_size));
    registry.register(
        "segment_resident_bytes",
        "Memory that it holds",
        labelled("segment", ConstGauge::new, resident),
    );
}

fn resizes(registry: &mut Registry, instance: &Instance) {
    let job = instance.mailbox.current();
    let target = job.map_or(instance.pool.size().bytes(), |posted| posted.job().target_size_bytes);
    gauge(registry, "resize_in_progress", "Whether a resize is under way", job.is_some().into());
    gauge(registry, "resize_target_bytes", "Size that the pool is heading for", target);
    let outcomes = instance.mailbox.outcomes();
    registry.register(
        "resizes",
        "Resizes that have ended",
        labelled("outcome", ConstCounter::new, outcomes),
    );
}

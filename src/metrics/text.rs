//! Every metric's name, type and help, in Prometheus's text format. `docs/prometheus.md` lists them.

use std::time::{SystemTime, UNIX_EPOCH};

use elasticbuf_core::sizing::{AUTOSIZE_STATES, AutosizeState};
use elasticbuf_core::views::{self, Cell, Row, View};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::readings::{Archiver, Checkpoints, Readings, ViewRows, Wal};
use super::series::Metrics;

const LEAST_ADVISED_BYTES: u64 = 1 << 20;

impl Readings {
    pub fn text(&self) -> String {
        let metrics = &mut Metrics::new();
        let version = [(&self.version, 1)];
        metrics.labelled("build_info", "The running version", "version", ConstGauge::new, version);
        let started = seconds(Some(self.started_at));
        metrics.gauge("start_time_seconds", "When the server started", started);
        metrics.gauge("sessions", "Authenticated sessions", self.sessions);
        let ended = [("commit", self.commits), ("rollback", self.rollbacks)];
        outcomes(metrics, "transactions", "Transactions that have ended", ended);
        self.pool(metrics);
        self.advice(metrics);
        segments(metrics, &self.views);
        autosize(metrics, &self.views);
        wal(metrics, &self.wal);
        checkpoints(metrics, &self.checkpoints);
        archiver(metrics, &self.archiver);
        metrics.text()
    }

    fn pool(&self, metrics: &mut Metrics) {
        let size = named(&views::AUTOSIZE, &self.views.autosize).find_map(|row| row.count("size"));
        metrics.gauge("pool_size_bytes", "Size of the buffer pool", size);
        metrics.gauge("pool_backed_bytes", "How much of it has memory", self.backed_bytes);
        metrics.gauge("pool_max_size_bytes", "Size to which it can grow", self.max_size_bytes);
        metrics.counter("pool_hits", "Pages found in the pool", self.hits);
        metrics.counter("pool_reads", "Pages read into the pool", self.reads);
        metrics.counter("pool_writes", "Pages written from the pool", self.writes);
        metrics.counter("pool_evictions", "Pages dropped from the pool", self.evictions);

        let mut running = named(&views::PROGRESS, &self.views.progress);
        let target = running.find_map(|row| row.count("target_size"));
        let is_running = u64::from(target.is_some());
        metrics.gauge("resize_in_progress", "Whether a resize is under way", is_running);
        metrics.gauge("resize_target_bytes", "Size that the pool is heading for", target.or(size));
        outcomes(metrics, "resizes", "Resizes that have ended", self.resizes.iter().cloned());
    }

    fn advice(&self, metrics: &mut Metrics) {
        // The sizes do not follow the pool's, so that a resize begins no new series.
        let is_fixed = |&(size, _): &(u64, f64)| {
            size.is_power_of_two() && size >= LEAST_ADVISED_BYTES || size == self.max_size_bytes
        };
        let curve = named(&views::BUFFER_ADVICE, &self.views.buffer_advice)
            .filter_map(|row| row.count("size_bytes").zip(row.float("miss_ratio")))
            .filter(is_fixed);
        let help = "Estimated miss ratio at a size";
        metrics.labelled("advice_miss_ratio", help, "size_bytes", ConstGauge::new, curve);
        let help = "References that the estimate rests on";
        metrics.gauge("advice_samples", help, self.advice_samples);
    }
}

fn segments(metrics: &mut Metrics, rows: &ViewRows) {
    for (name, help, column) in [
        ("segment_size_bytes", "Size of a shared segment", "size"),
        ("segment_resident_bytes", "Memory that it holds", "resident_size"),
    ] {
        let sizes = named(&views::SEGMENTS, &rows.segments)
            .filter_map(|row| row.text("name").zip(row.count(column)));
        metrics.labelled(name, help, "segment", ConstGauge::new, sizes);
    }
}

fn autosize(metrics: &mut Metrics, rows: &ViewRows) {
    let Some(row) = named(&views::AUTOSIZE, &rows.autosize).next() else { return };
    let is_in = |state: AutosizeState| row.text("state") == Some(state.name());
    let states = AUTOSIZE_STATES.map(|state| (state.name(), u64::from(is_in(state))));
    let help = "1 for the state that autosize is in";
    metrics.labelled("autosize_state", help, "state", ConstGauge::new, states);
    let limit = row.text("limit_source").zip(row.count("memory_limit"));
    let help = "The least of the memory limits";
    metrics.labelled("memory_limit_bytes", help, "source", ConstGauge::new, limit);
    let help = "Size that the load calls for";
    metrics.gauge("autosize_wanted_size_bytes", help, row.count("wanted_size"));
    let help = "Share of references that this size would turn into hits";
    metrics.float_gauge("autosize_hit_ratio_gain", help, row.float("hit_ratio_gain"));
    let saved = row.float("reads_saved_per_second");
    metrics.float_gauge("autosize_reads_saved_per_second", "The same in reads", saved);
    let help = "Memory limit that the load calls for";
    metrics.gauge("autosize_wanted_limit_bytes", help, row.count("wanted_limit"));
    let times = [("cache", "cached_read_ms"), ("disk", "disk_read_ms")].into_iter();
    let times = times.filter_map(|(source, column)| Some((source, row.float(column)? / 1000.0)));
    let help = "Time to read a page from the kernel's cache, or from the disk";
    metrics.labelled("page_read_seconds", help, "source", ConstGauge::new, times);

    let members = rows.autosize_group.as_deref();
    if !is_in(AutosizeState::Off) && !members.is_some_and(<[Row]>::is_empty) {
        // The resizer logs why the directory cannot be read. Here it shows as a group of none.
        group(metrics, members.unwrap_or_default());
    }
}

fn group(metrics: &mut Metrics, rows: &[Row]) {
    let members = || named(&views::AUTOSIZE_GROUP, rows);
    let silent = members().filter(|member| member.text("state") == Some("silent")).count();
    let counts = [("active", (rows.len() - silent) as u64), ("silent", silent as u64)];
    let help = "Members of the group";
    metrics.labelled("autosize_group_members", help, "state", ConstGauge::new, counts);
    let total: u64 = members().filter_map(|member| member.count("size")).sum();
    metrics.gauge("autosize_group_size_bytes", "Size of their pools together", total);
    let own = members().find(|member| *member.cell("is_self") == Cell::Bool(true));
    let budget = own.and_then(|own| own.count("budget"));
    metrics.gauge("autosize_group_budget_bytes", "Most that they may hold", budget);
}

fn wal(metrics: &mut Metrics, wal: &Wal) {
    metrics.counter("wal_bytes", "WAL written since the database was made", wal.position);
    metrics.gauge("wal_unflushed_bytes", "WAL that is not yet on disk", wal.unflushed_bytes);
    let help = "WAL that a recovery would replay";
    metrics.gauge("wal_since_checkpoint_bytes", help, wal.since_checkpoint_bytes);
    metrics.gauge("wal_max_size_bytes", "WAL that starts a checkpoint", wal.max_size_bytes);
    metrics.gauge("wal_size_bytes", "Size of the segments in pg_wal", wal.size_bytes);
}

fn checkpoints(metrics: &mut Metrics, checkpoints: &Checkpoints) {
    let failed = checkpoints.failed.map(|count| ("failed", count));
    let ended = [("done", checkpoints.done)].into_iter().chain(failed);
    outcomes(metrics, "checkpoints", "Checkpoints that have ended", ended);
    metrics.float_counter("checkpoint_seconds", "Time that they took", checkpoints.seconds);
    metrics.counter("checkpoint_pages", "Pages that they wrote", checkpoints.pages);
    let last = seconds(checkpoints.last_at);
    metrics.gauge("checkpoint_last_time_seconds", "When the last one was done, or 0", last);
}

fn archiver(metrics: &mut Metrics, archiver: &Archiver) {
    let ended = [("archived", archiver.archived), ("failed", archiver.failed)];
    outcomes(metrics, "archiver_attempts", "Runs of archive_command", ended);
    let help = "Finished segments that the archive lacks";
    metrics.gauge("archiver_pending_segments", help, archiver.pending_segments);
    let help = "When a segment was last archived, or 0";
    metrics.gauge("archiver_last_time_seconds", help, seconds(archiver.last_at));
}

fn outcomes(
    metrics: &mut Metrics,
    name: &str,
    help: &str,
    counts: impl IntoIterator<Item = (impl ToString, u64)>,
) {
    metrics.labelled(name, help, "outcome", ConstCounter::new, counts);
}

/// Since 1970, or 0 for never.
fn seconds(time: Option<SystemTime>) -> u64 {
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default().as_secs()
}

fn named<'a>(view: &'static View, rows: &'a [Row]) -> impl Iterator<Item = NamedRow<'a>> {
    rows.iter().map(move |row| NamedRow { view, row })
}

/// A row whose cells are found by their column's name. Null is `None`.
#[derive(Clone, Copy)]
struct NamedRow<'a> {
    view: &'static View,
    row: &'a Row,
}

impl<'a> NamedRow<'a> {
    fn cell(self, column: &str) -> &'a Cell {
        &self.row[self.view.position(column).expect("the view has the column")]
    }

    fn count(self, column: &str) -> Option<u64> {
        if let Cell::Int8(count) = *self.cell(column) { count.try_into().ok() } else { None }
    }

    fn float(self, column: &str) -> Option<f64> {
        if let Cell::Float8(number) = *self.cell(column) { Some(number) } else { None }
    }

    fn text(self, column: &str) -> Option<&'a str> {
        if let Cell::Text(text) = self.cell(column) { Some(text) } else { None }
    }
}

//! The metrics, in Prometheus's text format. `docs/monitoring.md` lists them.

use std::fmt::{Display, Write as _};
use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use crate::pool::{Frames, Pool};
use crate::server::child::Child;
use crate::server::instance::Instance;

pub fn render(child: &Child) -> String {
    let (instance, mut page) = (&*child.instance, Page::default());
    let version = [(env!("CARGO_PKG_VERSION"), 1)];
    page.labelled("build_info", "The server's version.", "version", version);
    let started = child.site.started.duration_since(UNIX_EPOCH).unwrap_or_default();
    page.single("start_time_seconds", "When the server started.", started.as_secs());
    page.single("sessions", "Authenticated sessions.", instance.counters.sessions.load(Relaxed));
    let (commits, rollbacks) = instance.activity.transactions();
    let outcomes = [("commit", commits), ("rollback", rollbacks)];
    page.labelled("transactions_total", "Transactions that have ended.", "outcome", outcomes);
    pool(&mut page, &instance.pool);
    segments(&mut page, instance);
    resizes(&mut page, instance);
    page.0
}

fn pool(page: &mut Page, pool: &Pool) {
    let stats = pool.stats();
    page.single("pool_size_bytes", "Size of the buffer pool.", pool.size().bytes());
    page.single("pool_max_size_bytes", "Size to which it can grow.", pool.max_size().bytes());
    page.single("pool_hits_total", "Pages found in the pool.", stats.hits);
    page.single("pool_reads_total", "Pages read into the pool.", stats.reads);
    page.single("pool_writes_total", "Pages written from the pool.", stats.writes);
    page.single("pool_evictions_total", "Pages dropped from the pool.", stats.evictions);

    // The sizes do not follow the pool's, so that a resize begins no new series.
    let curve = pool.miss_curve();
    let doublings = (20..).map_while(|shift| Frames::from_bytes(1 << shift));
    let sizes = doublings.take_while(|&size| size < pool.max_size()).chain([pool.max_size()]);
    let ratios = sizes.map(|size| (size.bytes(), format!("{:.5}", curve.miss_ratio(size))));
    page.labelled("advice_miss_ratio", "Estimated miss ratio at a size.", "size_bytes", ratios);
    page.single("advice_samples", "References that the estimate rests on.", curve.samples());
}

fn segments(page: &mut Page, instance: &Instance) {
    let segments: Vec<_> = instance.shared_segments().collect();
    let sizes = segments.iter().map(|segment| (segment.name, segment.size));
    page.labelled("segment_size_bytes", "Size of a shared segment.", "segment", sizes);
    let resident = segments.iter().map(|segment| (segment.name, segment.resident_size));
    page.labelled("segment_resident_bytes", "Memory that it holds.", "segment", resident);
}

fn resizes(page: &mut Page, instance: &Instance) {
    let job = instance.mailbox.current();
    let target = job.map_or(instance.pool.size(), |job| job.target());
    page.single("resize_in_progress", "Whether a resize is under way.", u8::from(job.is_some()));
    page.single("resize_target_bytes", "Size that the pool is heading for.", target.bytes());
    let outcomes = instance.mailbox.outcomes();
    page.labelled("resizes_total", "Resizes that have ended.", "outcome", outcomes);
}

/// No name, help or label comes from a user, so nothing needs escaping.
#[derive(Default)]
struct Page(String);

impl Page {
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, iter::once(format!(" {value}")));
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        let samples =
            series.into_iter().map(|(key, value)| format!("{{{label}=\"{key}\"}} {value}"));
        self.family(name, help, samples);
    }

    fn family(&mut self, name: &str, help: &str, samples: impl Iterator<Item = String>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("elasticbuf_{name}");
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.0.extend(samples.map(|sample| format!("{name}{sample}\n")));
    }
}

//! What another size of pool would miss, and what another memory limit would buy.

use super::ColumnType::{Bool, Float8, Int8, Text, Timestamptz};
use super::{Row, View};
use crate::jobs::Host;
use crate::sizing::{AdvicePoint, Adviser, Headroom, MemoryAdvice, Prices};

pub const BUFFER_ADVICE: View =
    View { name: "pg_buffer_advice", columns: &[("size_bytes", Int8), ("miss_ratio", Float8)] };

/// Only for the sizes that the pool may take. `miss_ratio` gives the estimate for a size in bytes.
pub fn buffer_advice(host: &dyn Host, miss_ratio: impl Fn(u64) -> f64) -> Vec<Row> {
    let (size, settings) = (host.pool_sizes().size, host.settings());
    AdvicePoint::curve(size, settings.max_shared_buffers_bytes, miss_ratio)
        .into_iter()
        .filter(|point| point.size_bytes >= settings.minimum.bytes.min(size))
        .map(|point| BUFFER_ADVICE.row([point.size_bytes.into(), point.miss_ratio.into()]))
        .collect()
}

pub const MEMORY_ADVICE: View = View {
    name: "pg_memory_advice",
    columns: &[
        ("period", Text),
        ("measured_at", Timestamptz),
        ("is_present", Bool),
        ("memory_limit", Int8),
        ("pool_size", Int8),
        ("reads_per_second", Float8),
        ("disk_reads_per_second", Float8),
        ("writes_per_second", Float8),
        ("miss_ms_per_second", Float8),
        ("miss_time_share", Float8),
    ],
};

/// For each period that has had a load: the present limit and pool, and then each limit with its best pool.
/// `backed_bytes` is the memory that the pool has.
pub fn memory_advice(host: &dyn Host, backed_bytes: u64) -> Vec<Row> {
    let (mailbox, settings) = (host.mailbox(), host.settings());
    let headroom = Headroom::under(settings.limits(mailbox.file_limit_bytes()).on_memory().iter());
    let Some(limit_bytes) = headroom.memory.map(|it| it.limit_bytes) else { return Vec::new() };
    let (figures, config) = (mailbox.advice_figures(), &settings.autosize_config());
    let prices = Prices::new(figures.read_times(), settings.uses_direct_io);
    let adviser = Adviser { config, prices, other_bytes: headroom.other_than(backed_bytes) };
    let limits = adviser.limits(limit_bytes, &figures.loads);

    let mut rows = Vec::new();
    for (period, load) in ["now", "day", "week"].into_iter().zip(&figures.loads) {
        let Some(measured_at) = load.at() else { continue };
        let row = |is_present: bool, advice: MemoryAdvice| {
            MEMORY_ADVICE.row([
                period.into(),
                measured_at.into(),
                is_present.into(),
                advice.limit_bytes.into(),
                advice.pool_bytes.into(),
                rounded(advice.misses.reads, 1).into(),
                rounded(advice.misses.disk_reads, 1).into(),
                rounded(advice.misses.writes, 1).into(),
                rounded(advice.miss_seconds * 1e3, 3).into(),
                rounded(advice.miss_share, 4).into(),
            ])
        };
        rows.push(row(true, adviser.at(load, limit_bytes, host.pool_sizes().size)));
        rows.extend(limits.iter().map(|&limit| row(false, adviser.at_best(load, limit))));
    }
    rows
}

fn rounded(number: f64, decimals: i32) -> f64 {
    (number * 10_f64.powi(decimals)).round() / 10_f64.powi(decimals)
}

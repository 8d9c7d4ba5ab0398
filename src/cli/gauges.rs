//! The sizes, counters and settings that several commands read.
//!
//! The server may be elasticbuf, or PostgreSQL with `pg_elasticbuf`. There the settings have the
//! prefix `elasticbuf.`, and there are several databases.

use serde::Serialize;

use super::connect::Client;
use crate::error::Result;
use crate::sizing::{BareNumber, approximate_size, parse_size};

pub const BLOCK_BYTES: u64 = 8192;

/// The figures that change from one moment to the next.
#[derive(Clone, Copy, Serialize)]
pub struct Gauges {
    pub shared_buffers_bytes: u64,
    /// The part of that which takes new pages. After a grow on demand, it is what has memory.
    pub active_bytes: u64,
    /// What the kernel holds for all segments.
    pub resident_bytes: u64,
    pub blocks_hit: u64,
    pub blocks_read: u64,
}

impl Gauges {
    pub fn read(client: &mut Client) -> Result<Self> {
        let [shared_buffers_bytes, active_bytes] = size_and_active_part(client)?;
        let segments = client.query("SELECT resident_size FROM pg_shmem_segments", &[])?;
        let blocks = "SELECT sum(blks_hit)::int8 AS blks_hit, sum(blks_read)::int8 AS blks_read \
                      FROM pg_stat_database";
        let blocks = client.row(blocks, &[])?;
        Ok(Self {
            shared_buffers_bytes,
            active_bytes,
            resident_bytes: segments
                .iter()
                .map(|row| row.get::<u64>("resident_size"))
                .sum::<Result<_>>()?,
            blocks_hit: blocks.get("blks_hit")?,
            blocks_read: blocks.get("blks_read")?,
        })
    }

    /// Says how much of the pool is in use, unless all of it is.
    pub fn active_text(&self) -> Option<String> {
        let text = format!("{} active", approximate_size(self.active_bytes));
        (self.active_bytes < self.shared_buffers_bytes).then_some(text)
    }
}

pub fn pool_size(client: &mut Client) -> Result<u64> {
    size_and_active_part(client).map(|[size, _]| size)
}

fn size_and_active_part(client: &mut Client) -> Result<[u64; 2]> {
    let sql = "SELECT current_nbuffers::int8 AS size, active_nbuffers::int8 AS active \
               FROM pg_get_buffer_resize_status()";
    let row = client.row(sql, &[])?;
    Ok([row.get::<u64>("size")? * BLOCK_BYTES, row.get::<u64>("active")? * BLOCK_BYTES])
}

/// The size that a resize is heading for, or that a reload has recorded. Only SHOW tells the latter.
pub fn pending_size(client: &mut Client) -> Result<Option<u64>> {
    let shown: String = client.value("SHOW shared_buffers", &[])?;
    let pending = shown.split_once("(pending: ").map(|(_, rest)| rest.trim_end_matches(')'));
    Ok(pending.map(|size| parse_size(size, BareNumber::Refused)).transpose()?)
}

/// In the extension of release 0.2.0, `shared_buffers` is the ceiling.
pub fn max_pool_size(client: &mut Client) -> Result<u64> {
    let shown = match setting(client, "max_shared_buffers")? {
        Some(shown) => shown,
        None => client.value("SHOW shared_buffers", &[])?,
    };
    Ok(parse_size(&shown, BareNumber::Refused)?)
}

/// 128kB, 192kB, 256kB, 384kB and so on, through every size that a pool can have.
pub fn round_sizes() -> impl Iterator<Item = u64> {
    (16..43).flat_map(|shift| [2 << shift, 3 << shift])
}

pub fn hit_ratio(hits: u64, reads: u64) -> Option<f64> {
    (hits + reads > 0).then(|| hits as f64 / (hits + reads) as f64)
}

/// `None` if the server has no such setting.
pub fn setting(client: &mut Client, name: &str) -> Result<Option<String>> {
    let sql = "SELECT coalesce(current_setting('elasticbuf.' || $1::text, true), current_setting($1, true))";
    client.value(sql, &[&name])
}

/// Of a host that has a resizable pool.
pub fn is_postgresql(client: &mut Client) -> Result<bool> {
    client.value("SELECT current_setting('max_shared_buffers', true) IS NULL", &[])
}

pub fn is_on(client: &mut Client, name: &str) -> Result<bool> {
    Ok(setting(client, name)?.is_some_and(|value| value == "on"))
}

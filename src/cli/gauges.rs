//! The sizes, counters and settings that several commands read.
//!
//! The server may be elasticbuf, or PostgreSQL with `pg_elasticbuf`. There the settings have the
//! prefix `elasticbuf.`, `shared_buffers` is the maximum, and there are several databases.

use postgres::Client;
use postgres::types::Type;
use serde::Serialize;

use super::connect::unsigned;
use crate::error::Result;
use crate::sizing::approximate_size;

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
        let segments = client.query_typed("SELECT resident_size FROM pg_shmem_segments", &[])?;
        let blocks = "SELECT sum(blks_hit)::int8 AS blks_hit, sum(blks_read)::int8 AS blks_read \
                      FROM pg_stat_database";
        let blocks = client.query_typed_one(blocks, &[])?;
        Ok(Self {
            shared_buffers_bytes,
            active_bytes,
            resident_bytes: segments
                .iter()
                .map(|row| unsigned(row, "resident_size"))
                .sum::<Result<_>>()?,
            blocks_hit: unsigned(&blocks, "blks_hit")?,
            blocks_read: unsigned(&blocks, "blks_read")?,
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
    let row = client.query_typed_one(sql, &[])?;
    Ok([unsigned(&row, "size")? * BLOCK_BYTES, unsigned(&row, "active")? * BLOCK_BYTES])
}

pub fn is_extension(client: &mut Client) -> Result<bool> {
    Ok(setting(client, "max_shared_buffers")?.is_none())
}

pub fn max_pool_size(client: &mut Client) -> Result<u64> {
    let sql = "SELECT max(setting::int8) AS blocks FROM pg_settings \
               WHERE name IN ('max_shared_buffers', 'shared_buffers')";
    Ok(unsigned(&client.query_typed_one(sql, &[])?, "blocks")? * BLOCK_BYTES)
}

/// As SHOW has it, with any size that is pending.
pub fn shown_size(client: &mut Client) -> Result<String> {
    let sql = if is_extension(client)? {
        "SHOW elasticbuf.shared_buffers"
    } else {
        "SHOW shared_buffers"
    };
    Ok(client.query_typed_one(sql, &[])?.try_get(0)?)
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
    let sql =
        "SELECT coalesce(current_setting('elasticbuf.' || $1, true), current_setting($1, true))";
    Ok(client.query_typed_one(sql, &[(&name, Type::TEXT)])?.try_get(0)?)
}

pub fn is_on(client: &mut Client, name: &str) -> Result<bool> {
    Ok(setting(client, name)?.is_some_and(|value| value == "on"))
}

//! Noticing that the kernel's cache serves the pool's misses, and so hides the effect of the pool's size.

use std::collections::HashMap;

use procfs::process::Process;

use crate::cli::connect::Client;
use crate::cli::gauges::{BLOCK_BYTES, Gauges, setting};
use crate::cli::output::{count, percent};
use crate::error::Result;

/// Fewer misses than this share of the references cost little, wherever they are served from.
const NOTABLE_MISS_RATIO: f64 = 0.01;

/// How the server's setting for direct I/O stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirectIo {
    On,
    /// With the line that turns it on, which PostgreSQL 15 does not have.
    Off(Option<&'static str>),
}

impl DirectIo {
    pub fn read(client: &mut Client) -> Result<Self> {
        Ok(match (setting(client, "direct_io")?, setting(client, "debug_io_direct")?) {
            (Some(own), _) if own == "on" => Self::On,
            (Some(_), _) => Self::Off(Some("direct_io = on")),
            (None, Some(kinds)) if kinds.contains("data") => Self::On,
            (None, Some(_)) => Self::Off(Some("debug_io_direct = data, PostgreSQL's direct_io")),
            (None, None) => Self::Off(None),
        })
    }
}

/// What the server's processes have read from disks, by the kernel's count.
pub struct DiskReads {
    /// For each process that was there at the last look.
    read_bytes: HashMap<i32, u64>,
    pub total_bytes: u64,
}

impl DiskReads {
    /// `None` unless the server is on this machine, and this user may inspect its processes.
    pub fn start(client: &mut Client) -> Result<Option<Self>> {
        let own = client.value("SELECT pg_backend_pid()", &[])?;
        let name = Process::new(own).and_then(|process| process.stat()).map(|stat| stat.comm);
        let is_server = |name: String| name.starts_with("post") || name.starts_with("elasticbuf");
        if !name.is_ok_and(is_server) || read_bytes(own).is_none() {
            return Ok(None);
        }
        Ok(Some(Self { read_bytes: look(client)?, total_bytes: 0 }))
    }

    pub fn update(&mut self, client: &mut Client) -> Result<()> {
        let before = std::mem::replace(&mut self.read_bytes, look(client)?);
        for (pid, bytes) in &self.read_bytes {
            self.total_bytes += bytes.saturating_sub(before.get(pid).copied().unwrap_or(0));
        }
        Ok(())
    }
}

fn look(client: &mut Client) -> Result<HashMap<i32, u64>> {
    let rows = client.query("SELECT pid FROM pg_stat_activity", &[])?;
    let pids = rows.iter().filter_map(|row| row.get("pid").ok());
    Ok(pids.filter_map(|pid| Some((pid, read_bytes(pid)?))).collect())
}

fn read_bytes(pid: i32) -> Option<u64> {
    Some(Process::new(pid).ok()?.io().ok()?.read_bytes)
}

/// What to tell the user about a run between two readings, if its misses were cheap or may have been.
pub fn note(
    [first, last]: [Gauges; 2],
    smallest_pool_bytes: u64,
    disk_bytes: Option<u64>,
    direct_io: DirectIo,
) -> Option<String> {
    let DirectIo::Off(remedy) = direct_io else { return None };
    let misses = last.blocks_read.saturating_sub(first.blocks_read);
    let references = misses + last.blocks_hit.saturating_sub(first.blocks_hit);
    // Filling a pool that is large enough takes misses too.
    if misses * BLOCK_BYTES <= smallest_pool_bytes
        || (misses as f64) < references as f64 * NOTABLE_MISS_RATIO
    {
        return None;
    }
    let cached = disk_bytes.map(|bytes| 1.0 - bytes as f64 / (misses * BLOCK_BYTES) as f64);
    let served = match cached {
        Some(..0.5) => return None,
        Some(_) => format!("served {} of", percent(cached)),
        None => "may have served".to_owned(),
    };
    let remedy = remedy.map_or(String::new(), |line| format!("; to see it, restart with {line}"));
    let misses = count(misses);
    Some(format!(
        "the kernel's cache {served} the pool's {misses} misses, which hides the effect of its size{remedy}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_misses_that_no_disk_is_known_to_have_served_get_a_note() {
        let after = |blocks_hit, blocks_read, disk_blocks: Option<u64>| {
            let first = Gauges {
                active_bytes: 0,
                shared_buffers_bytes: 0,
                resident_bytes: 0,
                blocks_hit: 0,
                blocks_read: 0,
            };
            let disk_bytes = disk_blocks.map(|blocks| blocks * BLOCK_BYTES);
            let readings = [first, Gauges { blocks_hit, blocks_read, ..first }];
            note(readings, 100 * BLOCK_BYTES, disk_bytes, DirectIo::Off(None))
        };
        assert!(after(0, 1000, Some(100)).unwrap().contains("served 90.0% of the pool's 1,000"));
        assert!(after(0, 1000, None).unwrap().contains("may have served"));
        let quiet = [after(0, 1000, Some(600)), after(0, 100, None), after(200_000, 1000, None)];
        assert_eq!(quiet, [None, None, None]);
    }
}

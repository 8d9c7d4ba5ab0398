//! `elasticbuf status`.

use std::fmt;

use clap::Args;
use postgres::types::Type;
use postgres::{Client, Row};
use serde::Serialize;

use super::connect::{self, unsigned};
use super::output;
use super::records::{self, Printed};
use crate::error::Result;
use crate::sizing::{ResizeProgress, ResizeRecord, approximate_size, format_size};

const BLOCK_BYTES: u64 = 8192;
/// Beyond this many, the text shows only the processes that cost the most.
const LISTED_PROCESSES: usize = 20;

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct StatusOptions {
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: &StatusOptions) -> Result<()> {
    let status = ServerStatus::read(&mut options.connection.endpoint().connect()?)?;
    output::result(if options.json { output::json(&status) } else { status.to_string() })
}

/// The figures that change from one moment to the next.
#[derive(Clone, Copy, Serialize)]
pub struct Gauges {
    pub shared_buffers_bytes: u64,
    /// What the kernel holds for all segments.
    pub resident_bytes: u64,
    pub blocks_hit: u64,
    pub blocks_read: u64,
}

impl Gauges {
    pub fn read(client: &mut Client) -> Result<Self> {
        let shared_buffers_bytes = pool_size(client)?;
        let segments = client.query_typed("SELECT resident_size FROM pg_shmem_segments", &[])?;
        let blocks =
            client.query_typed_one("SELECT blks_hit, blks_read FROM pg_stat_database", &[])?;
        Ok(Self {
            shared_buffers_bytes,
            resident_bytes: segments
                .iter()
                .map(|row| unsigned(row, "resident_size"))
                .sum::<Result<_>>()?,
            blocks_hit: unsigned(&blocks, "blks_hit")?,
            blocks_read: unsigned(&blocks, "blks_read")?,
        })
    }
}

pub fn pool_size(client: &mut Client) -> Result<u64> {
    let row = client
        .query_typed_one("SELECT current_nbuffers FROM pg_get_buffer_resize_status()", &[])?;
    Ok(u64::from(row.try_get::<_, i32>(0)?.unsigned_abs()) * BLOCK_BYTES)
}

pub fn max_pool_size(client: &mut Client) -> Result<u64> {
    Ok(setting(client, "max_shared_buffers")?.parse::<u64>().unwrap_or_default() * BLOCK_BYTES)
}

/// 128kB, 192kB, 256kB, 384kB and so on, through every size that a pool can have.
pub fn round_sizes() -> impl Iterator<Item = u64> {
    (16..43).flat_map(|shift| [2 << shift, 3 << shift])
}

pub fn hit_ratio(hits: u64, reads: u64) -> Option<f64> {
    (hits + reads > 0).then(|| hits as f64 / (hits + reads) as f64)
}

pub fn setting(client: &mut Client, name: &str) -> Result<String> {
    let row = client.query_typed_one(
        "SELECT setting FROM pg_settings WHERE name = $1",
        &[(&name, Type::TEXT)],
    )?;
    Ok(row.try_get(0)?)
}

/// An older server does not say.
fn small_pages_reason(client: &mut Client) -> Result<Option<String>> {
    let row = client.query_typed_one("SELECT current_setting('small_pages_reason', true)", &[])?;
    Ok(row.try_get::<_, Option<String>>(0)?.filter(|reason| !reason.is_empty()))
}

#[derive(Serialize)]
struct ServerStatus {
    server_version: String,
    #[serde(flatten)]
    gauges: Gauges,
    max_shared_buffers_bytes: u64,
    huge_pages_status: String,
    small_pages_reason: Option<String>,
    resize: Option<Printed<ResizeProgress>>,
    last_resize: Option<Printed<ResizeRecord>>,
    segments: Vec<SegmentStatus>,
    processes: Vec<ProcessStatus>,
    /// Counts shared memory once.
    total: Option<MemoryUsage>,
    /// As SHOW has it, with any size that is pending.
    #[serde(skip)]
    shown_size: String,
}

#[derive(Serialize)]
struct SegmentStatus {
    name: String,
    size_bytes: u64,
    resident_bytes: u64,
    reserved_bytes: u64,
    page_size_bytes: u64,
}

#[derive(Serialize)]
struct ProcessStatus {
    pid: i32,
    backend_type: String,
    #[serde(flatten)]
    memory: MemoryUsage,
}

#[derive(Serialize)]
struct MemoryUsage {
    rss_anon_bytes: u64,
    rss_file_bytes: u64,
    rss_shmem_bytes: u64,
    hugetlb_bytes: u64,
    pss_anon_bytes: u64,
    page_tables_bytes: u64,
    overhead_bytes: u64,
}

impl ServerStatus {
    fn read(client: &mut Client) -> Result<Self> {
        let (mut processes, mut total) = (Vec::new(), None);
        for row in client.query_typed("SELECT * FROM pg_stat_memory ORDER BY pid", &[])? {
            let (backend_type, memory) = (row.try_get("backend_type")?, MemoryUsage::read(&row)?);
            match row.try_get("pid")? {
                Some(pid) => processes.push(ProcessStatus { pid, backend_type, memory }),
                None => total = Some(memory),
            }
        }
        let segments = client.query_typed("SELECT * FROM pg_shmem_segments", &[])?;
        Ok(Self {
            server_version: setting(client, "server_version")?,
            gauges: Gauges::read(client)?,
            max_shared_buffers_bytes: max_pool_size(client)?,
            huge_pages_status: setting(client, "huge_pages_status")?,
            small_pages_reason: small_pages_reason(client)?,
            resize: records::progress(client)?.map(Printed),
            last_resize: records::last_record(client, None)?.map(Printed),
            segments: segments.iter().map(SegmentStatus::read).collect::<Result<_>>()?,
            processes,
            total,
            shown_size: client.query_typed_one("SHOW shared_buffers", &[])?.try_get(0)?,
        })
    }

    fn process_table(&self) -> String {
        let mut listed: Vec<_> = self.processes.iter().collect();
        listed.sort_by_key(|process| std::cmp::Reverse(process.memory.overhead_bytes));
        listed.truncate(LISTED_PROCESSES);
        listed.sort_by_key(|process| process.pid);
        let total_label = match self.processes.len() - listed.len() {
            0 => "total".to_owned(),
            more => format!("total, with {more} more"),
        };
        let rows = listed.iter().map(|p| p.memory.cells(&p.backend_type, &p.pid.to_string()));
        let total = self.total.iter().map(|total| total.cells(&total_label, ""));
        let heading = [
            "process", "pid", "RssAnon", "RssFile", "RssShmem", "Hugetlb", "Pss_Anon", "VmPTE",
            "overhead",
        ];
        output::table(heading, rows.chain(total))
    }
}

impl fmt::Display for ServerStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Gauges { resident_bytes, blocks_hit, blocks_read, .. } = self.gauges;
        let ratio = output::percent(hit_ratio(blocks_hit, blocks_read));
        let [hits, reads] = [blocks_hit, blocks_read].map(output::count);
        let max = format_size(self.max_shared_buffers_bytes);
        writeln!(f, "server          {}", self.server_version)?;
        writeln!(f, "shared_buffers  {}, of at most {max}", self.shown_size)?;
        writeln!(f, "shared memory   {} resident", approximate_size(resident_bytes))?;
        let reason =
            self.small_pages_reason.as_ref().map_or(String::new(), |why| format!("; {why}"));
        writeln!(f, "huge pages      {}{reason}", self.huge_pages_status)?;
        writeln!(f, "hit ratio       {ratio} since start ({hits} hits, {reads} reads)")?;
        if let Some(progress) = &self.resize {
            writeln!(f, "resizing        {progress}")?;
        }
        if let Some(record) = &self.last_resize {
            writeln!(
                f,
                "last resize     {}",
                record.to_string().trim_start_matches("shared_buffers ")
            )?;
        }
        let heading = ["segment", "size", "resident", "reserved", "page"];
        writeln!(
            f,
            "\n{}",
            output::table(heading, self.segments.iter().map(SegmentStatus::cells))
        )?;
        writeln!(f, "\n{}", self.process_table())?;
        write!(f, "Overhead is Pss_Anon plus VmPTE. The total counts shared memory once.")
    }
}

impl SegmentStatus {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.try_get("name")?,
            size_bytes: unsigned(row, "size")?,
            resident_bytes: unsigned(row, "resident_size")?,
            reserved_bytes: unsigned(row, "reserved_size")?,
            page_size_bytes: unsigned(row, "page_size")?,
        })
    }

    fn cells(&self) -> [String; 5] {
        let sizes =
            [self.size_bytes, self.resident_bytes, self.reserved_bytes, self.page_size_bytes];
        let [size, resident, reserved, page] = sizes.map(approximate_size);
        [self.name.clone(), size, resident, reserved, page]
    }
}

impl MemoryUsage {
    fn read(row: &Row) -> Result<Self> {
        let bytes = |column| unsigned(row, column);
        Ok(Self {
            rss_anon_bytes: bytes("rss_anon")?,
            rss_file_bytes: bytes("rss_file")?,
            rss_shmem_bytes: bytes("rss_shmem")?,
            hugetlb_bytes: bytes("hugetlb")?,
            pss_anon_bytes: bytes("pss_anon")?,
            page_tables_bytes: bytes("page_tables")?,
            overhead_bytes: bytes("overhead")?,
        })
    }

    fn cells(&self, name: &str, pid: &str) -> [String; 9] {
        let sizes = [
            self.rss_anon_bytes,
            self.rss_file_bytes,
            self.rss_shmem_bytes,
            self.hugetlb_bytes,
            self.pss_anon_bytes,
            self.page_tables_bytes,
            self.overhead_bytes,
        ];
        std::array::from_fn(|column| match column {
            0 => name.to_owned(),
            1 => pid.to_owned(),
            _ => approximate_size(sizes[column - 2]),
        })
    }
}

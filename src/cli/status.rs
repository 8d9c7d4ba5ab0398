//! `elasticbuf status`.

use std::fmt;

use clap::Args;
use serde::Serialize;

use super::advise::MemoryAdvice;
use super::autosize::AutosizeRow;
use super::connect::{self, Client, Row};
use super::gauges::{Gauges, hit_ratio, max_pool_size, pending_size, setting};
use super::output;
use super::records::{self, Printed};
use super::size_source::SizeSource;
use super::versions::ExtensionVersions;
use crate::error::Result;
use crate::sizing::{ResizeProgress, ResizeRecord, approximate_size, format_size};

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
    let status = ServerStatus::read(&mut options.connection.endpoint().connect_to_pool()?)?;
    output::result(if options.json { output::json(&status) } else { status.to_string() })
}

#[derive(Serialize)]
struct ServerStatus {
    server_version: String,
    extension_versions: Option<ExtensionVersions>,
    #[serde(flatten)]
    gauges: Gauges,
    max_shared_buffers_bytes: u64,
    size_source: SizeSource,
    huge_pages_status: String,
    small_pages_reason: Option<String>,
    autosize: Option<AutosizeRow>,
    resize: Option<Printed<ResizeProgress>>,
    last_resize: Option<Printed<ResizeRecord>>,
    segments: Vec<SegmentStatus>,
    processes: Vec<ProcessStatus>,
    /// Counts shared memory once.
    total: Option<MemoryUsage>,
    #[serde(skip)]
    pending_size_bytes: Option<u64>,
    #[serde(skip)]
    memory_advice: MemoryAdvice,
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
        for row in client.query("SELECT * FROM pg_stat_memory ORDER BY pid", &[])? {
            let (backend_type, memory) = (row.get("backend_type")?, MemoryUsage::read(&row)?);
            match row.get("pid")? {
                Some(pid) => processes.push(ProcessStatus { pid, backend_type, memory }),
                None => total = Some(memory),
            }
        }
        let segments = client.query("SELECT * FROM pg_shmem_segments", &[])?;
        let segments: Vec<_> = segments.iter().map(SegmentStatus::read).collect::<Result<_>>()?;
        // PostgreSQL's setting is about hugetlb pages alone, and came with version 17.
        let huge_pages_status = setting(client, "huge_pages_status")?
            .filter(|status| status != "off")
            .unwrap_or_else(|| kind_of_huge_pages(&segments, total.as_ref()).to_owned());
        let autosize = AutosizeRow::read(client)?;
        // To ask for it would start the extension's sampler.
        let is_sampling = autosize.as_ref().is_some_and(|row| row.wanted_size_bytes.is_some());
        Ok(Self {
            memory_advice: if is_sampling {
                MemoryAdvice::read(client)?
            } else {
                MemoryAdvice::default()
            },
            server_version: setting(client, "server_version")?.unwrap_or_default(),
            extension_versions: ExtensionVersions::read(client)?,
            gauges: Gauges::read(client)?,
            max_shared_buffers_bytes: max_pool_size(client)?,
            size_source: SizeSource::read(client, autosize.as_ref().map(|row| &*row.state))?,
            huge_pages_status,
            small_pages_reason: setting(client, "small_pages_reason")?
                .filter(|reason| !reason.is_empty()),
            autosize,
            resize: records::progress(client)?.map(Printed),
            last_resize: records::last_record(client, None)?.map(Printed),
            segments,
            processes,
            total,
            pending_size_bytes: pending_size(client)?,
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
        self.extension_versions.iter().try_for_each(|it| writeln!(f, "extension       {it}"))?;
        let active = self.gauges.active_text().map_or(String::new(), |text| format!("; {text}"));
        let mut size = format_size(self.gauges.shared_buffers_bytes);
        size.extend(self.pending_size_bytes.map(|to| format!(" (pending: {})", format_size(to))));
        writeln!(f, "shared_buffers  {size}, of at most {max}{active}")?;
        writeln!(f, "size from       {}", self.size_source)?;
        writeln!(f, "shared memory   {} resident", approximate_size(resident_bytes))?;
        let reason =
            self.small_pages_reason.as_ref().map_or(String::new(), |why| format!("; {why}"));
        writeln!(f, "huge pages      {}{reason}", self.huge_pages_status)?;
        writeln!(f, "hit ratio       {ratio} since start ({hits} hits, {reads} reads)")?;
        if let Some(autosize) = &self.autosize {
            writeln!(f, "memory limit    {}", autosize.limit_text())?;
            writeln!(f, "autosize        {}", autosize.state_text())?;
            autosize
                .wishes(&self.memory_advice)
                .iter()
                .try_for_each(|line| writeln!(f, "{line}"))?;
        }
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

/// In the words of the server's `huge_pages_status`. Unless it is on hugetlb pages, some segment is on small ones.
fn kind_of_huge_pages(segments: &[SegmentStatus], total: Option<&MemoryUsage>) -> &'static str {
    if total.is_some_and(|total| total.hugetlb_bytes > 0) {
        "on"
    } else if segments.windows(2).any(|pair| pair[0].page_size_bytes != pair[1].page_size_bytes) {
        "transparent"
    } else {
        "off"
    }
}

impl SegmentStatus {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            size_bytes: row.get("size")?,
            resident_bytes: row.get("resident_size")?,
            reserved_bytes: row.get("reserved_size")?,
            page_size_bytes: row.get("page_size")?,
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
        let bytes = |column| row.get(column);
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

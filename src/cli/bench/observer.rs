//! The session that watches a run, and takes a sample each second.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use super::kernel_cache::{self, DirectIo, DiskReads};
use super::load::{LoadTotals, Meter, sleep_until};
use super::report::{LoadSample, Resize};
use crate::cli::connect::Client;
use crate::cli::gauges::{Gauges, hit_ratio};
use crate::cli::output;
use crate::cli::records::{self, Printed};
use crate::cli::resize::Size;
use crate::error::Result;

pub struct RunObserver<'a> {
    client: &'a mut Client,
    pub direct_io: DirectIo,
    disk_reads: Option<DiskReads>,
    /// By the server's clock.
    began_at: SystemTime,
    pub initial: Gauges,
    last: Gauges,
    /// The server's count of commits at the last reading.
    commits: u64,
    pub samples: Vec<LoadSample>,
    /// Of the run's own clients.
    pub totals: LoadTotals,
    /// Of all sessions but this one, since the run began.
    pub server_commits: u64,
}

impl<'a> RunObserver<'a> {
    pub fn new(client: &'a mut Client) -> Result<Self> {
        let (direct_io, disk_reads) = (DirectIo::read(client)?, DiskReads::start(client)?);
        let began_at = client.value("SELECT now()", &[])?;
        let (initial, commits) = (Gauges::read(client)?, read_commits(client)?);
        Ok(Self {
            client,
            direct_io,
            disk_reads,
            began_at,
            initial,
            last: initial,
            commits,
            samples: Vec::new(),
            totals: LoadTotals::default(),
            server_commits: 0,
        })
    }

    /// Prints and keeps a sample each second. With no `meters`, the throughput is the server's own count.
    pub fn watch(&mut self, meters: &[Meter], span: Range<Instant>) -> Result<()> {
        let mut since = span.start;
        loop {
            // After a slow answer, the next sample spans the missed ones and keeps to the beat.
            let due = span.start + Duration::from_secs((since - span.start).as_secs() + 1);
            if due > span.end || !sleep_until(due) {
                return Ok(());
            }
            let mut totals = LoadTotals::default();
            meters.iter().for_each(|meter| totals.add(meter.take()));
            let (now, before, commits_before) = (Instant::now(), self.last, self.server_commits);
            // If the server has gone, its last second still counts.
            let reading = self.read();
            let committed = match meters {
                [] => self.server_commits - commits_before,
                _ => totals.latencies.len(),
            };
            let sample = LoadSample {
                second: (now - span.start).as_secs_f64(),
                tps: committed as f64 / (now - since).as_secs_f64(),
                p50_ms: totals.latency_at(0.5),
                p99_ms: totals.latency_at(0.99),
                max_ms: totals.latency_at(1.0),
                failed: totals.failed,
                hit_ratio: hit_ratio(
                    self.last.blocks_hit.saturating_sub(before.blocks_hit),
                    self.last.blocks_read.saturating_sub(before.blocks_read),
                ),
                shared_buffers_bytes: self.last.shared_buffers_bytes,
                resident_bytes: self.last.resident_bytes,
            };
            output::progress(&sample);
            if let (None, Some(error)) = (&self.totals.first_error, &totals.first_error) {
                output::progress(format!("the first error: {error}"));
            }
            self.samples.push(sample);
            self.totals.add(totals);
            reading?;
            since = now;
        }
    }

    /// Reads in one transaction, so that it knows what it adds to the server's count.
    fn read(&mut self) -> Result<()> {
        self.client.execute("BEGIN")?;
        let (gauges, commits) = (Gauges::read(self.client)?, read_commits(self.client)?);
        if let Some(disk_reads) = &mut self.disk_reads {
            disk_reads.update(self.client)?;
        }
        self.client.execute("COMMIT")?;
        self.server_commits += commits.saturating_sub(self.commits + 1);
        (self.last, self.commits) = (gauges, commits);
        Ok(())
    }

    pub fn client(&mut self) -> &mut Client {
        self.client
    }

    pub fn kernel_cache_note(&self) -> Option<String> {
        let sizes = self.samples.iter().map(|sample| sample.shared_buffers_bytes);
        let smallest = sizes.fold(self.initial.shared_buffers_bytes, u64::min);
        let disk_bytes = self.disk_reads.as_ref().map(|reads| reads.total_bytes);
        kernel_cache::note([self.initial, self.last], smallest, disk_bytes, self.direct_io)
    }

    /// The resizes that began during the run, by anyone, and have ended.
    pub fn resizes_in_history(&mut self) -> Result<Vec<Resize>> {
        let resizes = records::history(self.client)?.into_iter().filter_map(|record| {
            Some(Resize {
                second: record.job.started_at.duration_since(self.began_at).ok()?.as_secs_f64(),
                requested: Size::from_bytes(record.job.target_size_bytes),
                record: Some(Printed(record)),
                error: None,
                resident_before_bytes: None,
                resident_after_bytes: None,
            })
        });
        Ok(resizes.collect())
    }
}

fn read_commits(client: &mut Client) -> Result<u64> {
    let sql = "SELECT sum(xact_commit)::int8 FROM pg_stat_database";
    client.value(sql, &[])
}

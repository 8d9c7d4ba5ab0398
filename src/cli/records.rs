//! The records of `sizing`: reading them from the server's views, and printing them.

use std::fmt;
use std::time::Duration;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::connect::{Client, Row};
use super::output;
use crate::error::{Error, Result, SqlState};
use crate::sizing::{
    AdvicePoint, InlineText, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress, ResizeRecord,
    approximate_size, format_size,
};

/// A record as the commands print it: with `Display` in words, and with `Serialize` as JSON.
#[derive(Clone, Copy)]
pub struct Printed<T>(pub T);

/// The resize that is under way.
pub fn progress(client: &mut Client) -> Result<Option<ResizeProgress>> {
    let Some(row) = client.query("SELECT * FROM pg_stat_progress_resize", &[])?.pop() else {
        return Ok(None);
    };
    let mut progress = ResizeProgress::new(job(&row)?);
    progress.phase = InlineText::new(&row.get::<String>("phase")?);
    progress.bytes_done = row.get("bytes_done")?;
    progress.bytes_total = row.get("bytes_total")?;
    progress.waiting_for_pid = pid(&row, "waiting_for_pid")?;
    Ok(Some(progress))
}

/// `None` until the job has ended.
pub fn record_of(client: &mut Client, id: u64) -> Result<Option<ResizeRecord>> {
    let sql = "SELECT * FROM pg_resize_history WHERE id = $1::int8";
    client.query(sql, &[&id])?.first().map(record).transpose()
}

/// The last resize to have ended, of those that had `cause` if one is given.
pub fn last_record(
    client: &mut Client,
    cause: Option<ResizeCause>,
) -> Result<Option<ResizeRecord>> {
    let sql =
        "SELECT * FROM pg_resize_history WHERE $1::text IN ('', cause) ORDER BY id DESC LIMIT 1";
    client.query(sql, &[&cause.map_or("", ResizeCause::name)])?.first().map(record).transpose()
}

/// The resizes that have ended and are still remembered, oldest first.
pub fn history(client: &mut Client) -> Result<Vec<ResizeRecord>> {
    client.query("SELECT * FROM pg_resize_history ORDER BY id", &[])?.iter().map(record).collect()
}

/// From the smallest size up.
pub fn advice(client: &mut Client) -> Result<Vec<AdvicePoint>> {
    let point = |row: &Row| {
        let miss_ratio = row.get("miss_ratio")?;
        Ok(AdvicePoint { size_bytes: row.get("size_bytes")?, miss_ratio })
    };
    let rows = client.query("SELECT * FROM pg_buffer_advice ORDER BY size_bytes", &[])?;
    rows.iter().map(point).collect()
}

fn job(row: &Row) -> Result<ResizeJob> {
    let (id, cause) = (row.get("id")?, named(row, "cause", ResizeCause::from_name)?);
    let mut job = ResizeJob::new(id, cause, row.get("old_size")?, row.get("target_size")?);
    job.requested_by = pid(row, "requested_by")?;
    job.started_at = row.get("started_at")?;
    Ok(job)
}

fn record(row: &Row) -> Result<ResizeRecord> {
    let text = |column| row.get::<Option<String>>(column);
    let duration_ms: f64 = row.get("duration_ms")?;
    let outcome = named(row, "outcome", ResizeOutcome::from_name)?;
    let mut record = ResizeRecord::new(job(row)?, outcome, row.get("new_size")?);
    record.duration = Duration::from_micros((duration_ms * 1e3).round() as u64);
    record.pages_moved = row.get("pages_moved")?;
    record.pages_written = row.get("pages_written")?;
    record.pages_evicted = row.get("pages_evicted")?;
    record.message = text("message")?.as_deref().map(InlineText::new);
    record.reason = text("reason")?.as_deref().map(InlineText::new);
    Ok(record)
}

fn pid(row: &Row, column: &str) -> Result<Option<u32>> {
    Ok(row.get::<Option<i32>>(column)?.map(i32::unsigned_abs))
}

fn named<T>(row: &Row, column: &str, from_name: fn(&str) -> Option<T>) -> Result<T> {
    let name: String = row.get(column)?;
    from_name(&name).ok_or_else(|| {
        let message = format!("the server gave an unknown {column} for a resize: {name:?}");
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .with_hint("Use a version of this command that is as new as the server.")
    })
}

impl fmt::Display for Printed<ResizeProgress> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResizeProgress { job, phase, bytes_done, bytes_total, waiting_for_pid, .. } = self.0;
        let [old, target] = [job.old_size_bytes, job.target_size_bytes].map(format_size);
        let [done, total] = [bytes_done, bytes_total].map(approximate_size);
        write!(f, "{old} to {target}: {phase}, ")?;
        match waiting_for_pid {
            Some(pid) => write!(f, "waiting for pid {pid}"),
            None => write!(f, "{done} of {total}"),
        }
    }
}

impl Serialize for Printed<ResizeProgress> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(progress) = self;
        let mut json = serializer.serialize_struct("ResizeProgress", 7)?;
        json.serialize_field("id", &progress.job.id)?;
        json.serialize_field("phase", &*progress.phase)?;
        json.serialize_field("old_size_bytes", &progress.job.old_size_bytes)?;
        json.serialize_field("target_size_bytes", &progress.job.target_size_bytes)?;
        json.serialize_field("bytes_done", &progress.bytes_done)?;
        json.serialize_field("bytes_total", &progress.bytes_total)?;
        json.serialize_field("waiting_for_pid", &progress.waiting_for_pid)?;
        json.end()
    }
}

impl fmt::Display for Printed<ResizeRecord> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(record) = self;
        let (old_bytes, new_bytes) = (record.job.old_size_bytes, record.new_size_bytes);
        let [old, target, new] =
            [old_bytes, record.job.target_size_bytes, new_bytes].map(format_size);
        let [moved, evicted, written] =
            [record.pages_moved, record.pages_evicted, record.pages_written].map(output::count);
        let time = output::milliseconds(record.duration_ms());
        if record.outcome != ResizeOutcome::Done {
            let outcome = record.outcome.name();
            write!(
                f,
                "resize from {old} to {target} {outcome} after {time}; shared_buffers is {new}"
            )
        } else if new_bytes > old_bytes {
            write!(f, "shared_buffers grew from {old} to {new} in {time}; every cached page kept")
        } else if new_bytes < old_bytes {
            write!(f, "shared_buffers shrank from {old} to {new} in {time}; ")?;
            write!(f, "{moved} pages moved, {evicted} evicted, {written} written")
        } else {
            write!(f, "shared_buffers is already {new}")
        }
    }
}

impl Serialize for Printed<ResizeRecord> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(record) = self;
        let mut json = serializer.serialize_struct("ResizeRecord", 10)?;
        json.serialize_field("id", &record.job.id)?;
        json.serialize_field("outcome", record.outcome.name())?;
        json.serialize_field("old_size_bytes", &record.job.old_size_bytes)?;
        json.serialize_field("target_size_bytes", &record.job.target_size_bytes)?;
        json.serialize_field("new_size_bytes", &record.new_size_bytes)?;
        json.serialize_field("duration_ms", &record.duration_ms())?;
        json.serialize_field("pages_moved", &record.pages_moved)?;
        json.serialize_field("pages_written", &record.pages_written)?;
        json.serialize_field("pages_evicted", &record.pages_evicted)?;
        json.serialize_field("message", &record.message.as_deref())?;
        json.end()
    }
}

impl Serialize for Printed<AdvicePoint> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut json = serializer.serialize_struct("AdvicePoint", 2)?;
        json.serialize_field("size_bytes", &self.0.size_bytes)?;
        json.serialize_field("miss_ratio", &self.0.miss_ratio)?;
        json.end()
    }
}

//! The SQL functions that report. `pg_elasticbuf--*.sql` declares them, with their columns in the
//! same order, and makes the views.

// pgrx needs each function's columns written out in its signature.
#![allow(clippy::type_complexity)]

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, iter};

use elasticbuf::sizing::{AdvicePoint, ResizeProgress};
use pgrx::datum::TimestampWithTimeZone;
use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern, pg_sys};
use procfs::process::Process;

use crate::advice;
use crate::error::{Code, Error};
use crate::postgres::{State, process};
use crate::shared::Shared;
use crate::size::Size;

fn bytes(size: Size) -> i64 {
    size.bytes() as i64
}

fn timestamp(time: SystemTime) -> Option<TimestampWithTimeZone> {
    const POSTGRESQL_EPOCH: Duration = Duration::from_secs(946_684_800);
    let micros = time.duration_since(UNIX_EPOCH + POSTGRESQL_EPOCH).ok()?.as_micros();
    (micros as pg_sys::TimestampTz).try_into().ok()
}

fn resizer_pid() -> Option<i32> {
    Shared::get().mailbox.resizer().map(|resizer| resizer.pid)
}

#[pg_extern]
fn resize_status() -> TableIterator<
    'static,
    (name!(active, i32), name!(current, i32), name!(target, i32), name!(resizer_pid, i32)),
> {
    let Shared { pool, mailbox, lasting, .. } = Shared::get();
    let (job, active, settled) = (mailbox.current(), pool.size(), lasting.size());
    let current = active.max(settled);
    let target = job.map_or(current, |job| job.target());
    let pid = job.and(resizer_pid()).unwrap_or(0);
    TableIterator::once((active.0 as i32, current.0 as i32, target.0 as i32, pid))
}

#[pg_extern]
fn minimum_size() -> i64 {
    bytes(Shared::get().bounds.minimum)
}

#[pg_extern]
fn resize_progress() -> TableIterator<
    'static,
    (
        name!(id, i64),
        name!(pid, Option<i32>),
        name!(requested_by, Option<i32>),
        name!(cause, &'static str),
        name!(phase, String),
        name!(old_size, i64),
        name!(target_size, i64),
        name!(bytes_done, i64),
        name!(bytes_total, i64),
        name!(started_at, Option<TimestampWithTimeZone>),
    ),
> {
    TableIterator::new(Shared::get().mailbox.current().map(|job| {
        let ResizeProgress { job, phase, bytes_done, bytes_total, .. } = job.progress;
        (
            job.id as i64,
            resizer_pid(),
            job.requested_by.map(u32::cast_signed),
            job.cause.name(),
            phase.to_string(),
            job.old_size_bytes as i64,
            job.target_size_bytes as i64,
            bytes_done as i64,
            bytes_total as i64,
            timestamp(job.started_at),
        )
    }))
}

#[pg_extern]
fn resize_history() -> TableIterator<
    'static,
    (
        name!(id, i64),
        name!(started_at, Option<TimestampWithTimeZone>),
        name!(requested_by, Option<i32>),
        name!(cause, &'static str),
        name!(outcome, &'static str),
        name!(old_size, i64),
        name!(target_size, i64),
        name!(new_size, i64),
        name!(duration_ms, f64),
        name!(pages_written, i64),
        name!(pages_evicted, i64),
        name!(message, Option<String>),
        name!(reason, Option<String>),
    ),
> {
    TableIterator::new(Shared::get().mailbox.history().into_iter().map(|record| {
        let job = record.job;
        (
            job.id as i64,
            timestamp(job.started_at),
            job.requested_by.map(u32::cast_signed),
            job.cause.name(),
            record.outcome.name(),
            job.old_size_bytes as i64,
            job.target_size_bytes as i64,
            record.new_size_bytes as i64,
            record.duration_ms(),
            record.pages_written as i64,
            record.pages_evicted as i64,
            record.message.map(|message| message.to_string()),
            record.reason.map(|reason| reason.to_string()),
        )
    }))
}

#[pg_extern]
fn shmem_segments() -> TableIterator<
    'static,
    (
        name!(name, &'static str),
        name!(size, i64),
        name!(reserved_size, i64),
        name!(resident_size, i64),
        name!(page_size, i64),
    ),
> {
    let Shared { pool, lasting, .. } = Shared::get();
    let (mapping, ceiling) = (pool.mapping, pool.ceiling());
    let count = |resident: io::Result<u64>| {
        resident.unwrap_or_else(|cause| {
            let message = format!("could not count resident memory: {cause}");
            Error::new(Code::ERRCODE_IO_ERROR, message).raise()
        }) as i64
    };
    let pages = count(mapping.resident_bytes_of(0..ceiling.0));
    let fixed = count(mapping.resident_bytes_around(0..ceiling.0));
    let (rest, page_size) = (mapping.bytes() as i64 - bytes(ceiling), mapping.page_bytes() as i64);
    TableIterator::new([
        ("pages", bytes(lasting.size()), bytes(ceiling), pages, page_size),
        ("fixed", rest, rest, fixed, page_size),
    ])
}

#[pg_extern]
fn buffer_map() -> TableIterator<
    'static,
    (
        name!(first_bufferid, i64),
        name!(buffers, i64),
        name!(hot, i64),
        name!(cold, i64),
        name!(dirty, i64),
        name!(free, i64),
    ),
> {
    const REGIONS: u32 = 1024;
    const SAMPLES_PER_REGION: u32 = 32;
    const HOT_USAGE: u32 = 2;
    let pool = Shared::get().pool;
    let region_length = pool.size().0.div_ceil(REGIONS);
    let stride = region_length.div_ceil(SAMPLES_PER_REGION) as usize;
    let mut live = pool.live().peekable();
    TableIterator::new(iter::from_fn(move || {
        let first = live.peek()?.index();
        let [mut hot, mut cold, mut dirty, mut free] = [0; 4];
        let mut sampled = State::FREE;
        for (position, buffer) in live.by_ref().take(region_length as usize).enumerate() {
            if position.is_multiple_of(stride) {
                sampled = buffer.state();
            }
            *match sampled {
                state if !state.has_page() => &mut free,
                state if state.is_dirty() => &mut dirty,
                state if state.usage() >= HOT_USAGE => &mut hot,
                _ => &mut cold,
            } += 1;
        }
        Some((i64::from(first) + 1, hot + cold + dirty + free, hot, cold, dirty, free))
    }))
}

/// Only for the sizes that the pool may take.
#[pg_extern]
fn buffer_advice() -> TableIterator<'static, (name!(size_bytes, i64), name!(miss_ratio, f64))> {
    let Shared { advice, bounds, lasting, .. } = Shared::get();
    let recent = advice.recent();
    let miss_ratio = |bytes| recent.miss_ratio(Size::from_bytes(bytes), advice::sampling());
    let curve = AdvicePoint::curve(lasting.size().bytes(), bounds.ceiling.bytes(), miss_ratio);
    let allowed = curve.into_iter().filter(move |point| point.size_bytes >= bounds.minimum.bytes());
    TableIterator::new(allowed.map(|point| (point.size_bytes as i64, point.miss_ratio)))
}

#[pg_extern]
fn buffer_advice_samples() -> i64 {
    Shared::get().advice.recent().samples() as i64
}

#[pg_extern]
fn postmaster_pid() -> i32 {
    process::postmaster_pid()
}

/// No row if the process has ended, or is not one of this server's.
#[pg_extern]
fn process_memory(
    pid: i32,
) -> TableIterator<
    'static,
    (
        name!(rss_anon, i64),
        name!(rss_file, i64),
        name!(rss_shmem, i64),
        name!(pss_anon, i64),
        name!(page_tables, i64),
        name!(hugetlb, i64),
    ),
> {
    let read = || {
        let process = Process::new(pid).ok()?;
        let status = process.status().ok()?;
        [status.pid, status.ppid].contains(&process::postmaster_pid()).then_some(())?;
        let bytes = |kilobytes: Option<u64>| kilobytes.unwrap_or(0) as i64 * 1024;
        let rollup =
            process.smaps_rollup().ok().and_then(|all| all.memory_map_rollup.into_iter().next());
        let pss_anon = rollup.and_then(|rollup| rollup.extension.map.get("Pss_Anon").copied());
        Some((
            bytes(status.rssanon),
            bytes(status.rssfile),
            bytes(status.rssshmem),
            // Where the kernel does not say, the undivided figure is an upper bound.
            pss_anon.map_or(bytes(status.rssanon), |pss_anon| pss_anon as i64),
            bytes(status.vmpte),
            bytes(status.hugetlbpages),
        ))
    };
    TableIterator::new(read())
}

//! The resize that is under way, and those that have ended.

use super::ColumnType::{Float8, Int4, Int8, Text, Timestamptz};
use super::{Cell, Row, View};
use crate::jobs::{Host, Mailbox};
use crate::settings::BLOCK_BYTES;
use crate::sizing::{ResizeProgress, ResizeRecord};

/// The mailbox, without a request that has waited too long for a resizer.
fn mailbox(host: &dyn Host) -> &Mailbox {
    host.mailbox().expire(host);
    host.mailbox()
}

/// A function, which returns one row.
pub const RESIZE_STATUS: View = View {
    name: "pg_get_buffer_resize_status",
    columns: &[
        ("active_nbuffers", Int4),
        ("current_nbuffers", Int4),
        ("target_nbuffers", Int4),
        ("resizer_pid", Int4),
    ],
};

pub fn resize_status(host: &dyn Host) -> Vec<Row> {
    // Read first: if there is no job now, the sizes read after it are those that the last one left.
    let posted = mailbox(host).current();
    let sizes = host.pool_sizes();
    let target = posted.map_or(sizes.size, |posted| posted.job().target_size_bytes);
    let [active, size, target] =
        [sizes.active, sizes.size, target].map(|bytes| (bytes / BLOCK_BYTES) as u32);
    let pid = posted.and(host.resizer_pid()).unwrap_or(0);
    vec![RESIZE_STATUS.row([active, size, target, pid].map(Cell::from))]
}

pub const PROGRESS: View = View {
    name: "pg_stat_progress_resize",
    columns: &[
        ("id", Int8),
        ("pid", Int4),
        ("requested_by", Int4),
        ("cause", Text),
        ("phase", Text),
        ("old_size", Int8),
        ("target_size", Int8),
        ("bytes_done", Int8),
        ("bytes_total", Int8),
        ("waiting_for_pid", Int4),
        ("started_at", Timestamptz),
    ],
};

pub fn progress(host: &dyn Host) -> Vec<Row> {
    let Some(posted) = mailbox(host).current() else { return Vec::new() };
    let ResizeProgress { job, phase, bytes_done, bytes_total, waiting_for_pid } = posted.progress;
    vec![PROGRESS.row([
        job.id.into(),
        host.resizer_pid().into(),
        job.requested_by.into(),
        job.cause.name().into(),
        (*phase).into(),
        job.old_size_bytes.into(),
        job.target_size_bytes.into(),
        bytes_done.into(),
        bytes_total.into(),
        waiting_for_pid.into(),
        job.started_at.into(),
    ])]
}

pub const HISTORY: View = View {
    name: "pg_resize_history",
    columns: &[
        ("id", Int8),
        ("started_at", Timestamptz),
        ("requested_by", Int4),
        ("cause", Text),
        ("outcome", Text),
        ("old_size", Int8),
        ("target_size", Int8),
        ("new_size", Int8),
        ("duration_ms", Float8),
        ("pages_moved", Int8),
        ("pages_written", Int8),
        ("pages_evicted", Int8),
        ("message", Text),
        ("reason", Text),
    ],
};

pub fn history(host: &dyn Host) -> Vec<Row> {
    let row = |record: &ResizeRecord| {
        let job = record.job;
        HISTORY.row([
            job.id.into(),
            job.started_at.into(),
            job.requested_by.into(),
            job.cause.name().into(),
            record.outcome.name().into(),
            job.old_size_bytes.into(),
            job.target_size_bytes.into(),
            record.new_size_bytes.into(),
            record.duration_ms().into(),
            record.pages_moved.into(),
            record.pages_written.into(),
            record.pages_evicted.into(),
            record.message.as_deref().into(),
            record.reason.as_deref().into(),
        ])
    };
    mailbox(host).history().iter().map(row).collect()
}

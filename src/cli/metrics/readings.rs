//! The readings of PostgreSQL: from the extension's views, and from its own statistics.

use elasticbuf_core::views::{self, Cell, ColumnType, View};

use crate::cli::connect::{Client, Row};
use crate::cli::gauges::max_pool_size;
use crate::cli::versions::library_version;
use crate::error::Result;
use crate::metrics::{Archiver, Checkpoints, Readings, ViewRows, Wal};

pub fn read(client: &mut Client) -> Result<Readings> {
    let views = ViewRows {
        progress: rows_of(client, &views::PROGRESS)?,
        segments: rows_of(client, &views::SEGMENTS)?,
        buffer_advice: rows_of(client, &views::BUFFER_ADVICE)?,
        autosize: rows_of(client, &views::AUTOSIZE)?,
        autosize_group: rows_of(client, &views::AUTOSIZE_GROUP).ok(),
    };
    let sql = "SELECT current_setting('server_version_num')::int4 / 10000 AS major,
        pg_postmaster_start_time() AS started_at, pg_buffer_advice_samples() AS samples,
        (SELECT resident_size FROM pg_shmem_segments WHERE name = 'pages') AS backed,
        sum(numbackends)::int8 AS sessions, sum(xact_commit)::int8 AS commits,
        sum(xact_rollback)::int8 AS rollbacks, sum(blks_hit)::int8 AS hits,
        sum(blks_read)::int8 AS reads FROM pg_stat_database";
    let totals = client.row(sql, &[])?;
    let major = totals.get("major")?;
    let replacement = client.row(replacement_query(major), &[])?;
    Ok(Readings {
        version: library_version(client)?,
        started_at: totals.get("started_at")?,
        sessions: totals.get("sessions")?,
        commits: totals.get("commits")?,
        rollbacks: totals.get("rollbacks")?,
        backed_bytes: totals.get("backed")?,
        max_size_bytes: max_pool_size(client)?,
        hits: totals.get("hits")?,
        reads: totals.get("reads")?,
        writes: replacement.get("writes")?,
        evictions: replacement.get("evictions")?,
        advice_samples: totals.get("samples")?,
        resizes: resizes(client)?,
        views,
        wal: wal(client)?,
        checkpoints: checkpoints(client, major)?,
        archiver: archiver(client)?,
    })
}

/// A column that older SQL objects lack is null.
fn rows_of(client: &mut Client, view: &View) -> Result<Vec<views::Row>> {
    let cell = |row: &Row, &(column, of_type): &(&str, ColumnType)| {
        let cell = match of_type {
            _ if !row.has(column) => None,
            ColumnType::Bool => row.get::<Option<_>>(column)?.map(Cell::Bool),
            ColumnType::Int4 => row.get::<Option<_>>(column)?.map(Cell::Int4),
            ColumnType::Int8 => row.get::<Option<_>>(column)?.map(Cell::Int8),
            ColumnType::Float8 => row.get::<Option<_>>(column)?.map(Cell::Float8),
            ColumnType::Text => row.get::<Option<_>>(column)?.map(Cell::Text),
            ColumnType::Timestamptz => row.get::<Option<_>>(column)?.map(Cell::Timestamptz),
        };
        Ok(cell.unwrap_or(Cell::Null))
    };
    let rows = client.query(&format!("SELECT * FROM {}", view.name), &[])?;
    rows.iter().map(|row| view.columns.iter().map(|column| cell(row, column)).collect()).collect()
}

fn replacement_query(major: i32) -> &'static str {
    match major {
        ..16 => {
            "SELECT buffers_checkpoint + buffers_clean + buffers_backend AS writes,
             NULL::int8 AS evictions FROM pg_stat_bgwriter"
        }
        _ => {
            "SELECT sum(writes)::int8 AS writes, sum(evictions)::int8 AS evictions
             FROM pg_stat_io WHERE object = 'relation'"
        }
    }
}

/// Empty until the SQL objects of release 0.2.0 have been updated.
fn resizes(client: &mut Client) -> Result<Vec<(String, u64)>> {
    if client.value("SELECT to_regprocedure('elasticbuf_resize_counts()') IS NULL", &[])? {
        return Ok(Vec::new());
    }
    let rows = client.query("SELECT * FROM elasticbuf_resize_counts()", &[])?;
    rows.iter().map(|row| Ok((row.get("outcome")?, row.get("resizes")?))).collect()
}

/// A standby's position is what it has replayed, all of which is on its disk.
fn wal(client: &mut Client) -> Result<Wal> {
    let sql =
        "SELECT (position - '0/0')::int8 AS position, (position - flushed)::int8 AS unflushed,
            (position - redo_lsn)::int8 AS since_checkpoint,
            pg_size_bytes(current_setting('max_wal_size')) AS max_size,
            (SELECT sum(size)::int8 FROM pg_ls_waldir()) AS size
        FROM pg_control_checkpoint(), pg_is_in_recovery() AS is_standby, LATERAL (
            SELECT CASE WHEN is_standby THEN pg_last_wal_replay_lsn()
                        ELSE pg_current_wal_insert_lsn() END AS position,
                   CASE WHEN NOT is_standby THEN pg_current_wal_flush_lsn() END AS flushed
        ) AS wal";
    let row = client.row(sql, &[])?;
    Ok(Wal {
        position: row.get("position")?,
        unflushed_bytes: row.get("unflushed")?,
        since_checkpoint_bytes: row.get("since_checkpoint")?,
        max_size_bytes: row.get("max_size")?,
        size_bytes: row.get("size")?,
    })
}

fn checkpoints(client: &mut Client, major: i32) -> Result<Checkpoints> {
    const CHECKPOINTER: &str =
        "write_time + sync_time AS ms, buffers_written AS pages FROM pg_stat_checkpointer";
    let (done, rest) = match major {
        ..17 => (
            "checkpoints_timed + checkpoints_req",
            "checkpoint_write_time + checkpoint_sync_time AS ms, buffers_checkpoint AS pages
             FROM pg_stat_bgwriter",
        ),
        17 => ("num_timed + num_requested + restartpoints_done", CHECKPOINTER),
        _ => ("num_done + restartpoints_done", CHECKPOINTER),
    };
    let sql = format!("SELECT checkpoint_time, {done} AS done, {rest}, pg_control_checkpoint()");
    let row = client.row(&sql, &[])?;
    Ok(Checkpoints {
        done: row.get("done")?,
        failed: None,
        seconds: row.get::<f64>("ms")? / 1000.0,
        pages: row.get("pages")?,
        last_at: row.get("checkpoint_time")?,
    })
}

fn archiver(client: &mut Client) -> Result<Archiver> {
    let sql = "SELECT archived_count, failed_count, last_archived_time,
        (SELECT count(*) FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready') AS pending
        FROM pg_stat_archiver";
    let row = client.row(sql, &[])?;
    Ok(Archiver {
        archived: row.get("archived_count")?,
        failed: row.get("failed_count")?,
        pending_segments: row.get("pending")?,
        last_at: row.get("last_archived_time")?,
    })
}

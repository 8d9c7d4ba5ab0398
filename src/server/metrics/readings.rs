//! The readings of the server, from its shared memory.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use elasticbuf_core::views;

use crate::metrics::{Archiver, Checkpoints, Readings, ViewRows, Wal};
use crate::server::child::Child;
use crate::server::instance::Instance;
use crate::server::pool_setup::frames;
use crate::server::resize::ServerHost;

pub fn read(child: &Child, instance: &Instance) -> Readings {
    let Instance { pool, mailbox, storage, .. } = instance;
    let (host, stats, curve) =
        (&ServerHost { child, pool, mailbox }, pool.stats(), pool.miss_curve());
    let (commits, rollbacks) = instance.activity.transactions();
    let (wal, checkpoints) = (storage.wal_statistics(), storage.checkpoint_counters());
    let archiver = *instance.archiver.lock();
    let max_wal_size = child.settings().max_wal_size();
    Readings {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        started_at: child.postmaster_start,
        sessions: instance.counters.sessions.load(Relaxed).into(),
        commits,
        rollbacks,
        backed_bytes: pool.sizes().current.bytes(),
        max_size_bytes: pool.max_size().bytes(),
        hits: stats.hits,
        reads: stats.reads,
        writes: stats.writes,
        evictions: Some(stats.evictions),
        advice_samples: curve.samples(),
        resizes: mailbox.outcomes().map(|(name, count)| (name.to_owned(), count)).collect(),
        views: ViewRows {
            progress: views::progress(host),
            segments: views::segments(instance.shared_segments()),
            buffer_advice: views::buffer_advice(host, |bytes| curve.miss_ratio(frames(bytes))),
            autosize: views::autosize(host),
            autosize_group: views::autosize_group(host).ok(),
        },
        wal: Wal {
            position: wal.inserted_bytes,
            unflushed_bytes: wal.unflushed_bytes,
            since_checkpoint_bytes: wal.since_checkpoint_bytes,
            max_size_bytes: max_wal_size,
            size_bytes: wal.directory_bytes,
        },
        checkpoints: Checkpoints {
            done: checkpoints.done.load(Relaxed),
            failed: Some(checkpoints.failed.load(Relaxed)),
            seconds: checkpoints.micros.load(Relaxed) as f64 / 1e6,
            pages: checkpoints.pages_written.load(Relaxed),
            last_at: Some(UNIX_EPOCH + Duration::from_secs(checkpoints.last_done_at.load(Relaxed))),
        },
        archiver: Archiver {
            archived: archiver.archived.count,
            failed: archiver.failed.count,
            pending_segments: wal.unarchived_segments,
            last_at: archiver.archived.last.map(|(_, time)| time),
        },
    }
}

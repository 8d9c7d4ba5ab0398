//! All of the server's shared memory. A crash discards it, and the postmaster makes another.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use elasticbuf_core::jobs::{Mailbox, SharedBuffersSizes};

use super::activity::ActivityTable;
use super::parallel::WorkerRequests;
use super::settings::Settings;
use super::slots::slot_count;
use super::{archive, pool_setup};
use crate::error::{Error, Result};
use crate::ipc::Mutex;
use crate::pool::{Pool, SegmentStats};
use crate::runtime::dynamic::DynamicSegments;
use crate::runtime::{ProcessTable, main_arena};
use crate::shmem::{Arena, Shared};
use crate::storage::{self, Storage, Tunables};

#[derive(Default)]
pub struct ServerCounters {
    /// Authenticated sessions.
    pub sessions: AtomicU32,
    /// A session that asks for a reload raises the first, and waits for the second to catch up.
    pub reloads_asked: AtomicU64,
    pub reloads_done: AtomicU64,
    /// The totals of `pg_stat_database` at the last `pg_stat_reset()`.
    pub totals_at_reset: [AtomicU64; 4],
}

pub struct Instance {
    pub arena: Arena,
    pub pool: Pool,
    pub processes: ProcessTable,
    pub storage: Storage,
    pub activity: ActivityTable,
    pub mailbox: Mailbox,
    pub counters: Shared<ServerCounters>,
    pub segments: Rc<DynamicSegments>,
    pub worker_requests: WorkerRequests,
    pub archiver: Shared<Mutex<archive::ArchiverStats>>,
}

impl Instance {
    pub fn new(settings: &mut Settings, sizes: SharedBuffersSizes) -> Result<Self> {
        let dir = &settings.data_directory().to_owned();
        let slots = slot_count(settings.max_connections());
        let failed = |cause: io::Error| Error::io("create shared memory", &cause);
        let arena = main_arena(slots as usize).map_err(failed)?;
        #[cfg(feature = "faults")]
        crate::faults::install(&arena).map_err(failed)?;
        let processes = ProcessTable::new(&arena, slots as usize).map_err(failed)?;
        let pool =
            pool_setup::create(dir, settings, pool_setup::frames(sizes.settled), &processes)?;
        let config = storage::Config {
            dir: dir.to_owned(),
            direct_io: settings.direct_io(),
            archiving: settings.archive_mode(),
        };
        let instance = Self {
            storage: Storage::new(config, &arena, pool.clone(), processes.clone())?,
            activity: ActivityTable::new(&arena, slots as usize).map_err(failed)?,
            mailbox: Mailbox::new(&arena, pool.size().bytes(), sizes).map_err(failed)?,
            counters: arena.place(ServerCounters::default()).map_err(failed)?,
            segments: open_segments(dir, settings)?,
            worker_requests: WorkerRequests::new(&arena).map_err(failed)?,
            archiver: arena
                .place(Mutex::new(archive::ArchiverStats::starting_now()))
                .map_err(failed)?,
            arena,
            pool,
            processes,
        };
        instance.tune(settings);
        Ok(instance)
    }

    pub fn shared_segments(&self) -> impl Iterator<Item = SegmentStats> {
        [self.arena.stats()].into_iter().chain(self.pool.segments())
    }

    pub fn tune(&self, settings: &Settings) {
        self.storage.tune(Tunables {
            fsync: settings.fsync(),
            max_wal_size: settings.max_wal_size(),
            checkpoint_timeout: settings.checkpoint_timeout(),
            autoprewarm: settings.autoprewarm(),
        });
    }
}

fn open_segments(dir: &Path, settings: &Settings) -> Result<Rc<DynamicSegments>> {
    let dir = dir.join("pg_dynshmem");
    DynamicSegments::open(&dir, settings.dynamic_shared_memory_type())
        .map_err(|cause| Error::io(format_args!("prepare \"{}\"", dir.display()), &cause))
}

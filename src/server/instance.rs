//! All of the server's shared memory. A crash discards it, and the postmaster makes another.

use std::error::Error as StdError;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::activity::{ActivityTable, Kind};
use super::archive;
use super::parallel::{MAX_WORKERS, Requests};
use super::resize::{Mailbox, Sizes};
use super::settings::{Settings, Source};
use crate::error::{Error, Result, SqlState};
use crate::ipc::Mutex;
use crate::pool::{Frames, HugePages, PageKind, Pool, PoolConfig, SegmentStats};
use crate::runtime::dynamic::DynamicSegments;
use crate::runtime::signal::Signal;
use crate::runtime::{DiskFiles, PosixFiles, ProcessTable, SlotId, main_arena};
use crate::runtime::{process, procfs};
use crate::shmem::{Arena, Memfds, SegmentFiles, Shared};
use crate::sizing::{MemoryLimits, approximate_size, format_size};
use crate::storage::{self, Storage, Tunables};
use crate::sys::memory;

pub const HUGETLB_PAGES: &str = "shared_memory_size_in_huge_pages";

/// How much of the pool is allocated before clients are served. The resizer adds the rest.
const FIRST_BYTES: u64 = 128 << 20;
/// Slots beyond `max_connections`, for backends that are authenticating, cancelling or exiting.
const SPARE_SLOTS: u32 = 32;
/// The slots below this one each belong to one [`Kind`] of background process.
pub const FIRST_WORKER_SLOT: u32 = Kind::ALL.len() as u32 - 2;
pub const FIRST_CLIENT_SLOT: u32 = FIRST_WORKER_SLOT + MAX_WORKERS as u32;

pub fn background_slot(kind: Kind) -> SlotId {
    SlotId((kind as u32).checked_sub(2).expect("a client or parallel worker has no fixed slot"))
}

#[derive(Default)]
pub struct Counters {
    /// Authenticated sessions.
    pub sessions: AtomicU32,
    /// A session that asks for a reload raises the first, and waits for the second to catch up.
    pub reloads_asked: AtomicU64,
    pub reloads_done: AtomicU64,
}

pub struct Instance {
    pub arena: Arena,
    pub pool: Pool,
    pub processes: ProcessTable,
    pub storage: Storage,
    pub activity: ActivityTable,
    pub mailbox: Mailbox,
    pub counters: Shared<Counters>,
    pub segments: Rc<DynamicSegments>,
    pub worker_requests: Requests,
    pub archiver: Shared<Mutex<archive::Statistics>>,
}

impl Instance {
    pub fn new(dir: &Path, settings: &mut Settings, sizes: Sizes) -> Result<Self> {
        let slots = FIRST_CLIENT_SLOT + settings.max_connections() + SPARE_SLOTS;
        let failed = |cause: io::Error| Error::io("create shared memory", &cause);
        let arena = main_arena().map_err(failed)?;
        #[cfg(feature = "faults")]
        crate::faults::install(&arena).map_err(failed)?;
        let pool = create_pool(dir, settings, sizes.settled, slots)?;
        settings.record("huge_pages_status", huge_pages_status(pool.page_kind()))?;
        let processes = ProcessTable::new(&arena, slots as usize).map_err(failed)?;
        let config = storage::Config {
            dir: dir.to_owned(),
            direct_io: settings.direct_io(),
            archiving: settings.archive_mode(),
        };
        let instance = Self {
            storage: Storage::new(config, &arena, pool.clone(), processes.clone())?,
            activity: ActivityTable::new(&arena, slots as usize).map_err(failed)?,
            mailbox: Mailbox::new(&arena, processes.clone(), pool.size(), sizes).map_err(failed)?,
            counters: arena.place(Counters::default()).map_err(failed)?,
            segments: open_segments(dir, settings)?,
            worker_requests: Requests::new(&arena).map_err(failed)?,
            archiver: arena
                .place(Mutex::new(archive::Statistics::starting_now()))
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
        });
    }
}

fn open_segments(dir: &Path, settings: &Settings) -> Result<Rc<DynamicSegments>> {
    let dir = dir.join("pg_dynshmem");
    DynamicSegments::open(&dir, settings.dynamic_shared_memory_type())
        .map_err(|cause| Error::io(format_args!("prepare \"{}\"", dir.display()), &cause))
}

fn huge_pages_status(kind: PageKind) -> &'static str {
    match kind {
        PageKind::Hugetlb => "on",
        PageKind::Transparent => "transparent",
        PageKind::Small => "off",
    }
}

/// What `shared_memory_size_in_huge_pages` shows for a pool of `size`.
pub fn hugetlb_pages(settings: &Settings, size: Frames) -> i64 {
    let config = PoolConfig::new(size, size).huge_page_size(settings.huge_page_size().unwrap_or(0));
    config.hugetlb_pages(size).map_or(-1, |pages| pages as i64)
}

fn create_pool(dir: &Path, settings: &Settings, size: Frames, participants: u32) -> Result<Pool> {
    let (files, huge_pages): (Arc<dyn SegmentFiles>, _) =
        match (settings.shared_memory_type(), settings.huge_pages()) {
            (kind @ ("posix" | "file"), HugePages::On) => {
                let message =
                    format!("huge_pages = on cannot be used with shared_memory_type = {kind}");
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                    .with_hint("Set shared_memory_type = memfd, or huge_pages = try."));
            }
            ("file", _) => (Arc::new(DiskFiles(dir.to_owned())), HugePages::Off),
            ("posix", huge_pages) => (Arc::new(PosixFiles), huge_pages),
            (_, huge_pages) => (Arc::new(Memfds), huge_pages),
        };
    let create = |initial| {
        let mut config = PoolConfig::new(initial, settings.max_shared_buffers())
            .huge_pages(huge_pages)
            .participants(participants as usize)
            .huge_page_size(settings.huge_page_size().unwrap_or(0))
            .barrier_signal(Signal::SIGUSR1 as i32);
        config.files = Arc::clone(&files);
        if let Some(directory) = settings.cgroup() {
            config = config.cgroup(directory);
        }
        Pool::new(config).map_err(|cause| no_pool(settings, size, &cause))
    };
    let first = Frames::from_bytes(FIRST_BYTES).map_or(size, |first| first.min(size));
    let pool = create(first)?;
    if pool.page_kind() == PageKind::Hugetlb && first < size {
        // Others may take the system's pages at any time, and these are quick to allocate.
        drop(pool);
        return create(size);
    }
    Ok(pool)
}

fn no_pool(settings: &Settings, size: Frames, cause: &dyn StdError) -> Error {
    let message =
        format!("could not create a buffer pool of {}: {cause}", format_size(size.bytes()));
    Error::new(SqlState::OUT_OF_MEMORY, message).with_hint(match settings.huge_pages() {
        HugePages::On => "Raise vm.nr_hugepages, lower shared_buffers, or set huge_pages = try.",
        _ => "Lower shared_buffers or max_shared_buffers, or raise the limit that is in the way.",
    })
}

/// Refuses a pool that could never be allocated, and lowers a default maximum that cannot be
/// reserved.
pub fn fit_to_limits(settings: &mut Settings) -> Result<()> {
    let size = settings.shared_buffers().bytes();
    let limit = MemoryLimits::new(settings.cgroup().as_deref())
        .read()
        .limit_bytes
        .min(memory::file_size_limit());
    // hugetlb pages are outside the cgroup's limit, and are all taken before the server listens.
    if size > limit && settings.huge_pages() != HugePages::On {
        let (size, limit) = (format_size(size), approximate_size(limit));
        let message =
            format!("shared_buffers ({size}) is more than this process may have ({limit})");
        return Err(Error::new(SqlState::OUT_OF_MEMORY, message).with_hint(
            "Lower shared_buffers, or raise the limit on memory or on file size (ulimit -f).",
        ));
    }
    if let Some(limit) = process::address_space_limit()
        && *settings.source("max_shared_buffers")? == Source::Default
    {
        let room = reservable(limit.saturating_sub(procfs::own_address_space().unwrap_or(0)));
        if room < settings.max_shared_buffers().bytes() {
            let lowered = format_size(room.max(size));
            settings.record("max_shared_buffers", &lowered)?;
            tracing::info!("max_shared_buffers is lowered to {lowered} to fit RLIMIT_AS");
        }
    }
    Ok(())
}

/// The largest maximum that leaves room in `free_bytes` of address space for the other segments
/// and for a backend's private memory, in whole megabytes.
fn reservable(free_bytes: u64) -> u64 {
    const ARENAS_BYTES: u64 = 320 << 20;
    let free = free_bytes.saturating_sub(ARENAS_BYTES);
    let private = (free / 2).min(1 << 30);
    ((free - private) / 16 * 15) >> 20 << 20
}

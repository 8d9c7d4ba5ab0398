//! The postmaster's part: choosing the first size, and making the pool at start and after each crash.

use std::fmt::Display;

use elasticbuf_core::error::{Error, Result, SqlState};
use elasticbuf_core::jobs::{Host, SharedBuffersSizes};
use elasticbuf_core::shmem::{MemoryError, PageKind, check_limit_file};
use elasticbuf_core::sizing::StartingSize;

use crate::instance::{Instance, grow_check};
use crate::pool::{Pool, PoolMemory, participant};
use crate::postgres::{belief, report, stock_settings};
use crate::settings::size_in_files::SizeInFiles;
use crate::settings::{self, STOCK_SIZE};
use crate::size::Size;

/// What the postmaster keeps through crashes.
pub struct Start {
    has_worker: bool,
    /// What the files gave, brought into range.
    configured: Size,
    memory: Option<&'static PoolMemory>,
    /// It tells the group that this server is alive.
    starting_size: Option<StartingSize>,
}

impl Start {
    /// Once PostgreSQL has counted its backends, and before it sizes its shared memory.
    pub fn plan(has_worker: bool) -> Result<Self> {
        let (line, limits) = (SizeInFiles::read()?.line(), settings::current().limits(None));
        settings::fix_minimum(Some(line.size(&limits)?).filter(|_| line.setting == STOCK_SIZE));
        let (configured, warning) = line.nearest_size(&limits)?;
        warning.iter().for_each(report::warn);
        stock_settings::plan_size(configured);
        Ok(Self { has_worker, configured, memory: None, starting_size: None })
    }

    /// While PostgreSQL's shared memory is new, so that recovery already runs at the right size.
    pub fn instance(&mut self, before_crash: Option<&Instance>) -> Result<Instance> {
        let memory = match self.memory {
            Some(memory) => memory,
            None => *self.memory.insert(prepare(self.configured)?),
        };
        // After a crash the settings are not read again, and the size is where the last resize left it.
        let mut sizes = match before_crash {
            Some(instance) => instance.mailbox().shared_buffers.sizes(),
            None => SharedBuffersSizes::at(self.configured.bytes()),
        };
        let pool = Pool::new(memory).map_err(unsupported)?;
        let wanted = Size::from_bytes(match before_crash {
            Some(_) => sizes.settled,
            None => settings::current().size_before_restart(sizes.configured),
        });
        let size = if settings::is_autosize_on() {
            sizes.overtaken = Some(sizes.configured);
            self.autosized(wanted, memory)
        } else {
            fitted(wanted, memory)
        };
        sizes.settled = size.bytes();
        pool.start_at(size).map_err(no_memory)?;
        if before_crash.is_none() {
            participant::enrol_children(memory).map_err(unsupported)?;
            let (version, ceiling) = (settings::VERSION, settings::ceiling());
            tracing::info!(
                "starting pg_elasticbuf {version} with shared_buffers = {size}, at most {ceiling}"
            );
        }
        Instance::new(pool, sizes, self.has_worker, before_crash).map_err(no_memory)
    }

    fn autosized(&mut self, wanted: Size, memory: &PoolMemory) -> Size {
        let config = settings::current().autosize_config();
        let start = StartingSize::choose(&config, wanted.bytes(), memory.hugetlb_page_bytes());
        let size = Size::from_bytes(start.bytes()).max(settings::minimum());
        // The first is kept for good. Those after a crash would hold the same lock again.
        self.starting_size.get_or_insert(start);
        size
    }
}

fn prepare(size: Size) -> Result<&'static PoolMemory> {
    belief::prepare().map_err(unsupported)?;
    stock_settings::note_automatic_wal_buffers();
    let memory = PoolMemory::new(settings::ceiling(), size, &grow_check()).map_err(no_memory)?;
    stock_settings::show_hugetlb(memory.page_kind() == PageKind::Hugetlb);
    Ok(Box::leak(Box::new(memory)))
}

/// A size that a grow would be refused must neither keep the server down nor get it killed later.
fn fitted(wanted: Size, memory: &PoolMemory) -> Size {
    let (grow_check, limits, mut size) = (grow_check(), settings::current().limits(None), wanted);
    let check = |size: Size| {
        memory
            .check_room(size, &grow_check)
            .and_then(|()| check_limit_file(&limits, 0, size.bytes()))
    };
    let Err(shortage) = check(wanted) else { return wanted };
    while let Err(
        MemoryError::OverLimit { available, .. } | MemoryError::Exhausted { available, .. },
    ) = check(size)
        && size > settings::minimum()
    {
        // Sessions need ordinary memory too, and have no use for hugetlb pages.
        let share =
            if memory.hugetlb_page_bytes().is_some() { available } else { available / 4 * 3 };
        size = Size::from_bytes(share.min(size.bytes() - 1) >> 20 << 20).max(settings::minimum());
    }
    let message = format!("the pool starts at {size} instead of {wanted}: {shortage}");
    let hint = "Raise the limit and reload, or lower shared_buffers.";
    report::warn(&Error::new(SqlState::OUT_OF_MEMORY, message).with_hint(hint));
    size
}

fn no_memory(cause: MemoryError) -> Error {
    Error::new(SqlState::OUT_OF_MEMORY, format!("could not create the buffer pool: {cause}"))
        .with_hint(
            "Raise the limit that is in the way. With huge_pages = on, that is vm.nr_hugepages.",
        )
}

fn unsupported(cause: impl Display) -> Error {
    let message = format!("pg_elasticbuf cannot manage this server's shared memory: {cause}");
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_hint("Remove pg_elasticbuf from shared_preload_libraries.")
}

pub fn no_worker() -> Error {
    let message =
        "shared_buffers cannot be resized: max_worker_processes has no room for the resizer";
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_hint("Raise max_worker_processes by one, and restart the server.")
}

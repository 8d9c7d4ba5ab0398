//! All that the processes share, from one start or crash to the next.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use elasticbuf_core::jobs::{Host, Mailbox, PoolSizes, SharedBuffersSizes};
use elasticbuf_core::settings::PoolSettings;
use elasticbuf_core::shmem::{Arena, GrowCheck, MemoryError, Shared, system_error};
use elasticbuf_core::sizing::MemoryLimits;

use crate::advice::Advice;
use crate::pool::Pool;
use crate::postgres::{files, process};
use crate::settings;

pub struct Instance {
    pub pool: Pool,
    pub advice: Shared<Advice>,
    pub resizer: Shared<ResizerState>,
    /// Whether `max_worker_processes` had room for the resizer.
    pub has_worker: bool,
    /// When the postmaster read the settings files as it started.
    pub first_loaded_at: i64,
    mailbox: Mailbox,
}

/// What one resizer leaves to the next, and what sessions have to tell it.
#[derive(Default)]
pub struct ResizerState {
    /// Its slot above its pid. Zero while there is none.
    process: AtomicU64,
    /// What the files gave when a resize could not replace that, in buffers, or else zero.
    pub size_not_replaced: AtomicU32,
    /// A session has run `ALTER SYSTEM` on `shared_buffers`, perhaps with the value that it had.
    pub is_stock_size_altered: AtomicBool,
}

impl ResizerState {
    pub fn enter(&self) {
        self.process
            .store(u64::from(process::slot()) << 32 | u64::from(std::process::id()), Release);
    }

    pub fn leave(&self) {
        self.process.store(0, Release);
    }

    fn slot_and_pid(&self) -> Option<(u32, u32)> {
        let process = Some(self.process.load(Acquire)).filter(|&process| process != 0)?;
        Some(((process >> 32) as u32, process as u32))
    }
}

impl Instance {
    pub fn new(
        pool: Pool,
        sizes: SharedBuffersSizes,
        has_worker: bool,
        before_crash: Option<&Self>,
    ) -> Result<Self, MemoryError> {
        let resizer = ResizerState::default();
        if let Some(Self { resizer: earlier, .. }) = before_crash {
            resizer.size_not_replaced.store(earlier.size_not_replaced.load(Relaxed), Relaxed);
        }
        let first_loaded_at = before_crash.map_or(files::reload_time(), |it| it.first_loaded_at);

        let limit_bytes = settings::current().limits(None).read().limit_bytes;
        let bytes = Mailbox::ARENA_BYTES + size_of::<Advice>() + 4096;
        let (arena, failed) = (Arena::with_capacity("control", bytes)?, system_error("lay out"));
        Ok(Self {
            advice: arena.place(Advice::new(pool.memory.ceiling, limit_bytes)).map_err(&failed)?,
            resizer: arena.place(resizer).map_err(&failed)?,
            mailbox: Mailbox::new(&arena, sizes.settled, sizes).map_err(&failed)?,
            pool,
            has_worker,
            first_loaded_at,
        })
    }

    /// Every limit on memory, the limit file among them.
    pub fn limits(&self) -> MemoryLimits {
        settings::current().limits(self.mailbox.file_limit_bytes())
    }
}

/// For the limits that the kernel keeps.
pub fn grow_check() -> GrowCheck {
    GrowCheck::new(settings::current().cgroup_directory.as_deref(), None, true)
}

impl Host for Instance {
    fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    fn pool_sizes(&self) -> PoolSizes {
        let layout = self.pool.layout().map(|size| size.bytes());
        PoolSizes { active: layout.allocatable, current: layout.live, size: layout.size }
    }

    fn settings(&self) -> PoolSettings {
        settings::current()
    }

    fn resizer_pid(&self) -> Option<u32> {
        self.resizer.slot_and_pid().map(|(_, pid)| pid)
    }

    fn wake_resizer(&self) {
        self.resizer.slot_and_pid().into_iter().for_each(|(slot, _)| process::wake(slot));
    }

    fn wake_session(&self, slot: u32) {
        process::wake(slot);
    }

    fn is_terminating(&self) -> bool {
        process::is_terminating()
    }
}

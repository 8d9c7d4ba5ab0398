//! The sizes that the pool may take.

use elasticbuf::sizing::{LimitSource, MemoryLimit, MemoryLimits, approximate_size};

use crate::error::{Code, Error, Result};
use crate::postgres::{Pool, process};
use crate::size::{BUFFER_BYTES, Size};

/// For the pages that a backend is working on. PostgreSQL assumes the same number.
const WORKING_PINS: u32 = 8;
/// From PostgreSQL 16, a backend pins up to 64 buffers while it waits to extend a table. Before, it
/// pins only what its plan is working on, and this allows for a large plan.
const BULK_PINS: u32 = if cfg!(feature = "pg15") { 24 } else { 64 };
const LEAST: Size = Size(2048);

#[derive(Clone, Copy)]
pub struct Bounds {
    /// Leaves every backend the pins that it may want at once (rule 8).
    pub minimum: Size,
    pub ceiling: Size,
    pub on_hugetlb: bool,
}

impl Bounds {
    pub fn of(pool: &Pool) -> Self {
        #[cfg(feature = "pg18")]
        let bulk_pins = BULK_PINS.max(crate::postgres::config::reads_ahead());
        #[cfg(not(feature = "pg18"))]
        let bulk_pins = BULK_PINS;
        let pins = u64::from(process::max_backends()) * u64::from(WORKING_PINS + bulk_pins);
        let safe = Size::from_bytes((pins * BUFFER_BYTES).next_multiple_of(1 << 20)).max(LEAST);
        let (ceiling, on_hugetlb) = (pool.ceiling(), pool.mapping.is_hugetlb());
        Self { minimum: if on_hugetlb { ceiling } else { safe.min(ceiling) }, ceiling, on_hugetlb }
    }

    pub fn clamp(&self, size: Size) -> Size {
        size.clamp(self.minimum, self.ceiling)
    }

    pub fn check(&self, size: Size) -> Result<()> {
        let Self { minimum, ceiling, .. } = self;
        let invalid = |message| Error::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, message);
        if size > *ceiling {
            let hint = format!("Ask for at most {ceiling}, or raise shared_buffers and restart.");
            Err(invalid(format!("{size} is above the ceiling, shared_buffers = {ceiling}"))
                .with_hint(hint))
        } else if size >= *minimum {
            Ok(())
        } else if self.on_hugetlb {
            let message = "the pool is on hugetlb pages, which cannot safely be given back";
            Err(Error::new(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Set huge_pages = off, and restart the server."))
        } else {
            let hint = format!("Ask for at least {minimum}, or lower max_connections and restart.");
            Err(invalid(format!("{size} is below the safe minimum, {minimum}"))
                .with_detail("A smaller pool could have all its buffers pinned at once.")
                .with_hint(hint))
        }
    }
}

/// Restoring a buffer takes no memory; using it does, and if there is none the kernel kills a process.
/// So a grow must find room now for all of the pool that has yet to be used.
pub fn check_memory(needed_bytes: u64, limits: &MemoryLimits) -> Result<()> {
    // Under strict overcommit the whole ceiling was charged at start.
    let binding = limits.on_memory().into_iter().filter(|l| l.source != LimitSource::CommitLimit);
    match binding.min_by_key(MemoryLimit::spare_bytes) {
        Some(limit) if limit.spare_bytes() < needed_bytes => {
            let [needed, left] = [needed_bytes, limit.spare_bytes()].map(approximate_size);
            let message = format!("it needs {needed}, and the limit of {limit} leaves {left}");
            Err(Error::new(Code::ERRCODE_OUT_OF_MEMORY, message))
        }
        _ => Ok(()),
    }
}

/// PostgreSQL 18 gives each backend's scans a share of the ceiling to pin. This keeps a query's scans, of
/// any kind, within what is left of that backend's share of the live size, by making reads smaller (rule 8).
#[cfg(feature = "pg18")]
pub fn limit_read_ahead() {
    use crate::postgres::config;

    let shrunk = crate::shared::Shared::try_get().filter(|shared| shared.pool.has_retired());
    config::limit_pages_per_read(shrunk.map_or(u32::MAX, |shared| {
        process::spare_pins(shared.pool.size()) / config::reads_ahead()
    }));
}

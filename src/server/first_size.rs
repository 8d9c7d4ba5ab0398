//! The size at which the pool starts. Without autosize, one that cannot be had is refused. With it,
//! the pool starts smaller.

use elasticbuf_core::sizing::warn_of_limit_file;

use super::pool_setup::{expected_hugetlb_page_bytes, pool_settings};
use super::settings::{SettingSource, Settings};
use crate::error::{Error, Result, SqlState};
use crate::pool::Frames;
use crate::runtime::{process, procfs};
use crate::sizing::{StartingSize, approximate_size, format_size};
use crate::sys::memory;

/// With autosize on, the maximum may be lowered below `autosize_min`, as far as this.
const LEAST_RESERVED_BYTES: u64 = 16 << 20;

/// Refuses a pool that could never be allocated, and lowers a default maximum that cannot be
/// reserved.
pub fn fit_to_limits(settings: &mut Settings) -> Result<()> {
    let size = settings.shared_buffers().bytes();
    if !settings.autosize()
        && let Some(limit) = exceeded_limit(settings, size)
    {
        let size = format_size(size);
        let message =
            format!("shared_buffers ({size}) is more than this process may have ({limit})");
        return Err(Error::new(SqlState::OUT_OF_MEMORY, message)
            .with_hint("Lower shared_buffers, raise that limit, or set autosize = on."));
    }
    if let Some(limit) = process::address_space_limit()
        && *settings.source("max_shared_buffers")? == SettingSource::Default
    {
        let room = reservable(limit.saturating_sub(procfs::own_address_space().unwrap_or(0)));
        if room < settings.max_shared_buffers().bytes() {
            let least = if settings.autosize() { size.min(LEAST_RESERVED_BYTES) } else { size };
            let lowered = format_size(room.max(least));
            settings.record("max_shared_buffers", &lowered)?;
            tracing::info!("max_shared_buffers is lowered to {lowered} to fit RLIMIT_AS");
        }
    }
    Ok(())
}

fn exceeded_limit(settings: &Settings, size: u64) -> Option<String> {
    if size > memory::file_size_limit() {
        return Some(format!("{} from ulimit -f", approximate_size(memory::file_size_limit())));
    }
    let limits = pool_settings(settings).limits(None);
    let least = limits.on_memory().into_iter().min_by_key(|limit| limit.limit_bytes);
    warn_of_limit_file(&limits);
    // hugetlb pages have limits of their own, and are all taken before the server listens.
    let is_exceeded = |bytes| size > bytes && expected_hugetlb_page_bytes(settings).is_none();
    least.filter(|limit| is_exceeded(limit.limit_bytes)).map(|limit| limit.to_string())
}

/// The largest maximum that leaves room in `free_bytes` of address space for the other segments
/// and for a backend's private memory, in whole megabytes.
fn reservable(free_bytes: u64) -> u64 {
    const ARENAS_BYTES: u64 = 320 << 20;
    let free = free_bytes.saturating_sub(ARENAS_BYTES);
    let private = (free / 2).min(1 << 30);
    ((free - private) / 16 * 15) >> 20 << 20
}

/// As much of `wanted` as fits now, and what has to be kept for as long as the pool is. It is `wanted`
/// itself unless autosize is on.
pub fn choose(settings: &Settings, wanted: Frames) -> (Frames, Option<StartingSize>) {
    if !settings.autosize() {
        return (wanted, None);
    }
    let most = settings.max_shared_buffers().bytes().min(memory::file_size_limit() >> 20 << 20);
    let (config, page_bytes) =
        (pool_settings(settings).autosize_config(), expected_hugetlb_page_bytes(settings));
    let start = StartingSize::choose(&config, wanted.bytes().min(most), page_bytes);
    (Frames::from_bytes(start.bytes()).unwrap_or(Frames::MIN), Some(start))
}

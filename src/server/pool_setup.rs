//! Makes the pool that the settings ask for, and says what the machine's limits and pages mean for it.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use elasticbuf_core::settings::{Minimum, PoolSettings};

use super::settings::Settings;
use super::slots::{BackendType, background_slot};
use crate::error::{Error, Result, SqlState};
use crate::pool::config::DemandHook;
use crate::pool::{Frames, HugePages, MemoryError, PageKind, Pool, PoolConfig, PoolError};
use crate::runtime::signal::Signal;
use crate::runtime::{DiskFiles, PosixFiles, ProcessTable};
use crate::sizing::{LimitSource, MemoryLimit, format_size};
use crate::sys::memory;

pub const HUGETLB_PAGES: &str = "shared_memory_size_in_huge_pages";
pub const SMALL_PAGES_REASON: &str = "small_pages_reason";

/// How much of the pool is allocated before clients are served. The resizer adds the rest.
const FIRST_BYTES: u64 = 128 << 20;
/// The resizer answers demand at once, so it keeps little ahead: the load pays for all that is zeroed.
pub const BACKING_STEP_BYTES: u64 = 8 << 20;

/// The settings that the core goes by.
pub fn pool_settings(settings: &Settings) -> PoolSettings {
    PoolSettings {
        prefix: "",
        minimum: Minimum { bytes: Frames::MIN.bytes(), detail: None, hint: None },
        max_shared_buffers_bytes: settings.max_shared_buffers().bytes(),
        grows_on_demand: is_on_demand(settings),
        resize_timeout: settings.resize_timeout(),
        autosize: settings.autosize(),
        autosize_min_bytes: settings.autosize_min(),
        autosize_max_bytes: settings.autosize_max(),
        autosize_max_percent: settings.autosize_max_percent().into(),
        autosize_shrink_delay: settings.autosize_shrink_delay(),
        autosize_group: settings.path(settings.autosize_group()),
        autosize_group_memory_bytes: settings.autosize_group_memory(),
        memory_limit_file: settings.path(settings.memory_limit_file()),
        cgroup_directory: settings.cgroup(),
        data_directory: settings.data_directory().to_owned(),
        uses_direct_io: settings.direct_io(),
        sessions_claim_memory: true,
        port: settings.port(),
        cluster_name: settings.cluster_name().to_owned(),
    }
}

/// A size that the core has checked, or has chosen within the bounds.
pub fn frames(size_bytes: u64) -> Frames {
    Frames::from_bytes(size_bytes).expect("it is a size that the pool can have")
}

/// `None` unless a new pool would be on hugetlb pages.
pub fn expected_hugetlb_page_bytes(settings: &Settings) -> Option<u64> {
    hugetlb_page_bytes(settings).filter(|&page_bytes| match settings.huge_pages() {
        HugePages::On => true,
        HugePages::Try => HugetlbSupply::read(settings, page_bytes)
            .is_some_and(|supply| supply.covers(settings.max_shared_buffers())),
        HugePages::Off => false,
    })
}

/// A pool that is to be of `size`. It may be smaller for now.
pub fn create(
    dir: &Path,
    settings: &mut Settings,
    size: Frames,
    processes: &ProcessTable,
) -> Result<Pool> {
    let kind = settings.shared_memory_type();
    if !is_memfd(settings) && settings.huge_pages() == HugePages::On {
        let message = format!("huge_pages = on cannot be used with shared_memory_type = {kind}");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            .with_hint("Set shared_memory_type = memfd, or huge_pages = try."));
    }
    let create = |initial| {
        let mut config = PoolConfig::new(initial, settings.max_shared_buffers())
            .huge_pages(settings.huge_pages())
            .participants(processes.len())
            .huge_page_size(settings.huge_page_size().unwrap_or(0))
            .barrier_signal(Signal::SIGUSR1 as i32)
            .name_limits();
        (config.planned, config.backing_step) = (size, frames(BACKING_STEP_BYTES));
        let processes = AssertUnwindSafe(processes.clone());
        let resizer = background_slot(BackendType::Resizer);
        config.on_demand = Some(DemandHook(Arc::new(move || processes.slot(resizer).latch.set())));
        match kind {
            "file" => config.files = Arc::new(DiskFiles(dir.to_owned())),
            "posix" => config.files = Arc::new(PosixFiles),
            _ => {}
        }
        if let Some(directory) = settings.cgroup() {
            config = config.cgroup(directory);
        }
        Pool::new(config).map_err(|cause| no_pool(settings, size, &cause))
    };
    let first = Frames::from_bytes(FIRST_BYTES).map_or(size, |first| first.min(size));
    let mut pool = create(first)?;
    if pool.page_kind() == PageKind::Hugetlb && first < size && !is_on_demand(settings) {
        // Others may take the system's pages at any time, and these are quick to allocate.
        drop(pool);
        pool = create(size)?;
    }
    let status = match pool.page_kind() {
        PageKind::Hugetlb => "on",
        PageKind::Transparent => "transparent",
        PageKind::Small => "off",
    };
    settings.record("huge_pages_status", status)?;
    Ok(pool)
}

fn is_on_demand(settings: &Settings) -> bool {
    settings.buffer_allocation() == "on_demand"
}

fn is_memfd(settings: &Settings) -> bool {
    !matches!(settings.shared_memory_type(), "posix" | "file")
}

fn no_pool(settings: &Settings, size: Frames, cause: &PoolError) -> Error {
    let message =
        format!("could not create a buffer pool of {}: {cause}", format_size(size.bytes()));
    let hint = match cause {
        PoolError::Memory(MemoryError::OverLimit { limit, .. })
            if limit.source != LimitSource::HugetlbPool =>
        {
            "Lower shared_buffers, or raise that limit."
        }
        _ if settings.huge_pages() == HugePages::On => {
            "Raise vm.nr_hugepages, lower shared_buffers, or set huge_pages = try."
        }
        _ => "Lower shared_buffers or max_shared_buffers, or raise the limit that is in the way.",
    };
    Error::new(SqlState::OUT_OF_MEMORY, message).with_hint(hint)
}

/// What `shared_memory_size_in_huge_pages` shows for a pool of `size`.
pub fn hugetlb_pages(settings: &Settings, size: Frames) -> i64 {
    let pages = hugetlb_page_bytes(settings).and_then(|page_bytes| pages_for(size, page_bytes));
    pages.map_or(-1, |pages| pages as i64)
}

fn hugetlb_page_bytes(settings: &Settings) -> Option<u64> {
    settings.huge_page_size().or_else(memory::default_hugetlb_page_bytes)
}

fn pages_for(size: Frames, page_bytes: u64) -> Option<u64> {
    PoolConfig::new(size, size).huge_page_size(page_bytes).hugetlb_pages(size).ok()
}

/// What `small_pages_reason` shows, as a sentence.
pub fn small_pages_reason(pool: &Pool) -> Option<String> {
    let small = pool.small_pages()?;
    let part = match pool.page_kind() {
        PageKind::Small => String::new(),
        _ => format!("{} of ", format_size(small.bytes)),
    };
    Some(format!("{part}the pool is on small pages: {}", small.cause))
}

/// Logs why a new pool is not on the huge pages that its owner may expect.
pub fn explain_pages(settings: &Settings, pool: &Pool) {
    if let Some(reason) = small_pages_reason(pool) {
        tracing::info!("{reason}");
    }
    if settings.huge_pages() != HugePages::Try || pool.page_kind() == PageKind::Hugetlb {
        return;
    }
    let sizes = memory::hugetlb_page_sizes().into_iter();
    for supply in sizes.filter_map(|page_bytes| HugetlbSupply::read(settings, page_bytes)) {
        if supply.free_pages > 0 {
            let (count, size) = (supply.free_pages, format_size(supply.page_bytes));
            let advice = supply.advice(settings);
            tracing::info!("{count} free hugetlb pages of {size} go unused: {advice}");
        }
    }
}

/// The hugetlb pages of one size.
struct HugetlbSupply {
    page_bytes: u64,
    /// On the whole machine.
    free_pages: u64,
    tightest: MemoryLimit,
}

impl HugetlbSupply {
    fn read(settings: &Settings, page_bytes: u64) -> Option<Self> {
        let limits = pool_settings(settings).limits(None).on_hugetlb(page_bytes)?;
        let machine = limits.iter().find(|limit| limit.source == LimitSource::HugetlbPool)?;
        let free_pages = machine.available_bytes() / page_bytes;
        let tightest = limits.into_iter().min_by_key(MemoryLimit::available_bytes)?;
        Some(Self { page_bytes, free_pages, tightest })
    }

    fn pages_for(&self, size: Frames) -> u64 {
        pages_for(size, self.page_bytes).unwrap_or(u64::MAX)
    }

    fn covers(&self, size: Frames) -> bool {
        self.pages_for(size) <= self.tightest.available_bytes() / self.page_bytes
    }

    /// What would put the pool on these pages.
    fn advice(&self, settings: &Settings) -> String {
        let (size, max) = (settings.shared_buffers(), settings.max_shared_buffers());
        if !self.covers(size) {
            let (count, limit) = (self.pages_for(size), &self.tightest);
            return format!(
                "shared_buffers = {size} takes {count}, so raise the limit of {limit} or lower \
                 shared_buffers, and set huge_pages = on"
            );
        }
        let mut changes = vec!["huge_pages = on".to_owned()];
        if hugetlb_page_bytes(settings) != Some(self.page_bytes) {
            changes.push(format!("huge_page_size = {}", format_size(self.page_bytes)));
        }
        if !is_memfd(settings) {
            changes.push("shared_memory_type = memfd".to_owned());
        }
        let advice = format!("to use them, set {}", changes.join(" and "));
        if self.covers(max) {
            return advice;
        }
        let count = self.pages_for(max);
        format!("huge_pages = try wants {count}, for max_shared_buffers = {max}; {advice}")
    }
}

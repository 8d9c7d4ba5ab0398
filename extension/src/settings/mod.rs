//! The `elasticbuf.*` settings, and the range of sizes that they allow.

#[allow(unsafe_code)]
mod hooks;
pub mod size_in_files;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::time::Duration;

use elasticbuf_core::settings::{
    self, Minimum, PoolSettings, Setting, SettingContext, SettingKind,
};
use pgrx::pg_sys::{self, GucContext};

use crate::postgres::guc::{self, Definition, Text};
use crate::postgres::{process, stock_settings};
use crate::size::Size;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const PREFIX: &str = "elasticbuf.";
/// PostgreSQL's own setting.
pub const STOCK_SIZE: &str = "shared_buffers";
/// If this is set, it is the size in place of that.
pub const OWN_SIZE: &str = "elasticbuf.shared_buffers";
const SAVED_RESIZE: &str = "elasticbuf.saved_resize";

/// PostgreSQL allows each backend 8 pins for the pages that it is working on. The rest is for those that
/// it was granted before a shrink: 17 fixes a scan's share as the scan begins.
pub const PINS_OF_BACKEND: u32 = if cfg!(feature = "pg17") { 40 } else { 14 };
const LEAST: Size = Size(2048);

static CEILING: AtomicI32 = AtomicI32::new(0);
static OWN_SIZE_TEXT: Text = Text::new();
static SAVED_RESIZE_TEXT: Text = Text::new();
static VERSION_TEXT: Text = Text::new();
static RESIZE_TIMEOUT_MS: AtomicI32 = AtomicI32::new(0);
static AUTOSIZE: AtomicBool = AtomicBool::new(false);
static AUTOSIZE_MIN: AtomicI32 = AtomicI32::new(0);
static AUTOSIZE_MAX: AtomicI32 = AtomicI32::new(0);
static AUTOSIZE_MAX_PERCENT: AtomicI32 = AtomicI32::new(0);
static AUTOSIZE_SHRINK_DELAY_MS: AtomicI32 = AtomicI32::new(0);
static AUTOSIZE_GROUP: Text = Text::new();
static AUTOSIZE_GROUP_MEMORY: AtomicI32 = AtomicI32::new(0);
static MEMORY_LIMIT_FILE: Text = Text::new();
static CGROUP_DIRECTORY: Text = Text::new();

/// Unset until the postmaster has counted its backends.
static MINIMUM: OnceLock<Size> = OnceLock::new();

/// Call from `_PG_init`.
pub fn define() {
    let own = |name, description, context, flags| Definition { name, description, context, flags };
    own(
        "elasticbuf.max_shared_buffers",
        "Largest size that the buffer pool can grow to; 0 is shared_buffers at start.",
        GucContext::PGC_POSTMASTER,
        pg_sys::GUC_UNIT_BLOCKS,
    )
    .integer(&CEILING, [0, 0, i32::MAX / 2], Some(hooks::check_ceiling));
    own(
        OWN_SIZE,
        "Size of the buffer pool in place of shared_buffers, or its share of the memory limit.",
        GucContext::PGC_SIGHUP,
        0,
    )
    .text(&OWN_SIZE_TEXT, "", Some(hooks::check_own_size), Some(hooks::show_own_size));
    let hidden = pg_sys::GUC_NO_SHOW_ALL | pg_sys::GUC_NOT_IN_SAMPLE;
    own(SAVED_RESIZE, "What the last resize has saved.", GucContext::PGC_SIGHUP, hidden).text(
        &SAVED_RESIZE_TEXT,
        "",
        None,
        None,
    );
    let not_in_files = pg_sys::GUC_DISALLOW_IN_FILE | pg_sys::GUC_NOT_IN_SAMPLE;
    let description = "Version of the pg_elasticbuf library that is running.";
    own("elasticbuf.version", description, GucContext::PGC_INTERNAL, not_in_files).text(
        &VERSION_TEXT,
        VERSION,
        None,
        None,
    );

    let is_on = settings::AUTOSIZE.default_number() != 0;
    define_shared(&settings::AUTOSIZE, 0, |it| it.boolean(&AUTOSIZE, is_on));
    define_number(&settings::RESIZE_TIMEOUT, &RESIZE_TIMEOUT_MS);
    define_number(&settings::AUTOSIZE_MIN, &AUTOSIZE_MIN);
    define_number(&settings::AUTOSIZE_MAX, &AUTOSIZE_MAX);
    define_number(&settings::AUTOSIZE_MAX_PERCENT, &AUTOSIZE_MAX_PERCENT);
    define_number(&settings::AUTOSIZE_SHRINK_DELAY, &AUTOSIZE_SHRINK_DELAY_MS);
    define_number(&settings::AUTOSIZE_GROUP_MEMORY, &AUTOSIZE_GROUP_MEMORY);
    for (setting, variable) in [
        (&settings::AUTOSIZE_GROUP, &AUTOSIZE_GROUP),
        (&settings::MEMORY_LIMIT_FILE, &MEMORY_LIMIT_FILE),
        (&settings::CGROUP_DIRECTORY, &CGROUP_DIRECTORY),
    ] {
        define_shared(setting, pg_sys::GUC_SUPERUSER_ONLY, |it| it.text(variable, "", None, None));
    }
    guc::reserve_prefix(PREFIX.trim_end_matches('.'));
    stock_settings::take_over(ceiling(), needs_restart);
}

/// Where `shared_buffers` gives the ceiling, a restart raises that, or does all that a new value is for.
fn needs_restart(stock_size: Size) -> bool {
    let is_only_ceiling =
        !OWN_SIZE_TEXT.get().trim().is_empty() && SAVED_RESIZE_TEXT.get().is_empty();
    !hooks::is_ceiling_set()
        && (stock_size > ceiling() || stock_size < ceiling() && is_only_ceiling)
}

/// One of the settings that the server has too.
fn define_shared(setting: &Setting, flags: u32, define: impl FnOnce(Definition)) {
    let context = match setting.context {
        SettingContext::Internal => GucContext::PGC_INTERNAL,
        SettingContext::Postmaster => GucContext::PGC_POSTMASTER,
        SettingContext::Sighup => GucContext::PGC_SIGHUP,
        SettingContext::User => GucContext::PGC_USERSET,
    };
    let name = format!("{PREFIX}{}", setting.name);
    define(Definition { name: &name, description: setting.description, context, flags });
}

/// Every time counts milliseconds.
fn define_number(setting: &Setting, variable: &'static AtomicI32) {
    let default = setting.default_number();
    let (unit, values) = match setting.kind {
        SettingKind::Blocks { min, max } => (pg_sys::GUC_UNIT_BLOCKS, [min, default, max]),
        SettingKind::Percent => (0, [0, default, 100]),
        SettingKind::Milliseconds { min, max } => (pg_sys::GUC_UNIT_MS, [min, default, max]),
        SettingKind::Seconds { min, max } => {
            (pg_sys::GUC_UNIT_MS, [min, default, max].map(|seconds| seconds.saturating_mul(1000)))
        }
        SettingKind::Bool | SettingKind::Path => unreachable!("{} is no number", setting.name),
    };
    define_shared(setting, unit, |it| it.integer(variable, values, None));
}

pub fn ceiling() -> Size {
    Size(CEILING.load(Relaxed) as u32)
}

/// PostgreSQL would start at any `shared_buffers`, so one that is below the safe size lowers the minimum.
pub fn fix_minimum(stock_size_at_start: Option<Size>) {
    let safe = Size((process::max_backends() * PINS_OF_BACKEND).next_multiple_of(128)).max(LEAST);
    MINIMUM.get_or_init(|| safe.min(ceiling()).min(stock_size_at_start.unwrap_or(safe)));
}

pub fn minimum() -> Size {
    MINIMUM.get().copied().unwrap_or(ceiling())
}

pub fn is_autosize_on() -> bool {
    AUTOSIZE.load(Relaxed)
}

/// As this process last read them.
pub fn current() -> PoolSettings {
    let bytes = |blocks: &AtomicI32| Size(blocks.load(Relaxed) as u32).bytes();
    let unless_zero = |blocks| Some(bytes(blocks)).filter(|&bytes| bytes > 0);
    let time = |millis: &AtomicI32| Duration::from_millis(millis.load(Relaxed) as u64);
    PoolSettings {
        prefix: PREFIX,
        minimum: Minimum {
            bytes: minimum().bytes(),
            detail: Some("A smaller pool could have all its buffers pinned at once."),
            hint: Some("A lower max_connections lowers the minimum, as far as 16MB."),
        },
        max_shared_buffers_bytes: ceiling().bytes(),
        grows_on_demand: true,
        resize_timeout: time(&RESIZE_TIMEOUT_MS),
        autosize: is_autosize_on(),
        autosize_min_bytes: bytes(&AUTOSIZE_MIN),
        autosize_max_bytes: unless_zero(&AUTOSIZE_MAX),
        autosize_max_percent: AUTOSIZE_MAX_PERCENT.load(Relaxed) as u64,
        autosize_shrink_delay: time(&AUTOSIZE_SHRINK_DELAY_MS),
        autosize_group: AUTOSIZE_GROUP.path(),
        autosize_group_memory_bytes: unless_zero(&AUTOSIZE_GROUP_MEMORY),
        memory_limit_file: MEMORY_LIMIT_FILE.path(),
        cgroup_directory: CGROUP_DIRECTORY.path(),
        data_directory: ".".into(),
        uses_direct_io: stock_settings::uses_direct_io(),
        sessions_claim_memory: false,
        port: stock_settings::port(),
        cluster_name: stock_settings::cluster_name(),
    }
}

//! The `elasticbuf.*` settings.

use std::ffi::{CStr, CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use elasticbuf::sizing::{AutosizeConfig, GroupConfig, MemoryLimits, resolve_size};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::bounds::Bounds;
use crate::error::{Code, Error, Result};
use crate::postgres::{Buffer, config, process};
use crate::shared::Shared;
use crate::size::Size;

static RESIZE_TIMEOUT_MS: GucSetting<i32> = GucSetting::<i32>::new(60_000);
static AUTOSIZE: GucSetting<bool> = GucSetting::<bool>::new(false);
static AUTOSIZE_MIN: GucSetting<i32> = GucSetting::<i32>::new(4096);
static AUTOSIZE_MAX: GucSetting<i32> = GucSetting::<i32>::new(0);
static AUTOSIZE_SHRINK_DELAY_MS: GucSetting<i32> = GucSetting::<i32>::new(300_000);
static CGROUP: PathSetting = PathSetting::new(Some(c""));
static AUTOSIZE_GROUP: PathSetting = PathSetting::new(Some(c""));
static AUTOSIZE_GROUP_MEMORY: GucSetting<i32> = GucSetting::<i32>::new(0);
static LIMIT_FILE: PathSetting = PathSetting::new(Some(c""));

type PathSetting = GucSetting<Option<CString>>;

pub fn define() {
    let integer = |name: &'static CStr, help: &'static CStr, setting, least, context, unit| {
        GucRegistry::define_int_guc(name, help, c"", setting, least, i32::MAX, context, unit);
    };
    integer(
        c"elasticbuf.resize_timeout",
        c"Sets how long a resize waits without progress before it gives up.",
        &RESIZE_TIMEOUT_MS,
        1,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_bool_guc(
        c"elasticbuf.autosize",
        c"Makes the pool follow the working set and the memory limit.",
        c"",
        &AUTOSIZE,
        GucContext::Sighup,
        GucFlags::empty(),
    );
    integer(
        c"elasticbuf.autosize_min",
        c"Sets the smallest size that autosize chooses, if that is above the safe minimum.",
        &AUTOSIZE_MIN,
        0,
        GucContext::Sighup,
        GucFlags::UNIT_BLOCKS,
    );
    integer(
        c"elasticbuf.autosize_max",
        c"Sets the largest size that autosize chooses. 0 means shared_buffers.",
        &AUTOSIZE_MAX,
        0,
        GucContext::Sighup,
        GucFlags::UNIT_BLOCKS,
    );
    integer(
        c"elasticbuf.autosize_shrink_delay",
        c"Sets how long memory must go unneeded before autosize gives it back.",
        &AUTOSIZE_SHRINK_DELAY_MS,
        1000,
        GucContext::Sighup,
        GucFlags::UNIT_MS,
    );
    integer(
        c"elasticbuf.autosize_group_memory",
        c"Sets the most that the group's pools hold together. 0 means what the memory limit leaves.",
        &AUTOSIZE_GROUP_MEMORY,
        0,
        GucContext::Sighup,
        GucFlags::UNIT_BLOCKS,
    );
    let path = |name: &'static CStr, help: &'static CStr, setting, context| {
        GucRegistry::define_string_guc(name, help, c"", setting, context, GucFlags::SUPERUSER_ONLY);
    };
    path(
        c"elasticbuf.autosize_group",
        c"Names the directory of the servers that share memory by benefit.",
        &AUTOSIZE_GROUP,
        GucContext::Sighup,
    );
    path(
        c"elasticbuf.memory_limit_file",
        c"Names a file that holds one more memory limit, which the kernel need not enforce yet.",
        &LIMIT_FILE,
        GucContext::Sighup,
    );
    path(
        c"elasticbuf.cgroup_directory",
        c"Names the cgroup whose memory limits count. Empty means the server's own.",
        &CGROUP,
        GucContext::Postmaster,
    );
    config::define_size();
}

pub fn resize_timeout() -> Duration {
    Duration::from_millis(RESIZE_TIMEOUT_MS.get() as u64)
}

pub fn autosize() -> bool {
    AUTOSIZE.get()
}

pub fn autosize_config(bounds: &Bounds) -> AutosizeConfig {
    let max = match AUTOSIZE_MAX.get() {
        0 => bounds.ceiling,
        buffers => bounds.clamp(Size(buffers as u32)),
    };
    let min = bounds.clamp(Size(AUTOSIZE_MIN.get() as u32));
    let delay = Duration::from_millis(AUTOSIZE_SHRINK_DELAY_MS.get() as u64);
    let mut autosize = AutosizeConfig::new(min.bytes(), max.bytes(), delay);
    (autosize.cgroup, autosize.limit_file) = (path(&CGROUP), path(&LIMIT_FILE));
    autosize.data_directory = Some(".".into());
    let budget = Size(AUTOSIZE_GROUP_MEMORY.get() as u32).bytes();
    autosize.group = path(&AUTOSIZE_GROUP).map(|directory| GroupConfig {
        directory,
        budget_bytes: (budget > 0).then_some(budget),
        name: config::port().to_string(),
    });
    autosize
}

/// A relative path starts at the data directory, in which every process runs.
fn path(setting: &PathSetting) -> Option<PathBuf> {
    let path = setting.get().filter(|path| !path.is_empty())?;
    Some(OsString::from_vec(path.into_bytes()).into())
}

pub fn memory_limits() -> MemoryLimits {
    // The postmaster takes no lock.
    let shared = Shared::try_get().filter(|_| process::is_child());
    let last =
        shared.and_then(|shared| shared.autosize.with(|status| (*status)?.file_limit_bytes()));
    MemoryLimits::new(path(&CGROUP).as_deref()).with_file(path(&LIMIT_FILE).as_deref(), last)
}

/// Reads `2GB`, `+256MB`, `-256MB` or `25%`.
pub fn resolve_request(text: &str, current: Size) -> Result<Size> {
    let limit_bytes = if text.contains('%') { memory_limits().read().limit_bytes } else { 0 };
    Ok(Size::from_bytes(resolve_size(text, current.bytes(), limit_bytes)?))
}

/// Reads a value of `elasticbuf.shared_buffers`.
pub fn resolve_setting(text: &str) -> Result<Size> {
    match text.trim() {
        "" => Ok(Size(Buffer::count())),
        change if change.starts_with(['+', '-']) => {
            let message = format!("{change:?} is a change and not a size");
            Err(Error::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, message)
                .with_hint("Write a size such as 512MB, or a share such as 25%."))
        }
        size => resolve_request(size, Size(0)),
    }
}

/// The size that a restart would give. Raises an error if the files cannot be read.
pub fn configured_size() -> Result<Size> {
    let on_command_line = config::size_is_on_command_line();
    resolve_setting(&if on_command_line { config::size() } else { config::size_in_files() })
}

/// At start any value passes here, and [`Shared::create`] judges it: if this refused it, PostgreSQL
/// would warn and start at the ceiling.
pub fn check_size(text: &str) -> Result<()> {
    Shared::try_get().map_or(Ok(()), |shared| shared.bounds.check(resolve_setting(text)?))
}

pub fn shown_size() -> String {
    Shared::try_get().map_or_else(config::size, |shared| shared.lasting.size().to_string())
}

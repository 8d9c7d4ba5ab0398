//! The settings that every host has, and what follows from their values.

use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result, SqlState};
use crate::sizing::{AutosizeConfig, GroupConfig, Hint, MemoryLimits, SAFE_PERCENT, format_size};

/// A pool's size is a whole number of these.
pub const BLOCK_BYTES: u64 = 8192;
const MOST_BLOCKS: i32 = 1 << 30;

pub struct Setting {
    /// Without the host's prefix.
    pub name: &'static str,
    pub description: &'static str,
    pub context: SettingContext,
    pub kind: SettingKind,
    /// As a settings file would give it. A number has no unit of its own.
    pub default: &'static str,
}

/// When, and by whom, a setting can be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingContext {
    /// Never: it reports a fact.
    Internal,
    /// At start.
    Postmaster,
    /// At a reload.
    Sighup,
    /// Also by any session, for itself.
    User,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingKind {
    Bool,
    Blocks {
        min: i32,
        max: i32,
    },
    Percent,
    Milliseconds {
        min: i32,
        max: i32,
    },
    Seconds {
        min: i32,
        max: i32,
    },
    /// Empty is none. A relative path starts at the data directory.
    Path,
}

impl Setting {
    /// The default of a number, or of a Boolean as 0 or 1.
    pub const fn default_number(&self) -> i32 {
        match (self.kind, i32::from_str_radix(self.default, 10)) {
            (SettingKind::Bool, _) => self.default.eq_ignore_ascii_case("on") as i32,
            (_, Ok(number)) => number,
            _ => panic!("the setting is not a number"),
        }
    }
}

pub const RESIZE_TIMEOUT: Setting = Setting {
    name: "resize_timeout",
    description: "How long a resize waits without progress before it gives up.",
    context: SettingContext::User,
    kind: SettingKind::Milliseconds { min: 1, max: i32::MAX },
    default: "60000",
};

pub const AUTOSIZE: Setting = Setting {
    name: "autosize",
    description: "Whether the buffer pool follows the working set and the memory limit.",
    context: SettingContext::Sighup,
    kind: SettingKind::Bool,
    default: "off",
};

pub const AUTOSIZE_MIN: Setting = Setting {
    name: "autosize_min",
    description: "Smallest size that autosize chooses.",
    context: SettingContext::Sighup,
    kind: SettingKind::Blocks { min: 0, max: MOST_BLOCKS },
    default: "2048",
};

pub const AUTOSIZE_MAX: Setting = Setting {
    name: "autosize_max",
    description: "Largest size that autosize chooses; 0 is max_shared_buffers.",
    context: SettingContext::Sighup,
    kind: SettingKind::Blocks { min: 0, max: MOST_BLOCKS },
    default: "0",
};

pub const AUTOSIZE_MAX_PERCENT: Setting = Setting {
    name: "autosize_max_percent",
    description: "Largest share of the memory limit that autosize chooses; 0 is 25, or with the \
                  elasticbuf server's direct_io all that the limit leaves.",
    context: SettingContext::Sighup,
    kind: SettingKind::Percent,
    default: "0",
};

pub const AUTOSIZE_SHRINK_DELAY: Setting = Setting {
    name: "autosize_shrink_delay",
    description: "How long memory must go unneeded before autosize gives it back.",
    context: SettingContext::Sighup,
    kind: SettingKind::Seconds { min: 1, max: i32::MAX },
    default: "300",
};

pub const AUTOSIZE_GROUP: Setting = Setting {
    name: "autosize_group",
    description: "Directory of the servers that share memory by benefit; empty is none.",
    context: SettingContext::Sighup,
    kind: SettingKind::Path,
    default: "",
};

pub const AUTOSIZE_GROUP_MEMORY: Setting = Setting {
    name: "autosize_group_memory",
    description: "Most that the group's pools hold together; 0 is what the memory limit leaves.",
    context: SettingContext::Sighup,
    kind: SettingKind::Blocks { min: 0, max: i32::MAX },
    default: "0",
};

pub const MEMORY_LIMIT_FILE: Setting = Setting {
    name: "memory_limit_file",
    description: "File that holds one more memory limit, which the kernel need not enforce yet; \
                  empty is none.",
    context: SettingContext::Sighup,
    kind: SettingKind::Path,
    default: "",
};

pub const CGROUP_DIRECTORY: Setting = Setting {
    name: "cgroup_directory",
    description: "Cgroup whose memory limits the buffer pool respects; empty is the server's own.",
    context: SettingContext::Postmaster,
    kind: SettingKind::Path,
    default: "",
};

/// The values in force in one process. Most fields are named for their settings.
#[derive(Clone, Debug)]
pub struct PoolSettings {
    /// What the host puts before the names of these settings, and of `max_shared_buffers`.
    pub prefix: &'static str,
    pub minimum: Minimum,
    pub max_shared_buffers_bytes: u64,
    /// Whether every grow takes its memory only as the load comes to need it.
    pub grows_on_demand: bool,
    pub resize_timeout: Duration,
    pub autosize: bool,
    pub autosize_min_bytes: u64,
    pub autosize_max_bytes: Option<u64>,
    /// Zero is the default.
    pub autosize_max_percent: u64,
    pub autosize_shrink_delay: Duration,
    pub autosize_group: Option<PathBuf>,
    pub autosize_group_memory_bytes: Option<u64>,
    pub memory_limit_file: Option<PathBuf>,
    pub cgroup_directory: Option<PathBuf>,
    pub data_directory: PathBuf,
    /// Whether the pool reads and writes past the kernel's cache.
    pub uses_direct_io: bool,
    /// Whether a session waits for the pool to make room before it touches new memory.
    pub sessions_claim_memory: bool,
    /// These two name this server in its group.
    pub port: u16,
    pub cluster_name: String,
}

/// The smallest pool that a host allows.
#[derive(Clone, Copy, Debug)]
pub struct Minimum {
    /// No more than `max_shared_buffers`.
    pub bytes: u64,
    /// Why it is so large, as a sentence.
    pub detail: Option<&'static str>,
    /// How to lower it, as a sentence.
    pub hint: Option<&'static str>,
}

impl PoolSettings {
    /// `file_bytes` is the last limit that `memory_limit_file` is known to have held.
    pub fn limits(&self, file_bytes: Option<u64>) -> MemoryLimits {
        MemoryLimits::new(self.cgroup_directory.as_deref())
            .with_file(self.memory_limit_file.as_deref(), file_bytes)
    }

    /// Rounds to the nearest block, as the settings files do, and refuses a size out of range.
    pub fn check_size(&self, bytes: u64) -> Result<u64> {
        let Self { prefix, minimum, max_shared_buffers_bytes: max_bytes, .. } = *self;
        let rounded = bytes.saturating_add(BLOCK_BYTES / 2) / BLOCK_BYTES * BLOCK_BYTES;
        let [asked, least, most] = [bytes, minimum.bytes, max_bytes].map(format_size);
        let invalid = |message| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        if rounded < minimum.bytes {
            let lowering = minimum.hint.map_or(String::new(), |hint| format!(" {hint}"));
            let mut error =
                invalid(format!("{asked} is below the minimum for shared_buffers, {least}"))
                    .with_hint(format!("Ask for a size from {least} to {most}.{lowering}"));
            error.detail = minimum.detail.map(str::to_owned);
            return Err(error);
        }
        if rounded > max_bytes {
            let hint = format!(
                "Ask for at most {most}, or raise {prefix}max_shared_buffers and restart the server."
            );
            let message = format!("{asked} is above {prefix}max_shared_buffers, {most}");
            return Err(invalid(message).with_hint(hint));
        }
        Ok(rounded)
    }

    /// The least and the greatest size that autosize may choose.
    pub fn autosize_range(&self) -> [u64; 2] {
        let allowed = |bytes: u64| bytes.max(self.minimum.bytes).min(self.max_shared_buffers_bytes);
        let max = allowed(self.autosize_max_bytes.unwrap_or(u64::MAX));
        [allowed(self.autosize_min_bytes).min(max), max]
    }

    /// What the kernel's cache holds is given up at once, so it takes the part that is not safe in the pool.
    pub fn autosize_percent(&self) -> u64 {
        match self.autosize_max_percent {
            0 if self.uses_direct_io && self.sessions_claim_memory => 100,
            0 => SAFE_PERCENT,
            percent => percent,
        }
    }

    /// The size at which autosize would have a server start, whose settings files give `configured_bytes`.
    pub fn size_before_restart(&self, configured_bytes: u64) -> u64 {
        let ([min, max], hint) =
            (self.autosize_range(), self.autosize.then(|| Hint::read(&self.data_directory)));
        let size = hint.and_then(|hint| hint.size_in_place_of(configured_bytes));
        size.map_or(configured_bytes, |size| size.clamp(min, max))
    }

    pub fn autosize_config(&self) -> AutosizeConfig {
        let [min, max] = self.autosize_range();
        let mut config = AutosizeConfig::new(min, max, self.autosize_shrink_delay);
        config.max_percent = self.autosize_percent();
        config.cgroup = self.cgroup_directory.clone();
        config.limit_file = self.memory_limit_file.clone();
        config.data_directory = Some(self.data_directory.clone());
        config.group = self.autosize_group.clone().map(|directory| GroupConfig {
            directory,
            budget_bytes: self.autosize_group_memory_bytes,
            name: format!("{} {}", self.port, self.cluster_name).trim_end().to_owned(),
        });
        config
    }
}

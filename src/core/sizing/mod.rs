//! How large a cache may be, and how large it should be. Nothing here depends on one kind of cache.
//!
//! Each `pub` member of the types that `elasticbuf::sizing` re-exports is public API.
//! `design/autosize.md` gives the rules and their reasons.

mod autosizer;
mod balance;
mod bounds;
mod cache;
mod config;
mod demand;
mod file_cache;
mod group;
mod headroom;
mod hint;
mod limits;
// Only the views ask for more than the present limit.
#[cfg_attr(not(feature = "views"), allow(dead_code))]
mod memory_advice;
mod miss_counts;
#[cfg(test)]
mod model;
mod observation;
mod peaks;
mod policy;
mod present_load;
mod pressure;
mod prices;
mod probe;
mod profiler;
mod reason;
mod recent_peak;
mod records;
mod size;
mod stalls;
mod start;
mod status;
mod steering;
mod supply;
#[cfg(test)]
mod tests;
mod text_file;
mod wanted_limit;
mod warnings;
mod watch;
mod working_set;

pub use self::autosizer::{AUTOSIZE_INTERVAL, Autosizer};
pub use self::cache::{Cache, CacheState, Traffic};
pub use self::config::{AutosizeConfig, GroupConfig};
pub use self::demand::Workload;
pub use self::group::GroupMember;
pub(crate) use self::limits::grow_margin;
pub use self::limits::parse_limit;
pub use self::limits::{LimitSource, MemoryLimit, MemoryLimits, MemoryReading, warn_of_limit_file};
pub use self::miss_counts::{bin_of, start_of};
pub use self::policy::Decision;
pub use self::reason::Reason;
pub use self::records::{
    AdvicePoint, InlineText, NAMED_OUTCOMES, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress,
    ResizeRecord,
};
pub use self::size::{
    BareNumber, SizeError, approximate_size, format_size, parse_size, resolve_size,
};
pub use self::start::StartingSize;
pub use self::status::{AUTOSIZE_STATES, AutosizeState, AutosizeStatus, WantedSize};
// What the jobs and the views need besides.
pub(crate) use self::{
    config::SAFE_PERCENT,
    hint::{Hint, HintedSizes},
    observation::Circumstances,
    peaks::{LoadProfile, Peak},
    prices::{Prices, ReadTimes},
    probe::Probe,
    profiler::Profiler,
    steering::{Outcome, Steering},
};
#[cfg(feature = "views")]
pub(crate) use self::{
    headroom::Headroom,
    memory_advice::{Adviser, MemoryAdvice},
};

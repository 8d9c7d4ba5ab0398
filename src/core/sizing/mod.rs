//! How large a cache may be, and how large it should be. Nothing here depends on one kind of cache.
//!
//! `elasticbuf::sizing` re-exports these types, so each of their `pub` members is public API.
//! `design/autosize.md` gives the rules and their reasons.

mod autosizer;
mod cache;
mod config;
mod demand;
mod file_cache;
mod group;
mod headroom;
mod limits;
#[cfg(test)]
mod model;
mod policy;
mod pressure;
mod reason;
mod records;
mod size;
mod stalls;
mod start;
mod status;
mod supply;
#[cfg(test)]
mod tests;
mod text_file;
mod warnings;
mod working_set;

pub use self::autosizer::{AUTOSIZE_INTERVAL, Autosizer};
pub use self::cache::{Cache, Traffic};
pub use self::config::{AutosizeConfig, GroupConfig};
pub use self::group::GroupMember;
pub(crate) use self::limits::grow_margin;
pub use self::limits::{LimitSource, MemoryLimit, MemoryLimits, MemoryReading, warn_of_limit_file};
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

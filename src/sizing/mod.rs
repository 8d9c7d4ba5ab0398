//! How large a cache may be, and how large it should be. Nothing here depends on one kind of cache.
//!
//! - [`parse_size`], [`resolve_size`] and [`format_size`] read and print sizes as PostgreSQL does.
//! - [`MemoryLimits`] says how much memory the machine and the cgroups leave.
//! - An [`Autosizer`] watches any [`Cache`] and those limits, and says when to resize.
//! - [`ResizeProgress`], [`ResizeRecord`] and [`AdvicePoint`] are the rows of the monitoring views.
//!
//! `examples/autosize.rs` steers a [`Pool`](crate::pool::Pool), and `design/autosize.md` gives the
//! rules and their reasons.

mod autosizer;
mod cache;
mod demand;
mod limits;
mod policy;
mod pressure;
mod reason;
mod records;
mod size;
#[cfg(test)]
mod tests;

pub use self::autosizer::{AUTOSIZE_INTERVAL, Autosizer};
pub use self::cache::{Cache, Traffic};
pub use self::limits::{LimitSource, MemoryLimit, MemoryLimits, MemoryReading};
pub use self::policy::{AutosizeConfig, Decision};
pub use self::reason::Reason;
pub use self::records::{
    AdvicePoint, InlineText, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress, ResizeRecord,
};
pub use self::size::{
    BareNumber, SizeError, approximate_size, format_size, parse_size, resolve_size,
};

//! How large a cache may be, and how large it should be. Nothing here depends on one kind of cache.
//!
//! - [`parse_size`], [`resolve_size`] and [`format_size`] read and print sizes as PostgreSQL does.
//! - [`MemoryLimits`] says how much memory the machine and the cgroups leave.
//! - An [`Autosizer`] watches any [`Cache`] and those limits, and says when to resize. With a
//!   [`GroupConfig`], it shares a budget with other caches. [`StartingSize`] gives the first size.
//! - [`ResizeProgress`], [`ResizeRecord`], [`AdvicePoint`], [`AutosizeStatus`] and [`GroupMember`] are
//!   the rows of the monitoring views.
//!
//! `examples/autosize.rs` steers a [`Pool`](crate::pool::Pool), and `design/autosize.md` gives the
//! rules and their reasons.

pub use elasticbuf_core::sizing::{
    AUTOSIZE_INTERVAL, AdvicePoint, AutosizeConfig, AutosizeState, AutosizeStatus, Autosizer,
    BareNumber, Cache, Decision, GroupConfig, GroupMember, InlineText, LimitSource, MemoryLimit,
    MemoryLimits, MemoryReading, Reason, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress,
    ResizeRecord, SizeError, StartingSize, Traffic, WantedSize, approximate_size, format_size,
    parse_size, resolve_size,
};

//! PostgreSQL's internals, behind safe types. Nothing here knows how a resize goes.
//!
//! A call through `pg_sys` turns an error into a panic, which unwinds as far as pgrx's guard. That
//! guard raises a new error in place of the old, and aborts on any thread but the first. So code that
//! other people's statements pass through has no guard. It declares the functions that it needs in an
//! `extern` block, and calls any that can fail from a frame that owns nothing.

pub mod belief;
mod buffer;
pub mod call;
mod clock;
pub mod executor;
pub mod files;
pub mod guc;
mod image;
mod main_segment;
mod page;
pub mod process;
pub mod report;
pub mod stock_settings;
pub mod worker;

pub use self::buffer::{Buffer, Descriptors, Retirement, State};
pub use self::clock::Clock;
pub use self::main_segment::MainSegment;
pub use self::page::Page;

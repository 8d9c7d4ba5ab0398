//! Sizes, and shared memory that is inherited across `fork`. Nothing here knows about pages.

mod arena;
mod backing;
#[cfg(feature = "server")]
pub mod dynamic;
mod segment;
mod size;

pub use arena::{Arena, Shared};
pub use backing::{Backing, Budget, FileKind, HugePages, MemoryError, PageKind};
pub use segment::{Segment, SegmentStats};
#[cfg(feature = "server")]
pub use size::{BareNumber, approximate_size, parse_size};
pub use size::{PageSize, format_size};

//! Shared memory that is inherited across `fork`. Nothing here knows about the pool's pages.

mod arena;
mod backing;
mod page_size;
mod segment;

pub use arena::{Arena, Shared};
pub use backing::{Backing, Budget, HugePages, Memfds, MemoryError, PageKind, SegmentFiles};
pub use page_size::PageSize;
pub use segment::{Segment, SegmentStats};

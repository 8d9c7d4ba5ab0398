//! Shared memory that is inherited across `fork`. Nothing here knows about the pool's pages.

mod arena;
mod backing;
mod choice;
mod error;
mod grow_check;
mod page_size;
mod segment;
mod transparent;

pub use arena::{Arena, Shared};
pub use backing::{Backing, Memfds, PageKind, SegmentFiles};
pub use choice::{HugePages, Offer};
pub use error::{MemoryError, system_error};
pub use grow_check::{Footprint, GrowCheck, Growth, check_limit_file};
pub use page_size::PageSize;
pub use segment::{Segment, SegmentStats, fixed_segment_stats};
pub use transparent::{SmallPageCause, SmallPages};

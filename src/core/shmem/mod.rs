//! Shared memory that is inherited across `fork`. Nothing here knows about the pool's pages.

mod arena;
mod backing;
mod budget;
mod choice;
mod error;
mod page_size;
mod segment;
mod transparent;

pub use arena::{Arena, Shared};
pub use backing::{Backing, Memfds, PageKind, SegmentFiles};
pub use budget::{Budget, Footprint, Growth, check_limit_file};
pub use choice::{HugePages, Offer};
pub use error::{MemoryError, system_error};
pub use page_size::PageSize;
pub use segment::{Segment, SegmentStats};
pub use transparent::{SmallPageCause, SmallPages};

//! Keeping rows within `work_mem`: as bytes in memory, and beyond that in a temporary file.
//!
//! A kept row is a **record** of two byte strings. The key compares as the row's key values do. The
//! payload holds the values to give back.

mod file;
mod key_table;
mod payload;
mod row_queue;
mod sorter;
mod tape;

pub use file::{BLOCK_SIZE, SpillSpace};
pub use key_table::KeyTable;
pub use payload::{push_item, take_item};
pub use row_queue::{QueuedRows, RowQueue};
pub use sorter::{RecordSorter, SortedRecords};
pub use tape::{KeyedRecord, Tape, TapeReader};

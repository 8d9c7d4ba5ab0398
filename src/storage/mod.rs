//! Durable, transactional tables and indexes, read through the pool.
//!
//! A row is a list of nullable byte fields whose `memcmp` order is their SQL order, so this layer
//! derives index keys, vacuums and verifies without knowing any type.
//!
//! The postmaster makes one [`Storage`], which lays out the shared memory. Each process then
//! connects, and gets a [`StorageHandle`] that owns its private side of each part.
//! `design/storage.md` maps the parts, follows an UPDATE through them, and has the disk formats,
//! the lock order and the crash cases.

mod appender;
mod archiving;
mod background;
mod backup;
mod btree;
mod buffers;
mod bulk;
mod bytes;
mod catalog;
mod check;
mod checkpoint;
mod constraints;
mod control;
mod crc;
mod cursor;
mod database;
mod dead_tuples;
mod definition;
mod disk;
mod edit;
mod files;
mod free_space;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod handle;
mod heap;
mod hot_pages;
mod index;
mod io_counts;
mod page;
mod parts;
mod position;
mod read_ahead;
mod recovery;
mod row;
mod sequences;
mod shared;
mod shared_scan;
mod statistics;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod tuning;
mod txn;
mod vacuum;
mod wakeups;
mod wal;
mod xid;

pub use archiving::Archiving;
pub use backup::{Backup, BackupEnd};
pub use btree::ScanDirection;
pub use bulk::Loader;
pub use check::check;
pub use constraints::InsertResult;
pub use cursor::Cursor;
pub use database::{Storage, initialise, is_initialised};
pub use definition::{Index, IndexColumn, IndexDefinition, IndexId, KeyForm, Table, TableId};
pub use disk::File as TempFile;
pub use files::FileId;
pub use handle::StorageHandle;
pub use heap::ModifyResult;
pub use index::KeyRange;
pub use parts::Config;
pub use position::SEGMENT_SIZE;
pub use recovery::{Purpose, RestoreSource, RestoreTarget};
pub use row::{Row, RowId};
pub use sequences::SequencePosition;
pub use shared_scan::SharedScan;
pub use tuning::Tunables;
pub use txn::{Snapshot, TableLockMode};
pub use wakeups::Duty;
pub use wal::{ArchiveFile, Parting, WalSegment};

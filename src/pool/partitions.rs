//! The part of the lookup table whose size is fixed: its locks, and its count of buckets.

use std::array;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::geometry::PARTITIONS;
use crate::ipc::RawLock;
use crate::sys::cache::Padded;

#[derive(Default)]
#[repr(C, align(64))]
pub struct PartitionLock {
    pub lock: RawLock,
    /// One more than the holder's slot. It is shown only while the lock is held, like a pin.
    pub holder: AtomicU32,
}

impl PartitionLock {
    pub fn holder(&self) -> Option<usize> {
        (self.holder.load(Acquire) as usize).checked_sub(1)
    }
}

#[repr(C)]
pub struct TableState {
    /// Changed by one, under the lock of the partition whose bucket is split or merged. Holding a
    /// partition's lock therefore fixes the bucket of each of its pages.
    pub buckets: Padded<AtomicU32>,
    pub partitions: [PartitionLock; PARTITIONS as usize],
}

impl Default for TableState {
    fn default() -> Self {
        Self {
            buckets: Padded::default(),
            partitions: array::from_fn(|_| PartitionLock::default()),
        }
    }
}

impl TableState {
    pub fn start_with(&self, buckets: u32) {
        self.buckets.0.store(buckets, Release);
    }

    #[inline]
    pub fn buckets(&self) -> u32 {
        self.buckets.0.load(Acquire)
    }
}

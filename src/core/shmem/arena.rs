//! Shared state of a fixed size, laid out before `fork`.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, mem, process};

use parking_lot::Mutex;
use zerocopy::FromZeros;

use super::backing::{Backing, Memfds};
use super::error::MemoryError;
use super::segment::{Segment, SegmentStats};
use crate::sys::memory;

/// No two values share a cache line, nor the pair of lines that the processor fetches together.
const MIN_ALIGN: usize = 128;

/// A bump allocator over one segment. What it holds is never dropped or moved.
#[derive(Debug)]
pub struct Arena {
    segment: Arc<Segment>,
    capacity_bytes: usize,
    /// Private to the process, which is why only `creator` may allocate.
    used_bytes: Mutex<usize>,
    creator: u32,
}

impl Arena {
    pub fn with_capacity(name: &'static str, capacity_bytes: usize) -> Result<Self, MemoryError> {
        let segment =
            Arc::new(Segment::new(name, capacity_bytes as u64, Backing::small(), &Memfds)?);
        Ok(Self { segment, capacity_bytes, used_bytes: Mutex::new(0), creator: process::id() })
    }

    /// Moves `value` into shared memory. It must hold no pointer to private memory.
    pub fn place<T: Sync>(&self, value: T) -> io::Result<Shared<T>> {
        let pointer = self.allocate::<T>(1)?;
        // SAFETY: the memory is fresh, open and aligned for one `T`.
        unsafe { pointer.write(value) };
        Ok(self.share(pointer))
    }

    pub fn place_slice<T: Sync>(
        &self,
        len: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> io::Result<Shared<[T]>> {
        let first = self.allocate::<T>(len)?;
        for index in 0..len {
            // SAFETY: the memory is fresh, open and aligned for `len` of `T`.
            unsafe { first.add(index).write(make(index)) };
        }
        Ok(self.share(NonNull::slice_from_raw_parts(first, len)))
    }

    /// A slice of zeroes, which as a rule takes no memory until it is touched.
    pub fn zeroed<T: FromZeros + Sync>(&self, len: usize) -> io::Result<Shared<[T]>> {
        Ok(self.share(NonNull::slice_from_raw_parts(self.allocate::<T>(len)?, len)))
    }

    /// Like [`zeroed`](Self::zeroed), for one value of a type that cannot derive `FromZeros`.
    ///
    /// # Safety
    /// All zeroes must be a valid `T`.
    pub unsafe fn assume_zeroed<T: Sync>(&self) -> io::Result<Shared<T>> {
        Ok(self.share(self.allocate::<T>(1)?))
    }

    pub fn stats(&self) -> SegmentStats {
        self.segment.stats()
    }

    fn allocate<T>(&self, len: usize) -> io::Result<NonNull<T>> {
        const { assert!(!mem::needs_drop::<T>() && mem::align_of::<T>() <= 4096) };
        assert_eq!(process::id(), self.creator, "an arena is filled before fork");
        let layout = Layout::array::<T>(len).map_err(io::Error::other)?;
        let mut used_bytes = self.used_bytes.lock();
        let start = used_bytes.next_multiple_of(layout.align().max(MIN_ALIGN));
        let end = start.checked_add(layout.size()).filter(|&end| end <= self.capacity_bytes);
        let end = end.ok_or_else(|| {
            io::Error::new(io::ErrorKind::OutOfMemory, "the fixed shared memory is full")
        })?;
        // Memory is taken at the first touch, unless the kernel might answer that with SIGBUS.
        let extended = if memory::is_commit_limit_enforced() {
            self.segment.grow(*used_bytes as u64, end as u64)
        } else {
            self.segment.set_len(end as u64)
        };
        extended.map_err(io::Error::other)?;
        self.segment.remap(*used_bytes as u64, end as u64)?;
        *used_bytes = end;
        // SAFETY: `start` is within the reservation.
        Ok(unsafe { self.segment.base().add(start) }.cast())
    }

    fn share<T: ?Sized>(&self, pointer: NonNull<T>) -> Shared<T> {
        Shared { pointer, _segment: Arc::clone(&self.segment) }
    }
}

/// A value in an [`Arena`], seen at the same address by every process forked since.
#[derive(Debug)]
pub struct Shared<T: ?Sized> {
    pointer: NonNull<T>,
    _segment: Arc<Segment>,
}

// SAFETY: it gives only shared access and never drops the value, like a `&'static T`.
unsafe impl<T: ?Sized + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Shared<T> {}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self { pointer: self.pointer, _segment: Arc::clone(&self._segment) }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value was initialised in place, an arena never shrinks, and `_segment` keeps
        // it mapped.
        unsafe { self.pointer.as_ref() }
    }
}

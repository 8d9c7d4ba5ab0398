//! An allocator that counts.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// About what `malloc` adds to each block.
const OVERHEAD_BYTES: isize = 16;

thread_local! {
    // A server process has one thread, so it need not pay for an atomic.
    static HELD_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// What this thread has allocated, less what it has freed. Zero without [`CountingAllocator`].
#[inline]
pub fn held_bytes() -> isize {
    HELD_BYTES.get()
}

#[inline]
fn count(bytes: isize) {
    HELD_BYTES.set(HELD_BYTES.get().wrapping_add(bytes));
}

#[inline]
fn cost(layout: Layout) -> isize {
    layout.size().cast_signed().wrapping_add(OVERHEAD_BYTES)
}

/// Counts `bytes` unless the allocation has failed.
#[inline]
fn counted(block: *mut u8, bytes: isize) -> *mut u8 {
    if !block.is_null() {
        count(bytes);
    }
    block
}

/// The system's allocator, with a count of the bytes in use.
pub struct CountingAllocator;

// SAFETY: each call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        counted(unsafe { System.alloc(layout) }, cost(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        counted(unsafe { System.alloc_zeroed(layout) }, cost(layout))
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let growth = size.cast_signed() - layout.size().cast_signed();
        // SAFETY: as in `alloc`.
        counted(unsafe { System.realloc(block, layout, size) }, growth)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(cost(layout).wrapping_neg());
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

//! An allocator that counts, and that outlives a refusal by the system.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::overflow;

/// About what `malloc` adds to each block.
const OVERHEAD_BYTES: isize = 16;
/// What is held may stray so far from what has been reported.
const UNREPORTED_BYTES: usize = 256 << 10;

/// Hears by how much the memory that is held has changed, before a new block is touched. It must not allocate.
pub type Listener = &'static dyn Fn(isize);

thread_local! {
    // A server process has one thread, so it need not pay for an atomic.
    static HELD_BYTES: Cell<isize> = const { Cell::new(0) };
    static REPORTED_BYTES: Cell<isize> = const { Cell::new(0) };
    static LISTENER: Cell<Option<Listener>> = const { Cell::new(None) };
    static REFUSED_BYTES: Cell<Option<usize>> = const { Cell::new(None) };
}

/// What this thread has allocated, less what it has freed. Zero without [`CountingAllocator`].
#[inline]
pub fn held_bytes() -> isize {
    HELD_BYTES.get()
}

/// The size of the latest allocation that the system has refused since this was last called.
#[inline]
pub fn take_refusal() -> Option<usize> {
    REFUSED_BYTES.get().inspect(|_| REFUSED_BYTES.set(None))
}

#[inline]
fn count(bytes: isize) {
    let held = HELD_BYTES.get().wrapping_add(bytes);
    HELD_BYTES.set(held);
    if held.abs_diff(REPORTED_BYTES.get()) > UNREPORTED_BYTES {
        report(held);
    }
}

#[cold]
fn report(held: isize) {
    let change = held.wrapping_sub(REPORTED_BYTES.replace(held));
    LISTENER.get().into_iter().for_each(|listener| listener(change));
}

/// Tells `listener` of the changes from now on, until it is replaced.
pub fn report_to(listener: Option<Listener>) {
    REPORTED_BYTES.set(HELD_BYTES.get());
    LISTENER.set(listener);
}

#[inline]
fn cost(layout: Layout) -> isize {
    layout.size().cast_signed().wrapping_add(OVERHEAD_BYTES)
}

/// Makes up for an allocation that the system has refused. Null if that fails too.
#[cold]
fn allocate_refused(layout: Layout) -> *mut u8 {
    REFUSED_BYTES.set(Some(layout.size()));
    overflow::allocate(layout)
        .inspect(|_| count(cost(layout)))
        .map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// The system's allocator, with a count of the bytes in use. In a process of the server, what the
/// system refuses comes from a temporary file.
pub struct CountingAllocator;

// SAFETY: a block comes from `System` or from `overflow`, whose blocks are aligned and disjoint, and
// goes back to where it came from. Nothing here allocates or unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() {
            return allocate_refused(layout);
        }
        count(cost(layout));
        block
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        let block = unsafe { System.alloc_zeroed(layout) };
        if !block.is_null() {
            count(cost(layout));
            return block;
        }
        let block = allocate_refused(layout);
        if !block.is_null() {
            // SAFETY: the block is fresh, and of that size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !overflow::holds(block) {
            // SAFETY: as in `alloc`, and the block is the system's.
            let resized = unsafe { System.realloc(block, layout, size) };
            if !resized.is_null() {
                count(size.cast_signed() - layout.size().cast_signed());
                return resized;
            }
        }
        // SAFETY: the caller promises that `size` makes a layout. The two blocks are disjoint, and
        // each holds what is copied.
        unsafe {
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(cost(layout).wrapping_neg());
        if overflow::holds(block) {
            return overflow::free(block, layout);
        }
        // SAFETY: as in `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

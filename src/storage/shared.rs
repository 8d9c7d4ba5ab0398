//! Containers in shared memory whose size is chosen at start-up.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::io;
use std::ops::{Deref, DerefMut};
use std::slice;

use zerocopy::FromZeros;

use crate::ipc::{Mutex, MutexGuard};
use crate::shmem::{Arena, Shared};

#[derive(FromZeros)]
#[repr(transparent)]
struct Guarded<T>(UnsafeCell<T>);

// SAFETY: the containers below reach the contents only under their own exclusion rules.
unsafe impl<T: Send> Sync for Guarded<T> {}

fn start_of<T>(items: &[Guarded<T>]) -> *mut T {
    UnsafeCell::raw_get(items.as_ptr().cast())
}

/// A vector of fixed capacity behind a cross-process mutex.
#[derive(Clone)]
pub struct LockedList<T> {
    len: Shared<Mutex<usize>>,
    items: Shared<[Guarded<T>]>,
}

impl<T: Copy + FromZeros + Send> LockedList<T> {
    pub fn new(arena: &Arena, capacity: usize) -> io::Result<Self> {
        Ok(Self { len: arena.place(Mutex::new(0))?, items: arena.zeroed(capacity)? })
    }

    pub fn lock(&self) -> ListGuard<'_, T> {
        ListGuard { len: self.len.lock(), items: &self.items }
    }
}

pub struct ListGuard<'a, T> {
    /// At most `items.len()`.
    len: MutexGuard<'a, usize>,
    items: &'a [Guarded<T>],
}

impl<T: Copy> ListGuard<'_, T> {
    pub fn push(&mut self, item: T) {
        let index = *self.len;
        assert!(index < self.items.len(), "a shared list is full");
        *self.len += 1;
        self[index] = item;
    }

    /// Keeps the order of the rest.
    pub fn remove(&mut self, index: usize) -> T {
        let item = self[index];
        self.copy_within(index + 1.., index);
        *self.len -= 1;
        item
    }
}

impl<T> Deref for ListGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the guard holds the mutex, `len` is within the capacity, and zeroes are a valid T.
        unsafe { slice::from_raw_parts(start_of(self.items), *self.len) }
    }
}

impl<T> DerefMut for ListGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the guard is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(start_of(self.items), *self.len) }
    }
}

/// The unit and alignment of direct I/O.
pub const IO_BLOCK: usize = 4096;

#[derive(FromZeros)]
#[repr(C, align(4096))]
pub struct IoBlock(pub [u8; IO_BLOCK]);

/// A ring buffer that is addressed by position in a stream, and aligned for direct I/O.
pub struct ByteRing {
    blocks: Shared<[Guarded<IoBlock>]>,
}

impl ByteRing {
    pub fn new(arena: &Arena, bytes: usize) -> io::Result<Self> {
        Ok(Self { blocks: arena.zeroed(bytes / IO_BLOCK)? })
    }

    fn capacity(&self) -> usize {
        self.blocks.len() * IO_BLOCK
    }

    fn locate(&self, position: u64, length: usize) -> *mut u8 {
        let offset = (position % self.capacity() as u64) as usize;
        assert!(length <= self.capacity() - offset);
        start_of(&self.blocks).cast::<u8>().wrapping_add(offset)
    }

    /// # Safety
    /// Nobody else may read or write these positions, modulo the capacity, meanwhile.
    pub unsafe fn put(&self, position: u64, bytes: &[u8]) {
        let until_wrap = self.capacity() - (position % self.capacity() as u64) as usize;
        let (head, tail) = bytes.split_at(bytes.len().min(until_wrap));
        for (position, part) in [(position, head), (0, tail)] {
            let target = self.locate(position, part.len());
            // SAFETY: `locate` checked the bounds, and the caller promises exclusive access.
            unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        }
    }

    /// A range that does not wrap.
    ///
    /// # Safety
    /// Nobody may write these positions, modulo the capacity, while the slice lives.
    pub unsafe fn get(&self, position: u64, length: usize) -> &[u8] {
        // SAFETY: `locate` checked the bounds, and the caller promises that the bytes stay still.
        unsafe { slice::from_raw_parts(self.locate(position, length), length) }
    }
}

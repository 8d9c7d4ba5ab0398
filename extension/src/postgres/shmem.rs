//! The extension's own values in shared memory.
//!
//! The postmaster makes them, and its children inherit the references. After a crash it makes them
//! anew before it starts another child, and meanwhile uses none of them.

use std::cell::{Cell, UnsafeCell};
use std::ffi::CStr;
use std::{io, ptr, slice};

use pgrx::pg_sys::{self, LWLock, LWLockMode};

const TRANCHE: &CStr = c"elasticbuf";

/// Asks for room, and for the one lock that every [`Locked`] value shares.
pub(super) fn request(bytes: usize) {
    /// For the small values, and for the padding of each value to a cache line.
    const SLACK_BYTES: usize = 4096;
    // SAFETY: this runs in `shmem_request_hook`.
    unsafe {
        pg_sys::RequestAddinShmemSpace(bytes + SLACK_BYTES);
        pg_sys::RequestNamedLWLockTranche(TRANCHE.as_ptr(), 1);
    }
}

pub fn create<T: Sync>(name: &CStr, value: impl Fn() -> T) -> &'static T {
    &create_slice(name, 1, value)[0]
}

pub fn create_slice<T: Sync>(name: &CStr, length: usize, value: impl Fn() -> T) -> &'static [T] {
    const { assert!(!std::mem::needs_drop::<T>()) };
    let mut found = false;
    // SAFETY: the memory is new, aligned and long enough, and is filled before it is shared.
    unsafe {
        let start: *mut T =
            pg_sys::ShmemInitStruct(name.as_ptr(), length * size_of::<T>(), &mut found).cast();
        assert!(!found && start.is_aligned());
        (0..length).for_each(|index| start.add(index).write(value()));
        slice::from_raw_parts(start, length)
    }
}

/// Puts a value in a mapping of its own, which outlasts the shared memory that a crash discards.
pub fn create_lasting<T: Sync>(value: T) -> io::Result<&'static T> {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, is never unmapped, and is filled before it is shared.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), size_of::<T>(), access, flags, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        start.cast::<T>().write(value);
        Ok(&*start.cast())
    }
}

/// A value under a lightweight lock. All share one, so never use one within another's `with`.
pub struct Locked<T> {
    lock: *mut LWLock,
    value: UnsafeCell<T>,
}

// SAFETY: the lock admits one process at a time.
unsafe impl<T: Copy> Sync for Locked<T> {}

impl<T: Copy> Locked<T> {
    pub fn new(value: T) -> Self {
        // SAFETY: `request` asked for the tranche. The lock is the padded union's first member.
        let lock = unsafe { pg_sys::GetNamedLWLockTranche(TRANCHE.as_ptr()) }.cast();
        Self { lock, value: UnsafeCell::new(value) }
    }

    /// `work` must not raise an error.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the reference ends before the lock is released.
        unsafe {
            pg_sys::LWLockAcquire(self.lock, LWLockMode::LW_EXCLUSIVE);
            let result = work(&mut *self.value.get());
            pg_sys::LWLockRelease(self.lock);
            result
        }
    }
}

/// A static that each process has a copy of, starting from what the postmaster had.
pub struct Inherited<T>(Cell<T>);

// SAFETY: PostgreSQL's processes have one thread each.
unsafe impl<T> Sync for Inherited<T> {}

impl<T: Copy> Inherited<T> {
    pub const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }

    pub fn get(&self) -> T {
        self.0.get()
    }

    pub fn replace(&self, value: T) -> T {
        self.0.replace(value)
    }
}

//! The hand of PostgreSQL's clock sweep, which decides where the next page goes.

use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pgrx::pg_sys;

#[cfg(target_arch = "x86_64")]
type SpinLock = std::sync::atomic::AtomicU8;
#[cfg(target_arch = "aarch64")]
type SpinLock = std::sync::atomic::AtomicI32;
const _: () = assert!(size_of::<SpinLock>() == size_of::<pg_sys::slock_t>());

// It raises no error short of a PANIC.
unsafe extern "C" {
    fn s_lock(lock: *const SpinLock, file: *const c_char, line: c_int, at: *const c_char) -> c_int;
}

/// `BufferStrategyControl`, which is private to `freelist.c`.
#[repr(C)]
struct Control {
    lock: SpinLock,
    hand: AtomicU32,
    #[cfg(not(feature = "pg19"))]
    _free_list: [AtomicU32; 2],
    laps: AtomicU32,
    _for_background_writer: [AtomicU32; 2],
}

#[derive(Clone, Copy)]
pub struct Clock(&'static Control);

impl Clock {
    /// PostgreSQL raises an error if its structure has another size.
    pub fn attach() -> Self {
        let (name, mut found) = (c"Buffer Strategy Status", false);
        // SAFETY: the memory is as long as a `Control`, and any bits make one.
        let control = unsafe {
            &*pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<Control>(), &mut found).cast()
        };
        assert!(found, "this server has no clock sweep");
        Self(control)
    }

    /// Puts the hand on a buffer, some laps further on. Any position is valid, so this cannot lose a page.
    pub fn advance_to(self, index: u32, laps: u32) {
        let control = self.0;
        // SAFETY: this is the whole of `SpinLockAcquire`, without its inline first try.
        unsafe { s_lock(&control.lock, c"clock.rs".as_ptr(), 0, c"pg_elasticbuf".as_ptr()) };
        control.hand.store(index, Relaxed);
        control.laps.fetch_add(laps, Relaxed);
        control.lock.store(0, Release);
    }
}

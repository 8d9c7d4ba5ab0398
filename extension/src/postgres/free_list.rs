//! PostgreSQL's list of buffers to try before the clock sweep.
//!
//! The list is only a hint: whoever takes a buffer from it checks the header, and passes over one that
//! is pinned or in use (rule 7). No mistake in what is on it can lose a page.

use std::ffi::{c_char, c_int};
use std::iter;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32};

use pgrx::pg_sys::{self, FREENEXT_END_OF_LIST, FREENEXT_NOT_IN_LIST};

use super::Buffer;

#[cfg(target_arch = "x86_64")]
type SpinLock = std::sync::atomic::AtomicU8;
#[cfg(target_arch = "aarch64")]
type SpinLock = AtomicI32;
const _: () = assert!(size_of::<SpinLock>() == size_of::<pg_sys::slock_t>());

// It raises no error short of a PANIC.
unsafe extern "C" {
    fn s_lock(lock: *const SpinLock, file: *const c_char, line: c_int, at: *const c_char) -> c_int;
}

/// The most buffers handled in one hold of the spinlock.
const BATCH: usize = 64;

/// `BufferStrategyControl`, which is private to `freelist.c`.
#[repr(C)]
struct Control {
    lock: SpinLock,
    clock_hand: AtomicU32,
    first: AtomicI32,
    /// Means nothing while the list is empty.
    last: AtomicI32,
    complete_passes: AtomicU32,
    allocations: AtomicU32,
    bgwriter: AtomicI32,
}

#[derive(Clone, Copy)]
pub struct FreeList(&'static Control);

impl FreeList {
    /// Finds the list in new shared memory. Panics unless every field is as `freelist.c` sets it, so
    /// that a server whose layout differs does not start.
    pub fn attach() -> Self {
        let (name, mut found) = (c"Buffer Strategy Status", false);
        // SAFETY: PostgreSQL raises an error if the size differs, and any bits make a `Control`.
        let control: &Control = unsafe {
            &*pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<Control>(), &mut found).cast()
        };
        let links = [&control.first, &control.last, &control.bgwriter].map(|n| n.load(Relaxed));
        let counts = [&control.clock_hand, &control.complete_passes, &control.allocations];
        assert!(
            found
                && links == [0, Buffer::count() as i32 - 1, -1]
                && counts.iter().all(|count| count.load(Relaxed) == 0),
            "pg_elasticbuf does not know this server's free list: remove it from shared_preload_libraries"
        );
        Self(control)
    }

    fn locked<T>(self, work: impl FnOnce(&Control) -> T) -> T {
        // SAFETY: this is the whole of `SpinLockAcquire`, without its inline first try.
        unsafe { s_lock(&self.0.lock, c"free_list.rs".as_ptr(), 0, c"pg_elasticbuf".as_ptr()) };
        let result = work(self.0);
        self.0.lock.store(0, Release);
        result
    }

    pub fn contains(self, buffer: Buffer) -> bool {
        buffer.free_link().load(Relaxed) != FREENEXT_NOT_IN_LIST
    }

    /// Takes no lock. If backends overtake the walk, it starts again from the head, and so may give a
    /// buffer twice; the caller bounds it.
    pub fn iter(self) -> impl Iterator<Item = Buffer> {
        let head = move || linked(self.0.first.load(Relaxed));
        iter::successors(head(), move |buffer| match buffer.free_link().load(Relaxed) {
            FREENEXT_NOT_IN_LIST => head(),
            link => linked(link),
        })
    }

    /// For buffers that are to be used before those that are there.
    pub fn push_front(self, buffers: &[Buffer]) {
        self.push(buffers, |control, buffer| {
            let first = control.first.load(Relaxed);
            buffer.free_link().store(first, Relaxed);
            if first < 0 {
                control.last.store(buffer.index() as i32, Relaxed);
            }
            control.first.store(buffer.index() as i32, Relaxed);
        });
    }

    pub fn push_back(self, buffers: &[Buffer]) {
        self.push(buffers, |control, buffer| {
            buffer.free_link().store(FREENEXT_END_OF_LIST, Relaxed);
            let last = linked(control.first.load(Relaxed)).and(linked(control.last.load(Relaxed)));
            last.map_or(&control.first, |last| last.free_link())
                .store(buffer.index() as i32, Relaxed);
            control.last.store(buffer.index() as i32, Relaxed);
        });
    }

    fn push(self, buffers: &[Buffer], link: impl Fn(&Control, Buffer)) {
        for batch in buffers.chunks(BATCH) {
            self.locked(|control| {
                let absent = batch.iter().filter(|&&buffer| !self.contains(buffer));
                absent.for_each(|&buffer| link(control, buffer));
            });
        }
    }

    /// Drops the buffers that a backend would pass over, so that no backend has to.
    pub fn prune(self) {
        let listed = self.iter().take(Buffer::count() as usize).count();
        for _ in 0..listed.div_ceil(BATCH) {
            let batch: [Option<Buffer>; BATCH] =
                self.locked(|control| std::array::from_fn(|_| pop(control)));
            let kept = batch.into_iter().flatten().filter(|buffer| buffer.state().is_reusable());
            self.push_back(&Vec::from_iter(kept));
        }
    }
}

fn linked(link: i32) -> Option<Buffer> {
    u32::try_from(link).ok().map(Buffer::at)
}

fn pop(control: &Control) -> Option<Buffer> {
    let buffer = linked(control.first.load(Relaxed))?;
    control.first.store(buffer.free_link().load(Relaxed), Relaxed);
    buffer.free_link().store(FREENEXT_NOT_IN_LIST, Relaxed);
    Some(buffer)
}

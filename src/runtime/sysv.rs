//! System V shared memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use nix::errno::Errno;

/// A segment, by the id that the kernel gave it.
#[derive(Clone, Copy)]
pub struct SysvSegment(libc::c_int);

impl SysvSegment {
    /// Fails if the key is taken. Only this user can attach the segment.
    pub fn create(key: libc::key_t, bytes: usize) -> io::Result<Self> {
        Self::get(key, bytes, libc::IPC_CREAT | libc::IPC_EXCL | 0o600)
    }

    pub fn find(key: libc::key_t) -> io::Result<Self> {
        Self::get(key, 0, 0)
    }

    fn get(key: libc::key_t, bytes: usize, flags: libc::c_int) -> io::Result<Self> {
        // SAFETY: the call takes no pointer.
        Ok(Self(Errno::result(unsafe { libc::shmget(key, bytes, flags) })?))
    }

    /// The process that created it, and its size.
    pub fn origin(self) -> io::Result<(u32, usize)> {
        let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
        // SAFETY: `status` has room for the result, and is all integers.
        let status = unsafe {
            Errno::result(libc::shmctl(self.0, libc::IPC_STAT, status.as_mut_ptr()))?;
            status.assume_init()
        };
        Ok((status.shm_cpid as u32, status.shm_segsz))
    }

    pub fn attach(self) -> io::Result<SysvMapping> {
        // SAFETY: the kernel picks an unused address.
        let address = Errno::result(unsafe { libc::shmat(self.0, ptr::null(), 0) })?;
        Ok(SysvMapping(NonNull::new(address).expect("the kernel maps nothing at zero")))
    }

    /// Frees the key at once, and the memory when the last process detaches.
    pub fn remove(self) -> io::Result<()> {
        // SAFETY: this command uses no buffer.
        Errno::result(unsafe { libc::shmctl(self.0, libc::IPC_RMID, ptr::null_mut()) })?;
        Ok(())
    }
}

/// All of a segment, readable and writable.
pub struct SysvMapping(NonNull<c_void>);

impl SysvMapping {
    pub fn base(&self) -> NonNull<u8> {
        self.0.cast()
    }
}

impl Drop for SysvMapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever made references into it borrowed from its owner.
        unsafe { libc::shmdt(self.0.as_ptr()) };
    }
}

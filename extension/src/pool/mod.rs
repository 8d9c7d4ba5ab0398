//! PostgreSQL's buffer pool, made resizable. The live buffers are a prefix, and the rest are retired.
//!
//! Nothing here knows of jobs, of the extension's settings or of SQL.

mod audit;
mod drain;
mod huge_pages;
mod memory;
#[cfg(test)]
mod model;
#[allow(unsafe_code)]
pub mod participant;
mod prefetch;
mod resize;

use std::io;

use elasticbuf_core::resize::Layout;
use elasticbuf_core::shmem::MemoryError;

pub use self::audit::audit;
pub use self::huge_pages::{back_ahead, is_backing_due};
pub use self::memory::PoolMemory;
pub use self::resize::{OnFailure, Resize};
use crate::postgres::{Buffer, MainSegment};
use crate::size::Size;

/// The pool from one start or crash to the next.
pub struct Pool {
    pub memory: &'static PoolMemory,
    pub main_segment: MainSegment,
}

impl Pool {
    /// For the postmaster, when PostgreSQL's shared memory is new. The pool has yet to be given a size.
    pub fn new(memory: &'static PoolMemory) -> io::Result<Self> {
        memory.clear().map_err(io::Error::other)?;
        Ok(Self { memory, main_segment: MainSegment::take_over(memory.segment.base())? })
    }

    pub fn start_at(&self, size: Size) -> Result<(), MemoryError> {
        self.main_segment.start_at(size);
        self.memory.start_at(size)
    }

    /// Every process's `NBuffers` follows `mapped`, and its pin limit `allocatable`.
    pub fn layout(&self) -> Layout<Size> {
        self.memory.layout()
    }

    pub fn buffer(&self, index: u32) -> Buffer {
        self.main_segment.descriptors.get(index)
    }

    pub fn buffers(&self, from: Size, to: Size) -> impl DoubleEndedIterator<Item = Buffer> + use<> {
        self.main_segment.descriptors.range(from.0..to.0)
    }

    pub fn live_buffers(&self) -> impl DoubleEndedIterator<Item = Buffer> + use<> {
        self.buffers(Size(0), self.layout().live)
    }
}

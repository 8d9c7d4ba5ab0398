//! What a tree of server processes needs and the library does not: `fork`, signals, sockets,
//! the process table, and shared memory that is made after `fork`.

pub mod dynamic;
pub mod heap;
pub mod overflow;
pub mod process;
mod process_table;
pub mod procfs;
mod segment_files;
pub mod signal;
pub mod socket;
mod sysv;

use std::io;

pub use self::process_table::{ProcessTable, SlotId};
pub use self::segment_files::{DiskFiles, PosixFiles};
pub use crate::ipc::Latch;
use crate::shmem::Arena;

/// The arena for all of the server's shared state that has a fixed size.
pub fn main_arena(processes: usize) -> io::Result<Arena> {
    // A process needs about 10 kB. What is left over is only address space.
    Arena::with_capacity("main", usize::max(256 << 20, processes * (16 << 10)))
        .map_err(io::Error::other)
}

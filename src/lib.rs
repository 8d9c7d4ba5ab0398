//! A buffer pool in shared memory that grows and shrinks while it is in use.

mod ipc;
pub mod pool;
mod shmem;
mod sys;

#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod error;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod sql;
#[cfg(feature = "server")]
mod storage;
#[cfg(feature = "server")]
mod wire;

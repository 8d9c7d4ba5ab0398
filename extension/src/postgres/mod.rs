//! All that reaches into PostgreSQL, behind safe types.
//!
//! Every process has one thread, so reading one of PostgreSQL's globals races with nothing but a
//! signal handler. A call through `pg_sys` turns an error into a panic, which unwinds.

mod alter_system;
mod bitmap;
mod buffer;
pub mod config;
mod copy;
mod free_list;
mod hooks;
mod mapping;
#[cfg(feature = "pg18")]
mod numa;
mod pool;
pub mod process;
mod ring;
pub mod shmem;

pub use self::buffer::{Buffer, State};
pub use self::free_list::FreeList;
pub use self::mapping::Mapping;
pub use self::pool::{Pool, PoolOwner, Retirement};

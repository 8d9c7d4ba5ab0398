//! System calls behind safe types. Nothing here knows what the memory is for.

pub mod cache;
pub mod futex;
pub mod mapping;
pub mod memory;

#[cfg(feature = "server")]
pub mod heap;
#[cfg(feature = "server")]
pub mod pressure;
#[cfg(feature = "server")]
pub mod process;
#[cfg(feature = "server")]
pub mod procfs;
#[cfg(feature = "server")]
pub mod signal;
#[cfg(feature = "server")]
pub mod socket;
#[cfg(feature = "server")]
pub mod sysv;

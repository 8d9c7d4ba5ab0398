//! System calls behind safe types.

#[cfg(feature = "server")]
pub mod process;
#[cfg(feature = "server")]
pub mod procfs;
#[cfg(feature = "server")]
pub mod signal;
#[cfg(feature = "server")]
pub mod socket;

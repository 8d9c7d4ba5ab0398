//! System calls behind safe types. Nothing here knows what the memory is for.

pub mod cache;
pub mod futex;
pub mod mapping;
pub mod memory;
pub mod process;

//! The postmaster and its children.
mod log;
pub mod settings;

//! The postmaster and its children.
mod log;

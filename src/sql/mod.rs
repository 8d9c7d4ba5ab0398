//! Parsing, planning and executing SQL.

pub mod copy;
pub mod functions;
pub mod types;

//! Parallel workers: processes that help a backend, their leader, with one task.
//!
//! This module moves bytes and counts portions; the SQL layer knows what they mean.
//! `design/parallel.md` describes the protocol.

mod board;
mod leader;
mod requests;
mod worker;

pub use leader::start_workers;
pub use requests::Requests;
pub use worker::run_worker;

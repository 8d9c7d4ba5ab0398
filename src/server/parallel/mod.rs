//! Parallel workers: processes that help a backend, their leader, with one task.
//!
//! This module moves bytes and counts portions; the SQL layer knows what they mean.
//! `design/parallel.md` describes the protocol.

mod control;
mod leader;
mod requests;
mod worker;

pub use leader::start_workers;
pub use requests::WorkerRequests;
pub use worker::run_worker;

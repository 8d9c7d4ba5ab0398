//! Tests of the running server. They share one binary, which keeps the link time down.
#![cfg(feature = "server")]

mod access;
mod archiving;
mod autoprewarm;
mod autosize;
mod backup;
mod cancelling;
mod clients;
mod commands;
mod concurrency;
mod constraints;
mod copy_errors;
mod dumps;
mod faults;
mod full_disks;
mod isolation;
mod lifecycle;
mod limits;
mod log_format;
mod memory_kinds;
mod metrics;
mod old_formats;
mod on_demand;
mod out_of_memory;
mod parallel_scan;
mod process_cost;
mod protocol;
mod resize_requests;
mod resize_under_load;
mod row_locks;
mod sql_agrees_with_postgresql;
mod statistics;
mod systemd;
mod tls;
mod top;

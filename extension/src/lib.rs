//! Resizes the buffer pool of an unmodified PostgreSQL. `design/extension.md` has the method and the
//! numbered rules that the comments cite.
//!
//! Only [`postgres`] is unsafe. It holds all that reaches into the server.

#[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18")))]
compile_error!("build with `make`, which chooses the feature for PostgreSQL 15, 16, 17 or 18");
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("pg_elasticbuf needs Linux on x86-64 or AArch64");

mod advice;
mod audit;
mod autosize;
mod bounds;
mod error;
mod functions;
mod job;
mod log;
mod mailbox;
#[allow(unsafe_code)]
mod postgres;
mod request;
mod resize;
mod settings;
mod shared;
mod size;
mod sweep;
mod views;
mod worker;

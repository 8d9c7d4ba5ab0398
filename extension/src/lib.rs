//! Resizes the buffer pool of an unmodified PostgreSQL. `design/extension.md` has the method and the
//! numbered rules that the comments cite.
//!
//! The modules are listed from the lowest layer to the highest, and each uses only those before it.

#[cfg(not(any(
    feature = "pg15",
    feature = "pg16",
    feature = "pg17",
    feature = "pg18",
    feature = "pg19"
)))]
compile_error!("build with `make`, which chooses the feature for the version of PostgreSQL");
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("pg_elasticbuf needs Linux on x86-64 or AArch64");

mod size;

#[allow(unsafe_code)]
mod postgres;

mod pool;

mod advice;

mod settings;

mod instance;

mod start;

mod watcher;

mod resizer;

mod sql;

#[allow(unsafe_code)]
mod entry;

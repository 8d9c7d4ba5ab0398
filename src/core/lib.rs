//! What the pool, the server and the PostgreSQL extension share. Nothing here knows which of them
//! it runs in.
//!
//! This crate is internal, and any release may change any of it. Programs use `elasticbuf`, which
//! re-exports the part that is public.

// Only what `elasticbuf` re-exports is documented item by item.
#![allow(missing_docs, rustdoc::private_intra_doc_links)]

pub mod duration;
pub mod error;
pub mod ipc;
pub mod jobs;
pub mod resize;
pub mod reuse;
pub mod settings;
pub mod shmem;
#[warn(missing_docs)]
pub mod sizing;
pub mod sys;
#[cfg(feature = "views")]
pub mod views;

/// How many rounds a randomised test runs: `usual`, or many more if `ELASTICBUF_LONG` is set.
pub fn test_rounds(usual: u32) -> u32 {
    if std::env::var_os("ELASTICBUF_LONG").is_some() { usual * 50 } else { usual }
}

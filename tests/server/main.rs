//! Tests of the running server. They share one binary, which keeps the link time down.
#![cfg(feature = "server")]

#[path = "../common/mod.rs"]
mod common;

//! Tests of `pg_elasticbuf`, on each PostgreSQL in `ELASTICBUF_PG_BIN`. Install it in each first;
//! `.ci/extension` does both. A library in `ELASTICBUF_LIBRARY_DIR` takes the place of the installed one.

#[allow(dead_code, unused_imports)]
#[path = "../common/mod.rs"]
mod common;

mod advice;
mod autosize;
mod bad_input;
mod cluster;
mod commands;
mod load;
mod resizing;
mod safety;
mod scans;
mod stopping;

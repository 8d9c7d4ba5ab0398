//! Tests of `pg_elasticbuf`, on each PostgreSQL in `ELASTICBUF_PG_BIN`. Install it in each first;
//! `.ci/extension` does both. A library in `ELASTICBUF_LIBRARY_DIR` takes the place of the installed one.

mod advice;
mod autosize;
mod bad_input;
mod barrier;
mod commands;
mod harmless;
mod installing;
mod libraries;
mod like_plain;
mod memory;
mod patroni;
mod prometheus;
mod resizing;
mod safety;
mod scans;
mod settings;
mod stopping;
mod support;
mod upgrading;

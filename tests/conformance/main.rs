//! What both hosts must do alike: the server, and PostgreSQL with the extension. `differences.rs` has
//! all that they do not.
//!
//! The cases run against the server. With `ELASTICBUF_HOST=extension` they run against each PostgreSQL
//! in `ELASTICBUF_PG_BIN` instead. Install the extension in each first; `.ci/extension` does both.

mod advice;
mod autosize;
mod commands;
mod differences;
mod requests;
mod stopping;
mod subject;
mod views;

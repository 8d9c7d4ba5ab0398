//! `elasticbuf check`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::output;
use crate::error::{Error, Result, SqlState};
use crate::{server, storage};

#[derive(Args)]
pub struct CheckOptions {
    /// Data directory
    #[arg(short = 'D', long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn run(options: &CheckOptions) -> Result<()> {
    output::result(verify(&options.data_dir)?)
}

/// Prints each problem and fails, or else returns what was found to be sound.
pub fn verify(dir: &Path) -> Result<String> {
    server::refuse_unfinished_backup(dir)?;
    if !storage::is_initialised(dir) {
        let message =
            format!("\"{}\" is not a data directory that this user can read", dir.display());
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Give the directory that `elasticbuf serve -D` was given."));
    }
    let _lock = server::lock_directory(dir).map_err(|error| {
        error.with_hint("Only the directory of a stopped server can be checked.")
    })?;
    let report = storage::check(dir)?;
    if !report.problems.is_empty() {
        output::result(report.problems.join("\n"))?;
        let message = format!("data directory \"{}\" is damaged", dir.display());
        return Err(Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore it from a copy, or drop the tables named and load them again."));
    }
    let [tables, indexes, pages, rows] =
        [report.tables, report.indexes, report.pages, report.rows].map(output::count);
    Ok(format!("no problems in {tables} tables, {indexes} indexes, {pages} pages and {rows} rows"))
}

//! The text and CSV formats of COPY.

mod encoding;
mod fields;
mod lines;
mod options;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use options::{Argument, Direction, Options};
pub use reader::Reader;
pub use writer::Writer;

use crate::error::{Error, SqlState};

fn bad_format(message: impl Into<String>) -> Error {
    Error::new(SqlState::BAD_COPY_FILE_FORMAT, message)
}

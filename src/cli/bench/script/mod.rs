//! pgbench's scripts: reading them, and running them in a session.
//!
//! As in pgbench, SQL is bytes, which the server reads in the session's encoding.

mod expression;
mod functions;
mod reader;
mod session;
mod value;

use std::fs;
use std::path::{Path, PathBuf};

use self::reader::ScriptStep;
pub use self::session::ScriptClient;
use crate::error::{Error, Result, SqlState};

/// The scripts of a run. Each transaction is one of them, chosen by weight.
pub struct ScriptMix {
    scripts: Vec<Script>,
    /// From the command line.
    definitions: Vec<(String, String)>,
}

struct Script {
    path: PathBuf,
    weight: u32,
    /// Each with the number of its line.
    steps: Vec<(usize, ScriptStep)>,
}

impl ScriptMix {
    /// Each of `files` is a path, which may end in `@` and a weight.
    pub fn read(files: &[String], definitions: Vec<(String, String)>) -> Result<Self> {
        let scripts = files.iter().map(|file| Script::read(file)).collect::<Result<Vec<_>>>()?;
        if scripts.iter().all(|script| script.weight == 0) {
            let message = "the scripts' weights are all zero";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        Ok(Self { scripts, definitions })
    }

    pub fn names(&self) -> Vec<String> {
        self.scripts.iter().map(|script| script.path.display().to_string()).collect()
    }
}

impl Script {
    fn read(file: &str) -> Result<Self> {
        let weighted = file.rsplit_once('@').and_then(|(path, n)| Some((path, n.parse().ok()?)));
        let (path, weight) = weighted.unwrap_or((file, 1));
        let text = fs::read(path).map_err(|cause| Error::io(format!("read \"{path}\""), &cause))?;
        let steps = reader::read(&text).map_err(|(line, mistake)| {
            at_line(path.as_ref(), line, Error::new(SqlState::SYNTAX_ERROR, mistake))
        })?;
        Ok(Self { path: path.into(), weight, steps })
    }
}

fn at_line(path: &Path, line: usize, mut error: Error) -> Error {
    error.message = format!("{}:{line}: {}", path.display(), error.message);
    error
}

/// The length of the variable's name with which `text` begins, which is 0 if there is none.
fn name_length(text: impl AsRef<[u8]>) -> usize {
    let in_name = |byte: &&u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || **byte == b'_';
    match text.as_ref() {
        [b'0'..=b'9', ..] => 0,
        text => text.iter().take_while(in_name).count(),
    }
}

pub fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

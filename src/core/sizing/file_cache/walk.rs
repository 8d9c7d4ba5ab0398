//! A pass over the files in a directory, which can be left and taken up again.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Links are followed, as to a tablespace, so a loop needs an end.
const DEEPEST: u32 = 6;

#[derive(Debug, Default)]
pub struct Walk {
    /// What it has yet to visit, each with its depth.
    pending: Vec<(PathBuf, u32)>,
}

impl Walk {
    pub fn is_under_way(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn begin_unless_under_way(&mut self, root: &Path) {
        if !self.is_under_way() {
            self.pending.push((root.to_owned(), 0));
        }
    }

    /// `None` at the end of the pass, or of the time. Files come and go, so an error means nothing.
    pub fn next_file(&mut self, deadline: Instant) -> Option<(File, Metadata)> {
        while Instant::now() < deadline {
            let (path, depth) = self.pending.pop()?;
            match path.metadata() {
                Ok(directory) if directory.is_dir() && depth < DEEPEST => {
                    let entries = fs::read_dir(path).into_iter().flatten().flatten();
                    self.pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
                }
                Ok(regular) if regular.is_file() => {
                    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
                    if let Ok(file) = file {
                        return Some((file, regular));
                    }
                }
                _ => {}
            }
        }
        None
    }
}

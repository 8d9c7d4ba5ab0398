//! Reads a small file that someone else writes.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Neither a pipe nor an endless file can hold it up. `flags` are added to those of `open`.
pub fn read(path: &Path, most_bytes: u64, flags: i32) -> io::Result<(String, Metadata)> {
    let file = File::options().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = String::with_capacity(metadata.len().min(most_bytes) as usize + 1);
    if file.take(most_bytes + 1).read_to_string(&mut text)? as u64 > most_bytes {
        return Err(io::Error::other(format!("it is longer than {most_bytes} bytes")));
    }
    Ok((text, metadata))
}

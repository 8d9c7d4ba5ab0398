//! Recovery with `restore_command`.

use std::process::{ExitStatus, Stdio};

use super::command::ShellCommand;
use crate::error::{Error, Result, SqlState};
use crate::server::child::Child;
use crate::storage::{ArchiveFile, Purpose, RestoreSource, StorageHandle};

/// Above this, a shell is saying that the command could not be run or was killed.
const LAST_ORDINARY_STATUS: i32 = 125;

/// Recovers, and goes on through the archive if there is a command to read it with.
pub fn recover(child: &Child, storage: &StorageHandle) -> Result<()> {
    if child.settings().restore_command().is_empty() {
        return storage.recovery().run();
    }
    let target = child.settings().restore_timeline().parse().expect("the setting was checked");
    let fetch = &|file, path: &str, purpose| fetch(child, file, path, purpose);
    storage.recovery().roll_forward(RestoreSource { fetch, target })
}

fn fetch(child: &Child, file: ArchiveFile, path: &str, purpose: Purpose) -> Result<bool> {
    let settings = child.settings();
    let mut command = ShellCommand::new(child, settings.restore_command(), file, path, None);
    let stderr = if purpose == Purpose::Probe { Stdio::null() } else { Stdio::inherit() };
    let says_missing = |status: ExitStatus| matches!(status.code(), Some(1..=LAST_ORDINARY_STATUS));
    let mut status = command.run(stderr)?;
    if says_missing(status) {
        let present = match purpose {
            Purpose::Replay => command.with_local_files(|files| files.change_times())?,
            Purpose::Probe => Vec::new(),
        };
        if present.is_empty() {
            return Ok(false);
        }
        // The file may have been archived just now, or be one that the command itself writes.
        status = command.run(Stdio::inherit())?;
        let again = command.with_local_files(|files| files.change_times())?;
        if says_missing(status) && !again.iter().any(|time| present.contains(time)) {
            return Ok(false);
        }
    }
    if status.success() {
        return Ok(true);
    }
    // Taking this for the end of the archive would quietly drop the commits after it.
    let message = format!("restore_command failed for WAL file \"{file}\" ({status})");
    Err(Error::new(SqlState::SYSTEM_ERROR, message).with_hint(
        "Correct the command, or the file in the archive, and start again. Recovery will carry on.",
    ))
}

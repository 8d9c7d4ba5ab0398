//! The archiver, and the shell commands that copy WAL segments to and from an archive.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant, SystemTime};

use super::child::Child;
use super::interrupts::check_termination;
use super::{PASSWORD_VARIABLE, log};
use crate::error::{Error, Result, SqlState};
use crate::ipc::Mutex;
use crate::runtime::process;
use crate::runtime::signal::{self, Signal};
use crate::storage::{StorageHandle, WalSegment};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a shutdown waits for the running command, and again for the last segments.
const GRACE: Duration = Duration::from_secs(5);
/// The kernel tells only a direct child that its parent has died. This one passes that on to all
/// that the command has started, so no copy outlives the server.
const GUARDIAN: &str = r#"trap 'kill -KILL 0' TERM; /bin/sh -c "$0" & wait $!"#;
/// Above this, a shell is saying that the command could not be run or was killed.
const LAST_ORDINARY_STATUS: i32 = 125;

/// Attempts with one outcome.
#[derive(Clone, Copy, Default)]
pub struct Attempts {
    pub count: u64,
    pub last: Option<(WalSegment, SystemTime)>,
}

#[derive(Clone, Copy)]
pub struct ArchiverStats {
    pub archived: Attempts,
    pub failed: Attempts,
    pub since: SystemTime,
}

impl ArchiverStats {
    pub fn starting_now() -> Self {
        Self {
            archived: Attempts::default(),
            failed: Attempts::default(),
            since: SystemTime::now(),
        }
    }
}

/// Archives each segment as it is finished, until told to exit.
pub fn run_archiver(
    child: &Child,
    storage: &StorageHandle,
    statistics: &Mutex<ArchiverStats>,
) -> Result<()> {
    let mut delay = FIRST_RETRY_DELAY;
    while check_termination().is_ok() {
        child.catch_up(storage);
        let Some(segment) = storage.wal().next_to_archive() else {
            child.latch().wait(None);
            continue;
        };
        if !has_command(child) {
            tracing::warn!("archive_mode is on but archive_command is empty, so WAL is piling up");
            await_reload(child, None);
        } else if let Err(error) = archive(child, storage, statistics, segment, None) {
            log::warning(&error);
            await_reload(child, Some(Instant::now() + delay));
            delay = MAX_RETRY_DELAY.min(delay * 2);
        } else {
            delay = FIRST_RETRY_DELAY;
        }
    }
    Ok(())
}

/// The last checkpoint, with an attempt to leave all of the WAL in the archive.
pub fn shut_down(
    child: &Child,
    storage: &StorageHandle,
    statistics: &Mutex<ArchiverStats>,
) -> Result<()> {
    if !child.settings().archive_mode() || !has_command(child) {
        return storage.checkpoints().run_now();
    }
    if let Err(error) = storage.wal().switch_segment() {
        log::warning(&error);
    }
    storage.checkpoints().run_now()?;
    let deadline = Instant::now() + GRACE;
    while let Some(segment) = storage.wal().next_to_archive() {
        if let Err(error) = archive(child, storage, statistics, segment, Some(deadline)) {
            log::warning(&error);
            break;
        }
    }
    Ok(())
}

/// Recovers, and goes on through the archive if there is a command to read it with.
pub fn recover(child: &Child, storage: &StorageHandle) -> Result<()> {
    let template = child.settings().restore_command().to_owned();
    if template.is_empty() {
        return storage.recovery().run();
    }
    storage.recovery().roll_forward(&|segment, path| {
        let status = run(child, &expand(&template, segment, path), None)?;
        if status.code().is_some_and(|code| code <= LAST_ORDINARY_STATUS) {
            return Ok(status.success());
        }
        // Taking this for the end of the archive would quietly drop the commits after it.
        let message = format!("restore_command failed for WAL file \"{segment}\" ({status})");
        Err(Error::new(SqlState::SYSTEM_ERROR, message)
            .with_hint("Correct the command and start again. Recovery will carry on."))
    })
}

fn has_command(child: &Child) -> bool {
    !child.settings().archive_command().is_empty()
}

/// A reload ends the wait early, since it may have brought a command that works.
fn await_reload(child: &Child, end: Option<Instant>) {
    while check_termination().is_ok()
        && !signal::is_pending(Signal::SIGHUP)
        && end.is_none_or(|end| Instant::now() < end)
    {
        child.latch().wait(end.map(|end| end.saturating_duration_since(Instant::now())));
    }
}

/// The command is never logged, because it may hold a password.
fn archive(
    child: &Child,
    storage: &StorageHandle,
    statistics: &Mutex<ArchiverStats>,
    segment: WalSegment,
    deadline: Option<Instant>,
) -> Result<()> {
    let command = expand(child.settings().archive_command(), segment, &segment.path());
    let result = run(child, &command, deadline).and_then(|status| {
        if status.success() {
            return storage.wal().mark_archived(segment);
        }
        let message = format!("archive_command failed for WAL file \"{segment}\" ({status})");
        Err(Error::new(SqlState::SYSTEM_ERROR, message)
            .with_detail("The file is kept, and will be tried again."))
    });
    let now = SystemTime::now();
    let mut statistics = statistics.lock();
    let attempts = if result.is_ok() { &mut statistics.archived } else { &mut statistics.failed };
    *attempts = Attempts { count: attempts.count + 1, last: Some((segment, now)) };
    result
}

/// Runs a command in the data directory. It is killed at the deadline, which a request to exit sets.
fn run(child: &Child, command: &str, mut deadline: Option<Instant>) -> Result<ExitStatus> {
    let failed = |cause| Error::io("run /bin/sh", &cause);
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", GUARDIAN, command])
        .current_dir(child.settings().data_directory())
        .process_group(0);
    shell.env_remove(PASSWORD_VARIABLE).stdin(Stdio::null());
    process::end_with_this_thread(&mut shell, Signal::SIGTERM);
    let mut shell = shell.spawn().map_err(failed)?;
    loop {
        if let Some(status) = shell.try_wait().map_err(failed)? {
            return Ok(status);
        }
        if check_termination().is_err() {
            deadline.get_or_insert_with(|| Instant::now() + GRACE);
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            process::send(shell.id(), Signal::SIGTERM);
            return shell.wait().map_err(failed);
        }
        // SIGCHLD sets it.
        child.latch().wait(left);
    }
}

/// Neither a name nor a relative path has a character that is special to the shell.
fn expand(template: &str, segment: WalSegment, path: &str) -> String {
    let name = segment.to_string();
    let fill = |part: &str| part.replace("%f", &name).replace("%p", path);
    template.split("%%").map(fill).collect::<Vec<_>>().join("%")
}

//! The archiver, which hands finished WAL segments to `archive_command`.

mod command;
mod local_files;
mod restore;

use std::fs::{self, File};
use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use self::command::{GRACE, ShellCommand};
pub use self::restore::recover;
use super::child::Child;
use super::interrupts::check_termination;
use super::log;
use crate::error::{Error, Result, SqlState};
use crate::ipc::Mutex;
use crate::runtime::signal::{self, Signal};
use crate::storage::{ArchiveFile, Archiving, Parting, SEGMENT_SIZE, StorageHandle, WalSegment};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// Where a file gets the name that it has in the archive, for a command such as `cp %p /archive`.
const OUTGOING: &str = "pg_wal/outgoing";
const NOTICE_TEXT: &str = "The WAL goes on from the segment of this name, but in other files.\n";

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
    let archiver = Archiver { child, archiving: storage.archiving(), statistics, deadline: None };
    // A backup that is made before the first segment is finished should have the right timeline.
    if has_command(child)
        && let Err(error) = archiver.claim(storage.archiving().first_unarchived())
    {
        log::warning(&error);
    }
    let mut delay = FIRST_RETRY_DELAY;
    while check_termination().is_ok() {
        child.catch_up(storage);
        let Some(segment) = storage.archiving().next_segment() else {
            child.latch().wait(None);
            continue;
        };
        if !has_command(child) {
            tracing::warn!("archive_mode is on but archive_command is empty, so WAL is piling up");
            await_reload(child, None);
        } else if let Err(error) = archiver.archive(segment) {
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
    let deadline = Some(Instant::now() + GRACE);
    let archiver = Archiver { child, archiving: storage.archiving(), statistics, deadline };
    while let Some(segment) = storage.archiving().next_segment() {
        if let Err(error) = archiver.archive(segment) {
            log::warning(&error);
            break;
        }
    }
    Ok(())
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

struct Archiver<'a> {
    child: &'a Child,
    archiving: Archiving<'a>,
    statistics: &'a Mutex<ArchiverStats>,
    deadline: Option<Instant>,
}

/// A command that is ready to run, and what the archive has under the name that it would write.
struct Delivery<'a> {
    command: ShellCommand<'a>,
    file: ArchiveFile,
    /// What `%p` stands for.
    path: String,
    existing: Vec<Vec<u8>>,
    _locks: Vec<File>,
}

impl<'a> Archiver<'a> {
    /// Archives the segment, or moves to a timeline on which its name is free.
    fn archive(&self, segment: WalSegment) -> Result<()> {
        // A command may refuse a notice because another copy has sent it already.
        if let Err(error) = self.archiving.announce(|notice| self.send_notice(notice)) {
            log::warning(&error);
        }
        let Some(delivery) = self.claim(segment).transpose() else { return Ok(()) };
        let result = delivery.and_then(|delivery| self.deliver(delivery));
        let result = result.and_then(|()| self.archiving.mark_archived(segment));
        let now = SystemTime::now();
        let mut statistics = self.statistics.lock();
        let attempts =
            if result.is_ok() { &mut statistics.archived } else { &mut statistics.failed };
        *attempts = Attempts { count: attempts.count + 1, last: Some((segment, now)) };
        result
    }

    fn send_notice(&self, notice: ArchiveFile) -> Result<()> {
        let delivery = self.prepare(notice)?;
        if delivery.existing.is_empty() { self.deliver(delivery) } else { Ok(()) }
    }

    /// `None` if another history has the segment's name. The directory is then on a new timeline.
    fn claim(&self, segment: WalSegment) -> Result<Option<Delivery<'a>>> {
        let delivery = self.prepare(ArchiveFile::Segment(segment))?;
        if !self.is_taken(segment, &delivery.existing)? {
            return Ok(Some(delivery));
        }
        let has_restored = !self.child.settings().restore_command().is_empty();
        self.archiving.branch(if has_restored {
            Parting::RolledForward
        } else {
            Parting::Opened
        })?;
        let message = format!(
            "another history has WAL file \"{segment}\" in the archive, so this data directory \
             goes on as timeline {}",
            self.archiving.first_unarchived().timeline
        );
        let detail = "It has been rolled back to a snapshot, or shares its archive with another.";
        let warning = Error::new(SqlState::WARNING, message).with_detail(detail);
        log::warning(&warning.with_hint("Make a new backup."));
        Ok(None)
    }

    /// Whether any of these files is not what an earlier attempt of this directory's has left.
    fn is_taken(&self, segment: WalSegment, existing: &[Vec<u8>]) -> Result<bool> {
        if existing.is_empty() {
            return Ok(false);
        }
        let may_have_tried = self.archiving.was_finished_at_start(segment)
            || self.statistics.lock().failed.last.is_some_and(|(failed, _)| failed == segment);
        let path = self.child.settings().data_directory().join(segment.path());
        let own = fs::read(&path)
            .map_err(|cause| Error::io(format_args!("read \"{}\"", path.display()), &cause))?;
        Ok(existing.iter().any(|theirs| match segment.is_start_of(theirs) {
            // A copy that was cut short may lack its end, or have zeroes anywhere.
            true => theirs.iter().zip(&own).any(|(&theirs, &own)| theirs != own && theirs != 0),
            false => !may_have_tried,
        }))
    }

    fn prepare(&self, file: ArchiveFile) -> Result<Delivery<'a>> {
        let (settings, name) = (self.child.settings(), file.to_string());
        let path = match file {
            ArchiveFile::Segment(segment) if segment.path().ends_with(&name) => segment.path(),
            _ => format!("{OUTGOING}/{name}"),
        };
        let (template, dir) = (settings.archive_command(), settings.data_directory().to_owned());
        let mut command = ShellCommand::new(self.child, template, file, &path, self.deadline);
        let source = dir.join(&path);
        let (_locks, existing) = command.with_local_files(move |files| {
            (files.lock_directories(&dir), files.contents(&source, SEGMENT_SIZE))
        })?;
        Ok(Delivery { command, file, path, existing, _locks })
    }

    fn deliver(&self, mut delivery: Delivery) -> Result<()> {
        let (file, is_staged) = (delivery.file, delivery.path.starts_with(OUTGOING));
        let staged = self.child.settings().data_directory().join(&delivery.path);
        if is_staged {
            self.stage(file).map_err(|cause| {
                Error::io(format_args!("create \"{}\"", staged.display()), &cause)
            })?;
        }
        let status = delivery.command.run(Stdio::inherit());
        if is_staged {
            // The next file to be staged would remove it too.
            let _ = fs::remove_file(staged);
        }
        match status? {
            status if status.success() => Ok(()),
            status => {
                let message = format!("archive_command failed for WAL file \"{file}\" ({status})");
                Err(Error::new(SqlState::SYSTEM_ERROR, message)
                    .with_detail("The file is kept, and will be tried again."))
            }
        }
    }

    /// Makes `file` the only one in [`OUTGOING`].
    fn stage(&self, file: ArchiveFile) -> io::Result<()> {
        let dir = self.child.settings().data_directory().to_owned();
        let outgoing = dir.join(OUTGOING);
        fs::create_dir_all(&outgoing)?;
        fs::read_dir(&outgoing)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
        let staged = outgoing.join(file.to_string());
        match file {
            ArchiveFile::Segment(segment) => fs::hard_link(dir.join(segment.path()), staged),
            _ => fs::write(staged, NOTICE_TEXT),
        }
    }
}

//! Taking segments from an archive, and telling its end from what only looks like one.

use std::str::FromStr;

use crate::error::{Error, Result, SqlState};
use crate::storage::control::ControlFile;
use crate::storage::disk::{Directories, Open, WAL_DIR};
use crate::storage::position::{Lsn, SEGMENT_SIZE, WalPosition};
use crate::storage::wal::{self, ArchiveFile, Parting, Timeline, Wal, WalRecord, WalSegment};

/// Where a file from the archive waits to be examined.
const FETCHED: &str = "restored.new";

/// An archive cannot be listed. So to find a gap, a restore asks for each of so many segments after
/// the missing one, and then for those at twice the distance, up to `FURTHEST_PROBE`.
const NEAR_PROBES: u64 = 16;
const FURTHEST_PROBE: u64 = 1024;

const OPEN_AS_IT_IS: &str =
    "To open the directory with only what it has now, start with restore_command empty.";

/// Why a file is fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Replay,
    /// To learn whether the archive has it. Mostly it has not.
    Probe,
}

/// Which history a restore takes where the archive has several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RestoreTarget {
    /// It stops for the user to choose.
    #[default]
    Undecided,
    Current,
    Timeline(Timeline),
}

impl FromStr for RestoreTarget {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "" => Ok(Self::Undecided),
            _ if text.eq_ignore_ascii_case("current") => Ok(Self::Current),
            _ => text.parse().map(Self::Timeline),
        }
    }
}

/// An archive to restore from.
#[derive(Clone, Copy)]
pub struct RestoreSource<'a> {
    /// Copies a file to a path that is relative to the data directory. False if the archive does
    /// not have it.
    pub fetch: &'a dyn Fn(ArchiveFile, &str, Purpose) -> Result<bool>,
    pub target: RestoreTarget,
}

pub struct Restore<'a> {
    pub(super) source: RestoreSource<'a>,
    pub(super) dirs: &'a Directories,
    pub(super) wal: &'a Wal,
    pub(super) control: &'a mut ControlFile,
    pub(super) durably: bool,
}

impl Restore<'_> {
    /// Replaces the segment in which the WAL ends with the archive's copy. False if the WAL truly
    /// ends there, as far as can be known.
    pub fn extend(&mut self, end: WalPosition) -> Result<bool> {
        let extended = self.try_extend(end);
        self.dirs.wal.remove_if_present(FETCHED).and(extended)
    }

    fn try_extend(&mut self, end: WalPosition) -> Result<bool> {
        let own = self.control.history.timeline.segment(end.lsn.segment());
        let wanted = self.timeline_to_reach().map(|timeline| timeline.segment(own.number));
        let (segment, bytes) = if let Some(segment) = wanted
            && let Some(bytes) = self.fetch_segment(segment, Purpose::Probe)?
        {
            (segment, bytes)
        } else if let Some(bytes) = self.fetch_segment(own, Purpose::Replay)? {
            (own, bytes)
        } else {
            return match self.verify_end(own, end) {
                // The original is still running, and has archived it meanwhile.
                Err(_) if self.has(ArchiveFile::Segment(own))? => self.try_extend(end),
                verdict => verdict.map(|()| false),
            };
        };
        if !self.is_continued_by(&bytes, end)? {
            self.meet_other_history(segment)?;
            self.control.is_copy = true;
            return Ok(false);
        }
        self.install(segment).map(|()| true)
    }

    fn timeline_to_reach(&self) -> Option<Timeline> {
        let RestoreTarget::Timeline(timeline) = self.source.target else { return None };
        (!self.control.history.includes(timeline)).then_some(timeline)
    }

    fn fetch(&self, file: ArchiveFile, purpose: Purpose) -> Result<bool> {
        self.dirs.wal.remove_if_present(FETCHED)?;
        (self.source.fetch)(file, &format!("{WAL_DIR}/{FETCHED}"), purpose)
    }

    fn has(&self, file: ArchiveFile) -> Result<bool> {
        self.fetch(file, Purpose::Probe)
    }

    fn fetch_segment(&self, segment: WalSegment, purpose: Purpose) -> Result<Option<Vec<u8>>> {
        if !self.fetch(ArchiveFile::Segment(segment), purpose)? {
            return Ok(None);
        }
        let file = self.dirs.wal.open(FETCHED, Open::Existing)?;
        let size = file.size()?;
        if size != SEGMENT_SIZE {
            let message =
                format!("archived WAL file \"{segment}\" has {size} bytes, not {SEGMENT_SIZE}");
            return Err(Error::new(SqlState::DATA_CORRUPTED, message)
                .with_hint(format!("Replace it in the archive. {OPEN_AS_IT_IS}")));
        }
        let mut bytes = vec![0; SEGMENT_SIZE as usize];
        file.read_exact(&mut bytes, 0).map(|()| Some(bytes))
    }

    fn install(&mut self, segment: WalSegment) -> Result<()> {
        // Another directory wrote this, so this one is a copy, however like the original it looks.
        if !self.control.is_copy || self.control.history.timeline != segment.timeline {
            (self.control.is_copy, self.control.history.timeline) = (true, segment.timeline);
            self.control.write(&self.dirs.root, self.durably)?;
        }
        if self.durably {
            self.dirs.wal.open(FETCHED, Open::Existing)?.sync();
        }
        self.wal.segments().replace(segment.number, FETCHED)?;
        self.wal.archive().raise_mark(segment.number)?;
        tracing::info!("restored WAL file \"{segment}\" from the archive");
        Ok(())
    }

    /// What this directory has of the segment in which its WAL ends.
    fn own_part(&self, end: WalPosition) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (end.lsn.0 % SEGMENT_SIZE) as usize];
        if !bytes.is_empty() {
            let name = wal::name_of(end.lsn.segment());
            self.dirs.wal.open(&name, Open::Existing)?.read_exact(&mut bytes, 0)?;
        }
        Ok(bytes)
    }

    /// Each record's checksum covers that of the one before, so one stands for all earlier segments.
    fn is_continued_by(&self, archived: &[u8], end: WalPosition) -> Result<bool> {
        Ok(match &self.own_part(end)?[..] {
            [] => wal::previous_crc(archived) == end.previous_crc,
            own => archived.starts_with(own),
        })
    }

    /// Fails if anything shows that the archive does not end before `missing`.
    fn verify_end(&mut self, missing: WalSegment, end: WalPosition) -> Result<()> {
        self.refuse_gap(missing)?;
        if let Some(timeline) = self.timeline_to_reach() {
            let hint = "Correct restore_timeline, or use a backup from before that timeline began.";
            let cause = format!("no segment of timeline {timeline} continues this directory");
            return Err(incomplete(end.lsn, &cause).with_hint(hint));
        }
        self.refuse_abandoned_parents()?;
        // The original has all of its timeline, and must start even if the archive is out of reach.
        if self.control.is_copy {
            self.refuse_branch(missing, end.lsn)?;
            self.refuse_unknown_archive(missing, end)?;
        }
        Ok(())
    }

    fn refuse_gap(&self, missing: WalSegment) -> Result<()> {
        let further = |&distance: &u64| {
            let next = if distance < NEAR_PROBES { distance + 1 } else { distance * 2 };
            (next <= FURTHEST_PROBE).then_some(next)
        };
        if self.has(ArchiveFile::GapNotice(missing))? {
            let cause = format!("archiving was off when WAL file \"{missing}\" was written");
            return Err(incomplete(missing.start(), &cause)
                .with_hint(format!("Use a later backup. {OPEN_AS_IT_IS}")));
        }
        for distance in std::iter::successors(Some(1), further) {
            let later = missing.timeline.segment(missing.number + distance);
            if self.has(ArchiveFile::Segment(later))? {
                let cause =
                    format!("the archive has a gap: it lacks \"{missing}\", but has \"{later}\"");
                let hint = format!("Put the missing files back, and start again. {OPEN_AS_IT_IS}");
                return Err(incomplete(missing.start(), &cause).with_hint(hint));
            }
        }
        Ok(())
    }

    /// A backup that has once been opened has left the timeline that it was meant to follow.
    fn refuse_abandoned_parents(&mut self) -> Result<()> {
        let mut history = self.control.history;
        for branch in history.branches_mut().filter(|branch| branch.parting != Parting::Chosen) {
            if !self.has(ArchiveFile::Segment(branch.at))? {
                continue;
            }
            if branch.parting == Parting::RolledForward && !self.control.is_copy {
                tracing::warn!("{}, and is not used", other_history(branch.at));
            } else {
                self.meet_other_history(branch.at)?;
                branch.parting = Parting::Chosen;
            }
        }
        self.control.history = history;
        Ok(())
    }

    fn meet_other_history(&self, segment: WalSegment) -> Result<()> {
        if self.source.target == RestoreTarget::Current {
            tracing::warn!("{}, and is not used", other_history(segment));
            return Ok(());
        }
        let detail = "The archive has another history from there on. Either this directory has \
                      been opened since it was copied, or another server wrote that file.";
        let hint = "Check restore_command, and restore from a copy that has never been opened. To \
                    keep to this directory's own history, start with restore_timeline=current.";
        Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, other_history(segment))
            .with_detail(detail)
            .with_hint(hint))
    }

    /// Only the user knows whether that copy took the original's place, or was a trial.
    fn refuse_branch(&self, missing: WalSegment, end: Lsn) -> Result<()> {
        if self.source.target == RestoreTarget::Current
            || !self.has(ArchiveFile::BranchNotice(missing))?
        {
            return Ok(());
        }
        let cause = "a copy went on from there, on another timeline, and has commits of its own";
        let hint = format!(
            "To follow it, find the archive's file ????????{:08X}, and start with restore_timeline \
             set to its first eight digits. To leave it out, start with restore_timeline=current.",
            missing.number
        );
        Err(incomplete(end, cause).with_hint(hint))
    }

    /// A command that cannot fetch anything fails just as it does at the end of the archive.
    fn refuse_unknown_archive(&self, missing: WalSegment, end: WalPosition) -> Result<()> {
        let before = missing.timeline.segment(missing.number - 1);
        let expected_crc = match &self.own_part(end)?[..] {
            [] => end.previous_crc,
            own => wal::previous_crc(own),
        };
        let cause = match self.fetch_segment(before, Purpose::Probe)? {
            Some(bytes) if last_crc(before, &bytes) == Some(expected_crc) => return Ok(()),
            Some(_) => format!("archived WAL file \"{before}\" is of another history"),
            None => format!("restore_command finds neither \"{missing}\" nor any file near it"),
        };
        let hint = format!(
            "Check the path in restore_command, and that it can reach the archive. {OPEN_AS_IT_IS}"
        );
        Err(incomplete(end.lsn, &cause).with_hint(hint))
    }
}

/// The checksum of the last valid record in a segment.
fn last_crc(segment: WalSegment, bytes: &[u8]) -> Option<u32> {
    let start = segment.start();
    let end_of_record =
        |at: Lsn| WalRecord::parse(&bytes[(at.0 - start.0) as usize..], at).map(|found| found.end);
    let ends = std::iter::successors(end_of_record(start), |end| end_of_record(end.lsn));
    ends.last().map(|end| end.previous_crc)
}

fn other_history(segment: WalSegment) -> String {
    format!("archived WAL file \"{segment}\" does not continue this data directory")
}

fn incomplete(end: Lsn, cause: &str) -> Error {
    let message = format!("the restore cannot go past {end}: {cause}");
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}

//! What the archiver asks of storage: which files to send next, and under which names.

use super::checkpoint::Checkpoints;
use super::wal::{ArchiveFile, Branch, Parting, WalArchive, WalSegment};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct Archiving<'a>(pub(super) Checkpoints<'a>);

impl<'a> Archiving<'a> {
    fn archive(self) -> &'a WalArchive {
        self.0.buffers.wal().archive()
    }

    /// The oldest segment that is not in the archive. It may be unfinished.
    pub fn first_unarchived(self) -> WalSegment {
        self.archive().history().timeline.segment(self.archive().first_unarchived())
    }

    /// That segment, if it is finished. From now on, this process's latch is set whenever one is.
    pub fn next_segment(self) -> Option<WalSegment> {
        let next = self.first_unarchived();
        (next.number < self.0.buffers.wal().watch_current_segment()).then_some(next)
    }

    /// Whether an earlier run of the server may have begun to archive the segment.
    pub fn was_finished_at_start(self, segment: WalSegment) -> bool {
        segment.number < self.archive().segment_at_start()
    }

    /// Lets a checkpoint recycle the segment.
    pub fn mark_archived(self, segment: WalSegment) -> Result<()> {
        self.archive().mark_archived(segment.number)
    }

    /// Has `send` archive the notices that are due. After an error they stay due.
    pub fn announce(self, send: impl Fn(ArchiveFile) -> Result<()>) -> Result<()> {
        let (history, next_xid) = (self.archive().history(), self.0.proc_array.next_xid());
        if let Some(skipped) = self.archive().first_skipped()? {
            send(ArchiveFile::GapNotice(history.timeline.segment(skipped)))?;
        }
        // A restore loses nothing by passing over a copy that has only been read.
        let is_due = |branch: &&Branch| {
            !branch.is_announced
                && (next_xid > branch.first_xid || branch.first_segment < branch.at.number)
        };
        for due in history.branches().filter(is_due) {
            for number in due.first_segment..=due.at.number {
                send(ArchiveFile::BranchNotice(due.at.timeline.segment(number)))?;
            }
            self.0.change_history(|history| {
                let same = history.branches_mut().filter(|branch| *branch == due);
                same.for_each(|branch| branch.is_announced = true);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Moves to a new timeline, because another history has the name of the first unarchived segment.
    pub fn branch(self, parting: Parting) -> Result<()> {
        let (number, next_xid) = (self.archive().first_unarchived(), self.0.proc_array.next_xid());
        self.0.change_history(|history| history.branch([number; 2], next_xid, parting))
    }
}

//! Timelines, which keep the WAL of a data directory and of its copies apart in one archive.

use std::fmt;
use std::str::FromStr;

use super::record::WalRecord;
use super::segments::name_of;
use crate::error::{Error, Result, SqlState};
use crate::storage::bytes::ByteReader;
use crate::storage::disk::WAL_DIR;
use crate::storage::position::{Lsn, SEGMENT_SIZE};
use crate::storage::xid::Xid;

/// A history forgets all but its newest branches.
const MAX_BRANCHES: usize = 8;

/// A new database has timeline zero. A copy draws its own at random, because it cannot ask the
/// other copies which they have taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeline(u32);

impl Timeline {
    fn random() -> Result<Self> {
        let bits = getrandom::u32().map_err(|cause| {
            Error::new(SqlState::SYSTEM_ERROR, format!("could not choose a timeline: {cause}"))
        })?;
        Ok(Self(bits.max(1)))
    }

    pub(in crate::storage) fn segment(self, number: u64) -> WalSegment {
        WalSegment { timeline: self, number }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08X}", self.0)
    }
}

impl FromStr for Timeline {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        u32::from_str_radix(text, 16).ok().filter(|_| text.len() == 8).map(Self).ok_or(())
    }
}

/// One file of the WAL. It shows as its name in the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalSegment {
    pub timeline: Timeline,
    pub(in crate::storage) number: u64,
}

impl WalSegment {
    /// Relative to the data directory, in which names leave the timeline out.
    pub fn path(self) -> String {
        format!("{WAL_DIR}/{}", name_of(self.number))
    }

    pub(in crate::storage) fn start(self) -> Lsn {
        Lsn(self.number * SEGMENT_SIZE)
    }

    /// Whether a file begins as this segment does in some history. A compressed one does not.
    pub fn is_start_of(self, bytes: &[u8]) -> bool {
        WalRecord::parse(bytes, self.start()).is_some()
    }
}

impl fmt::Display for WalSegment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:08X}", self.timeline, self.number)
    }
}

/// What an archive holds. It shows as the file's name.
///
/// A notice says the same whoever writes it, so it does no harm if one replaces another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveFile {
    Segment(WalSegment),
    /// A copy has left the timeline in this segment, and has commits of its own.
    BranchNotice(WalSegment),
    /// This segment was recycled while archiving was off.
    GapNotice(WalSegment),
}

impl fmt::Display for ArchiveFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Segment(segment) => write!(f, "{segment}"),
            Self::BranchNotice(segment) => write!(f, "{segment}.branch"),
            Self::GapNotice(segment) => write!(f, "{segment}.gap"),
        }
    }
}

/// How a directory came to leave its parent, which decides what a restore does if the parent has
/// gone on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Parting {
    /// It was opened without a look at the archive.
    Opened = 0,
    /// It had replayed all that the archive then had.
    RolledForward = 1,
    /// The user has since chosen this history over the parent's.
    Chosen = 2,
}

/// Where a directory left an earlier timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The parent's segment in which the two histories part.
    pub at: WalSegment,
    /// The first segment that is archived on the new timeline. It is before `at` if the parent
    /// was behind with archiving.
    pub first_segment: u64,
    /// The first transaction that is the new timeline's own.
    pub first_xid: Xid,
    pub parting: Parting,
    /// The archive has its notices.
    pub is_announced: bool,
}

/// Which timeline a directory is on, and how it got there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub timeline: Timeline,
    /// Newest first.
    branches: [Option<Branch>; MAX_BRANCHES],
}

impl History {
    pub fn branches(&self) -> impl Iterator<Item = &Branch> {
        self.branches.iter().flatten()
    }

    pub fn branches_mut(&mut self) -> impl Iterator<Item = &mut Branch> {
        self.branches.iter_mut().flatten()
    }

    /// Whether the directory is on this timeline, or has been.
    pub fn includes(&self, timeline: Timeline) -> bool {
        self.timeline == timeline || self.branches().any(|branch| branch.at.timeline == timeline)
    }

    /// Moves to a new timeline. `segments` are those that were the old one's and are not archived,
    /// up to the one in which the histories part.
    pub fn branch(&mut self, segments: [u64; 2], first_xid: Xid, parting: Parting) -> Result<()> {
        let ([first_segment, last], parent) = (segments, self.timeline);
        self.timeline = Timeline::random()?;
        self.branches.rotate_right(1);
        let at = parent.segment(last);
        self.branches[0] =
            Some(Branch { at, first_segment, first_xid, parting, is_announced: false });
        Ok(())
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.timeline.0.to_le_bytes());
        out.push(self.branches().count() as u8);
        for branch in self.branches() {
            let numbers = [branch.at.number, branch.first_segment, branch.first_xid.0];
            out.extend(branch.at.timeline.0.to_le_bytes());
            out.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
            out.extend([branch.parting as u8, branch.is_announced.into()]);
        }
    }

    pub fn decode(reader: &mut ByteReader<'_>) -> Option<Self> {
        let timeline = Timeline(reader.u32()?);
        let mut branches = [None; MAX_BRANCHES];
        for place in branches.get_mut(..reader.u8()?.into())? {
            *place = Some(Branch {
                at: Timeline(reader.u32()?).segment(reader.u64()?),
                first_segment: reader.u64()?,
                first_xid: Xid(reader.u64()?),
                parting: *[Parting::Opened, Parting::RolledForward, Parting::Chosen]
                    .get(usize::from(reader.u8()?))?,
                is_announced: reader.u8()? != 0,
            });
        }
        Some(Self { timeline, branches })
    }
}

//! Tells scans from other traffic, and a scan that passes from one that keeps coming back.

use std::cell::Cell;
use std::time::Duration;

use zerocopy::FromZeros;

use crate::pool::page::{Access, PageId};

/// So many followed pages in a row, each a little further into a file, make a scan.
const SCAN_STEPS: u32 = 4;
/// How far the next followed page of a scan may lie, in mean gaps. The file has one within two,
/// but a scan of an index's leaves skips its inner pages.
const LONGEST_GAP: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    Scattered,
    Scan,
    /// A scan uses the page that it is on once more.
    ScanLingers,
}

#[derive(Clone, Copy)]
struct Run {
    last: PageId,
    steps: u32,
}

/// One handle's latest way through each of a few files. It finds the scans that do not say that
/// they are bulk, such as one through an index.
#[derive(Default)]
pub struct ScanDetector([Cell<Option<Run>>; 8]);

impl ScanDetector {
    /// One page in `sampling` comes here.
    pub fn classify(&self, id: PageId, access: Access, sampling: u32) -> Pattern {
        let cell = &self.0[id.file as usize % self.0.len()];
        let run = cell.get().filter(|run| run.last.file == id.file);
        let steps = match run.map(|run| (id.block.wrapping_sub(run.last.block), run.steps)) {
            Some((0, SCAN_STEPS)) => return Pattern::ScanLingers,
            _ if access == Access::Bulk => SCAN_STEPS,
            Some((0, steps)) => steps,
            Some((gap, steps)) if gap <= LONGEST_GAP * sampling => SCAN_STEPS.min(steps + 1),
            _ => 0,
        };
        cell.set(Some(Run { last: id, steps }));
        if steps == SCAN_STEPS { Pattern::Scan } else { Pattern::Scattered }
    }
}

/// How many scans have come to a page, each soon after the last.
#[derive(Clone, Copy, FromZeros)]
pub struct Repeats {
    scans: u16,
    /// In seconds, and it wraps.
    latest: u16,
}

impl Repeats {
    /// Loading a table, indexing it and checking it can take three scans.
    pub const HABIT: u16 = 4;
    const SOON_SECONDS: u16 = 60;

    /// Returns the count with this scan.
    pub fn note(&mut self, now: Duration) -> u16 {
        let now = now.as_secs() as u16;
        let soon = now.wrapping_sub(self.latest) <= Self::SOON_SECONDS;
        *self = Self { scans: if soon { self.scans.saturating_add(1) } else { 1 }, latest: now };
        self.scans
    }
}

//! Scans of whole tables. PostgreSQL passes a large one through a small ring, where no poll sees it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use elasticbuf_core::ipc::Mutex;

use crate::postgres::Page;
use crate::size::Size;

/// A table goes through a ring unless the pool is this many times as large.
const POOL_PER_TABLE: u32 = 4;
/// No smaller table does, in any pool that the extension usually allows.
const FEWEST_PAGES: u32 = 512;
/// So many can be reported between two polls.
const REPORTS: usize = 256;
/// A scan that follows the last within this time is taken to have come back.
const SOON: Duration = Duration::from_secs(300);

/// A table is known by the page that would come after its last.
pub struct ScanReports(Mutex<(usize, [Page; REPORTS])>);

impl ScanReports {
    pub fn new() -> Self {
        Self(Mutex::new((0, [Page { fork: [0; 4], block: 0 }; REPORTS])))
    }

    /// Never waits.
    pub fn report(&self, end: Page) {
        if end.block >= FEWEST_PAGES
            && let Some(mut reports) = self.0.try_lock()
            && let (count @ ..REPORTS, ends) = &mut *reports
        {
            ends[*count] = end;
            *count += 1;
        }
    }

    /// None, if a backend is in the way.
    pub fn take(&self) -> Vec<Page> {
        let reports =
            self.0.try_lock().map(|mut reports| (std::mem::take(&mut reports.0), reports.1));
        reports.map_or(Vec::new(), |(count, ends)| ends[..count].to_vec())
    }
}

pub fn pool_that_keeps(end: Page) -> Size {
    Size(end.block.saturating_mul(POOL_PER_TABLE))
}

/// How many scans each table has had, each soon after the last.
#[derive(Default)]
pub struct Habits(HashMap<[u32; 4], (u32, Instant)>);

impl Habits {
    /// Returns the count with this scan.
    pub fn note(&mut self, end: Page) -> u32 {
        if !self.0.contains_key(&end.fork) {
            self.0.retain(|_, (_, latest)| latest.elapsed() < SOON);
        }
        let (scans, latest) = self.0.entry(end.fork).or_insert((0, Instant::now()));
        *scans = if latest.elapsed() < SOON { scans.saturating_add(1) } else { 1 };
        *latest = Instant::now();
        *scans
    }
}

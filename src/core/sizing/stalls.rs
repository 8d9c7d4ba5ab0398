//! Whether memory stalls are a shortage that a smaller cache would relieve.
//!
//! A miss can itself be a stall: the kernel counts the time that it takes to read a file page that
//! it has recently dropped, and to drop another for it. A smaller cache would cause more of those.

use std::collections::VecDeque;
use std::time::Duration;

use super::headroom::reserve;
use super::observation::Observation;

/// The trigger: tasks were stalled for so long within a window.
const STALL: Duration = Duration::from_millis(200);
pub const STALL_WINDOW: Duration = Duration::from_secs(2);
/// A cache that makes fewer reads in a window cannot have caused its stalls.
const FEW_READS: u64 = 10;

#[derive(Clone, Copy, Debug)]
struct Sighting {
    at: Duration,
    stalled: Duration,
    swap_ins: u64,
    reads: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Stalls {
    window: VecDeque<Sighting>,
    /// Like the kernel's, the trigger fires at most once in a window.
    next_trigger: Duration,
    /// The first and the last time of the latest series of triggers with no quiet window between.
    series: Option<(Duration, Duration)>,
}

impl Stalls {
    /// Returns the length of the stalls if they call for a shrink. `is_surplus` says that the memory
    /// which a shrink would give up saves hardly any reads.
    pub fn judge(
        &mut self,
        now: Duration,
        seen: &Observation,
        is_surplus: bool,
    ) -> Option<Duration> {
        let (pressure, reads) = (seen.pressure, seen.workload.traffic.reads);
        self.window.retain(|sighting| sighting.at + STALL_WINDOW > now);
        let (stalled, swap_ins) = (pressure.stalled, pressure.swap_ins);
        self.window.push_back(Sighting { at: now, stalled, swap_ins, reads });

        let stalled: Duration = self.window.iter().map(|sighting| sighting.stalled).sum();
        if stalled < STALL || now < self.next_trigger {
            return None;
        }
        let total = |count: fn(&Sighting) -> u64| self.window.iter().map(count).sum::<u64>();
        let (swap_ins, reads) = (total(|seen| seen.swap_ins), total(|seen| seen.reads));
        let is_swapping = swap_ins > reads.max(FEW_READS);
        let is_exhausted = seen.headroom.memory.is_some_and(|reading| {
            pressure.file_cache_bytes < reserve(reading) / 2
                && reading.available_bytes < 2 * reserve(reading)
        });
        let starves_others =
            is_surplus && reads < FEW_READS && pressure.file_cache_bytes < seen.backed();
        if !(is_swapping || is_exhausted || starves_others) {
            return None;
        }
        self.forget();
        self.next_trigger = now + STALL_WINDOW;
        let ongoing = self.series.filter(|&(_, last)| now <= last + 2 * STALL_WINDOW);
        self.series = Some((ongoing.map_or(now, |(first, _)| first), now));
        Some(stalled)
    }

    /// As of the last time that they called for a shrink.
    pub fn have_recurred_for(&self, time: Duration) -> bool {
        self.series.is_some_and(|(first, last)| last >= first + time)
    }

    /// For stalls that a shrink has answered.
    pub fn forget(&mut self) {
        self.window.iter_mut().for_each(|sighting| sighting.stalled = Duration::ZERO);
    }
}

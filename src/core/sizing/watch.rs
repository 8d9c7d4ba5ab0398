//! Glances at the limits between two looks, while a burst could use up the room before the next.

use std::collections::VecDeque;
use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use super::autosizer::AUTOSIZE_INTERVAL;
use super::cache::CacheState;
use super::headroom::{Headroom, reserve};

/// About how fast one processor can fault memory in.
const BYTES_PER_SECOND: f64 = 2e9;
/// The bounds on the time between glances, where one takes no more than `USUAL_EFFORT`.
const PAUSE: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(10)];
const USUAL_EFFORT: Duration = Duration::from_micros(200);
/// Sessions count as busy for so long after they were last seen to be.
const LINGERING: Duration = Duration::from_secs(2);
/// Other memory is expected to grow again by as much as it has within this time.
const SURGE: Duration = Duration::from_millis(100);
/// Less growth than this is no sign of activity.
const NOTABLE_BYTES: u64 = 4 << 20;

/// When to glance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Vigil {
    /// The pool has nothing to give.
    #[default]
    Never,
    WhileBusy,
    /// The pool holds memory that a fixed one would have left to any process.
    Always,
}

#[derive(Clone, Copy, Debug)]
pub struct Glance {
    /// As it will be once what is pending has been taken.
    pub(super) headroom: Headroom,
    pub(super) pending_bytes: u64,
    pub(super) surge_per_second: u64,
    size_bytes: u64,
}

impl Glance {
    pub fn is_alarming(&self) -> bool {
        self.headroom.shortage(self.size_bytes).is_some()
    }

    /// What can be taken before memory is short.
    pub fn spare_bytes(&self) -> Option<u64> {
        self.headroom.memory.map(|it| it.available_bytes.saturating_sub(reserve(it)))
    }
}

#[derive(Clone, Copy, Debug)]
struct Sighting {
    at: Instant,
    other_bytes: u64,
    claimed_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Watch {
    vigil: Vigil,
    /// Those within `SURGE`, or else the last.
    recent: VecDeque<Sighting>,
    /// One from when sessions had touched all that they had claimed.
    settled: Option<Sighting>,
    claims_rose_at: Option<Instant>,
    active_at: Option<Instant>,
    most_other_bytes: u64,
    /// Other memory under a container's limit cannot be compared with that under the machine's.
    is_of_machine: bool,
    is_relieving: bool,
    /// How soon a burst could have used up the room, as last seen.
    time_left: Option<Duration>,
    /// The least time that a glance has taken.
    effort: Option<Duration>,
    processors: Option<NonZero<usize>>,
}

impl Watch {
    pub fn note_activity(&mut self, now: Instant) {
        self.active_at = Some(now);
    }

    /// `None` if the next look is soon enough.
    pub fn next_glance(&self) -> Option<Instant> {
        let (last, pause) = (self.recent.back()?.at, self.pause()?);
        let is_busy = self.active_at.is_some_and(|at| last < at + LINGERING);
        (is_busy || self.vigil == Vigil::Always).then_some(last + pause)
    }

    /// Whether activity alone would start the glances.
    pub fn awaits_activity(&self) -> bool {
        self.pause().is_some() && self.next_glance().is_none()
    }

    fn pause(&self) -> Option<Duration> {
        let time_left = self.time_left.filter(|_| self.vigil != Vigil::Never)?;
        let slowness = self.effort.unwrap_or_default().div_duration_f64(USUAL_EFFORT).max(1.0);
        (time_left < AUTOSIZE_INTERVAL)
            .then(|| time_left.clamp(PAUSE[0], PAUSE[1]).mul_f64(slowness))
    }

    pub(super) fn keep(&mut self, vigil: Vigil, is_relieving: bool) {
        (self.vigil, self.is_relieving) = (vigil, is_relieving);
    }

    pub(super) fn note_effort(&mut self, effort: Duration) {
        self.effort = Some(self.effort.map_or(effort, |least| least.min(effort)));
    }

    /// The kernel's counts lag behind a resize, which would look like a surge. In a shortage that errs
    /// on the safe side.
    pub(super) fn resized(&mut self) {
        if !std::mem::take(&mut self.is_relieving) {
            self.recent.iter_mut().for_each(|sighting| sighting.other_bytes = u64::MAX);
        }
    }

    pub(super) fn take_most_other(&mut self) -> u64 {
        std::mem::take(&mut self.most_other_bytes)
    }

    pub(super) fn see(
        &mut self,
        at: Instant,
        headroom: Headroom,
        cache: CacheState,
        claimed_bytes: u64,
    ) -> Glance {
        let other_bytes = headroom.other_than(cache.backed_bytes());
        if std::mem::replace(&mut self.is_of_machine, headroom.is_of_machine())
            != self.is_of_machine
        {
            (self.recent, self.settled, self.most_other_bytes) = Default::default();
        }
        let now = Sighting { at, other_bytes, claimed_bytes };
        let growth = |earlier: &Sighting| other_bytes.saturating_sub(earlier.other_bytes);
        if self.recent.back().is_some_and(|last| growth(last) >= NOTABLE_BYTES) {
            self.note_activity(at);
        }
        let untouched = self.untouched_claims(now);
        // A burst can keep the resizer waiting for longer than `SURGE`.
        let watched = self.next_glance().map_or(0, |_| self.recent.len());
        let rate = |it: &Sighting| growth(it) as f64 / (at - it.at).max(SURGE).as_secs_f64();
        let surge_per_second =
            self.recent.iter().take(watched).map(rate).fold(0.0, f64::max) as u64;
        while self.recent.pop_front_if(|sighting| sighting.at + SURGE < at).is_some() {}
        let surge = self.recent.iter().map(growth).max().unwrap_or(0);
        self.recent.push_back(now);
        self.most_other_bytes = self.most_other_bytes.max(other_bytes);

        let pending_bytes = cache.unbacked_bytes + surge.max(untouched);
        let headroom = headroom.less(pending_bytes);
        let processors = *(self.processors).get_or_insert_with(|| {
            thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN)
        });
        self.time_left = headroom.memory.map(|reading| {
            let room = reading.available_bytes.saturating_sub(reserve(reading) / 2);
            Duration::from_secs_f64(room as f64 / (BYTES_PER_SECOND * processors.get() as f64))
        });
        Glance { headroom, pending_bytes, surge_per_second, size_bytes: cache.size_bytes }
    }

    /// What sessions have claimed and the kernel does not count yet. Some is never touched, so a claim is
    /// forgotten once claims have stopped rising.
    fn untouched_claims(&mut self, now: Sighting) -> u64 {
        if self.recent.back().is_some_and(|last| now.claimed_bytes > last.claimed_bytes) {
            self.claims_rose_at = Some(now.at);
        }
        let is_rising = self.claims_rose_at.is_some_and(|at| now.at < at + AUTOSIZE_INTERVAL);
        self.settled.take_if(|settled| !is_rising || now.claimed_bytes <= settled.claimed_bytes);
        let settled = self.settled.get_or_insert(now);
        let touched = now.other_bytes.saturating_sub(settled.other_bytes);
        (now.claimed_bytes - settled.claimed_bytes).saturating_sub(touched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::model::MB;

    /// Of a pool of 100MB under a limit of 1000MB.
    struct Clocked(Watch, Instant);

    impl Clocked {
        fn new() -> Self {
            let processors = NonZero::new(2);
            Self(Watch { vigil: Vigil::WhileBusy, processors, ..Watch::default() }, Instant::now())
        }

        fn pending_mb(&mut self, after_millis: u64, other_mb: u64, claimed_mb: u64) -> u64 {
            self.1 += Duration::from_millis(after_millis);
            let cache = CacheState { size_bytes: 100 * MB, ..CacheState::default() };
            let headroom = Headroom::of(1000 * MB, (100 + other_mb) * MB);
            self.0.see(self.1, headroom, cache, claimed_mb * MB).pending_bytes / MB
        }

        fn pause_millis(&self) -> Option<u128> {
            self.0.next_glance().map(|at| (at - self.1).as_millis())
        }
    }

    #[test]
    fn a_surge_is_expected_to_go_on_and_a_claim_to_be_touched() {
        let mut watch = Clocked::new();
        let surge = [(0, 50), (10, 70), (10, 90), (200, 90)];
        assert_eq!(surge.map(|(after, other)| watch.pending_mb(after, other, 0)), [0, 20, 40, 0]);
        let claims = [(10, 90), (200, 150), (200, 390), (200, 390)];
        assert_eq!(
            claims.map(|(after, other)| watch.pending_mb(after, other, 400)),
            [400, 340, 100, 0]
        );
    }

    #[test]
    fn a_glance_that_comes_late_still_sees_the_rate() {
        let Clocked(mut watch, start) = Clocked::new();
        watch.vigil = Vigil::Always;
        let rates = [(0, 50), (10, 70), (510, 170)].map(|(millis, other_mb)| {
            let (at, used) = (start + Duration::from_millis(millis), other_mb * MB);
            let glance = watch.see(at, Headroom::of(1000 * MB, used), CacheState::default(), 0);
            glance.surge_per_second / MB
        });
        assert_eq!(rates, [0, 200, 235]);
    }

    #[test]
    fn it_glances_only_while_a_burst_could_come_and_more_often_as_the_room_runs_out() {
        let mut watch = Clocked::new();
        watch.pending_mb(0, 50, 0);
        assert!(watch.0.awaits_activity());
        watch.0.note_activity(watch.1);
        assert_eq!(watch.pause_millis(), Some(10));
        watch.pending_mb(500, 835, 0);
        assert_eq!(watch.pause_millis(), Some(3));
        watch.pending_mb(3000, 50, 0);
        assert_eq!(watch.pause_millis(), None);
        watch.0.vigil = Vigil::Always;
        assert_eq!(watch.pause_millis(), Some(10));
        watch.0.vigil = Vigil::Never;
        assert!(watch.pause_millis().is_none() && !watch.0.awaits_activity());
    }
}

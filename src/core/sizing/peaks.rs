//! The heaviest load of the last day and of the last week.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::demand::Demand;

/// A load, by the second. All zeroes is none.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LoadProfile {
    /// Since 1970.
    at_millis: u64,
    /// The time of statements that no memory would save.
    pub(super) work_seconds: f64,
    pub(super) rates: Demand,
}

impl LoadProfile {
    pub(super) fn new(at: SystemTime, work_seconds: f64, rates: Demand) -> Self {
        Self { at_millis: since_1970(at).as_millis() as u64, work_seconds, rates }
    }

    /// When it was seen, or when it was heaviest. `None` if there has been no load.
    pub fn at(&self) -> Option<SystemTime> {
        (self.at_millis > 0).then(|| UNIX_EPOCH + Duration::from_millis(self.at_millis))
    }

    /// At each size, the more misses of the two. First uses belong to a start, and are left out.
    fn raise_to(&mut self, other: &Self) {
        let weight = |profile: &Self| profile.rates.reads_at(0);
        if self.at_millis == 0 || weight(other) > weight(self) {
            (self.at_millis, self.work_seconds) = (other.at_millis, other.work_seconds);
        }
        self.rates.merge(&other.rates, f64::max);
        self.rates.first_uses = 0.0;
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Peak {
    pub load: LoadProfile,
    /// The most other memory in the container.
    pub other_bytes: u64,
}

impl Peak {
    fn raise_to(&mut self, other: &Self) {
        self.load.raise_to(&other.load);
        self.other_bytes = self.other_bytes.max(other.other_bytes);
    }
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Period {
    /// Of the periods of its length since 1970.
    number: u64,
    peak: Peak,
}

/// Two rings of periods. Each reaches back at least as far as its name says, so that a daily or a weekly
/// job is always in it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Peaks {
    day: [Period; 7],
    week: [Period; 8],
}

/// The present period of each ring.
fn period_numbers(now: SystemTime) -> [u64; 2] {
    [4, 24].map(|hours| since_1970(now).as_secs() / (hours * 3600))
}

impl Peaks {
    pub fn record(&mut self, now: SystemTime, peak: &Peak) {
        for (ring, number) in
            [&mut self.day[..], &mut self.week].into_iter().zip(period_numbers(now))
        {
            let period = &mut ring[(number % ring.len() as u64) as usize];
            if period.number != number {
                *period = Period { number, ..Period::default() };
            }
            period.peak.raise_to(peak);
        }
    }

    /// Of the day, and of the week.
    pub fn highest(&self, now: SystemTime) -> [Peak; 2] {
        let highest = |ring: &[Period], number: u64| {
            let mut highest = Peak::default();
            let recent =
                ring.iter().filter(|it| number.wrapping_sub(it.number) < ring.len() as u64);
            recent.for_each(|period| highest.raise_to(&period.peak));
            highest
        };
        let [day, week] = period_numbers(now);
        [highest(&self.day, day), highest(&self.week, week)]
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::sizing::Traffic;
    use crate::sizing::model::MB;

    #[test]
    fn a_peak_is_kept_at_each_size_for_a_day_and_for_a_week() {
        let at = |hour: u64| UNIX_EPOCH + Duration::from_secs((480_003 + hour) * 3600);
        let mut peaks = Peaks::new_zeroed();
        for (hour, distance_mb, count) in [(0, 500, 10), (1, 50, 900), (20, 50, 70)] {
            let traffic = Traffic { reuses: vec![(distance_mb * MB, count)], ..Traffic::default() };
            let rates = Demand::of(&traffic.into(), Duration::from_secs(1));
            let load = LoadProfile::new(at(hour), 0.0, rates);
            peaks.record(at(hour), &Peak { load, other_bytes: count });
        }
        let seen = |hour| {
            peaks.highest(at(hour)).map(|Peak { load, other_bytes }| {
                ([10, 100].map(|size| load.rates.reads_at(size * MB)), other_bytes, load.at())
            })
        };
        let (all, last) = (([900.0, 10.0], 900, Some(at(1))), ([70.0, 0.0], 70, Some(at(20))));
        assert_eq!(seen(24), [all, all]);
        assert_eq!(seen(30), [last, all]);
        assert_eq!(seen(7 * 24)[1], all);
        assert_eq!(seen(9 * 24), [([0.0, 0.0], 0, None); 2]);
    }
}

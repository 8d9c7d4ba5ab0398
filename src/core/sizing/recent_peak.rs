//! The greatest of the values that have been seen lately.

use std::collections::VecDeque;
use std::time::Duration;

/// Each value, with its time, that no later one has reached.
#[derive(Clone, Debug, Default)]
pub struct RecentPeak(VecDeque<(Duration, u64)>);

impl RecentPeak {
    /// Returns the greatest within the last `span`.
    pub fn note(&mut self, now: Duration, value: u64, span: Duration) -> u64 {
        while self.0.pop_back_if(|(_, earlier)| *earlier <= value).is_some() {}
        while self.0.pop_front_if(|(at, _)| *at + span <= now).is_some() {}
        self.0.push_back((now, value));
        self.0[0].1
    }
}
